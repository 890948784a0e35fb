package dev.damper.spark;

import org.apache.spark.SparkContext;
import org.apache.spark.scheduler.ExternalClusterManager;
import org.apache.spark.scheduler.SchedulerBackend;
import org.apache.spark.scheduler.TaskScheduler;
import org.apache.spark.scheduler.TaskSchedulerImpl;

/** The way in for {@code --master spark+damper://HOST:PORT}. Spark finds it as a service. */
public final class ClusterManager implements ExternalClusterManager {
  private static final String SCHEME = "spark+damper://";

  @Override
  public boolean canCreate(String master) {
    return master.startsWith(SCHEME);
  }

  @Override
  public TaskScheduler createTaskScheduler(SparkContext context, String master) {
    SubmitFlags.applyTo(context.conf());
    Migration.enableByDefault(context.conf());
    return new Scheduler(context);
  }

  @Override
  public SchedulerBackend createSchedulerBackend(
      SparkContext context, String master, TaskScheduler scheduler) {
    return new Backend((TaskSchedulerImpl) scheduler, master.substring(SCHEME.length()));
  }

  @Override
  public void initialize(TaskScheduler scheduler, SchedulerBackend backend) {
    ((TaskSchedulerImpl) scheduler).initialize(backend);
  }
}
