"""Self-signed certificates for 127.0.0.1."""

import shutil
import ssl
import subprocess
from collections import namedtuple

from lib.tap import need

Certificate = namedtuple("Certificate", "cert key trust")


def make_certificate():
    """Its PEM text, its key's, and a client context that trusts it alone."""
    need(shutil.which("openssl"), "run tools/setup/cli")
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -keyout -"
    names = "-subj /CN=damper -addext subjectAltName=IP:127.0.0.1"
    words = ["openssl", *request.split(), *names.split()]
    text = subprocess.run(words, capture_output=True, text=True, check=True).stdout
    key, marker, rest = text.partition("-----BEGIN CERTIFICATE")
    return Certificate(marker + rest, key, ssl.create_default_context(cadata=marker + rest))
