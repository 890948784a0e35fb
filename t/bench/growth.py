"""What ten times the apps costs: for a request, in memory, and for a restart."""

import contextlib
import functools
import statistics
import time
from collections import namedtuple
from itertools import pairwise

from lib import bench
from lib.server import Server

SIZES = (1_000, 10_000, 100_000)

Cost = namedtuple("Cost", "request_us memory_mb restart_ms")


def restart_ms(server, apps):
    """It is stopped before and after."""
    began = time.monotonic()
    server.start()
    root = server.get("/v1/queues")["queues"][0]  # the first read waits for the first pass
    ended = time.monotonic()
    server.stop()
    assert root["apps"] == apps
    return (ended - began) * 1000


def measure(servers):
    """The costs of each size, round by round."""
    for apps, server in servers.items():
        bench.populate(server, apps)
        bench.pin(server.process.pid)
    loads = bench.take_turns(
        [(s.process.pid, functools.partial(bench.change_demand, s, n)) for n, s in servers.items()]
    )
    memory = [bench.resident_mb(server.process.pid) for server in servers.values()]
    for server in servers.values():
        server.stop()
    restarts = [[restart_ms(s, n) for n, s in servers.items()] for _ in range(bench.ROUNDS)]
    return {
        apps: [Cost(loads[i][n].cpu_us, memory[i], restarts[n][i]) for n in range(bench.ROUNDS)]
        for i, apps in enumerate(servers)
    }


if __name__ == "__main__":
    with contextlib.ExitStack() as stack:
        costs = measure({n: stack.enter_context(Server(bench.contended_config(n))) for n in SIZES})
    for size, rounds in costs.items():
        cost = Cost(*map(statistics.median, zip(*rounds, strict=True)))
        print(
            f"{size:,} apps: {cost.request_us:.1f} µs of CPU for a demand change, "
            f"{cost.memory_mb:.0f} MB, restart in {cost.restart_ms:.0f} ms"
        )
    for few, many in pairwise(SIZES):
        print(f"{many:,} apps beside {few:,}")
        ratio = functools.partial(bench.median_ratio, costs[many], costs[few])
        bench.verdict("a request", ratio("request_us"), at_most=2)
        bench.verdict("memory", ratio("memory_mb"), at_most=11)
        bench.verdict("a restart", ratio("restart_ms"), at_most=11)
