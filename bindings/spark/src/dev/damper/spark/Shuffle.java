package dev.damper.spark;

import org.apache.spark.SparkConf;
import org.apache.spark.shuffle.ShuffleDataIOUtils;

/** What becomes of shuffle data once the executor that wrote it has gone. */
final class Shuffle {
  private Shuffle() {}

  /** As Damper names it in an app's features. */
  static String feature(SparkConf conf) {
    if (hasService(conf)) {
      return "service";
    }
    // The context makes its own instance of the plugin only after the scheduler has started.
    if (ShuffleDataIOUtils.loadShuffleDataIO(conf).driver().supportsReliableStorage()) {
      return "reliable";
    }
    if (migrates(conf) && conf.contains("spark.storage.decommission.fallbackStorage.path")) {
      return "fallback";
    }
    return "local";
  }

  static boolean hasService(SparkConf conf) {
    return conf.getBoolean("spark.shuffle.service.enabled", false);
  }

  static boolean migrates(SparkConf conf) {
    return conf.getBoolean("spark.decommission.enabled", false)
        && conf.getBoolean("spark.storage.decommission.enabled", false)
        && conf.getBoolean("spark.storage.decommission.shuffleBlocks.enabled", true);
  }
}
