package dev.damper.spark;

import java.io.IOException;
import java.net.URI;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;

/** The driver's credential. A file is read for each request, so that it can be rotated. */
final class Token {
  private static final Path SERVICE_ACCOUNT =
      Path.of("/var/run/secrets/kubernetes.io/serviceaccount/token");

  private final Path file;
  private final String fixed;

  private Token(Path file, String fixed) {
    this.file = file;
    this.fixed = fixed;
  }

  static Token find(Settings settings, URI server, boolean onKubernetes) {
    Token token = settings.text("tokenFile")
                      .map(name -> new Token(Path.of(name), null))
                      .or(Token::fromEnvironment)
                      .orElseGet(() -> fromUsualPlaces(server, onKubernetes));
    try {
      token.read();
    } catch (IOException e) {
      throw new DamperException(e.getMessage());
    }
    return token;
  }

  private static Optional<Token> fromEnvironment() {
    return Settings.environment("DAMPER_TOKEN")
        .map(value -> new Token(null, value))
        .or(() -> Settings.environment("DAMPER_TOKEN_FILE").map(n -> new Token(Path.of(n), null)));
  }

  private static Token fromUsualPlaces(URI server, boolean onKubernetes) {
    List<Path> places = new ArrayList<>();
    if (onKubernetes) {
      places.add(SERVICE_ACCOUNT);
    }
    // The local server's admin token must never travel to another machine.
    if (Settings.isLoopback(server)) {
      String home = Settings.environment("HOME").orElse(System.getProperty("user.home"));
      String state = Settings.environment("XDG_STATE_HOME").orElse(home + "/.local/state");
      places.add(Path.of(state, "damper", "admin.token"));
      places.add(Path.of("/var/lib/damper/admin.token"));
    }
    for (Path place : places) {
      if (Files.isReadable(place)) {
        return new Token(place, null);
      }
    }
    throw new DamperException("found no token for Damper at " + server
        + ": set spark.damper.tokenFile, DAMPER_TOKEN or DAMPER_TOKEN_FILE");
  }

  String read() throws IOException {
    String token = (file == null ? fixed : readFile()).replace("\uFEFF", "").strip();
    // Checked here because the HTTP client would quote a bad header in its exception.
    if (!token.matches("\\p{Graph}+")) {
      throw new IOException(
          (file == null ? "DAMPER_TOKEN" : file) + " must hold one token: a single word in ASCII");
    }
    return token;
  }

  private String readFile() throws IOException {
    try {
      return Files.readString(file);
    } catch (IOException e) {
      throw new IOException(
          "cannot read the token file " + file + " (" + e.getClass().getSimpleName() + ")", e);
    }
  }
}
