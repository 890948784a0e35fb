"""The Python client on a site where people sign in with MUNGE."""

import os
import sys
from contextlib import contextmanager
from unittest.mock import patch

from support import Server, has

from lib.certificate import TLS, make_certificate
from lib.people import UIDS, Munged, main_with_people, programs
from lib.python_client import damper
from lib.tap import contains, test

TENANT = (
    'tenants = { hpc = { unix_groups = { "spark" }, queues = { "*" }, allocators = { "*" } } },'
)

# The test is root, whom the server refuses, so the real munge runs as somebody else.
MUNGE_AS = """#!{python}
import os, sys
os.setgid({uid})
os.setuid({uid})
os.execv("{munge}", sys.argv)
"""


@contextmanager
def login(server, name, variables):
    script = MUNGE_AS.format(python=sys.executable, uid=UIDS[name], munge=programs() / "munge")
    munge = server.write("bin/munge", script)
    munge.chmod(0o755)
    env = {"PATH": munge.parent, "HOME": server.folder} | variables
    with patch.dict(os.environ, {key: str(value) for key, value in env.items()}, clear=True):
        yield


def failure(client):
    try:
        client.call("GET", "/v1/whoami")
    except damper.DamperError as error:
        return str(error)
    raise AssertionError("it got in")


@test
def it_finds_the_sites_server_and_signs_in_again_after_a_restart():
    own = make_certificate()
    config = TENANT + TLS
    with Munged() as munged, Server(munged.config + config, own.files, tls=own.trust) as server:
        site = munged.site_file(url=f"127.0.0.1:{server.port}", ca_file=server.folder / "tls.crt")
        with login(server, "ada", site):
            client = damper.Client()
            has(client.call("GET", "/v1/whoami"), user="ada", tenant="hpc")
        server.restart()
        with login(server, "ada", site):
            has(client.call("GET", "/v1/whoami"), user="ada")


@test
def it_signs_in_without_tls_but_never_in_place_of_a_token_that_it_was_given():
    with Munged() as munged, Server(munged.config + TENANT) as server:
        site = munged.site_file(url=server.url)
        with login(server, "eve", site):
            contains(failure(damper.Client()), "eve is in no group")
        with login(server, "bob", site):
            has(damper.Client().call("GET", "/v1/whoami"), user="bob")
            contains(failure(damper.Client(token="revoked")), "(HTTP 401)")
            munged.process.kill()
            munged.process.wait()
            contains(failure(damper.Client(patience=0)), "cannot ask munged")


main_with_people()
