"""What the reliability tests share: their length and seed, checks of a kept store, and raw HTTP."""

import json
import math
import os
import socket
import sys
import time

from lib.server import Answer
from lib.tap import BUILD, ROOT, equal

LONG = os.environ.get("LONG") == "1"  # set by ./run soak
SEED = int(os.environ.get("SEED", "1"))
SANITIZED = "DAMPER_SANITIZE:BOOL=ON" in (BUILD / "CMakeCache.txt").read_text()
STORES = ROOT / "t/reliability/stores"
FINDINGS = "/v1/report?since=1"
STATES = {"waiting", "running", "draining", "held", "lost", "rejected", "finished"}


def note(text):
    print(f"# {text}", file=sys.stderr if LONG else sys.stdout, flush=True)


def everything(server):
    apps = server.apps()
    executors = {app["id"]: server.executors(app["id"]) for app in apps}
    return {"apps": apps, "executors": executors} | server.get("/v1/facts")


def usage_to_keep(server, groupings):
    """Up to a second that has passed."""
    until = int(time.time()) + 1
    time.sleep(1)
    paths = [f"/v1/usage?by={by}&since=1&until={until}" for by in groupings]
    return {path: server.get(path)["usage"] for path in paths}


def answers_to_keep(server):
    """All that the server says of its store."""
    usage = usage_to_keep(server, ("queue", "user", "app", "pool", "label:team"))
    state = everything(server)
    paths = [f"/v1/apps/{app['id']}" for app in state["apps"]]
    return {
        "state": state,
        "usage": usage,
        "history": {path: server.get(f"{path}/history") for path in paths},
        "memos": {path: server.get(f"{path}/explain")["memos"] for path in paths},
        "findings": server.get(FINDINGS)["findings"],
    }


def includes(found, kept, path):
    """Later versions may add fields."""
    if isinstance(kept, dict):
        for key in kept:
            includes(found[key], kept[key], f"{path}.{key}")
    elif isinstance(kept, list):
        assert len(found) == len(kept), f"{path}: expected {kept}, got {found}"
        for index, item in enumerate(kept):
            includes(found[index], item, f"{path}.{index}")
    elif path.endswith(("_hours", ".cost")):
        assert math.isclose(found, kept, rel_tol=1e-6), f"{path}: expected {kept}, got {found}"
    else:
        assert found == kept, f"{path}: expected {kept!r}, got {found!r}"


def check_kept(server, kept):
    """The server still says what an earlier one said of its apps, facts and usage."""
    state = kept["state"]
    for app in state["apps"]:
        includes(server.app(app["id"]), app, app["id"])
        includes(server.executors(app["id"]), state["executors"][app["id"]], app["id"])
    includes(server.get("/v1/facts")["facts"], state["facts"], "facts")
    for path, usage in kept["usage"].items():
        assert usage
        includes(server.get(path)["usage"], usage, path)


def check_states(kept):
    equal({app["state"] for app in kept["state"]["apps"]}, STATES)


def check_answers(server, kept):
    """The server says all that answers_to_keep() heard from the Damper that wrote the store."""
    equal([app["id"] for app in server.apps()], [app["id"] for app in kept["state"]["apps"]])
    check_kept(server, kept)
    if "history" not in kept:  # format 1 has none of these
        return
    for path, history in kept["history"].items():
        found = server.get(f"{path}/history")
        includes({key: found[key][: len(history[key])] for key in history}, history, path)
        equal(server.get(f"{path}/explain")["memos"], kept["memos"][path])
    found = {(row["team"], row["finding"]): row for row in server.get(FINDINGS)["findings"]}
    for row in kept["findings"]:
        now = found[row["team"], row["finding"]]
        if any(app["observed"] and not app["ended"] for app in kept["state"]["apps"]):
            assert now["affected"]["cpu_hours"] >= row["affected"]["cpu_hours"] * (1 - 1e-6), now
            row = row | {"affected": {}}  # the app runs on, so its hours grow
        includes(now, row, "findings")


def connect(server):
    return socket.create_connection(("127.0.0.1", server.port), timeout=60)


def read_answer(stream):
    """The next answer on a connection. Under load http.client would cost more than the server."""
    first, length = stream.readline(), 0
    if not first:
        raise ConnectionResetError("the server closed the connection")
    while (line := stream.readline()).strip():
        if line.lower().startswith(b"content-length:"):
            length = int(line.partition(b":")[2])
    return Answer(int(first.split()[1]), stream.read(length), None)


def request_bytes(token, method, path, body=None):
    text = "" if body is None else json.dumps(body)
    head = f"Authorization: Bearer {token}\r\nContent-Length: {len(text)}"
    return f"{method} {path} HTTP/1.1\r\nHost: d\r\n{head}\r\n\r\n{text}".encode()
