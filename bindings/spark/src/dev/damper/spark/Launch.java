package dev.damper.spark;

import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.spark.SparkConf;
import org.apache.spark.launcher.JavaModuleOptions;
import org.apache.spark.resource.ExecutorResourceRequest;
import org.apache.spark.resource.ResourceProfile;
import org.apache.spark.rpc.RpcEndpointAddress;
import org.apache.spark.scheduler.cluster.CoarseGrainedSchedulerBackend;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import scala.Tuple2;

/** The size of an executor and the values that Damper starts it with, outside Kubernetes. */
final class Launch {
  private static final Logger log = LoggerFactory.getLogger(Launch.class);

  /** PySpark hands these to its workers itself. */
  private static final Set<String> PYTHON_ONLY = Set.of("PYTHONPATH", "PYTHONHOME");

  /** Where an executor looks for the passwords that it needs to reach its driver over TLS. */
  private static final Map<String, String> SSL_PASSWORDS =
      Map.ofEntries(Map.entry("keyPassword", "_SPARK_SSL_RPC_KEY_PASSWORD"),
          Map.entry("privateKeyPassword", "_SPARK_SSL_RPC_PRIVATE_KEY_PASSWORD"),
          Map.entry("keyStorePassword", "_SPARK_SSL_RPC_KEY_STORE_PASSWORD"),
          Map.entry("trustStorePassword", "_SPARK_SSL_RPC_TRUST_STORE_PASSWORD"));

  private final Driver driver;
  private final SparkConf conf;

  Launch(Driver driver) {
    this.driver = driver;
    conf = driver.conf;
  }

  static void warnOfIgnoredProperties(SparkConf conf) {
    // The context has put Spark's own options in front of the user's.
    String options = conf.get("spark.executor.extraJavaOptions", "").strip();
    if (!options.endsWith(JavaModuleOptions.defaultModuleOptions().strip())) {
      warnIgnored("spark.executor.extraJavaOptions");
    }
    for (String name : List.of("extraClassPath", "extraLibraryPath", "defaultJavaOptions")) {
      if (conf.contains("spark.executor." + name)) {
        warnIgnored("spark.executor." + name);
      }
    }
  }

  private static void warnIgnored(String property) {
    log.warn("{} is ignored: Damper's operator sets the executors' command", property);
  }

  /** Lets a server on the same machine see at once that this driver has died. */
  static void identifyProcess(ObjectNode registration) {
    try {
      String host = Files.readString(Path.of("/proc/sys/kernel/hostname")).strip();
      registration.putObject("driver").put("pid", ProcessHandle.current().pid()).put("host", host);
    } catch (IOException e) {
      log.debug("This is not Linux, so Damper is on another machine", e);
    }
  }

  ObjectNode describe(ResourceProfile profile) {
    Map<String, ExecutorResourceRequest> requests = Scala.toMap(profile.executorResources());
    long cores = amount(requests, ResourceProfile.CORES(), 1);
    long heapMiB = amount(requests, ResourceProfile.MEMORY(), 1024);

    ObjectNode json = Client.JSON.createObjectNode();
    ObjectNode resources = json.putObject("resources")
                               .put("cpu", cores)
                               .put("memory", (heapMiB + besideHeapMiB(requests, heapMiB)) << 20);
    Scala.toMap(profile.getCustomExecutorResources())
        .forEach((name, request) -> resources.put(name, request.amount()));

    ObjectNode launch = json.putObject("launch")
                            .put("driver_url", driverUrl())
                            .put("cores", cores)
                            .put("heap", heapMiB << 20);
    String secret = driver.context.env().securityManager().getSecretKey();
    if (secret != null) {
      launch.put("secret", secret);
    }
    addProperties(launch.putObject("properties"));
    addEnvironment(launch.putObject("env"));
    return json;
  }

  private static long amount(Map<String, ExecutorResourceRequest> all, String name, long usual) {
    return all.containsKey(name) ? all.get(name).amount() : usual;
  }

  /** As Spark counts it on YARN and Kubernetes. */
  private long besideHeapMiB(Map<String, ExecutorResourceRequest> requests, long heapMiB) {
    long overheadMiB =
        Math.max((long) (heapMiB * conf.getDouble("spark.executor.memoryOverheadFactor", 0.1)),
            conf.getSizeAsMb("spark.executor.minMemoryOverhead", "384m"));
    return amount(requests, ResourceProfile.OVERHEAD_MEM(), overheadMiB)
        + amount(requests, ResourceProfile.OFFHEAP_MEM(), 0)
        + amount(requests, ResourceProfile.PYSPARK_MEM(), 0);
  }

  private String driverUrl() {
    return new RpcEndpointAddress(conf.get("spark.driver.host"),
        conf.getInt("spark.driver.port", 0), CoarseGrainedSchedulerBackend.ENDPOINT_NAME())
        .toString();
  }

  /** Only what it needs in order to connect: it fetches the rest from the driver. */
  private void addProperties(ObjectNode properties) {
    for (Tuple2<String, String> property : conf.getAll()) {
      String name = property._1();
      // Properties show in the process list.
      if (SparkConf.isExecutorStartupConf(name)
          && !name.matches("(?i).*(secret|password|token|accesskey).*")) {
        properties.put(name, property._2());
      }
    }
  }

  private void addEnvironment(ObjectNode env) {
    env.put("SPARK_USER", driver.context.sparkUser());
    driver.context.executorEnvs()
        .get("OMP_NUM_THREADS")
        .foreach(n -> env.put("OMP_NUM_THREADS", n));
    Scala.toMap(conf.getExecutorEnv()).forEach(env::put);
    env.remove(PYTHON_ONLY);
    SSL_PASSWORDS.forEach((name, variable) -> {
      String password = conf.get("spark.ssl.rpc." + name, conf.get("spark.ssl." + name, ""));
      if (conf.getBoolean("spark.ssl.rpc.enabled", false) && !password.isEmpty()) {
        env.put(variable, password);
      }
    });
  }
}
