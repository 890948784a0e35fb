package dev.damper.spark;

import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.GeneralSecurityException;
import java.security.KeyStore;
import java.security.cert.Certificate;
import java.security.cert.CertificateException;
import java.security.cert.CertificateFactory;
import java.security.cert.X509Certificate;
import javax.net.ssl.SSLContext;
import javax.net.ssl.TrustManager;
import javax.net.ssl.TrustManagerFactory;
import javax.net.ssl.X509TrustManager;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Trusts the certificates in the CA file. The file is read for each new connection, so that it can
 * be replaced while the application runs. The JDK checks the server's name on top of this.
 */
final class Trust implements X509TrustManager {
  private static final Logger log = LoggerFactory.getLogger(Trust.class);

  private final Path file;
  private volatile X509TrustManager lastGood;

  private Trust(Path file) throws IOException, GeneralSecurityException {
    this.file = file;
    lastGood = read();
  }

  static SSLContext following(String caFile) {
    try {
      SSLContext context = SSLContext.getInstance("TLS");
      context.init(null, new TrustManager[] {new Trust(Path.of(caFile))}, null);
      return context;
    } catch (IOException | GeneralSecurityException e) {
      throw new DamperException("cannot use the CA file " + caFile + ": " + e);
    }
  }

  @Override
  public void checkServerTrusted(X509Certificate[] chain, String authType)
      throws CertificateException {
    try {
      lastGood = read();
    } catch (IOException | GeneralSecurityException e) {
      log.warn("Cannot use the CA file {}, so its last good content stands: {}", file, "" + e);
    }
    lastGood.checkServerTrusted(chain, authType);
  }

  @Override
  public void checkClientTrusted(X509Certificate[] chain, String authType)
      throws CertificateException {
    throw new CertificateException("the connector accepts no connections");
  }

  @Override
  public X509Certificate[] getAcceptedIssuers() {
    return lastGood.getAcceptedIssuers();
  }

  private X509TrustManager read() throws IOException, GeneralSecurityException {
    KeyStore store = KeyStore.getInstance(KeyStore.getDefaultType());
    store.load(null, null);
    try (InputStream pem = Files.newInputStream(file)) {
      for (Certificate ca : CertificateFactory.getInstance("X.509").generateCertificates(pem)) {
        store.setCertificateEntry("ca" + store.size(), ca);
      }
    }
    if (store.size() == 0) {
      throw new CertificateException("it holds no certificate");
    }
    TrustManagerFactory factory = TrustManagerFactory.getInstance("PKIX");
    factory.init(store);
    return (X509TrustManager) factory.getTrustManagers()[0];
  }
}
