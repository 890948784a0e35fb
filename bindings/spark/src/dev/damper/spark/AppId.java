package dev.damper.spark;

import com.fasterxml.jackson.databind.node.ObjectNode;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.UUID;

/**
 * The app's id in Damper, which is Spark's wherever that is valid and free. An id in Damper is a
 * DNS label and stands for one run, whereas spark.app.id may be any text, and operators reuse it.
 */
final class AppId {
  private static final int SIZE_MAX = 63;
  private static final String GENERATED = "spark-[0-9a-f]{32}";
  private static final String DNS_LABEL = "[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?";

  private AppId() {}

  static String generate() {
    return "spark-" + UUID.randomUUID().toString().replace("-", "");
  }

  /**
   * The ids to try, in order. An id that somebody chose also gives the app two labels: one finds it
   * by Spark's id, and the other tells it from an earlier run that Damper has not yet seen end.
   */
  static List<String> choices(String sparkId, ObjectNode labels) {
    if (sparkId.matches(GENERATED)) {
      return List.of(sparkId);
    }
    String run = UUID.randomUUID().toString().substring(0, 8);
    labels.put("spark-app-id", sparkId).put("spark-run", run);

    List<String> choices = new ArrayList<>();
    if (sparkId.matches(DNS_LABEL)) {
      choices.add(sparkId);
    }
    String stem = sparkId.toLowerCase(Locale.ROOT).replaceAll("[^a-z0-9]+", "-");
    stem = stem.substring(0, Math.min(stem.length(), SIZE_MAX - run.length() - 1));
    choices.add((stem + "-" + run).replaceAll("^-+", ""));
    return choices;
  }
}
