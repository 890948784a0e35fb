package dev.damper.spark;

import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.concurrent.TimeUnit;
import org.apache.spark.ExceptionFailure;
import org.apache.spark.ExecutorLostFailure;
import org.apache.spark.SparkContext;
import org.apache.spark.TaskFailedReason;
import org.apache.spark.scheduler.ExecutorDecommission;
import org.apache.spark.scheduler.ExecutorLossReason;
import org.apache.spark.scheduler.TaskSchedulerImpl;
import org.apache.spark.scheduler.TaskSet;
import org.apache.spark.scheduler.TaskSetManager;
import org.apache.spark.util.SystemClock;
import scala.Enumeration;
import scala.Option;

/**
 * Spark's task scheduler, except that a drain does not repeat finished tasks, and that a task
 * is not blamed for an error that only comes of its executor being taken away.
 *
 * <p>When a decommissioned executor exits in mid-stage, Spark assumes that its host goes too, and
 * reruns each of its tasks whose output is still on that host. Under Damper the host stays, and so
 * does output that a shuffle service holds or that has moved to a neighbour. So the stage is not
 * told the host. Output that really is lost is still noticed, when the stage ends.
 */
final class Scheduler extends TaskSchedulerImpl {
  private static final String BLOCK_REFUSED = "BlockSavedOnDecommissionedBlockManagerException";
  private static final String WORKER_DIED = "Python worker exited unexpectedly";

  /** Long enough for a JVM that got the same signal as its worker to exit. */
  private static final Executor LATER = CompletableFuture.delayedExecutor(3, TimeUnit.SECONDS);

  private final boolean outputSurvives;

  Scheduler(SparkContext context) {
    super(context);
    outputSurvives =
        Migration.hasShuffleService(context.conf()) || Migration.movesShuffle(context.conf());
  }

  /** Users' logging configuration knows it by Spark's name. */
  @Override
  public String logName() {
    return TaskSchedulerImpl.class.getName();
  }

  @Override
  public synchronized void handleFailedTask(
      TaskSetManager tasks, long taskId, Enumeration.Value state, TaskFailedReason reason) {
    String error = reason instanceof ExceptionFailure ? reason.toErrorString() : "";
    String executor = tasks.taskInfos().apply(taskId).executorId();
    if (error.contains(BLOCK_REFUSED)) {
      Option<String> why = Option.apply("it is leaving, and stores no more blocks");
      super.handleFailedTask(tasks, taskId, state, new ExecutorLostFailure(executor, false, why));
    } else if (error.contains(WORKER_DIED)) {
      LATER.execute(() -> failUnlessLost(executor, tasks, taskId, state, reason));
    } else {
      super.handleFailedTask(tasks, taskId, state, reason);
    }
  }

  /**
   * PBS and Slurm signal all of a job's processes at once, and an executor may report its worker's
   * death before it dies itself. If it did die, the task ends with the reason for that instead.
   */
  private synchronized void failUnlessLost(String executor, TaskSetManager tasks, long taskId,
      Enumeration.Value state, TaskFailedReason reason) {
    if (runningTasksByExecutors().contains(executor)) {
      super.handleFailedTask(tasks, taskId, state, reason);
    }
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
