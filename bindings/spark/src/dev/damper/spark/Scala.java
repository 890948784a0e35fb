package dev.damper.spark;

import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import scala.Tuple2;
import scala.collection.immutable.$colon$colon;
import scala.collection.immutable.List$;
import scala.collection.immutable.Map$;

/** Converts collections with only what Scala 2.12 and 2.13 have in common. */
final class Scala {
  private Scala() {}

  static <T> List<T> toList(scala.collection.Iterable<T> items) {
    List<T> list = new ArrayList<>();
    items.foreach(list::add);
    return list;
  }

  static <K, V> Map<K, V> toMap(scala.collection.Iterable<Tuple2<K, V>> pairs) {
    Map<K, V> map = new HashMap<>();
    pairs.foreach(pair -> map.put(pair._1(), pair._2()));
    return map;
  }

  /** A Seq in both versions. The order is reversed. */
  static <T> scala.collection.immutable.List<T> seqOf(Collection<T> items) {
    scala.collection.immutable.List<T> list = List$.MODULE$.empty();
    for (T item : items) {
      list = new $colon$colon<>(item, list);
    }
    return list;
  }

  static <K, V> scala.collection.immutable.Map<K, V> emptyMap() {
    return Map$.MODULE$.empty();
  }

  static <K, V> scala.collection.immutable.Map<K, V> mapOf(K key, V value) {
    return new scala.collection.immutable.Map.Map1<>(key, value);
  }
}
