"""Beside the real Kueue: how soon freed room is granted, 500 admissions, and resident memory."""

import json
import resource
import time
from collections import namedtuple

from lib import bench
from lib.chart import Site, condition
from lib.kube_bench import (
    IN_FLIGHT,
    Creator,
    first_distinct,
    revision,
    settle,
    show,
    start_cluster,
    watch,
)
from lib.kueue import Quota, running_kueue
from lib.server import PROFILE, Server, counts
from lib.tap import equal, wait_for

HANDOVERS = 7
ADMISSIONS, ADMISSION_ROUNDS = 500, 3
APPS, EXECUTORS_EACH = 10_000, 10

Limit = namedtuple("Limit", "rate burst")
DAMPERS_LIMIT, KUEUES_LIMIT = Limit(100, 200), Limit(300, 500)


def kueue(cluster, limit):
    """With the concurrency of the config that it ships."""
    concurrency = {"Workload": 10, "LocalQueue": 5, "ClusterQueue": 5}
    kinds = {f"{kind}.kueue.x-k8s.io": count for kind, count in concurrency.items()}
    connection = {"qps": limit.rate, "burst": limit.burst}
    controller = {"groupKindConcurrency": kinds}
    return running_kueue(cluster, clientConnection=connection, controller=controller)


def is_admitted(workload):
    return condition(workload, "Admitted").get("status") == "True"


# ---- Room is freed, until the one that waits for it knows ----


def kueue_handovers(cluster, strategy):
    """Kueue looks at waiting Workloads in batches, so each round lets the last batch pass."""
    quota = Quota(cluster, cluster.namespace(), strategy, main=1)
    path, seconds = quota.workloads_path, []
    cluster.create(path, quota.workload("w0"))
    quota.await_used(main="1")
    for n in range(HANDOVERS):
        holder, waiter = f"w{n}", f"w{n + 1}"
        cluster.create(path, quota.workload(waiter))
        time.sleep(1.2 + n / 10 / HANDOVERS)
        assert "insufficient" in json.dumps(cluster.get(f"{path}/{waiter}")["status"])
        changes, connection = watch(cluster, path), cluster.connect()
        connection.connect()
        began = time.monotonic()
        connection.request("DELETE", f"{path}/{holder}", None, cluster.headers())
        next(w for w in changes if w["metadata"]["name"] == waiter and is_admitted(w))
        seconds.append(time.monotonic() - began)
        equal(connection.getresponse().status, 200)
    cluster.delete(path)
    return seconds


def damper_handover(server, holder, waiter):
    server.report(holder, [1])
    server.demand(holder, 0)
    server.register(waiter)
    waiting = server.demand(waiter, 1)
    equal(counts(waiting)["granted"], 0)
    poll = server.send("GET", f"/v1/apps/{waiter}?after={waiting['version']}")
    release, headers = server.connect(), {"Authorization": f"Bearer {server.token}"}
    release.connect()
    time.sleep(0.2)
    equal(server.metrics()["damper_long_polls"], 1)
    began = time.monotonic()
    release.request("DELETE", f"/v1/apps/{holder}/executors/1", None, headers)
    answer = server.receive(poll)
    seconds = time.monotonic() - began
    equal((server.receive(release).status, counts(answer.body)["granted"]), (200, 1))
    return seconds


def damper_handovers(cluster, store):
    config = "capacity = { cpu = 1 }, driver_timeout = '1h',"
    with Site(cluster).server(config, store=store, demand_interval="0s") as server:
        server.register("a0")
        server.demand("a0", 1)
        return [damper_handover(server, f"a{n}", f"a{n + 1}") for n in range(3 * HANDOVERS)]


def compare_handovers(cluster):
    with kueue(cluster, KUEUES_LIMIT):
        peers = {
            strategy: show(f"Kueue, {strategy}", kueue_handovers(cluster, strategy))
            for strategy in ("BestEffortFIFO", "StrictFIFO")
        }
    for store, target in [("sqlite", 100), ("kubernetes", 10)]:
        seconds = show(f"Damper, store {store}", damper_handovers(cluster, store))
        for strategy, peer in peers.items():
            bench.verdict(f"sooner than Kueue with {strategy}", peer / seconds, at_least=target)


# ---- Many admissions ----

Round = namedtuple("Round", "seconds writes")


