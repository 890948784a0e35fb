package dev.damper.spark;

import org.apache.spark.SparkConf;
import org.apache.spark.shuffle.ShuffleDataIOUtils;

/** What becomes of an executor's shuffle data and cached blocks when it leaves. */
final class Migration {
  private static final String DECOMMISSION = "spark.decommission.enabled";
  private static final String STORAGE = "spark.storage.decommission.";

  private Migration() {}

  /** Makes the application drainable, in all that it has not decided for itself. */
  static void enableByDefault(SparkConf conf) {
    conf.setIfMissing(DECOMMISSION, "true");
    if (!canDecommission(conf)) {
      return;
    }
    if (!conf.contains(STORAGE + "enabled") && keepsShuffleElsewhere(conf)) {
      conf.setIfMissing(STORAGE + "shuffleBlocks.enabled", "false");
    }
    conf.setIfMissing(STORAGE + "enabled", "true");
    // An executor leaves only after a second look at its blocks, which by default is 30 s away.
    conf.setIfMissing(STORAGE + "replicationReattemptInterval", "200ms");
  }

  static boolean canDecommission(SparkConf conf) {
    return conf.getBoolean(DECOMMISSION, false);
  }

  static boolean movesShuffle(SparkConf conf) {
    return moves(conf, "shuffleBlocks");
  }

  static boolean movesCache(SparkConf conf) {
    return moves(conf, "rddBlocks");
  }

  static boolean hasShuffleService(SparkConf conf) {
    return conf.getBoolean("spark.shuffle.service.enabled", false);
  }

  static boolean keepsShuffleElsewhere(SparkConf conf) {
    return hasShuffleService(conf) || hasReliableShuffle(conf);
  }

  /** As Damper names it in an app's features. */
  static String shuffleFeature(SparkConf conf) {
    if (hasShuffleService(conf)) {
      return "service";
    }
    if (hasReliableShuffle(conf)) {
      return "reliable";
    }
    if (movesShuffle(conf) && conf.contains(STORAGE + "fallbackStorage.path")) {
      return "fallback";
    }
    return "local";
  }

  /** The context makes its own instance of the plugin only after the scheduler has started. */
  private static boolean hasReliableShuffle(SparkConf conf) {
    return ShuffleDataIOUtils.loadShuffleDataIO(conf).driver().supportsReliableStorage();
  }

  private static boolean moves(SparkConf conf, String blocks) {
    return canDecommission(conf) && conf.getBoolean(STORAGE + "enabled", false)
        && conf.getBoolean(STORAGE + blocks + ".enabled", true);
  }
}
