"""How fast Damper makes etcd grow under the heaviest churn, and how a quiet tenant fares meanwhile.

An admin changes the demand of 2,000 apps on 64 connections. Then, beside that, two tenants also
register and finish apps with labels that do not compress. etcd's own figures are read: the bytes
that were put, and the pages in use. The control plane's own writes count too.

The average is over five minutes, which is how long etcd keeps each write at least. They begin with
the journal's reserve unspent, which is the worst case.
"""

import base64
import itertools
import os
import random
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from lib.bench import change_demand, contended_config, populate, verdict
from lib.chart import Site
from lib.kube_bench import start_cluster
from lib.server import PROFILE

APPS = 2000
SECONDS = int(os.environ.get("BENCH_SECONDS", "300"))
KIB = 1024
FIGURES = {
    "put": "etcd_debugging_mvcc_total_put_size_in_bytes",
    "in use": "etcd_mvcc_db_total_size_in_use_in_bytes",
}
TENANTS = {name: f"the-token-of-{name}" for name in ("quiet", "loud", "louder")}


def etcd_sizes(cluster):
    metrics = cluster.etcd_metrics()
    return {name: float(metrics[metric]) for name, metric in FIGURES.items()}


def growth(cluster, before, began):
    """In KiB a second, by each of etcd's figures."""
    after, seconds = etcd_sizes(cluster), time.monotonic() - began
    return {name: (after[name] - before[name]) / seconds / KIB for name in FIGURES}


def flood(client, name, stop, statuses):
    dice = random.Random(name)
    for number in itertools.count():
        labels = {f"l{n}": base64.b64encode(dice.randbytes(3000)).decode() for n in range(50)}
        body = {"queue": "q1", "labels": labels, "profiles": {"0": PROFILE}}
        path = f"/v1/apps/{name}-{number}"
        statuses.append(client.request("PUT", path, body | {"allocator": "external"}).status)
        client.request("DELETE", path)
        if stop.wait(0.02):
            return


def probe(client, stop):
    """Returns the seconds that each write took."""
    latencies = []
    for number in itertools.count():
        began = time.monotonic()
        answer = client.request(
            "PUT", "/v1/apps/quiet/demand", {"source": "explicit", "executors": {"0": number % 9}}
        )
        latencies.append(time.monotonic() - began)
        assert answer.status == 200, f"the quiet tenant's write: {answer.status} {answer.body}"
        if stop.wait(0.1):
            return latencies


def churn(title, server, cluster, share):
    """For that share of the whole time."""
    stop = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        quiet = pool.submit(probe, server.client(TENANTS["quiet"]), stop)
        try:
            before, began = etcd_sizes(cluster), time.monotonic()
            load = change_demand(server, APPS, round(share * SECONDS))
        finally:
            stop.set()
    latencies = quiet.result()
    rates = growth(cluster, before, began)
    grown = ", ".join(f"{name} {rate:.0f} KiB/s" for name, rate in rates.items())
    print(f"{title}: {load.rate:.0f} changes a second; etcd: {grown}")
    median, longest = statistics.median(latencies) * 1000, max(latencies) * 1000
    print(f"  the quiet tenant's writes: median {median:.0f} ms, longest {longest:.0f} ms")


def measure():
    cluster = start_cluster()
    site = Site(cluster)
    tenant = "%s = { token_file = '%s', queues = { '*' }, allocators = { 'external' } },"
    tenants = site.tenants("".join(tenant % (name, name) for name in TENANTS))
    config = contended_config(APPS, allocators="") + "ended_retention = '1s',"
    with site.server(config, TENANTS, tenants, demand_interval="0s") as server:
        populate(server, APPS)
        server.client(TENANTS["quiet"]).register("quiet", queue="q0")
        before, began = etcd_sizes(cluster), time.monotonic()
        churn("demand alone", server, cluster, 0.2)

        stop, statuses = threading.Event(), []
        floods = [
            threading.Thread(target=flood, args=[server.client(token), name, stop, statuses])
            for name, token in TENANTS.items()
            if name != "quiet"
        ]
        for thread in floods:
            thread.start()
        try:
            churn("with a flood", server, cluster, 0.8)
            average = max(growth(cluster, before, began).values())
        finally:
            stop.set()
            for thread in floods:
                thread.join()
    print(f"the flood: {statuses.count(200)} stored, {statuses.count(429)} refused")
    assert 200 in statuses, f"none of the flood was stored: it got {set(statuses)}"
    assert 429 in statuses, "the machine is too busy for the flood to use up the reserve"
    verdict(f"{average:.0f} KiB/s over {SECONDS} s, against 0.5 MiB/s", average / 512, at_most=1)


measure()