def kueue_admissions(cluster, process):
    """Returns the round, and the memory with all of them admitted."""
    quota = Quota(cluster, cluster.namespace(), main=ADMISSIONS)
    path = quota.workloads_path
    bodies = Creator.encode(quota.workload(f"w{n}") for n in range(ADMISSIONS))
    settle(cluster, 2)
    with Creator(cluster) as creator:
        changes, before = watch(cluster, path), revision(cluster)
        began = time.monotonic()
        answers = creator.create(path, bodies)
        first_distinct(ADMISSIONS, filter(is_admitted, changes))
        result = Round(time.monotonic() - began, revision(cluster) - before)
        list(answers)
    quota.await_used(main=str(ADMISSIONS))
    return result, bench.resident_mb(process.pid), path


def damper_admissions(cluster, limit):
    site = Site(cluster)
    app = {"allocator": "external", "namespace": site.namespace, "profiles": {"0": PROFILE}}
    requests = [("", app), ("/demand", {"source": "inferred", "executors": {"0": 1}})]
    config = f"capacity = {{ cpu = {ADMISSIONS} }}, driver_timeout = '1h',"
    with site.server(config, requests_per_second=limit.rate, burst=limit.burst) as server:
        settle(cluster)
        before = revision(cluster)
        began = time.monotonic()
        bench.for_each_app(server, ADMISSIONS, lambda _: requests, IN_FLIGHT)
        result = Round(time.monotonic() - began, revision(cluster) - before)
        stored = cluster.get(site.objects)["items"]
    equal([item["status"]["granted"] for item in stored], [1] * ADMISSIONS)
    return result


def show_rounds(title, rounds):
    writes = sorted(rounds)[len(rounds) // 2].writes
    return show(f"{title}, with {writes:,} writes to etcd", [r.seconds for r in rounds])


def compare_admissions(cluster, limit):
    """Returns Kueue's memory in each round. Each has a new Kueue and a new Damper."""
    ours, theirs, memory = [], [], []
    for _ in range(ADMISSION_ROUNDS):
        with kueue(cluster, limit) as process:
            result, mb, path = kueue_admissions(cluster, process)
        cluster.delete(path)
        theirs.append(result)
        memory.append(mb)
        ours.append(damper_admissions(cluster, limit))
    peer = show_rounds("Kueue", theirs)
    bench.verdict("its time beside Kueue's", show_rounds("Damper", ours) / peer, at_most=1)
    return memory


# ---- Memory ----


def fill(server):
    demand = {"source": "inferred", "executors": {"0": EXECUTORS_EACH}}

    def requests(n):
        executors = [
            {"id": str(id), "state": "running", "host": f"node-{(n + id) % 5000}.example.com"}
            for id in range(1, EXECUTORS_EACH + 1)
        ]
        registration = bench.registration(n)
        return [("", registration), ("/demand", demand), ("/executors", {"executors": executors})]

    bench.for_each_app(server, APPS, requests)


def damper_memory():
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with Server(bench.contended_config(10 * APPS)) as server:
        fill(server)
        polls = [server.send("GET", f"/v1/apps/a{n}?wait=5m") for n in range(APPS)]
        wait_for("the long polls", lambda: server.metrics()["damper_long_polls"] == APPS)
        mb = bench.resident_mb(server.process.pid)
        more = [("/demand", {"source": "inferred", "executors": {"0": EXECUTORS_EACH + 1}})]
        bench.for_each_app(server, APPS, lambda _: more)
        for poll in polls:
            profile = counts(server.receive(poll).body)
            equal((profile["running"], profile["granted"]), (EXECUTORS_EACH, EXECUTORS_EACH + 1))
    return mb


def compare_memory(kueue_mb):
    peer, ours = sorted(kueue_mb)[len(kueue_mb) // 2], damper_memory()
    print(f"Kueue with {ADMISSIONS} Workloads: {peer:.0f} MB")
    load = f"{APPS:,} apps, {APPS * EXECUTORS_EACH:,} executors and {APPS:,} long polls"
    print(f"Damper, store sqlite, with {load}: {ours:.0f} MB")
    bench.verdict("its memory beside Kueue's", ours / peer, at_most=1)


if __name__ == "__main__":
    control_plane = start_cluster()
    print("Room is freed, until the one that waits for it knows")
    compare_handovers(control_plane)
    resident = []
    for both in (DAMPERS_LIMIT, KUEUES_LIMIT):
        print(f"{ADMISSIONS} admissions, at {both.rate} requests a second and {both.burst} at once")
        resident += compare_admissions(control_plane, both)
    print("Resident memory")
    compare_memory(resident)
