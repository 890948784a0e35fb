"""TLS and crowds of connections, on the real server."""

import contextlib
import json
import resource
import socket

from lib.certificate import TLS, await_certificate, make_certificate
from lib.server import LONG_POLLS, Server
from lib.tap import contains, equal, main, test, wait_for


def tls_server(certificate):
    config = LONG_POLLS + TLS + "capacity = { cpu = 8 }"
    return Server(config, certificate.files, tls=certificate.trust)


def ask(connection, path="/healthz"):
    connection.request("GET", path)
    with connection.getresponse() as response:
        response.read()
        return response.status


@test
def large_bodies_and_long_polls_pass_through_tls():
    with tls_server(make_certificate()) as server:
        labels = {f"k{n}": "v" * 4000 for n in range(200)}
        app = server.register("a", labels=labels)
        equal(app["labels"], labels)
        poll = server.send("GET", f"/v1/apps/a?after={app['version']}&wait=5m")
        server.wait_metric("damper_long_polls", 1)
        server.demand("a", 2)
        assert server.receive(poll).body["version"] > app["version"]


@test
def a_new_certificate_serves_new_connections_and_a_bad_one_changes_nothing():
    old, new = make_certificate(), make_certificate()
    with tls_server(old) as server, contextlib.closing(server.connect()) as kept:
        equal(ask(kept), 200)
        server.expect_error("tls.key")
        server.write("tls.key", new.key)
        server.refused(422, "POST", "/v1/reload", saying="tls.key")
        equal(server.get("/healthz")["status"], "ok")

        server.write("tls.crt", new.cert)
        await_certificate(server, new)
        equal(ask(kept), 200)


@test
def a_certificate_that_cannot_be_used_stops_the_start():
    own = make_certificate()
    with tls_server(own) as server:
        server.stop()
        server.write("tls.crt", "not a certificate")
        contains(server.fails_to_start(), "tls.crt as the TLS certificate")
        server.write("tls.crt", "\ufeff" + own.cert.replace("\n", "\r\n"))
        server.write("tls.key", "\ufeff" + own.key.replace("\n", "\r\n"))
        server.start()


@test
def a_broken_handshake_ends_only_its_own_connection():
    with tls_server(make_certificate()) as server:
        with socket.create_connection(("127.0.0.1", server.port), timeout=60) as broken:
            broken.sendall(b"\x16\x03\x01\x00\x04\x01\x00\x00\x00")
            equal(broken.makefile("rb").read()[:1], b"\x15")  # an alert
        equal(server.get("/healthz")["status"], "ok")


@test
def head_of_a_stream_ends_with_its_headers_and_files_name_their_methods():
    with Server() as server, socket.create_connection(("127.0.0.1", server.port), 60) as client:
        fields = f"Host: d\r\nAuthorization: Bearer {server.token}\r\n"
        client.sendall(f"HEAD /v1/events HTTP/1.1\r\n{fields}\r\n".encode())
        with client.makefile("rb") as stream:
            head, _, body = stream.read().partition(b"\r\n\r\n")
        contains(head, b"text/event-stream")
        equal(body, b"")
        server.wait_metric("damper_event_readers", 0)
        equal(server.request("POST", "/").headers["Allow"], "GET, HEAD")


def open_polls(server, stack, count):
    version = server.register("a")["version"]
    request = f"GET /v1/apps/a?after={version}&wait=5m HTTP/1.1\r\nHost: d\r\n"
    request += f"Authorization: Bearer {server.token}\r\n\r\n"
    polls = []
    for _ in range(count):
        poll = stack.enter_context(socket.create_connection(("127.0.0.1", server.port), timeout=60))
        poll.sendall(request.encode())
        polls.append(poll)
    return polls


@test
def thousands_of_long_polls_are_all_answered():
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    with Server(LONG_POLLS + "capacity = { cpu = 8 }") as server, contextlib.ExitStack() as stack:
        polls = open_polls(server, stack, min(3000, hard // 3))
        server.wait_metric("damper_long_polls", len(polls))
        server.demand("a", 1)
        equal({poll.recv(12) for poll in polls}, {b"HTTP/1.1 200"})


@test
def connections_leave_descriptors_for_the_rest_of_the_server():
    class Cramped(Server):
        def command(self):
            return ["prlimit", "--nofile=128", *super().command()]

    with Cramped() as server:
        with contextlib.ExitStack() as stack:
            polls = open_polls(server, stack, 70)
            answer = polls[-1].makefile("rb").read().split(b"\r\n\r\n")[1]
            equal(json.loads(answer)["error"]["code"], "too_many_connections")
            server.wait_log("the limit on open files")
            server.configure("capacity = { cpu = 3 }")
            server.wait_log("reloaded")
        wait_for("room", lambda: server.request("GET", "/readyz").status == 200)


main()
