package dev.damper.spark;

import java.net.URI;
import java.util.List;
import java.util.UUID;
import org.apache.spark.resource.ResourceProfile;
import org.apache.spark.scheduler.ExecutorKilled$;
import org.apache.spark.scheduler.TaskSchedulerImpl;
import org.apache.spark.scheduler.cluster.CoarseGrainedSchedulerBackend;
import scala.concurrent.Future;
import scala.concurrent.Future$;

/** Spark's scheduler backend for executors that Damper starts as processes or batch jobs. */
final class Backend extends CoarseGrainedSchedulerBackend {
  private final String appId = "spark-" + UUID.randomUUID().toString().replace("-", "");
  private final Driver driver;
  private final String address;
  private volatile Session session;

  Backend(TaskSchedulerImpl scheduler, String address) {
    super(scheduler, scheduler.sc().env().rpcEnv());
    this.address = address;
    driver = new Driver(scheduler, this);
  }

  @Override
  public String applicationId() {
    return appId;
  }

  @Override
  public void start() {
    super.start();
    Settings settings = new Settings(driver.conf);
    URI server = settings.server(address);
    Client client = new Client(settings, server, Token.find(settings, server, false), appId);
    String allocator = settings.allocator(List.of("process", "pbs", "slurm"), "spark+damper://");
    Launch.warnOfIgnoredProperties(driver.conf);
    Registration registration =
        new Registration(driver, settings, allocator, new Launch(driver)::describe);
    if (allocator.equals("process")) {
      Launch.identifyProcess(registration.json);
    }
    session = new Session(driver, settings, client, registration);
    session.start();
  }

  @Override
  public void stop() {
    try {
      super.stop();
    } finally {
      if (session != null) {
        session.close();
      }
    }
  }

  @Override
  public boolean sufficientResourcesRegistered() {
    return totalRegisteredExecutors().get() >= driver.initialExecutors() * minRegisteredRatio();
  }

  @Override
  public Future<Object> doRequestTotalExecutors(
      scala.collection.immutable.Map<ResourceProfile, Object> totals) {
    session.request(totals);
    return Future$.MODULE$.successful(true);
  }

  /** Overrides Spark's under Scala 2.12. Removing one stops it, and has it reported as gone. */
  public Future<Object> doKillExecutors(scala.collection.Seq<String> ids) {
    Scala.toList(ids).forEach(id -> removeExecutor(id, ExecutorKilled$.MODULE$));
    return Future$.MODULE$.successful(true);
  }

  /** Overrides Spark's under Scala 2.13. */
  public Future<Object> doKillExecutors(scala.collection.immutable.Seq<String> ids) {
    return doKillExecutors((scala.collection.Seq<String>) ids);
  }
}
