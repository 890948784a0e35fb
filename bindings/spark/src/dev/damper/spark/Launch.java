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
import org.apache.spark.util.Utils;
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

  private static final Map<String, String> JOB_ID_VARIABLES =
      Map.of("pbs", "PBS_JOBID", "slurm", "SLURM_JOB_ID");

  private final Driver driver;
  private final SparkConf conf;
  private final boolean isPython = isCalledFrom("py4j.");
  private final boolean isR = isCalledFrom("org.apache.spark.api.r.");

  Launch(Driver driver) {
    this.driver = driver;
    conf = driver.conf;
  }

  /** No property names the application's language under this master, but its gateway shows it. */
  private static boolean isCalledFrom(String packagePrefix) {
    return StackWalker.getInstance().walk(
        frames -> frames.anyMatch(frame -> frame.getClassName().startsWith(packagePrefix)));
  }

  /** Lets the server see whether this driver lives: on its own machine, or in a batch job. */
  static void identifyProcess(ObjectNode registration, String allocatorType) {
    try {
      String host = Files.readString(Path.of("/proc/sys/kernel/hostname")).strip();
      ObjectNode driver = registration.putObject("driver");
      driver.put("pid", ProcessHandle.current().pid()).put("host", host);
      String variable = JOB_ID_VARIABLES.get(allocatorType);
      if (variable != null && System.getenv(variable) != null) {
        driver.put("job", System.getenv(variable));
      }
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
    javaOptions().forEach(launch.putArray("java_options")::add);
    return json;
  }

  private static long amount(Map<String, ExecutorResourceRequest> all, String name, long usual) {
    return all.containsKey(name) ? all.get(name).amount() : usual;
  }

  /** As Spark counts it on Kubernetes, where Python's and R's workers get a larger overhead. */
  private long besideHeapMiB(Map<String, ExecutorResourceRequest> requests, long heapMiB) {
    double factor =
        conf.getDouble("spark.executor.memoryOverheadFactor", isPython || isR ? 0.4 : 0.1);
    long overheadMiB = Math.max(
        (long) (heapMiB * factor), conf.getSizeAsMb("spark.executor.minMemoryOverhead", "384m"));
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

  /** The user's own. The context has put Spark's in front of them, and Damper gives those. */
  private List<String> javaOptions() {
    String extra = conf.get("spark.executor.extraJavaOptions", "");
    String sparks = JavaModuleOptions.defaultModuleOptions().strip();
    if (extra.contains(sparks)) {
      extra = extra.substring(extra.indexOf(sparks) + sparks.length());
    }
    String all = conf.get("spark.executor.defaultJavaOptions", "") + " " + extra;
    return Scala.toList(Utils.splitCommandString(all));
  }

  /** Damper refuses a variable that the operator has not allowed, which fails the submit. */
  private void addPath(ObjectNode env, String property, String variable) {
    String path = conf.get(property, "").strip();
    if (!path.isEmpty()) {
      env.put(variable, env.has(variable) ? path + ":" + env.get(variable).asText() : path);
    }
  }

  private void addEnvironment(ObjectNode env) {
    env.put("SPARK_USER", driver.context.sparkUser());
    driver.context.executorEnvs()
        .get("OMP_NUM_THREADS")
        .foreach(n -> env.put("OMP_NUM_THREADS", n));
    Scala.toMap(conf.getExecutorEnv()).forEach(env::put);
    env.remove(PYTHON_ONLY);
    // SparkR adds the driver's own path in this form. R sets it again where its workers start.
    if (isR && env.path("LD_LIBRARY_PATH").asText().startsWith("$LD_LIBRARY_PATH:")) {
      env.remove("LD_LIBRARY_PATH");
    }
    addPath(env, "spark.executor.extraClassPath", "SPARK_EXECUTOR_CLASSPATH");
    addPath(env, "spark.executor.extraLibraryPath", "LD_LIBRARY_PATH");
    SSL_PASSWORDS.forEach((name, variable) -> {
      String password = conf.get("spark.ssl.rpc." + name, conf.get("spark.ssl." + name, ""));
      if (conf.getBoolean("spark.ssl.rpc.enabled", false) && !password.isEmpty()) {
        env.put(variable, password);
      }
    });
  }
}
