package dev.damper.spark;

import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.spark.resource.ResourceProfile;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Tells Damper the driver's demand and executors. It queues nothing: each round sends how the
 * present differs from what Damper has acknowledged, so a round that fails is simply run again.
 */
final class Reporter {
  private static final Logger log = LoggerFactory.getLogger(Reporter.class);

  /** Behind a proxy a server can be replaced, and lose what it does not store, unnoticed. */
  private static final long RESYNC_NS = TimeUnit.MINUTES.toNanos(1);

  private final Driver driver;
  private final Client client;
  private final Registration registration;
  private final Activity activity;
  private final Blocks blocks;
  private final PendingLimit pendingLimit;
  private final AtomicBoolean resyncWanted = new AtomicBoolean();
  private volatile Map<Integer, Integer> totals = Map.of();

  private boolean hasNewProfiles;
  private long seq;
  private ObjectNode knownDemand;
  private Map<String, ObjectNode> knownExecutors = Map.of();
  private long resyncedNs = System.nanoTime();

  Reporter(Driver driver, Client client, Registration registration, Activity activity,
      Blocks blocks, PendingLimit pendingLimit) {
    this.driver = driver;
    this.client = client;
    this.registration = registration;
    this.activity = activity;
    this.blocks = blocks;
    this.pendingLimit = pendingLimit;
  }

  /** Spark calls this holding its scheduler's locks. */
  void setTotals(Map<ResourceProfile, Object> byProfile) {
    Map<Integer, Integer> byId = new TreeMap<>();
    byProfile.forEach((profile, total) -> byId.put(profile.id(), (Integer) total));
    totals = byId;
  }

  void resync() {
    resyncWanted.set(true);
  }

  /** Throws a DamperException if the app needs executors of a kind that it can never have. */
  void report() throws IOException, InterruptedException {
    // A kill lowers the total before it removes the executor. Reading in the other order and
    // sending in this one means that Damper never replaces an executor that was killed for good.
    Map<String, ObjectNode> executors = describeExecutors();
    Map<Integer, Integer> wanted = pendingLimit.apply(totals, activity.executors());
    registerProfiles(wanted);
    sendDemand(wanted);
    sendExecutors(executors);
  }

  private void registerProfiles(Map<Integer, Integer> wanted)
      throws IOException, InterruptedException {
    wanted.forEach((id, total) -> {
      if (total > 0 && !registration.has(id)) {
        registration.add(id);
        hasNewProfiles = true;
      }
    });
    if (!hasNewProfiles) {
      return;
    }
    try {
      client.register(registration.json);
    } catch (Refusal e) {
      if (e.isUnauthenticated()) {
        throw e;
      }
      throw new DamperException("Damper refused a resource profile: " + e.getMessage());
    }
    hasNewProfiles = false;
  }

  private void sendDemand(Map<Integer, Integer> wanted) throws IOException, InterruptedException {
    ObjectNode demand = Client.JSON.createObjectNode()
                            .put("source", driver.allocatesDynamically() ? "inferred" : "explicit")
                            .put("active_jobs", activity.activeJobs());
    ObjectNode counts = demand.putObject("executors");
    wanted.forEach((id, total) -> {
      if (registration.has(id)) {
        counts.put(id.toString(), Math.min(total, Registration.EXECUTORS_MAX));
      }
    });
    if (demand.equals(knownDemand)) {
      return;
    }
    knownDemand = null; // a request that fails may still arrive, and has to be outnumbered
    client.demand(demand.deepCopy().put("seq", ++seq));
    knownDemand = demand;
  }

  private void sendExecutors(Map<String, ObjectNode> executors)
      throws IOException, InterruptedException {
    boolean complete = resyncWanted.getAndSet(false) || System.nanoTime() - resyncedNs > RESYNC_NS;
    ObjectNode body = Client.JSON.createObjectNode().put("complete", complete);
    ArrayNode changed = body.putArray("executors");
    executors.forEach((id, executor) -> {
      if (complete || !executor.equals(knownExecutors.get(id))) {
        changed.add(executor);
      }
    });
    if (complete || !changed.isEmpty()) {
      deliver(body);
    }
    if (complete) {
      resyncedNs = System.nanoTime();
    }
    knownExecutors = new HashMap<>(executors);
    executors.forEach((id, executor) -> {
      if (executor.get("state").asText().equals("gone")) {
        activity.forget(id);
      }
    });
  }

  private void deliver(ObjectNode body) throws IOException, InterruptedException {
    try {
      client.report(body);
    } catch (IOException e) {
      if (!(e instanceof Refusal) || ((Refusal) e).isUnauthenticated()) {
        resync();
        throw e;
      }
      // Repeating it would hold up every later report as well.
      log.warn("Damper refused a report on executors: {}", e.getMessage());
    }
  }

  private Map<String, ObjectNode> describeExecutors() {
    Set<String> decommissioning = driver.decommissioning();
    Map<String, ObjectNode> all = new LinkedHashMap<>();
    for (Activity.Executor executor : activity.executors()) {
      String state = decommissioning.contains(executor.id) ? "draining" : "running";
      if (executor.isReleased()) {
        state = "gone";
      }
      all.put(executor.id, describe(executor).put("state", state));
    }
    return all;
  }

  private ObjectNode describe(Activity.Executor executor) {
    ObjectNode json = Client.JSON.createObjectNode()
                          .put("id", executor.id)
                          .put("profile", Integer.toString(executor.info.resourceProfileId()))
                          .put("host", executor.info.executorHost())
                          .put("idle", !driver.isBusy(executor.id))
                          .put("pinned", blocks.isPinned(executor.id))
                          .put("cached", blocks.cachedBytes(executor.id));
    if (executor.memoryUsedBytes > 0) {
      json.put("memory_used", executor.memoryUsedBytes);
    }
    if (!executor.info.resourcesInfo().isEmpty()) {
      ObjectNode addresses = json.putObject("addresses");
      Scala.toMap(executor.info.resourcesInfo())
          .forEach((name, resource) -> addresses.putPOJO(name, List.of(resource.addresses())));
    }
    return json;
  }
}
