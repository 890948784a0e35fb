"""The Kubernetes store beside the real Kueue: admissions, freed room, changes of demand, memory.

With words as arguments, it runs only those of PARTS.
"""

import json
import time
from collections import namedtuple

from lib import bench, journal
from lib.chart import Site, condition
from lib.kube_bench import (
    IN_FLIGHT,
    Creator,
    fastest_kueue,
    first_distinct,
    settle,
    show,
    start_cluster,
    watch,
)
from lib.kueue import Quota, running_kueue
from lib.server import counts
from lib.tap import equal, wait_for

PARTS = bench.chosen(["handovers", "admissions", "demand", "memory"])
HANDOVERS = 21
ADMISSIONS, QUEUES, ROUNDS = 500, 10, 3
APPS, EXECUTORS_EACH = 10_000, 10
CONNECTIONS, WARM_S, DEMAND_S = 512, 10, 20
FILLING_THREADS = 192  # with few, the budget's pace would make it slow
BUDGET = 256 << 10  # the bytes a second that the journal may write to etcd


def is_admitted(workload):
    return condition(workload, "Admitted").get("status") == "True"


def all_apps(server):
    return bench.all_pages(server, "/v1/apps?limit=1000", "apps")


# ---- Room is freed, until the one that waits for it knows ----


def kueue_handover(quota, holder, waiter, pause_s):
    cluster, path = quota.cluster, quota.workloads_path
    cluster.create(path, quota.workload(waiter))
    wait_for("its refusal", lambda: "insufficient" in json.dumps(cluster.get(f"{path}/{waiter}")))
    changes, connection = watch(cluster, path), cluster.connect()
    connection.connect()
    time.sleep(pause_s)
    began = time.monotonic()
    connection.request("DELETE", f"{path}/{holder}", None, cluster.headers())
    next(w for w in changes if w["metadata"]["name"] == waiter and is_admitted(w))
    seconds = time.monotonic() - began
    equal(connection.getresponse().status, 200)
    return seconds


def damper_handover(server, holder, waiter, pause_s):
    server.report(holder, [1])
    server.demand(holder, 0, "explicit")
    server.register(waiter)
    waiting = server.demand(waiter, 1, "explicit")
    equal(counts(waiting)["granted"], 0)
    poll = server.send("GET", f"/v1/apps/{waiter}?after={waiting['version']}")
    server.wait_metric("damper_long_polls", 1)
    release, headers = server.connect(), {"Authorization": f"Bearer {server.token}"}
    release.connect()
    time.sleep(pause_s)
    began = time.monotonic()
    release.request("DELETE", f"/v1/apps/{holder}/executors/1", None, headers)
    answer = server.receive(poll)
    seconds = time.monotonic() - began
    equal((server.receive(release).status, counts(answer.body)["granted"]), (200, 1))
    return seconds


def compare_handovers(cluster):
    """They take turns. The pauses differ, so that no round keeps step with a timer."""
    quota = Quota(cluster, cluster.namespace(), "StrictFIFO", main=1)
    cluster.create(quota.workloads_path, quota.workload("a0"))
    quota.await_used(main="1")
    theirs, ours = [], []
    with Site(cluster).server("capacity = { cpu = 1 }, driver_timeout = '1h',") as server:
        server.register("a0")
        server.demand("a0", 1, "explicit")
        for n in range(HANDOVERS):
            turn = f"a{n}", f"a{n + 1}", 0.3 + 0.1 * n / HANDOVERS
            theirs.append(kueue_handover(quota, *turn))
            ours.append(damper_handover(server, *turn))
    cluster.delete(quota.workloads_path)
    sooner = show("Kueue, with StrictFIFO", theirs) / show("Damper", ours)
    bench.verdict("sooner than Kueue", sooner, at_least=3)


# ---- Many admissions ----

Size = namedtuple("Size", "count cpu memory")
SIZES = [Size(1 + n * 3 % 7, 1 + n % 4, f"{1 + n % 9}Gi") for n in range(ADMISSIONS)]
CORES = sum(size.count * size.cpu for size in SIZES)


