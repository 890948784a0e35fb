"""Self-signed certificates for 127.0.0.1, and for another address of this machine."""

import contextlib
import shutil
import ssl
import subprocess
from collections import namedtuple

from lib.server import Client
from lib.tap import Skip, need, wait_for

TLS = "tls = { cert_file = 'tls.crt', key_file = 'tls.key' },"


class Certificate(namedtuple("Certificate", "cert key trust")):
    @property
    def files(self):
        """Those that TLS names, for Server(TLS, own.files, tls=own.trust)."""
        return {"tls.crt": self.cert, "tls.key": self.key}


def own_address():
    """An IPv4 address of this machine that is not a loopback one."""
    words = subprocess.run(["hostname", "-I"], capture_output=True, text=True).stdout.split()
    for word in words:
        if "." in word:
            return word
    raise Skip("this machine has only loopback addresses")


def make_certificate(address="127.0.0.1"):
    """Its PEM text, its key's, and a client context that trusts it alone."""
    need(shutil.which("openssl"), "run tools/setup/openssl")
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -keyout -"
    names = f"-subj /CN=damper -addext subjectAltName=IP:127.0.0.1,IP:{address}"
    words = ["openssl", *request.split(), *names.split()]
    text = subprocess.run(words, capture_output=True, text=True, check=True).stdout
    key, marker, rest = text.partition("-----BEGIN CERTIFICATE")
    return Certificate(marker + rest, key, ssl.create_default_context(cadata=marker + rest))


def await_certificate(server, certificate):
    """Waits until the server's new connections have it."""

    def is_served():
        with contextlib.suppress(ssl.SSLCertVerificationError):
            return Client(server.port, tls=certificate.trust).get("/healthz")

    wait_for("the new certificate", is_served)
