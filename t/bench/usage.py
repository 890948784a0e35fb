"""What metering costs: for an executor that starts and ends, and for policies that ask at ticks."""

import contextlib
import functools
import itertools
import resource
import statistics
import subprocess
import tempfile

from lib import bench
from lib.server import Server
from lib.tap import DAMPER

APPS, POOLS, TICKS = 1_000, 20, 200
POOL = "p%d = { capacity = { cpu = 1000 }, price = { cpu = 0.01 } }"
PRICED = ", ".join(POOL % n for n in range(POOLS))
METERS = {
    "hours alone": "usage_labels = {},",
    "two labels": "",
    f"two labels and {POOLS} priced pools": f"pools = {{ {PRICED} }},",
}
POLICIES = {
    "no policy": "",
    "budget": '{ "budget", cost = 1e9, per = "year", by = "label:team", values = "*" }',
    "fair_share": '"fair_share"',
}
TICKING = """test("ticks", function()
  local cluster = damper.cluster { tick = "5s", price = { cpu = 1 }, policies = { %s } }
  local app
  for n = 1, %d do
    local labels = { team = "t" .. n %% 50 }
    app = cluster:register { user = "u" .. n %% 100, labels = labels, demand = 1 }
  end
  cluster:advance(5 * %d .. "s")
  app:expect { granted = 1 }
end)"""
EXECUTOR_IDS = itertools.count(1)


def populate(server, with_pools):
    def requests(n):
        pool = {"pool": f"p{n % POOLS}"} if with_pools else {}
        demand = {"source": "inferred", "executors": {"0": 1}}
        return [("", bench.registration(n) | pool), ("/demand", demand)]

    bench.for_each_app(server, APPS, requests)


def start_and_end(server):
    """Microseconds of the server's CPU for each report."""
    id = str(next(EXECUTOR_IDS))
    reports = [{"executors": [{"id": id, "state": state}]} for state in ("running", "gone")]
    before = bench.cpu_us(server.process.pid)
    bench.for_each_app(server, APPS, lambda _: [("/executors", one) for one in reports], threads=4)
    return (bench.cpu_us(server.process.pid) - before) / APPS / len(reports)


def measure_reports():
    with contextlib.ExitStack() as stack:
        contenders = []
        for config in METERS.values():
            server = stack.enter_context(Server(bench.contended_config(APPS) + config))
            populate(server, "pools" in config)
            contenders.append((server.process.pid, functools.partial(start_and_end, server)))
        plain, *others = rounds = bench.take_turns(contenders)
    for name, costs in zip(METERS, rounds, strict=True):
        print(f"{name}: {statistics.median(costs):.0f} µs of CPU for an executor's start or end")
    for name, costs in zip(list(METERS)[1:], others, strict=True):
        ratio = statistics.median(ours / theirs for ours, theirs in zip(costs, plain, strict=True))
        bench.verdict(f"{name} beside hours alone", ratio, at_most=1.5)


def tick_us(policy):
    with tempfile.NamedTemporaryFile("w", suffix="_test.lua") as file:
        print(TICKING % (policy, APPS, TICKS), file=file, flush=True)
        before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
        subprocess.run([DAMPER, "test", file.name], check=True, stdout=subprocess.DEVNULL)
    return (resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - before) * 1e6 / APPS / TICKS


if __name__ == "__main__":
    measure_reports()
    for name, policy in POLICIES.items():
        print(f"{name}: {tick_us(policy):.1f} µs of CPU for each app and tick")
