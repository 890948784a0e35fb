package dev.damper.spark;

import java.util.ArrayList;
import java.util.Collection;
import java.util.Comparator;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.spark.rdd.RDD;
import org.apache.spark.scheduler.SparkListener;
import org.apache.spark.scheduler.SparkListenerBlockManagerAdded;
import org.apache.spark.scheduler.SparkListenerBlockManagerRemoved;
import org.apache.spark.scheduler.SparkListenerBlockUpdated;
import org.apache.spark.scheduler.SparkListenerUnpersistRDD;
import org.apache.spark.storage.RDDBlockId;
import org.apache.spark.storage.StorageStatus;

/**
 * The cached blocks on each executor, and the executors that are pinned for a local checkpoint,
 * whose blocks cannot be computed again. The reconciling thread updates it, and any thread may
 * read.
 */
final class Blocks extends SparkListener {
  /** A refresh copies the driver's whole table of blocks. */
  private static final long BETWEEN_REFRESHES_NS = TimeUnit.MILLISECONDS.toNanos(500);

  /** What one executor has. */
  private static final class Store {
    final Map<RDDBlockId, Long> bytes = new HashMap<>();
    long memoryBytes; // the most that it can cache in memory
    long cachedBytes;
  }

  private static final Store EMPTY = new Store();

  private final Driver driver;
  private final AtomicBoolean stale = new AtomicBoolean();
  private long refreshedNs = System.nanoTime();
  private volatile Map<String, Store> stores = Map.of();
  private volatile Set<String> pinned = Set.of();

  Blocks(Driver driver) {
    this.driver = driver;
  }

  long cachedBytes(String executor) {
    return stores.getOrDefault(executor, EMPTY).cachedBytes;
  }

  /** With the size of each. */
  Map<RDDBlockId, Long> on(String executor) {
    return stores.getOrDefault(executor, EMPTY).bytes;
  }

  boolean isPinned(String executor) {
    return pinned.contains(executor);
  }

  /** The bytes of those blocks that the application still wants and no other executor has. */
  long bytesLost(String executor, Map<RDDBlockId, Long> blocks) {
    Map<RDDBlockId, Long> lost = new HashMap<>(blocks);
    Set<Object> wanted = persistedRdds().keySet();
    lost.keySet().removeIf(block -> !wanted.contains(block.rddId()));
    stores.forEach((id, store) -> {
      if (!id.equals(executor)) {
        store.bytes.keySet().forEach(lost::remove);
      }
    });
    return lost.values().stream().mapToLong(Long::longValue).sum();
  }

  void refreshIfStale() {
    if (stale.get() && System.nanoTime() - refreshedNs >= BETWEEN_REFRESHES_NS) {
      refresh();
    }
  }

  void refresh() {
    stale.set(false);
    refreshedNs = System.nanoTime();
    if (persistedRdds().isEmpty()) {
      stores = Map.of();
      return;
    }
    Map<String, Store> found = new HashMap<>();
    for (StorageStatus status : driver.context.env().blockManager().master().getStorageStatus()) {
      Store store = new Store();
      store.memoryBytes = status.maxMem();
      Scala.toMap(status.rddBlocks()).forEach((id, block) -> {
        store.bytes.put((RDDBlockId) id, block.memSize() + block.diskSize());
        store.cachedBytes += block.memSize() + block.diskSize();
      });
      found.put(status.blockManagerId().executorId(), store);
    }
    stores = found;
  }

  /**
   * Chooses the executors to pin, and says whether the choice changed. Where blocks can move, the
   * others hand theirs over as they leave, so it takes only as many as have room for them all. It
   * turns to those that Damper wants back only if there is no other.
   */
  boolean pin(Collection<String> staying, Collection<String> reclaimed) {
    Map<String, Long> held = checkpointBytes();
    Set<String> chosen = new HashSet<>();
    if (Migration.movesCache(driver.conf)) {
      // A new executor can take blocks only once its block manager has registered too.
      List<String> receivers = new ArrayList<>(staying);
      receivers.retainAll(stores.keySet());
      chosen.addAll(fewestWithRoom(receivers.isEmpty() ? reclaimed : receivers, held));
    } else {
      chosen.addAll(held.keySet());
    }
    boolean changed = !chosen.equals(pinned);
    pinned = chosen;
    return changed;
  }

  /** The size of a disk is unknown, so an executor's room is its memory, or what it holds. */
  private List<String> fewestWithRoom(Collection<String> candidates, Map<String, Long> held) {
    if (held.isEmpty()) {
      return List.of();
    }
    List<String> order = new ArrayList<>(candidates);
    order.sort(Comparator.comparing(this::isPinned)
                   .thenComparing(id -> held.getOrDefault(id, 0L))
                   .reversed());
    long bytesLeft = held.values().stream().mapToLong(Long::longValue).sum();
    List<String> chosen = new ArrayList<>();
    for (String id : order) {
      chosen.add(id);
      bytesLeft -= Math.max(stores.getOrDefault(id, EMPTY).memoryBytes, held.getOrDefault(id, 0L));
      if (bytesLeft <= 0) {
        break;
      }
    }
    return chosen;
  }

  /** For each executor that has a block of a local checkpoint. */
  private Map<String, Long> checkpointBytes() {
    Map<Object, RDD<?>> checkpoints = persistedRdds();
    checkpoints.values().removeIf(rdd -> !rdd.isLocallyCheckpointed());
    Map<String, Long> held = new HashMap<>();
    if (checkpoints.isEmpty()) {
      return held;
    }
    stores.forEach((id, store) -> store.bytes.forEach((block, bytes) -> {
      if (checkpoints.containsKey(block.rddId())) {
        held.merge(id, bytes, Long::sum);
      }
    }));
    return held;
  }

  private Map<Object, RDD<?>> persistedRdds() {
    return Scala.toMap(driver.context.getPersistentRDDs());
  }

  @Override
  public void onBlockUpdated(SparkListenerBlockUpdated event) {
    if (event.blockUpdatedInfo().blockId().isRDD()) {
      stale.set(true);
    }
  }

  @Override
  public void onUnpersistRDD(SparkListenerUnpersistRDD event) {
    stale.set(true);
  }

  @Override
  public void onBlockManagerAdded(SparkListenerBlockManagerAdded event) {
    stale.set(true);
  }

  @Override
  public void onBlockManagerRemoved(SparkListenerBlockManagerRemoved event) {
    stale.set(true);
  }
}
