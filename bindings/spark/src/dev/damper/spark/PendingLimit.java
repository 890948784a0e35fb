package dev.damper.spark;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import org.apache.spark.SparkConf;

/**
 * Spark's limits on pods that have not started. Damper launches all that it grants, so the driver
 * keeps them by asking for no more than that many beyond the executors that it has.
 */
final class PendingLimit {
  static final PendingLimit NONE = new PendingLimit(Integer.MAX_VALUE, Integer.MAX_VALUE, 0);

  private final int inAll;
  private final int perProfile;
  private final int minExecutors;

  private PendingLimit(int inAll, int perProfile, int minExecutors) {
    this.inAll = inAll;
    this.perProfile = perProfile;
    this.minExecutors = minExecutors;
  }

  static PendingLimit of(SparkConf conf, Settings settings) {
    return new PendingLimit(
        conf.getInt("spark.kubernetes.allocation.maxPendingPods", Integer.MAX_VALUE),
        conf.getInt("spark.kubernetes.allocation.maxPendingPodsPerRp", Integer.MAX_VALUE),
        settings.number("minExecutors").orElse(0));
  }

  /** The profiles that want more share the limit evenly, and each may ask for at least one. */
  Map<Integer, Integer> apply(Map<Integer, Integer> totals, List<Activity.Executor> executors) {
    Map<Integer, Integer> have = new HashMap<>();
    for (Activity.Executor executor : executors) {
      if (!executor.isRemoved()) {
        have.merge(executor.info.resourceProfileId(), 1, Integer::sum);
      }
    }
    long growing =
        totals.keySet().stream().filter(id -> totals.get(id) > have.getOrDefault(id, 0)).count();
    long pending = Math.max(1, Math.min(perProfile, inAll / Math.max(growing, 1)));

    Map<Integer, Integer> limited = new TreeMap<>();
    totals.forEach((id, total) -> {
      long most = Math.max(have.getOrDefault(id, 0) + pending, id == 0 ? minExecutors : 0);
      limited.put(id, (int) Math.min(total, most));
    });
    return limited;
  }
}
