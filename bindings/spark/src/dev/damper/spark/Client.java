package dev.damper.spark;

import com.fasterxml.jackson.core.JsonProcessingException;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.MissingNode;
import java.io.IOException;
import java.net.ConnectException;
import java.net.URI;
import java.net.URLEncoder;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpRequest.BodyPublishers;
import java.net.http.HttpResponse;
import java.net.http.HttpResponse.BodyHandlers;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.LinkedHashMap;
import java.util.Map;

/**
 * Damper's HTTP API for one app. A call throws a {@link Refusal}, or another IOException if it is
 * worth repeating. Requests hold secrets, so no part of one is ever put in a message.
 */
final class Client {
  static final ObjectMapper JSON = new ObjectMapper();

  private static final Duration CONNECT_TIMEOUT = Duration.ofSeconds(5);
  private static final Duration ANSWER_TIMEOUT = Duration.ofSeconds(20);
  private static final Duration FINISH_TIMEOUT = Duration.ofSeconds(5);
  private static final Duration LONG_POLL = Duration.ofSeconds(25);

  final URI server;
  private final Token token;
  private final HttpClient http;
  private volatile String appId;

  Client(Settings settings, URI server, Token token) {
    this.server = server;
    this.token = token;
    HttpClient.Builder builder = HttpClient.newBuilder()
                                     .version(HttpClient.Version.HTTP_1_1)
                                     .connectTimeout(CONNECT_TIMEOUT);
    settings.caFile().ifPresent(file -> builder.sslContext(Trust.following(file)));
    http = builder.build();
  }

  /** Registers under this id, which all later calls then use. */
  App register(String id, JsonNode registration) throws IOException, InterruptedException {
    appId = id;
    return register(registration);
  }

  App register(JsonNode registration) throws IOException, InterruptedException {
    return new App(call("PUT", "", registration, ANSWER_TIMEOUT));
  }

  /** The app once it has changed from that version, or as it is after a while. */
  App awaitChange(long version) throws IOException, InterruptedException {
    String query = "?after=" + version + "&wait=" + LONG_POLL.toSeconds() + "s";
    return new App(call("GET", query, null, LONG_POLL.plus(ANSWER_TIMEOUT)));
  }

  void demand(JsonNode demand) throws IOException, InterruptedException {
    call("PUT", "/demand", demand, ANSWER_TIMEOUT);
  }

  void report(JsonNode executors) throws IOException, InterruptedException {
    call("PUT", "/executors", executors, ANSWER_TIMEOUT);
  }

  /** The executors that are draining, and the last that are gone, by their ids. */
  Map<String, Departure> departures() throws IOException, InterruptedException {
    JsonNode answer = call("GET", "/executors?state=draining,gone", null, ANSWER_TIMEOUT);
    Map<String, Departure> departures = new LinkedHashMap<>();
    for (JsonNode executor : answer.path("executors")) {
      Departure departure = new Departure(executor);
      departures.put(departure.id, departure);
    }
    return departures;
  }

  /** The reason may be null. */
  void finish(String reason) throws IOException, InterruptedException {
    call("DELETE", "", JSON.createObjectNode().put("reason", reason), FINISH_TIMEOUT);
  }

  private JsonNode call(String method, String tail, JsonNode body, Duration timeout)
      throws IOException, InterruptedException {
    String path = "/v1/apps/" + URLEncoder.encode(appId, StandardCharsets.UTF_8) + tail;
    HttpRequest.Builder request = HttpRequest.newBuilder(URI.create(server + path))
                                      .timeout(timeout)
                                      .header("Authorization", "Bearer " + token.read());
    if (body == null) {
      request.method(method, BodyPublishers.noBody());
    } else {
      request.header("Content-Type", "application/json")
          .method(method, BodyPublishers.ofByteArray(JSON.writeValueAsBytes(body)));
    }
    try {
      return read(http.send(request.build(), BodyHandlers.ofByteArray()));
    } catch (ConnectException e) {
      throw new IOException("cannot connect", e); // the JDK gives no message
    }
  }

  /** A proxy's own 404 or 403 says nothing about the app, so only Damper's errors are refusals. */
  private static JsonNode read(HttpResponse<byte[]> response) throws IOException {
    int status = response.statusCode();
    JsonNode answer = parse(response.body());
    if (status / 100 == 2 && answer.isObject()) {
      return answer;
    }
    JsonNode message = answer.path("error").path("message");
    if (!message.isTextual()) {
      throw new IOException("the answer is not Damper's (HTTP " + status + ")");
    }
    if (status / 100 == 4 && status != 408 && status != 429) {
      throw new Refusal(status, message.asText());
    }
    throw new IOException(message.asText() + " (HTTP " + status + ")");
  }

  private static JsonNode parse(byte[] body) throws IOException {
    try {
      return JSON.readTree(body);
    } catch (JsonProcessingException e) {
      return MissingNode.getInstance();
    }
  }
}
