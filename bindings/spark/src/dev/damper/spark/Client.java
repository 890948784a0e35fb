package dev.damper.spark;

import com.fasterxml.jackson.core.JsonProcessingException;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.MissingNode;
import java.io.IOException;
import java.io.InputStream;
import java.net.ConnectException;
import java.net.URI;
import java.net.URLEncoder;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpRequest.BodyPublishers;
import java.net.http.HttpResponse;
import java.net.http.HttpResponse.BodyHandlers;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.GeneralSecurityException;
import java.security.KeyStore;
import java.security.cert.Certificate;
import java.security.cert.CertificateException;
import java.security.cert.CertificateFactory;
import java.time.Duration;
import javax.net.ssl.SSLContext;
import javax.net.ssl.TrustManagerFactory;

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
  final String appId;
  private final Token token;
  private final HttpClient http;

  Client(Settings settings, URI server, Token token, String appId) {
    this.server = server;
    this.token = token;
    this.appId = appId;
    HttpClient.Builder builder = HttpClient.newBuilder()
                                     .version(HttpClient.Version.HTTP_1_1)
                                     .connectTimeout(CONNECT_TIMEOUT);
    settings.caFile().ifPresent(file -> builder.sslContext(trusting(file)));
    http = builder.build();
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

  void finish() throws IOException, InterruptedException {
    call("DELETE", "", null, FINISH_TIMEOUT);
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

  private static SSLContext trusting(String caFile) {
    try (InputStream pem = Files.newInputStream(Path.of(caFile))) {
      KeyStore store = KeyStore.getInstance(KeyStore.getDefaultType());
      store.load(null, null);
      for (Certificate ca : CertificateFactory.getInstance("X.509").generateCertificates(pem)) {
        store.setCertificateEntry("ca" + store.size(), ca);
      }
      if (store.size() == 0) {
        throw new CertificateException("it holds no certificate");
      }
      TrustManagerFactory trust = TrustManagerFactory.getInstance("PKIX");
      trust.init(store);
      SSLContext context = SSLContext.getInstance("TLS");
      context.init(null, trust.getTrustManagers(), null);
      return context;
    } catch (IOException | GeneralSecurityException e) {
      throw new DamperException("cannot use the CA file " + caFile + ": " + e);
    }
  }
}
