"""Gated mode: how soon 100 waiting pods are let through, and what 10,000 watched pods cost.

The pods are copies of a recorded Spark executor. They name a scheduler that does not exist, so
nothing else touches them. BENCH_PODS=10 tries it with a tenth of them.
"""

import copy
import json
import os
import re
import time
import uuid
from pathlib import Path

from lib import bench
from lib.chart import Site
from lib.gated import GATE, Gated, Namespace, driver_pod, gates
from lib.kube_bench import (
    Creator,
    fastest_kueue,
    first_distinct,
    rest,
    settle,
    show,
    start_cluster,
    watch,
)
from lib.kueue import Quota, gate_pods
from lib.tap import ROOT, equal, eventually, wait_for

PODS = int(os.environ.get("BENCH_PODS", "100"))
ROUNDS, KUEUE_ROUNDS = 7, 3
APPS, RUNNING, WAITING = PODS, 79, 20  # with its driver, an app has 100 pods
TARGET_MB = 50

RECORDED = json.loads((ROOT / "policies/workloads/samples/spark/executor.json").read_text())


def executor(app, number, labels=None, gated=True):
    labels = RECORDED["metadata"]["labels"] | {"spark-app-selector": app} | (labels or {})
    spec = RECORDED["spec"] | {
        "nodeName": "",
        "schedulerName": "nobody",
        "schedulingGates": [{"name": GATE}] if gated else [],
        "serviceAccount": "default",
        "serviceAccountName": "default",
    }
    return {"metadata": {"name": f"{app}-exec-{number}", "labels": labels}, "spec": spec}


# ---- From the word to go, until a watch has seen all pods without their gate ----


def create_all(place, pods):
    with Creator(place.cluster) as creator:
        list(creator.create(f"{place.path}/pods", Creator.encode(pods)))


def time_release(place, app, release):
    rest(place.cluster)
    equal([bool(gates(pod)) for pod in place.workers(app)], [True] * PODS)
    changes = watch(place.cluster, f"{place.path}/pods")
    began = time.monotonic()
    release()
    first_distinct(PODS, (pod for pod in changes if not gates(pod)))
    seconds = time.monotonic() - began
    equal(len(place.passed(app)), PODS)
    return seconds


def kueue_round(place, app, as_group):
    """Its queue is held and then opened. Only a StrictFIFO one tries a Workload again at once."""
    cluster, labels = place.cluster, {"kueue.x-k8s.io/queue-name": "spark"}
    quota = Quota(cluster, place.namespace, "StrictFIFO", main=PODS)
    quota.hold()
    pods = [executor(app, n, labels, gated=False) for n in range(PODS)]
    for metadata in [pod["metadata"] for pod in pods if as_group]:
        metadata["labels"]["kueue.x-k8s.io/pod-group-name"] = app
        metadata["annotations"] = {"kueue.x-k8s.io/pod-group-total-count": str(PODS)}
    create_all(place, pods)
    workloads = 1 if as_group else PODS
    wait_for(
        "the Workloads",
        lambda: len(cluster.get(quota.workloads_path)["items"]) == workloads,
        interval=0.5,
    )
    return time_release(place, app, quota.resume)


def measure_kueue(cluster):
    """Returns its better median."""

    def rounds(count, as_group):
        return [kueue_round(Namespace(Site(cluster)), "app", as_group) for _ in range(count)]

    with fastest_kueue(cluster, "pod"):
        gate_pods(cluster)
        group = show("Kueue, as one pod group of a fixed size", rounds(KUEUE_ROUNDS, True))
        single = show("Kueue, pod by pod", rounds(1, False))
    return min(group, single)


def bare_round(place, app):
    pods = [executor(app, n) for n in range(PODS)]
    create_all(place, pods)
    patch = json.dumps({"spec": {"schedulingGates": [{"$patch": "delete", "name": GATE}]}}).encode()
    paths, answers = list(map(place.pod_path, pods)), []
    with Creator(place.cluster, place.chart.user["token"]) as client:
        seconds = time_release(place, app, lambda: answers.append(client.patch(paths, patch)))
        list(answers[0])
    return seconds


def damper_round(site, app):
    site.start(site.driver(app))
    site.server.hold(app)
    create_all(site, [executor(app, n) for n in range(PODS)])
    site.wait_app(app, state="held", inferred=PODS)
    seconds = time_release(site, app, lambda: site.server.resume(app))
    site.wait_app(app, granted=PODS)
    return seconds


