package dev.damper.spark;

import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import org.apache.spark.SparkConf;

/**
 * The flags that spark-submit drops because it takes spark+damper:// for a standalone master. They
 * are read from the driver's own command line.
 */
final class SubmitFlags {
  private static final String MAIN_CLASS = "org.apache.spark.deploy.SparkSubmit";
  private static final Map<String, String> PROPERTIES =
      Map.of("--num-executors", "spark.executor.instances", "--queue", "spark.damper.queue");
  private static final Set<String> SWITCHES =
      Set.of("-v", "--verbose", "--supervise", "--load-spark-defaults");

  private SubmitFlags() {}

  static void applyTo(SparkConf conf) {
    List<String> command = commandLine();
    if (!command.contains(MAIN_CLASS)) {
      return;
    }
    Iterator<String> words = command.listIterator(command.indexOf(MAIN_CLASS) + 1);
    while (words.hasNext()) {
      String[] flag = words.next().split("=", 2);
      if (!flag[0].startsWith("-")) {
        return; // the application's file: what follows is its own
      }
      if (flag.length == 2) {
        set(conf, PROPERTIES.get(flag[0]), flag[1]);
      } else if (!SWITCHES.contains(flag[0]) && words.hasNext()) {
        set(conf, PROPERTIES.get(flag[0]), words.next());
      }
    }
  }

  /**
   * As under other masters, a flag beats --conf and the defaults file, which spark-submit has put
   * in the system properties. It does not beat what the program has set since.
   */
  private static void set(SparkConf conf, String property, String value) {
    if (property != null
        && Objects.equals(conf.get(property, null), System.getProperty(property))) {
      conf.set(property, value);
    }
  }

  private static List<String> commandLine() {
    try {
      byte[] words = Files.readAllBytes(Path.of("/proc/self/cmdline"));
      return List.of(new String(words, StandardCharsets.UTF_8).split("\0"));
    } catch (IOException e) { // not Linux, where the JDK would cut a long command short
      return List.of(ProcessHandle.current().info().arguments().orElse(new String[0]));
    }
  }
}
