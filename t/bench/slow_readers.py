"""The server's memory while ever more clients ask for long answers and take none of them, against
the bound that docs/config.md states. With words as arguments, it runs only those readers."""

import itertools
import resource
import socket
import time
from collections import Counter
from contextlib import ExitStack

from lib import bench
from lib.server import Server

TENANTS, EXECUTORS = ["a", "b", "c"], 30_000
UNSENT_MB, CONNECTION_MB = (128 << 20) / 1e6, (16 << 10) / 1e6
LABELS = {f"l{n}": "x" * 4096 for n in range(256)}
PATHS = {
    "an app of 1 MiB": "/v1/apps/{}",
    "30,000 executors": "/v1/apps/{}/executors",
    "events": "/v1/events?after=0",
}
TENANT = '{0} = {{ token_file = "{0}.token", queues = {{ "*" }}, allocators = {{ "*" }} }}'
CONFIG = f"""allocators = {{ external = {{}} }}, driver_timeout = "1h",
    tenants = {{ {", ".join(TENANT.format(name) for name in TENANTS)} }},
    tenant_limits = {{ streams = 100000 }}"""


def stall(server, stack, tenant, path):
    client = stack.enter_context(socket.socket())
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    client.connect(("127.0.0.1", server.port))
    head = f"GET {path} HTTP/1.1\r\nHost: d\r\nAuthorization: Bearer of-{tenant}\r\n\r\n"
    client.sendall(head.encode())
    return client


def status_of(client):
    """The status of its answer, which stays untaken. None if the server has cut it off."""
    client.settimeout(60)
    try:
        start = client.recv(len("HTTP/1.1 200"), socket.MSG_PEEK)
    except ConnectionResetError:
        return None
    return int(start.split()[1]) if start else None


def peak_growth_mb(server, path, readers):
    pid = server.process.pid
    before = peak = bench.resident_mb(pid)
    with ExitStack() as stack:
        clients = []
        for number in range(readers):
            tenant = TENANTS[number % len(TENANTS)]
            clients.append(stall(server, stack, tenant, path.format(tenant)))
            peak = max(peak, bench.resident_mb(pid))
        busy = None
        while busy != (busy := bench.cpu_seconds(pid)):
            time.sleep(0.1)
            peak = max(peak, bench.resident_mb(pid))
        statuses = Counter(map(status_of, clients))
        assert statuses.keys() - {None} == {200}, f"the readers of {path} got {statuses}"
        assert server.client("of-a").app("a")["labels"] == LABELS, "a healthy reader is served"
    return peak - before


if __name__ == "__main__":
    titles = bench.chosen(PATHS)
    ids = itertools.count()
    _, files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (files, files))
    with Server(CONFIG, {f"{name}.token": f"of-{name}\n" for name in TENANTS}) as running:
        for name in TENANTS:
            client = running.client(f"of-{name}")
            client.register(name, labels=LABELS)
            client.report(name, range(EXECUTORS))
        for title in titles:
            for count in [100, 1000, min(8000, files // 2)]:
                running.restart()  # or memory that an earlier round has freed would hide the growth
                for name in TENANTS:  # an event of 1 MiB for each
                    running.client(f"of-{name}").register(f"{name}-{next(ids)}", labels=LABELS)
                grown = peak_growth_mb(running, PATHS[title], count)
                print(f"{count} stalled readers of {title}: {grown:.0f} MB more", flush=True)
                bench.verdict(
                    "of the bound", grown / (UNSENT_MB + count * CONNECTION_MB), at_most=1
                )