class Workloads:
    """All of SIZES for Kueue, in queues of their own. It admits one of each queue in a cycle."""

    def __init__(self, cluster):
        self.cluster, namespace = cluster, cluster.namespace()
        self.quotas = [
            Quota(cluster, namespace, "StrictFIFO", f"q{n}", main=CORES) for n in range(QUEUES)
        ]
        self.path = self.quotas[0].workloads_path
        self.bodies = Creator.encode(
            self.quotas[n % QUEUES].workload(f"a{n}", *size) for n, size in enumerate(SIZES)
        )

    def time(self, start):
        """From start(), which returns the answers to its requests, until all are admitted."""
        settle(self.cluster)
        changes = watch(self.cluster, self.path)
        began = time.monotonic()
        answers = start()
        first_distinct(ADMISSIONS, filter(is_admitted, changes))
        seconds = time.monotonic() - began
        list(answers)
        wait_for("the quota in use", lambda: self._used() == CORES, interval=0.1)
        return seconds

    def _used(self):
        return sum(int(quota.used().get("main", 0)) for quota in self.quotas)


def kueue_arrivals(cluster):
    workloads = Workloads(cluster)
    with Creator(cluster) as client:
        return workloads.time(lambda: client.create(workloads.path, workloads.bodies))


def kueue_backlog(cluster):
    """Its admissions alone: the Workloads exist already, in held queues that then open."""
    workloads = Workloads(cluster)
    for quota in workloads.quotas:
        quota.hold()
    with Creator(cluster) as client:
        list(client.create(workloads.path, workloads.bodies))
    return workloads.time(lambda: [quota.resume() for quota in workloads.quotas])


def damper_arrivals(cluster):
    site = Site(cluster)

    def requests(n):
        count, cpu, memory = SIZES[n]
        profiles = {"0": {"resources": {"cpu": cpu, "memory": memory}}}
        app = {"allocator": "external", "namespace": site.namespace, "queue": f"q{n % QUEUES}"}
        demand = {"source": "inferred", "executors": {"0": count}}
        return [("", app | {"profiles": profiles}), ("/demand", demand)]

    queues = ", ".join(f"q{n} = {{}}" for n in range(QUEUES))
    with site.server(f"capacity = {{ cpu = {CORES} }}, queues = {{ {queues} }},") as server:
        settle(cluster)
        began = time.monotonic()
        answers = bench.for_each_app(server, ADMISSIONS, requests, IN_FLIGHT)
        seconds = time.monotonic() - began
        equal([counts(json.loads(text))["granted"] for text in answers], [s.count for s in SIZES])
        server.restart(kill=True)  # so that the next answers come from the store
        granted = {app["id"]: counts(app)["granted"] for app in server.apps()}
    equal(granted, {f"a{n}": size.count for n, size in enumerate(SIZES)})
    return seconds


def compare_admissions(cluster):
    turns = [(kueue_arrivals(cluster), damper_arrivals(cluster)) for _ in range(ROUNDS)]
    theirs, ours = zip(*turns, strict=True)
    peer = show("Kueue", theirs)
    bench.verdict("its time beside Kueue's", show("Damper", ours) / peer, at_most=0.5)


# ---- Changes of demand, for longer than the journal's reserve can pay for them ----


def reserve(site):
    """What is left of the write budget's reserve, and when: bytes and seconds."""
    index = journal.index(site.cluster.get(journal.head_of(site)))
    return index["balance"], index["written_ms"] / 1000


