"""What ten times the apps costs: for a request, in memory, and for a restart."""

import time
from collections import namedtuple
from itertools import pairwise

from lib import bench
from lib.server import Server

Cost = namedtuple("Cost", "apps request_us memory_mb restart_ms")


def measure(apps):
    with Server(bench.contended_config(apps)) as server:
        bench.populate(server, apps)
        bench.pin(server.process.pid)
        load = bench.median_load(lambda: bench.change_demand(server, apps), rounds=1)
        memory_mb = bench.resident_mb(server.process.pid)
        before = server.get("/v1/queues")
        server.stop()
        began = time.monotonic()
        server.start()
        server.app("a0")  # the first read waits for the first pass
        cost = Cost(apps, load.cpu_us, memory_mb, (time.monotonic() - began) * 1000)
        assert server.get("/v1/queues")["queues"][0]["apps"] == before["queues"][0]["apps"] == apps
    print(
        f"{apps:,} apps: {cost.request_us:.1f} µs of CPU for a demand change, "
        f"{cost.memory_mb:.0f} MB, restart in {cost.restart_ms:.0f} ms",
        flush=True,
    )
    return cost


if __name__ == "__main__":
    for few, many in pairwise([measure(apps) for apps in (1_000, 10_000, 100_000)]):
        print(f"{many.apps:,} apps beside {few.apps:,}")
        bench.verdict("a request", many.request_us / few.request_us, at_most=2)
        bench.verdict("memory", many.memory_mb / few.memory_mb, at_most=11)
        bench.verdict("a restart", many.restart_ms / few.restart_ms, at_most=11)
