"""The Python client, and the driver that the manual builds on it."""

import logging.handlers
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from unittest.mock import patch

from support import TENANTS, TOKENS, Server, has

from lib.certificate import TLS, make_certificate
from lib.pages import example
from lib.python_client import SOURCE, damper
from lib.server import FEATURES, PROFILE, counts
from lib.tap import contains, equal, free_port, main, test, wait_for

APP = {"allocator": "external", "features": FEATURES, "profiles": {"0": PROFILE}}


@contextmanager
def raises(kind, saying):
    try:
        yield
    except kind as error:
        contains(str(error), saying)
        assert "sesame" not in str(error), error
    else:
        raise AssertionError(f"no {kind.__name__} that says {saying!r}")


@contextmanager
def warnings():
    handler = logging.handlers.BufferingHandler(1000)
    logging.getLogger("damper").addHandler(handler)
    yield lambda: "\n".join(record.getMessage() for record in handler.buffer)
    logging.getLogger("damper").removeHandler(handler)


@test
def the_manuals_driver_keeps_to_its_grant_through_a_hold_and_a_restart():
    program = example("drivers.md", "python", "client.claim")
    with Server("capacity = { cpu = 2 }") as server:
        folder = server.folder
        command = "touch {0}.began; while [ ! -e go ] && [ -e damper.lua ]; do sleep 0.02; done\n"
        server.write("commands", "".join(command.format(number) for number in range(5)))
        env = os.environ | {"DAMPER_URL": f"127.0.0.1:{server.port}", "DAMPER_TOKEN": server.token}
        env |= {"PYTHONPATH": str(SOURCE), "http_proxy": f"http://127.0.0.1:{free_port()}"}
        words = [sys.executable, "-S", "-c", program, "run"]  # -S: only the standard library
        with (folder / "commands").open() as commands:
            driver = subprocess.Popen(words, stdin=commands, cwd=folder, env=env)
        try:
            wait_for("the app", server.apps)
            server.wait_app("run", requested=5, running=2)
            server.hold("run")
            server.restart()
            (folder / "go").touch()
            server.wait_app("run", state="held", requested=3)
            equal(len(list(folder.glob("*.began"))), 2)
            server.resume("run")
            equal(driver.wait(60), 0)
        finally:
            driver.kill()
        equal(len(list(folder.glob("*.began"))), 5)
        has(server.app("run"), state="finished", outcome="succeeded")


@test
def a_driver_that_restarts_goes_on_from_the_apps_seq_and_hears_what_was_ignored():
    with Server() as server, warnings() as logged:
        server.register("a")
        server.demand("a", 5, seq=41)
        client = damper.Client(server.url, token=server.token)
        app = client.demand("a", 2)
        equal((counts(app)["requested"], app["seq"]["inferred"]), (2, 42))
        equal([client.claim("a", id) for id in "123"], [True, True, False])
        has(counts(client.release("a", "1", error="no disk")), last_error="executor 1: no disk")
        equal([each["outcome"] for each in client.executors("a")], ["failed", None])
        client.report("a", [{"id": "1", "state": "running"}])
        contains(logged(), "executor 1 is gone")
        equal(client.hold("a", "lunch")["reason"], "lunch")
        equal(client.resume("a")["holds"], [])
        with raises(damper.Refused, "(HTTP 404)"):
            client.app("../queues")


@test
def a_call_waits_for_a_server_that_is_away_until_its_patience_ends():
    with Server() as server, warnings() as logged, ThreadPoolExecutor() as pool:
        server.stop()
        with raises(damper.Unreachable, f"gave up on Damper at {server.url}"):
            damper.Client(server.url, token=server.token, patience=0).register("a", APP)
        call = pool.submit(damper.Client(server.url, token=server.token).register, "a", APP)
        wait_for("a word on the wait", lambda: "Waiting for Damper" in logged())
        server.start()
        equal(call.result()["state"], "running")


@test
def a_token_file_can_be_rotated_and_no_message_shows_a_secret():
    with Server(TENANTS, TOKENS) as server:
        client = damper.Client(server.url, token_file=server.write("mine", TOKENS["data.token"]))
        equal(client.call("GET", "/v1/whoami")["tenant"], "data")
        server.write("mine", TOKENS["hub.token"])
        equal(client.call("GET", "/v1/whoami")["tenant"], "hub")
        server.write("mine", "sesame")
        with raises(damper.Refused, "(HTTP 401)"):
            client.app("a")
        with raises(damper.DamperError, "single word"):
            damper.Client(server.url, token="open\nsesame")
        with raises(damper.DamperError, "No such file"):
            damper.Client(server.url, token_file=server.folder / "missing")
        for address in ["http://me:sesame@127.0.0.1:1", "127.0.0.1:sesame", "ftp://127.0.0.1"]:
            with raises(damper.DamperError, "must look like"):
                damper.Client(address, token="t")


@test
def only_loopback_gets_plain_http_and_the_local_admins_token():
    """A client that is only made sends nothing."""
    with Server() as server:
        server.write("state/damper/admin.token", server.token)
        with patch.dict(os.environ, {"XDG_STATE_HOME": str(server.folder / "state")}, clear=True):
            local = damper.Client(f"127.0.0.1:{server.port}")
            equal(local.call("GET", "/v1/whoami")["role"], "admin")
            far = damper.Client("far.invalid:1").connection
            equal((far.url, far._authorization()), ("https://far.invalid:1", {}))
            server.write("state/damper/admin.token", "outdated")
            with raises(damper.Refused, f"found no token that Damper at {server.url} accepts"):
                local.app("a")


@test
def the_sites_file_gives_way_and_its_authority_is_for_its_own_server():
    with Server() as server:
        ca_file = server.write("ca#1.crt", make_certificate().cert)
        lines = f"\ufeff# ours\r\n\r\nurl = localhost:1 # login\r\nca_file={ca_file}\t# a = b\r\n"
        env = {"DAMPER_CLIENT_CONF": str(server.write("client.conf", lines)), "DAMPER_TOKEN": "t"}
        with patch.dict(os.environ, env, clear=True):
            equal(damper.Client().connection.url, "https://localhost:1")
            os.environ["DAMPER_URL"] = f"127.0.0.1:{server.port}"
            equal(damper.Client(token=server.token).call("GET", "/v1/whoami")["role"], "admin")
            for line, saying in ("uri = x", "expected KEY"), ('ca_file = "/x"', "ca_file must be"):
                server.write("client.conf", f"\n{line}")
                with raises(damper.DamperError, f"client.conf:2: {saying}"):
                    damper.Client()


@test
def tls_is_checked_against_the_ca_file_as_it_is_now():
    own = make_certificate()
    with Server(TLS + "capacity = { cpu = 2 }", own.files, tls=own.trust) as server:
        ca_file = server.write("ca.crt", make_certificate().cert)
        client = damper.Client(f"127.0.0.1:{server.port}", token=server.token, ca_file=ca_file)
        with raises(damper.DamperError, "cannot trust"):
            client.register("a", APP)
        server.write("ca.crt", own.cert)
        equal(client.register("a", APP)["state"], "running")


main()
