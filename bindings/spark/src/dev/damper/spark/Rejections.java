package dev.damper.spark;

import java.util.Map;
import org.apache.spark.SparkContext;
import org.apache.spark.scheduler.TaskSchedulerImpl;
import org.apache.spark.scheduler.TaskSetManager;
import scala.Option;

/** What becomes of the stages that need a resource profile which a policy has rejected. */
final class Rejections {
  private Rejections() {}

  /** Such a stage would wait for ever. Its job fails with the reason, and the others go on. */
  static void failStages(SparkContext context, Map<String, String> reasonsByProfile) {
    if (reasonsByProfile.isEmpty()) {
      return;
    }
    TaskSchedulerImpl scheduler = (TaskSchedulerImpl) context.taskScheduler();
    synchronized (scheduler) {
      for (TaskSetManager stage : Scala.toList(scheduler.rootPool().getSortedTaskSetQueue())) {
        String profile = Integer.toString(stage.taskSet().resourceProfileId());
        String reason = reasonsByProfile.get(profile);
        if (reason != null && !stage.isZombie()) {
          stage.abort("Damper gives no executors of resource profile " + profile + ": " + reason,
              Option.empty());
        }
      }
    }
  }
}
