package dev.damper.spark;

import org.apache.spark.SparkContext;
import org.apache.spark.scheduler.ExecutorDecommission;
import org.apache.spark.scheduler.ExecutorLossReason;
import org.apache.spark.scheduler.TaskSchedulerImpl;
import org.apache.spark.scheduler.TaskSet;
import org.apache.spark.scheduler.TaskSetManager;
import org.apache.spark.util.SystemClock;

/**
 * Spark's task scheduler, except that a drain does not repeat finished tasks.
 *
 * <p>When a decommissioned executor exits in mid-stage, Spark assumes that its host goes too, and
 * reruns each of its tasks whose output is still on that host. Under Damper the host stays, and so
 * does output that a shuffle service holds or that has moved to a neighbour. So the stage is not
 * told the host. Output that really is lost is still noticed, when the stage ends.
 */
final class Scheduler extends TaskSchedulerImpl {
  private final boolean outputSurvives;

  Scheduler(SparkContext context) {
    super(context);
    outputSurvives = Shuffle.hasService(context.conf()) || Shuffle.migrates(context.conf());
  }

  /** Users' logging configuration knows it by Spark's name. */
  @Override
  public String logName() {
    return TaskSchedulerImpl.class.getName();
  }

  @Override
  public TaskSetManager createTaskSetManager(TaskSet tasks, int maxFailures) {
    TaskSetManager usual = super.createTaskSetManager(tasks, maxFailures);
    if (!outputSurvives || usual.getClass() != TaskSetManager.class) {
      return usual;
    }
    return new TaskSetManager(this, tasks, maxFailures, healthTrackerOpt(), new SystemClock()) {
      @Override
      public String logName() {
        return TaskSetManager.class.getName();
      }

      @Override
      public void executorLost(String id, String host, ExecutorLossReason reason) {
        boolean drained = reason instanceof ExecutorDecommission
            && ((ExecutorDecommission) reason).workerHost().isEmpty();
        super.executorLost(id, drained ? "" : host, reason);
      }
    };
  }
}
