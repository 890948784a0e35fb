package dev.damper.spark;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.spark.MapOutputTrackerMaster;
import org.apache.spark.ShuffleStatus;
import org.apache.spark.scheduler.MapStatus;
import org.apache.spark.storage.RDDBlockId;
import org.apache.spark.util.Utils;

/** What one executor had while it drained, and so how much work left with it. */
final class DrainCost {
  final AtomicInteger tasksKilled = new AtomicInteger();
  private final String executor;
  private final Map<RDDBlockId, Long> cached = new HashMap<>();
  private final Map<Object, Set<Long>> mapIdsByShuffle = new HashMap<>();

  DrainCost(String executor) {
    this.executor = executor;
  }

  /** Notes what these executors, given by their ids, have now. One walk serves them all. */
  static void noteData(Map<String, DrainCost> costs, Driver driver, Blocks blocks) {
    costs.forEach((id, cost) -> cost.cached.putAll(blocks.on(id)));
    shuffles(driver).forEach((shuffle, status) -> {
      for (MapStatus output : outputs(status)) {
        DrainCost cost = costs.get(output.location().executorId());
        if (cost != null) {
          cost.mapIdsByShuffle.computeIfAbsent(shuffle, id -> new HashSet<>()).add(output.mapId());
        }
      }
    });
  }

  boolean hasData() {
    return !cached.isEmpty() || !mapIdsByShuffle.isEmpty();
  }

  /** Once it has gone: each kind of work that was lost, in words. */
  List<String> losses(Driver driver, Blocks blocks) {
    List<String> losses = new ArrayList<>();
    if (tasksKilled.get() > 0) {
      losses.add(tasksKilled + " running task(s)");
    }
    int outputs = Migration.keepsShuffleElsewhere(driver.conf) ? 0 : outputsLost(driver);
    if (outputs > 0) {
      losses.add("the shuffle output of " + outputs + " task(s)");
    }
    long bytes = blocks.bytesLost(executor, cached);
    if (bytes > 0) {
      losses.add(Utils.bytesToString(bytes) + " of cached blocks");
    }
    return losses;
  }

  /** An output that has moved keeps its id, and one that was computed again has a new one. */
  private int outputsLost(Driver driver) {
    int count = 0;
    for (Map.Entry<Object, ShuffleStatus> shuffle : shuffles(driver).entrySet()) {
      Set<Long> lost = mapIdsByShuffle.get(shuffle.getKey());
      if (lost == null) {
        continue;
      }
      for (MapStatus output : outputs(shuffle.getValue())) {
        if (!output.location().executorId().equals(executor)) {
          lost.remove(output.mapId());
        }
      }
      count += lost.size();
    }
    return count;
  }

  private static Map<Object, ShuffleStatus> shuffles(Driver driver) {
    MapOutputTrackerMaster tracker =
        (MapOutputTrackerMaster) driver.context.env().mapOutputTracker();
    return Scala.toMap(tracker.shuffleStatuses());
  }

  private static List<MapStatus> outputs(ShuffleStatus shuffle) {
    return shuffle.withMapStatuses(all -> {
      List<MapStatus> present = new ArrayList<>();
      for (MapStatus output : all) {
        if (output != null) {
          present.add(output);
        }
      }
      return present;
    });
  }
}
