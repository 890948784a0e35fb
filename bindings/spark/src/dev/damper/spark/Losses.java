package dev.damper.spark;

import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;
import org.apache.spark.scheduler.ExecutorExited;
import org.apache.spark.scheduler.ExecutorLossReason;

/**
 * Executors that were lost without warning. Spark would count each loss against the tasks that ran
 * there, and fail the job at the fourth. So it is told of a loss only once Damper has said whether
 * the executor crashed or was taken away. YARN's backend does the same with its own manager.
 */
final class Losses {
  /** Longer than a batch allocator takes between two listings. */
  private static final long EXPLANATION_TIMEOUT_NS = TimeUnit.MINUTES.toNanos(1);

  private static final int UNKNOWN_EXIT_CODE = -1;

  private static final class Loss {
    final ExecutorLossReason sparksReason;
    final long sinceNs = System.nanoTime();

    Loss(ExecutorLossReason sparksReason) {
      this.sparksReason = sparksReason;
    }
  }

  private final Driver driver;
  private final Client client;
  private final Runnable onChange;
  private final Map<String, Loss> unexplained = new ConcurrentHashMap<>();

  Losses(Driver driver, Client client, Runnable onChange) {
    this.driver = driver;
    this.client = client;
    this.onChange = onChange;
  }

  /**
   * Spark's own reason stands if Damper could be asked, and has none in time. It does not block.
   */
  void add(String executor, ExecutorLossReason sparksReason) {
    unexplained.putIfAbsent(executor, new Loss(sparksReason));
    onChange.run();
  }

  boolean isEmpty() {
    return unexplained.isEmpty();
  }

  void explain(Map<String, Departure> departures) {
    unexplained.forEach((id, loss) -> {
      Departure departure = departures.get(id);
      boolean isOverdue = System.nanoTime() - loss.sinceNs > EXPLANATION_TIMEOUT_NS;
      if (departure != null && (departure.isCauseKnown() || isOverdue)) {
        driver.remove(id, reasonFor(departure, loss.sparksReason));
        unexplained.remove(id);
      } else if (isOverdue) {
        // While Damper is away, a preemption looks like a crash. In doubt no task is blamed.
        String why = "Damper could not be reached to say why it was lost";
        driver.remove(id,
            client.wasUnreachableSince(loss.sinceNs)
                ? new ExecutorExited(UNKNOWN_EXIT_CODE, false, why)
                : loss.sparksReason);
        unexplained.remove(id);
      }
    });
  }

  private static ExecutorLossReason reasonFor(Departure departure, ExecutorLossReason sparks) {
    if (departure.isTaken()) {
      return new ExecutorExited(UNKNOWN_EXIT_CODE, false, departure.whoAndWhy());
    }
    if (sparks instanceof ExecutorExited) {
      return sparks; // Spark has read the pod's status, and quotes it in full
    }
    return new ExecutorExited(UNKNOWN_EXIT_CODE, true, departure.reason);
  }
}
