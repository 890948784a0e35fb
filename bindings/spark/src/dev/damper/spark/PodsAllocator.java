package dev.damper.spark;

import com.fasterxml.jackson.databind.node.ObjectNode;
import io.fabric8.kubernetes.api.model.Pod;
import io.fabric8.kubernetes.client.KubernetesClient;
import io.fabric8.kubernetes.client.KubernetesClientException;
import java.net.URI;
import java.util.List;
import java.util.concurrent.TimeUnit;
import org.apache.spark.SecurityManager;
import org.apache.spark.SparkConf;
import org.apache.spark.deploy.k8s.KubernetesConf;
import org.apache.spark.deploy.k8s.KubernetesExecutorSpec;
import org.apache.spark.resource.ResourceProfile;
import org.apache.spark.rpc.RpcEndpointRef;
import org.apache.spark.scheduler.SparkListener;
import org.apache.spark.scheduler.SparkListenerApplicationEnd;
import org.apache.spark.scheduler.TaskSchedulerImpl;
import org.apache.spark.scheduler.cluster.k8s.AbstractPodsAllocator;
import org.apache.spark.scheduler.cluster.k8s.ExecutorPodsSnapshotsStore;
import org.apache.spark.scheduler.cluster.k8s.KubernetesClusterSchedulerBackend;
import org.apache.spark.scheduler.cluster.k8s.KubernetesExecutorBuilder;
import org.apache.spark.util.Clock;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import scala.Option;

/**
 * The way in on Kubernetes, named in {@code spark.kubernetes.allocation.pods.allocator}. It hands
 * Damper the pod that Spark would have created, and creates nothing itself.
 */
public final class PodsAllocator extends AbstractPodsAllocator {
  private static final Logger log = LoggerFactory.getLogger(PodsAllocator.class);

  private static final String ALLOCATION = "spark.kubernetes.allocation.";

  private final SparkConf conf;
  private final SecurityManager security;
  private final KubernetesExecutorBuilder builder;
  private final KubernetesClient kubernetes;
  private final String namespace;
  private volatile Option<Pod> driverPod = Option.empty();
  private volatile Session session;

  /** Spark looks for exactly these parameters, and would hide the message of a failure here. */
  public PodsAllocator(SparkConf conf, SecurityManager security, KubernetesExecutorBuilder builder,
      KubernetesClient kubernetes, ExecutorPodsSnapshotsStore snapshots, Clock clock) {
    this.conf = conf;
    this.security = security;
    this.builder = builder;
    this.kubernetes = kubernetes;
    namespace = conf.get("spark.kubernetes.namespace", "default");
  }

  private Pod fetchDriverPod(String name) {
    Pod pod = kubernetes.pods().inNamespace(namespace).withName(name).get();
    if (pod == null) {
      throw new DamperException("spark.kubernetes.driver.pod.name is " + name
          + ", but there is no such pod in the namespace " + namespace);
    }
    return pod;
  }

  /** Executors find the driver by its Service, which has no address until the pod is ready. */
  private void awaitReadiness(Pod pod) {
    long seconds = conf.getTimeAsSeconds(ALLOCATION + "driver.readinessTimeout", "1s");
    try {
      kubernetes.pods()
          .inNamespace(namespace)
          .withName(pod.getMetadata().getName())
          .waitUntilReady(seconds, TimeUnit.SECONDS);
    } catch (KubernetesClientException e) {
      log.warn("The driver's pod is not ready within {}driver.readinessTimeout ({}s). "
              + "Executors are asked for all the same.",
          ALLOCATION, seconds);
    }
  }

  private void warnOfIgnoredProperties() {
    for (String name : List.of("batch.size", "batch.delay", "executor.timeout")) {
      if (conf.contains(ALLOCATION + name)) {
        log.warn("{}{} has no effect: Damper paces and times the launches", ALLOCATION, name);
      }
    }
  }

  @Override
  public Option<Pod> driverPod() {
    return driverPod;
  }

  @Override
  public void start(String appId, KubernetesClusterSchedulerBackend backend) {
    driverPod = conf.getOption("spark.kubernetes.driver.pod.name").map(this::fetchDriverPod);
    Driver driver = new Driver(Fields.get(backend, TaskSchedulerImpl.class), backend);
    Settings settings = new Settings(conf);
    URI server = settings.server("");
    Client client = new Client(settings, server, Token.find(settings, server, true));
    Allocator allocator = new Allocator(settings, client, Allocator.POD_TYPES, "k8s://");
    if (allocator.type.equals("direct")) { // a controller would restart an executor that has left
      Migration.enableByDefault(conf);
    }
    warnOfIgnoredProperties();
    Registration registration = new Registration(
        driver, settings, appId, allocator.name, profile -> describe(appId, profile));
    registration.json.put("namespace", namespace);
    driverPod.foreach(pod
        -> registration.json.putObject("driver")
               .put("pod", pod.getMetadata().getName())
               .put("uid", pod.getMetadata().getUid()));
    session = new Session(driver, settings, client, registration, PendingLimit.of(conf, settings));
    Fields.set(backend, RpcEndpointRef.class,
        new PodLosses(conf, backend.driverEndpoint(), driver, session.losses));
    if (!conf.getBoolean("spark.kubernetes.executor.deleteOnTermination", true)) {
      stopWithApplication(driver, appId);
    }
    if (driverPod.isDefined()) {
      awaitReadiness(driverPod.get());
    }
    session.start();
  }

  /** Told to leave pods behind, Spark never calls stop(), and the app would stay charged. */
  private void stopWithApplication(Driver driver, String appId) {
    driver.context.listenerBus().addToSharedQueue(new SparkListener() {
      @Override
      public void onApplicationEnd(SparkListenerApplicationEnd event) {
        stop(appId);
      }
    });
  }

  @Override
  public void setTotalExpectedExecutors(
      scala.collection.immutable.Map<ResourceProfile, Object> totals) {
    session.request(totals);
  }

  /** One that Damper wants back may register all the same: it is then drained. */
  @Override
  public boolean isDeleted(String executorId) {
    return false;
  }

  @Override
  public void stop(String appId) {
    if (session != null) {
      session.close();
    }
  }

  private ObjectNode describe(String appId, ResourceProfile profile) {
    KubernetesExecutorSpec spec = builder.buildFromFeatures(
        KubernetesConf.createExecutorConf(conf, "EXECID", appId, driverPod, profile.id()), security,
        kubernetes, profile);
    if (!spec.executorKubernetesResources().isEmpty()) {
      throw new DamperException("each executor would need its own "
          + spec.executorKubernetesResources().head().getKind() + ", but Damper creates only pods; "
          + "in place of an OnDemand claim, put an ephemeral volume in the pod template file");
    }
    Pod pod = spec.pod().pod();
    // First, so that it is the container that kubectl and Damper take for the executor.
    pod.getSpec().getContainers().add(0, spec.pod().container());
    pod.getMetadata().setOwnerReferences(null); // Damper names the owner
    return Client.JSON.createObjectNode().set("template", Client.JSON.valueToTree(pod));
  }
}