def compare_release(cluster, kueue):
    """They take turns, with the same account. The first turn opens Damper's connections."""
    site = Gated(cluster, 'launch_timeout = "1h"', store="kubernetes", other=True)
    site.other.chart.govern(False)
    with site.server:
        turns = [
            (bare_round(site.other, f"a{n}"), damper_round(site, f"a{n}"))
            for n in range(1 + ROUNDS)
        ][1:]
    site.chart.govern(False)
    bare = show("a bare parallel client", [seconds for seconds, _ in turns])
    damper = show("Damper", [seconds for _, seconds in turns])
    if kueue / 5 >= bare * 1.25:
        bench.verdict("its time beside Kueue's best", damper / kueue, at_most=0.2)
        print(f"  its time beside the bare client's: {damper / bare:.2f} times")
    else:
        print(f"  its time beside Kueue's best: {damper / kueue:.2f} times")
        bench.verdict("its time beside the bare client's", damper / bare, at_most=1.25)


# ---- Many watched pods ----


def as_stored(site, pod, status=None):
    """With all that the API server adds, such as its managedFields. The pod itself is not kept."""
    stored = site.create(pod)
    if status:
        site.start(stored)
        stored = site.cluster.patch(f"{site.pod_path(pod)}/status", {"status": status})
    site.delete(pod, 0)
    del stored["metadata"]["resourceVersion"]
    return stored


def copy_of(model, app, name):
    pod = copy.copy(model)
    labels = model["metadata"]["labels"] | {"spark-app-selector": app}
    pod["metadata"] = model["metadata"] | {"name": name, "uid": str(uuid.uuid4()), "labels": labels}
    return pod


def fill(site):
    """Writes the pods straight into etcd, which is far sooner. Returns a running one's bytes."""
    site.leave_labelling_behind()
    status = {k: RECORDED["status"][k] for k in ("conditions", "containerStatuses", "startTime")}
    driver = driver_pod("model", gated=False)
    site.conf(driver)
    head = as_stored(site, driver, {"phase": "Running"})
    running = as_stored(site, executor("model", 1, gated=False), status)
    waiting = as_stored(site, executor("model", 2))
    models = [head, *[running] * RUNNING, *[waiting] * WAITING]
    for app in (f"a{n}" for n in range(APPS)):
        pods = [copy_of(model, app, f"{app}-{n}") for n, model in enumerate(models)]
        site.cluster.write_to_etcd(pods)
    wait_for("the API server to show them", lambda: site.read(pods[-1]))
    settle(site.cluster, 1)
    return len(json.dumps(running, separators=(",", ":")))


def await_listing(site):
    """A new driver is let through only once Damper has read all of the namespace's pods."""
    driver = site.driver(f"late-{uuid.uuid4().hex}")
    wait_for("the listing", lambda: not gates(site.read(driver)), timeout=180, interval=0.2)


def check_ledger(server):
    """Every pod is charged or counted as demand, and none was let through or ended."""
    apps = [app for app in server.apps() if not app["id"].startswith("late-")]
    equal([app["head"]["state"] for app in apps], ["running"] * APPS)
    counts = [[a["profiles"]["0"][key] for key in ("running", "granted", "inferred")] for a in apps]
    equal(counts, [[RUNNING, RUNNING, RUNNING + WAITING]] * APPS)


def peak_mb(pid):
    kilobytes = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]
    return int(kilobytes) * 1024 / 1e6


def measure_watching(cluster):
    cap = f"return {{ scale = function() return {{ cap = {RUNNING} }} end }}"
    site = Gated(cluster, 'policies = { "./cap.lua" }', files={"cap.lua": cap})
    with site.server as server:
        settle(cluster)
        empty = bench.resident_mb(server.process.pid)
        server.stop()
        size = fill(site)
        pods = f"{APPS * (1 + RUNNING + WAITING):,} pods of up to {size / 1000:.1f} kB"
        print(f"{pods} in {APPS} apps; without them Damper has {empty:.0f} MB")
        for start in ("a start that finds them", "a start that has them stored"):
            server.start(until="/healthz")
            bench.measure_pause(server, start, lambda: await_listing(site), times=1)
            eventually(lambda: check_ledger(server))
            pid = server.process.pid
            added, peak = bench.resident_mb(pid) - empty, peak_mb(pid) - empty
            met = "met" if peak <= TARGET_MB else "MISSED"
            print(f"  they add {added:.0f} MB, and {peak:.0f} MB at the peak", end=" ")
            print(f"(target at most {TARGET_MB}: {met})", flush=True)
            server.stop()


if __name__ == "__main__":
    control_plane = start_cluster()
    print(f"{PODS} waiting pods are let through")
    compare_release(control_plane, measure_kueue(control_plane))
    measure_watching(control_plane)
