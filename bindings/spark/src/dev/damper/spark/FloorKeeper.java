package dev.damper.spark;

import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.spark.TaskResultLost$;
import org.apache.spark.scheduler.SparkListener;
import org.apache.spark.scheduler.SparkListenerEvent;
import org.apache.spark.scheduler.SparkListenerTaskEnd;
import org.apache.spark.scheduler.SparkListenerTaskStart;
import org.apache.spark.scheduler.TaskInfo;
import org.apache.spark.scheduler.TaskLocality;
import org.apache.spark.scheduler.dynalloc.ExecutorMonitor;

/**
 * Keeps a floor of executors through dynamic allocation's idle timeout.
 *
 * <p>Spark's own minimum is fixed at start, is the same for every profile, and would come back to
 * Damper as demand. So instead the monitor that times executors out, and it alone, is told of a
 * task on each executor that is to stay. The monitor belongs to the thread of the management
 * queue, so this listens on that queue and sends itself an event.
 */
final class FloorKeeper extends SparkListener {
  private static final class Keep implements SparkListenerEvent {
    final Set<String> ids;

    Keep(Set<String> ids) {
      this.ids = ids;
    }

    @Override
    public boolean logEvent() {
      return false;
    }
  }

  private final Driver driver;
  private Set<String> chosen = Set.of(); // on the thread that calls keep()
  private Set<String> pinned = Set.of(); // on the queue's thread

  FloorKeeper(Driver driver) {
    this.driver = driver;
  }

  /** Chooses the oldest executors of each profile that are not leaving anyway. */
  void keep(App app, List<Activity.Executor> executors) {
    Map<Integer, Integer> counts = new HashMap<>();
    Set<String> ids = new HashSet<>();
    for (Activity.Executor executor : executors) {
      int profile = executor.info.resourceProfileId();
      if (counts.getOrDefault(profile, 0) < app.kept(profile) && driver.isActive(executor.id)
          && !app.drain.contains(executor.id)) {
        counts.merge(profile, 1, Integer::sum);
        ids.add(executor.id);
      }
    }
    if (!ids.equals(chosen)) {
      chosen = ids;
      driver.context.listenerBus().post(new Keep(ids));
    }
  }

  @Override
  public void onOtherEvent(SparkListenerEvent event) {
    if (event instanceof Keep && driver.context.executorAllocationManager().isDefined()) {
      pin(driver.context.executorAllocationManager().get().executorMonitor(), ((Keep) event).ids);
    }
  }

  private void pin(ExecutorMonitor monitor, Set<String> ids) {
    for (String id : ids) {
      if (!pinned.contains(id)) {
        monitor.onTaskStart(new SparkListenerTaskStart(-1, 0, standIn(id)));
      }
    }
    for (String id : pinned) {
      if (!ids.contains(id)) {
        monitor.onTaskEnd(
            new SparkListenerTaskEnd(-1, 0, "", TaskResultLost$.MODULE$, standIn(id), null, null));
      }
    }
    pinned = ids;
  }

  private static TaskInfo standIn(String executorId) {
    return new TaskInfo(-1, 0, 0, 0, 0, executorId, "", TaskLocality.ANY(), false);
  }
}
