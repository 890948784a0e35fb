"""Reads a site's journal out of its Secrets, as a second opinion on what the server stored."""

import base64
import contextlib
import ctypes
import http.client
import json
import threading

from lib.tap import equal, wait_for

SMALL = {"chunk_size": 600}  # so that a few commits make chunks, merges and snapshots

_zstd = ctypes.CDLL("libzstd.so.1")


def _decompress(frame):
    size = _zstd.ZSTD_getFrameContentSize(frame, ctypes.c_size_t(len(frame)))
    text = ctypes.create_string_buffer(size)
    sizes = ctypes.c_size_t(size), ctypes.c_size_t(len(frame))
    equal(_zstd.ZSTD_decompress(text, sizes[0], frame, sizes[1]), size)
    return text.raw.decode()


def secrets_of(site):
    return f"/api/v1/namespaces/{site.own}/secrets"


def head_of(site):
    return f"{secrets_of(site)}/damper-head"


def instance_of(site):
    return f"/api/v1/namespaces/{site.own}/configmaps/damper-instance"


def data(secret, key):
    return base64.b64decode(secret["data"].get(key, ""))


def index(head):
    return json.loads(data(head, "index"))


def _names(id, size, chunk_size):
    return [f"damper-chunk-{id}-{n}" for n in range(-(-size // chunk_size))] if id else []


def chunk_names(head):
    return {name for segment in index(head)["segments"] for name in _names(*segment)}


def rows(head, secrets):
    """The state that a head stands for. `secrets` has its chunks, by name."""
    found, delta = {}, data(head, "delta")
    for id, size, chunk_size in index(head)["segments"]:
        if id:
            frame = b"".join(data(secrets[name], "part") for name in _names(id, size, chunk_size))
        else:
            frame, delta = delta[:size], delta[size:]
        for line in _decompress(frame).split("\n")[:-1]:
            key, value = line.split(" ", 1)
            if key.startswith("-"):
                found = {k: v for k, v in found.items() if not key[1:] <= k < value}
            else:
                found[key] = value
    return found


def await_object(site, app):
    """An app's ExecutorScaling is made after the answer, and one more commit then names it."""

    def names_object():
        stored = {item["metadata"]["name"]: item for item in site.stored("secrets", "chunk")}
        found = rows(site.cluster.get(head_of(site)), stored)
        return any('"object"' in row for key, row in found.items() if key.startswith(f"app/{app}/"))

    wait_for("the app's object", names_object)


def await_no_garbage(site):
    def is_tidy():
        chunks = {chunk["metadata"]["name"] for chunk in site.stored("secrets", "chunk")}
        return chunks == chunk_names(site.cluster.get(head_of(site)))

    wait_for("only the chunks that the head names", is_tidy)


class History:
    """Follows a site's Secrets in etcd's order. At each point every chunk that the head names must
    exist. It adds up what one queue is granted in each head."""

    def __init__(self, site, queue):
        self.site, self.queue = site, queue
        self._most, self._version, self._failure = 0, 0, None
        listing = site.cluster.get(secrets_of(site))
        self._secrets = {item["metadata"]["name"]: item for item in listing["items"]}
        self._version = int(self._secrets["damper-head"]["metadata"]["resourceVersion"])
        connection = site.cluster.connect(None)
        path = (
            f"{secrets_of(site)}?watch=1&resourceVersion={listing['metadata']['resourceVersion']}"
        )
        connection.request("GET", path, None, site.cluster.headers())
        threading.Thread(target=self._follow, args=[connection.getresponse()], daemon=True).start()

    def _follow(self, events):
        with contextlib.suppress(OSError, http.client.HTTPException), events:  # the cluster stops
            for line in events:
                self._see(**json.loads(line))

    def _see(self, type, object):
        if type == "ERROR":
            self._failure = self._failure or object
            return
        name = object["metadata"]["name"]
        self._secrets[name] = object
        if type == "DELETED":
            del self._secrets[name]
        head = self._secrets["damper-head"]
        if missing := chunk_names(head) - self._secrets.keys():
            self._failure = self._failure or f"the head names {missing}, which do not exist"
        elif name == "damper-head":
            states = [json.loads(v) for k, v in rows(head, self._secrets).items() if "/state" in k]
            ours = [state for state in states if state.get("queue") == self.queue]
            self._most = max(self._most, sum(s["profiles"]["0"].get("granted", 0) for s in ours))
        self._version = int(object["metadata"]["resourceVersion"])

    def most_granted(self):
        """The highest sum that was stored at any one time, up to now."""
        latest = int(self.site.cluster.get(head_of(self.site))["metadata"]["resourceVersion"])
        wait_for("the watch to catch up", lambda: self._failure or self._version >= latest)
        equal(self._failure, None)
        return self._most


# ---- For lib.kube_proxy ----


def writes_head(request):
    return request.command == "PUT" and request.route.endswith("/damper-head")


def writes_chunk(request):
    return request.command == "POST" and "damper-chunk-" in request.json["metadata"].get("name", "")


def deletes_chunk(request):
    return request.command == "DELETE" and "/damper-chunk-" in request.route
