package dev.damper.spark;

import java.net.URI;
import org.apache.spark.resource.ResourceProfile;
import org.apache.spark.rpc.RpcAddress;
import org.apache.spark.scheduler.ExecutorKilled$;
import org.apache.spark.scheduler.ExecutorProcessLost;
import org.apache.spark.scheduler.TaskSchedulerImpl;
import org.apache.spark.scheduler.cluster.CoarseGrainedSchedulerBackend;
import scala.Option;
import scala.concurrent.Future;
import scala.concurrent.Future$;

/** Spark's scheduler backend for executors that Damper starts as processes or batch jobs. */
final class Backend extends CoarseGrainedSchedulerBackend {
  private final String appId = AppId.generate();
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
    Client client = new Client(settings, server, Token.find(settings, server, false));
    Allocator allocator =
        new Allocator(settings, client, Allocator.PROCESS_TYPES, "spark+damper://");
    Registration registration =
        new Registration(driver, settings, appId, allocator.name, new Launch(driver)::describe);
    Launch.identifyProcess(registration.json, allocator.type);
    session = new Session(driver, settings, client, registration, PendingLimit.NONE);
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

  /** An executor that hangs up is set aside until Damper has said why. */
  @Override
  public DriverEndpoint createDriverEndpoint() {
    return new DriverEndpoint() {
      @Override
      public String logName() {
        return DriverEndpoint.class.getName();
      }

      @Override
      public void onDisconnected(RpcAddress remote) {
        String id = addressToExecutorId().get(remote).getOrElse(() -> null);
        if (id == null || !driver.awaitsReason(id)) {
          super.onDisconnected(remote);
        } else if (disableExecutor(id)) {
          String unknown = "its connection closed, and Damper has not said why";
          session.losses.add(id, new ExecutorProcessLost(unknown, Option.empty(), true));
        }
      }
    };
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
