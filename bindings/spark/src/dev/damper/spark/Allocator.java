package dev.damper.spark;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.ArrayList;
import java.util.List;

/**
 * The allocator that spark.damper.allocator names. The operator may give one any name, so the
 * connector goes by its type.
 */
final class Allocator {
  /** The types that each master can use. The first is its default. */
  static final List<String> PROCESS_TYPES = List.of("process", "pbs", "slurm");
  static final List<String> POD_TYPES = List.of("direct", "deployment", "statefulset");

  final String name;
  final String type;

  /** Throws a DamperException unless its type is one of these. */
  Allocator(Settings settings, Client client, List<String> types, String master) {
    name = settings.text("allocator").orElse(types.get(0));
    boolean isTypesOwnName =
        PROCESS_TYPES.contains(name) || POD_TYPES.contains(name) || name.equals("external");
    type = isTypesOwnName ? name : askForType(client, name);
    if (!types.contains(type)) {
      throw new DamperException("under " + master + " the type of spark.damper.allocator must be "
          + "one of " + String.join(", ", types) + ", but that of \"" + name + "\" is " + type);
    }
  }

  private static String askForType(Client client, String name) {
    JsonNode allowed;
    try {
      allowed = client.retryAtStart(System.nanoTime(), client::allocators);
    } catch (Refusal e) {
      throw new DamperException("Damper refused the app: " + e.getMessage());
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
      throw new DamperException("interrupted while waiting for Damper");
    }
    if (allowed.has(name)) {
      return allowed.get(name).asText();
    }
    List<String> names = new ArrayList<>();
    allowed.fieldNames().forEachRemaining(names::add);
    throw new DamperException("spark.damper.allocator is \"" + name
        + "\", which is not among the allocators that this token may use: " + names);
  }
}