def damper_demand_rate(cluster):
    """If the reserve still fell meanwhile, the rate is scaled down to what the budget pays for."""
    site = Site(cluster)
    with site.server(bench.contended_config(APPS, allocators="")) as server:
        bench.for_each_app(server, APPS, lambda n: [("", bench.registration(n))], FILLING_THREADS)
        log = server.write("answers", "".join(f"a{n} 0\n" for n in range(APPS)))
        arguments = server.process.pid, server.url, "demand.lua", CONNECTIONS, server.token, APPS
        bench.wrk(*arguments, log, seconds=WARM_S)
        first, began = reserve(site)
        load = bench.wrk(*arguments, log, seconds=DEMAND_S)
        last, ended = reserve(site)
        server.restart(kill=True)
        stored = {app["id"]: str(counts(app)["inferred"] or 0) for app in all_apps(server)}
        answered = dict(line.split() for line in log.read_text().splitlines())
    differing = [app for app in answered if stored[app] != answered[app]]
    assert len(differing) <= CONNECTIONS, differing  # each had a request under way at the end
    spent = BUDGET + (first - last) / (ended - began)
    print(f"Damper, {APPS:,} apps on {CONNECTIONS} connections: {load.rate:,.0f} a second,", end="")
    print(f" p99 {load.p99_ms:.0f} ms, {spent / load.rate:.0f} bytes of the budget each")
    print(f"  its reserve went from {first / 2**20:.1f} to {last / 2**20:.1f} MiB in {DEMAND_S} s")
    return load.rate * min(1, BUDGET / spent)


def kueue_admission_rate(cluster):
    rate = ADMISSIONS / min(kueue_backlog(cluster) for _ in range(2))
    print(f"Kueue, in the better of two backlogs of {ADMISSIONS}: {rate:,.0f} admissions a second")
    return rate


# ---- Memory ----


def kueue_memory(cluster):
    """At its usual settings, which take less memory than its fastest."""
    with running_kueue(cluster, clientConnection={"qps": -1}) as process:
        show("Kueue at its usual settings admits them", [kueue_arrivals(cluster)])
        return bench.resident_mb(process.pid)


def damper_memory(cluster, store):
    demand = {"source": "inferred", "executors": {"0": EXECUTORS_EACH}}

    def requests(n):
        executors = [
            {"id": str(id), "state": "running", "host": f"node-{(n + id) % 5000}.example.com"}
            for id in range(1, EXECUTORS_EACH + 1)
        ]
        registration = bench.registration(n)
        return [("", registration), ("/demand", demand), ("/executors", {"executors": executors})]

    config = bench.contended_config(10 * APPS, allocators="")
    with Site(cluster).server(config, store=store) as server:
        bench.for_each_app(server, APPS, requests, FILLING_THREADS)
        mb = bench.resident_mb(server.process.pid)
        equal([counts(app)["running"] for app in all_apps(server)], [EXECUTORS_EACH] * APPS)
    return mb


def compare_memory(cluster):
    peer = kueue_memory(cluster)
    print(f"Kueue with {ADMISSIONS} Workloads: {peer:.0f} MB")
    for store in ("kubernetes", "sqlite"):
        ours = damper_memory(cluster, store)
        load = f"{APPS:,} apps and {APPS * EXECUTORS_EACH:,} executors"
        print(f"Damper, store {store}, with {load}: {ours:.0f} MB")
        bench.verdict("its memory beside Kueue's", ours / peer, at_most=1)


def main(cluster):
    if "memory" in PARTS:  # first, while Kueue finds no other Workloads
        print("Resident memory")
        compare_memory(cluster)
    with fastest_kueue(cluster):
        if "handovers" in PARTS:
            print("Room is freed, until the one that waits for it knows")
            compare_handovers(cluster)
        if "admissions" in PARTS:
            print(f"{ADMISSIONS} apps of mixed sizes in {QUEUES} queues arrive and are granted")
            compare_admissions(cluster)
        if "demand" not in PARTS:
            return
        print("Durable changes of demand")
        peer = kueue_admission_rate(cluster)
    sustained = damper_demand_rate(cluster)
    bench.verdict(f"{sustained:,.0f} a second beside Kueue's", sustained / peer, at_least=10)


if __name__ == "__main__":
    main(start_cluster())
