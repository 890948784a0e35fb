"""How a client command finds its server and its token, and what it says when it cannot."""

import contextlib
import http.server
import shutil
import socket
import threading

from lib.certificate import TLS, make_certificate, own_address
from lib.cli import Shell
from lib.kubeconfig import kubeconfig_text
from lib.server import Server
from lib.tap import contains, equal, main, test

VIEWER = "viewers = { wall = { token_file = 'wall.token' } }", {"wall.token": "looking"}


def home_with_token(server):
    state = server.folder / "home/.local/state/damper"
    state.mkdir(parents=True)
    shutil.copy(server.token_file, state)
    return server.folder / "home"


@contextlib.contextmanager
def other_web_server():
    """Yields its URL, and the headers of each request that it gets."""
    seen = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append(self.headers)
            self.send_error(502)

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as web:
        threading.Thread(target=web.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{web.server_port}", seen
        finally:
            web.shutdown()


@test
def the_token_comes_from_the_flag_then_the_environment_then_the_state_dir():
    with Server(*VIEWER) as server:
        home, wall = home_with_token(server), server.folder / "wall.token"
        local = {"DAMPER_URL": f"localhost:{server.port}/", "HOME": home}
        Shell(**local)("reload")
        Shell(**local | {"HOME": None, "XDG_STATE_HOME": home / ".local/state"})("reload")
        Shell(**local, DAMPER_TOKEN_FILE=wall).fails(5, "reload")
        Shell(**local, DAMPER_TOKEN_FILE=wall, DAMPER_TOKEN=f"{server.token}\n")("reload")
        Shell(**local, DAMPER_TOKEN=server.token).fails(5, "reload", "--token-file", wall)


@test
def a_bad_token_is_told_but_never_shown():
    with Server() as server:
        for token in ("not-the-token", "not-the-token\r\nX: y"):
            message = Shell(server, DAMPER_TOKEN=token).fails(5, "apps")
            contains(message, "DAMPER_TOKEN")
            assert "not-the-token" not in message
        contains(Shell(server).fails(5, "apps", "--token-file", "/nonexistent"), "/nonexistent")


@test
def the_local_token_goes_to_no_other_host_and_through_no_proxy():
    with Server() as server, other_web_server() as (proxy, seen):
        damper = Shell(HOME=home_with_token(server), http_proxy=proxy)
        damper("apps", "--url", server.url)
        equal(seen, [])
        contains(damper.fails(3, "apps", "--url", "http://damper.invalid"), "status 502")
        equal([headers["Authorization"] for headers in seen], [None])


@test
def a_missing_server_and_a_bad_url_have_their_own_statuses():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unheard.getsockname()[1]}"
        damper = Shell(DAMPER_URL=address, DAMPER_TOKEN="none")
        contains(damper.fails(3, "apps"), 'start one with "damper serve"')
        damper.fails(3, "events", "--follow")
        for url in (f"ftp://{address}", f"http://user:secret@{address}", "http://"):
            assert "secret" not in damper.fails(2, "apps", "--url", url)


@test
def a_kubeconfig_is_taken_unasked_only_by_somebody_with_no_other_server():
    with Server() as server, other_web_server() as (cluster, seen):
        config = kubeconfig_text(cluster, {"token": "the-cluster's"})
        kubeconfig = server.write("kubeconfig", config)
        Shell(server, KUBECONFIG=kubeconfig, DAMPER_NAMESPACE="damper")("apps")
        local = Shell(KUBECONFIG=kubeconfig, HOME=home_with_token(server))
        equal(local("dashboard"), "http://127.0.0.1:7411/\n")  # which calls nobody
        equal(seen, [])
        contains(Shell(KUBECONFIG=kubeconfig).fails(3, "apps"), "not as Kubernetes does")
        contains(Shell(server).fails(3, "apps", "--kubeconfig", kubeconfig), "context test")
        equal([headers["Authorization"] for headers in seen], [None, None])  # it has no TLS
        contains(Shell().fails(2, "apps", "--namespace", "damper"), "there is no kubeconfig")
        contains(Shell(server).fails(1, "token"), "admin.token")


@test
def over_tls_the_server_must_prove_itself():
    own, other = make_certificate(), make_certificate()
    with Server(TLS, own.files | {"other.crt": other.cert}, tls=own.trust) as server:
        damper = Shell(server, cwd=server.folder)
        damper("queues", "--ca-file", "tls.crt")
        contains(damper.fails(3, "queues"), "--ca-file")
        damper.fails(3, "queues", "--ca-file", "other.crt")
        contains(damper.fails(1, "queues", "--url", f"127.0.0.1:{server.port}"), "use https://")


@test
def a_bare_address_beyond_loopback_means_https():
    host = own_address()
    own = make_certificate(host)
    with Server(TLS, own.files, host="0.0.0.0", tls=own.trust) as server:
        damper = Shell(server, cwd=server.folder, no_proxy="*")
        damper("queues", "--url", f"{host}:{server.port}", "--ca-file", "tls.crt")
    with Server("insecure = true", host="0.0.0.0") as server:
        damper = Shell(server, no_proxy="*")
        contains(damper.fails(3, "queues", "--url", f"{host}:{server.port}"), "write http://")
        damper("queues", "--url", f"http://{host}:{server.port}")


@test
def following_events_outlasts_a_new_token_and_a_new_authority():
    old, new = make_certificate(), make_certificate()
    with Server(TLS, old.files, tls=old.trust) as server:
        server.register("before")
        damper = Shell(server, DAMPER_CA_FILE=server.folder / "tls.crt")
        with damper.running("events", "--follow", "--all") as follower:
            assert any("before" in line for line in follower.stdout)
            server.stop()
            renewed = new.files | {server.token_file: "renewed"}
            for name, text in renewed.items():
                server.write(name, text)
            server.tls = new.trust
            server.start()
            server.register("after")
            assert any("after" in line for line in follower.stdout)


main()
