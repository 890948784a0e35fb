package dev.damper.spark;

import java.util.ArrayList;
import java.util.Collection;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import org.apache.spark.SparkConf;
import org.apache.spark.SparkContext;
import org.apache.spark.resource.ResourceProfile;
import org.apache.spark.scheduler.ExecutorDecommissionInfo;
import org.apache.spark.scheduler.TaskSchedulerImpl;
import org.apache.spark.scheduler.cluster.CoarseGrainedSchedulerBackend;
import org.apache.spark.scheduler.cluster.SchedulerBackendUtils;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import scala.Option;

/** What the connector asks of Spark's scheduler, and does to it, under either master. */
final class Driver {
  private static final Logger log = LoggerFactory.getLogger(Driver.class);

  final SparkContext context;
  final SparkConf conf;
  private final TaskSchedulerImpl scheduler;
  private final CoarseGrainedSchedulerBackend backend;

  Driver(TaskSchedulerImpl scheduler, CoarseGrainedSchedulerBackend backend) {
    this.scheduler = scheduler;
    this.backend = backend;
    context = scheduler.sc();
    conf = context.conf();
  }

  boolean allocatesDynamically() {
    return conf.getBoolean("spark.dynamicAllocation.enabled", false);
  }

  boolean canDecommission() {
    return conf.getBoolean("spark.decommission.enabled", false);
  }

  ResourceProfile profile(int id) {
    return context.resourceProfileManager().resourceProfileFromId(id);
  }

  int initialExecutors() {
    return SchedulerBackendUtils.getInitialTargetExecutorNumber(
        conf, SchedulerBackendUtils.DEFAULT_NUMBER_EXECUTORS());
  }

  /**
   * Spark counts kills and additions from the last total that was requested through it, and from
   * zero if there was none. Starting its books at the true number makes every later total true.
   */
  void requestInitialExecutors() {
    backend.requestTotalExecutors(
        Scala.mapOf(ResourceProfile.DEFAULT_RESOURCE_PROFILE_ID(), initialExecutors()),
        Scala.emptyMap(), Scala.emptyMap());
  }

  /** Registered, and not on its way out. */
  boolean isActive(String id) {
    return backend.isExecutorActive(id);
  }

  boolean isBusy(String id) {
    return scheduler.isExecutorBusy(id);
  }

  Set<String> decommissioning() {
    synchronized (backend) {
      return new HashSet<>(Scala.toMap(backend.executorsPendingDecommission()).keySet());
    }
  }

  /** Lets go of those that it can without failing a task, and leaves the app's total as it is. */
  void drain(Collection<String> ids) {
    List<String> ready = new ArrayList<>(ids);
    ready.removeIf(id -> !isActive(id) || (!canDecommission() && isBusy(id)));
    if (ready.isEmpty()) {
      return;
    }
    if (canDecommission()) {
      ready.forEach(this::decommission);
    } else {
      backend.killExecutors(Scala.seqOf(ready), false, false, false);
    }
    log.info("Damper drains the executors {}", ready);
  }

  private void decommission(String id) {
    ExecutorDecommissionInfo why =
        new ExecutorDecommissionInfo("drained by Damper", Option.empty());
    backend.decommissionExecutor(id, why, false, false);
  }

  /** Fails the running jobs with the reason, and stops the application. */
  void abort(String reason) {
    log.error(reason);
    try {
      scheduler.error(reason);
    } catch (Exception e) {
      log.debug("No job was running", e);
    }
    context.stopInNewThread();
  }
}
