"""A proxy in front of a real API server, which records requests and injects faults.

proxy.on(creates_pod, lambda request: request.answer(500), times=2)
"""

import contextlib
import http.client
import json
import socket
import ssl
import struct
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from lib.tap import wait_for


def _posts_pod(request):
    return request.command == "POST" and request.route.endswith("/pods")


def creates_pod(request):
    return _posts_pod(request) and "dryRun" not in request.query


def tries_pod(request):
    return _posts_pod(request) and "dryRun" in request.query


def patches_pod(request):
    return request.command == "PATCH" and "/pods/" in request.route


def deletes_pod(request):
    return request.command == "DELETE" and "/pods/" in request.route


def writes_object(request):
    return request.command != "GET" and "/executorscalings" in request.route


def is_watch(request):
    return request.query.get("watch") == "true"


def is_write(request):
    return request.command != "GET"


def status_body(code, reason, message):
    return {"kind": "Status", "code": code, "reason": reason, "message": message}


class Request:
    """If a fault does not answer it, its connection is dropped."""

    def __init__(self, proxy, handler):
        address = urlsplit(handler.path)
        self._body = handler.rfile.read(int(handler.headers.get("Content-Length", 0)))
        self.command, self.route = handler.command, address.path
        self.query = dict(parse_qsl(address.query))
        self.token = handler.headers.get("Authorization", "").removeprefix("Bearer ")
        self.json = json.loads(self._body) if self._body else None
        self.at = time.monotonic()
        self._proxy, self._handler = proxy, handler
        self.status = None
        self.answered = self.silent = False

    def _parts(self):
        return self.command, self._handler.path, self._body or None, dict(self._handler.headers)

    def land(self):
        """Has the API server carry it out, and returns the answer without passing it on."""
        self.status, body = self._proxy.cluster.exchange(*self._parts())
        return self.status, body

    def answer(self, status, body=None, headers=None):
        body = status_body(status, "Injected", "injected fault") if body is None else body
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.status, self.answered = status, True
        self._handler.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self._handler.send_header(name, str(value))
        self._handler.end_headers()
        self._handler.wfile.write(body)

    def forward(self):
        if is_watch(self):
            self._stream()
        else:
            self.answer(*self.land())

    def stall(self):
        """Returns once the client has given up."""
        with contextlib.suppress(OSError):
            self._handler.rfile.read(1)

    def cut(self):
        with contextlib.suppress(OSError):
            socket.socket.shutdown(self._handler.connection, socket.SHUT_RDWR)

    def reset(self):
        connection = self._handler.connection
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        connection.close()

    def _stream(self):
        with contextlib.closing(self._proxy.cluster.connect(None)) as upstream:
            upstream.request(*self._parts())
            answer = upstream.getresponse()
            if answer.status != 200:
                self.answer(answer.status, answer.read())
                return
            self._handler.send_response(200)
            self._handler.send_header("Transfer-Encoding", "chunked")
            self._handler.end_headers()
            self.status = 200
            for line in answer:
                if not self.silent:
                    for half in (line[: len(line) // 2], line[len(line) // 2 :]):
                        self._handler.wfile.write(b"%x\r\n%s\r\n" % (len(half), half))
        if self.silent:
            self.stall()
        else:
            self._handler.wfile.write(b"0\r\n\r\n")
            self.answered = True


class Gate:
    """A fault that holds requests back until it is opened, and then does `then` with them."""

    def __init__(self, then=Request.forward):
        self.held, self._then, self._open = [], then, threading.Event()

    def __call__(self, request):
        self.held.append(request)
        self._open.wait()
        self._then(request)

    def wait_held(self, count=1):
        wait_for(f"{count} requests at the gate", lambda: len(self.held) >= count)

    def open(self):
        self._open.set()


class Proxy:
    def __init__(self, cluster):
        self.cluster = cluster
        self.requests = []
        self._faults, self._lock = [], threading.Lock()
        self._server = self._listen()
        self.url = f"https://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def on(self, matches, fault, times=None):
        """Hands the next matching requests to fault(), and returns it."""
        with self._lock:
            self._faults.append({"matches": matches, "fault": fault, "times": times})
        return fault

    def mend(self):
        with self._lock:
            self._faults.clear()

    def seen(self, matches):
        return [request for request in list(self.requests) if matches(request)]

    def _serve(self, request):
        with self._lock:
            self.requests.append(request)
            due = (f for f in self._faults if f["times"] != 0 and f["matches"](request))
            entry = next(due, {"fault": Request.forward, "times": None})
            if entry["times"]:
                entry["times"] -= 1
        entry["fault"](request)

    def _listen(self):
        proxy = self
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(self.cluster.dir / "tls.crt", self.cluster.dir / "tls.key")

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def handle(self):
                with contextlib.suppress(OSError, http.client.HTTPException):
                    super().handle()

            def serve(self):
                request = Request(proxy, self)
                proxy._serve(request)
                self.close_connection = not request.answered

            do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = serve

            def log_message(self, *_):
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 256

        server = Server(("127.0.0.1", 0), Handler)
        server.socket = tls.wrap_socket(server.socket, True, do_handshake_on_connect=False)
        return server


@contextlib.contextmanager
def proxied(site):
    """A proxy for a lib.chart.Site, and a kubeconfig that leads through it."""
    with contextlib.closing(Proxy(site.cluster)) as proxy:
        path = site.cluster.dir / f"{site.own}.proxied"
        yield proxy, site.cluster.write_kubeconfig(path, site.user, proxy.url)
