"""From a demand for 100 executors until a watch has seen their 100 pods.

The pods are Spark's own. They name a scheduler that does not exist, so nothing else touches them.
"""

import json
import os
import time

from lib import bench
from lib.chart import Site
from lib.cluster import IMAGE
from lib.kube_bench import Creator, first_distinct, settle, show, start_cluster, watch
from lib.spark import Spark
from lib.tap import equal, wait_for

EXECUTORS = 100
ROUNDS = 7
DRIVERS, WARM_ROUNDS = 3, 2
REST_S = 1  # before a round; it also refills the burst of Damper's rate limit


def pods_path(site):
    return f"/api/v1/namespaces/{site.namespace}/pods"


def await_pods(site, changes):
    """Returns the time at which the last one was seen, and the first executor's pod."""
    first_distinct(EXECUTORS, changes)
    ended = time.monotonic()
    settle(site.cluster, 0.2)
    pods = site.cluster.pods(site.namespace)
    pods.sort(key=lambda pod: int(pod["metadata"]["labels"]["spark-exec-id"]))
    ids = [pod["metadata"]["labels"]["spark-exec-id"] for pod in pods]
    equal(ids, [str(n + 1) for n in range(EXECUTORS)])
    return ended, pods[0]


def open_round(site):
    wait_for("the last round's pods to go", lambda: not site.cluster.pods(site.namespace))
    settle(site.cluster, REST_S)
    return watch(site.cluster, pods_path(site))


class Driver(Spark):
    """A real driver in client mode, on a JVM with its usual compilers."""

    program = bench.INPUTS / "spark_demand.py"

    def __init__(self, site, server, conf):
        usual = {
            "spark.master": f"k8s://{site.cluster.url}",
            "spark.damper.url": server.url,
            "spark.driver.memory": None,
            "spark.dynamicAllocation.enabled": "true",
            "spark.dynamicAllocation.shuffleTracking.enabled": "true",
            "spark.kubernetes.namespace": site.namespace,
            "spark.kubernetes.container.image": IMAGE,
            "spark.kubernetes.executor.scheduler.name": "none",
        }
        env = {"KUBECONFIG": str(site.cluster.kubeconfig)}
        super().__init__(server.url, server.folder / "admin.shared", usual | conf, env=env)
        self.env["SPARK_SUBMIT_OPTS"] = f"-Djava.io.tmpdir={self.folder}"
        self.site = site
        self.pod = None

    def rounds(self, count):
        """The seconds of each, from the driver's own call of requestExecutors()."""
        os.mkfifo(self.folder / "orders")
        with open(self.folder / "orders", "r+b", buffering=0) as orders:
            return [self._round(number, orders) for number in range(count)]

    def _round(self, number, orders):
        orders.write(b"start\n")
        self.read(f"{number}.ready")
        changes = open_round(self.site)
        orders.write(b"%d\n" % EXECUTORS)
        ended, self.pod = await_pods(self.site, changes)
        orders.write(b"stop\n")
        return ended - self.read(f"{number}.asked")


def measure_drivers(title, site, server, conf):
    """An app's first demand meets code that the JVM has not compiled yet, and later ones do not."""
    first, later = [], []
    for _ in range(DRIVERS):
        with Driver(site, server, conf) as driver:
            cold, *warm = driver.rounds(1 + WARM_ROUNDS)
        first.append(cold)
        later += warm
    medians = show(f"{title}, a JVM's first demand", first), show(f"{title}, later ones", later)
    return medians, driver.pod


def beside_spark(site):
    """Returns one of Spark's pods."""
    with site.server(store="sqlite") as server:
        default, pod = measure_drivers("Spark's allocator by default", site, server, {})
        batch = {"spark.kubernetes.allocation.batch.size": EXECUTORS}
        batched, _ = measure_drivers("Spark's allocator with batches of 100", site, server, batch)
        connector = {"spark.kubernetes.allocation.pods.allocator": "dev.damper.spark.PodsAllocator"}
        ours, _ = measure_drivers("Spark with Damper", site, server, connector)
    for n, which in enumerate(["first demand", "later ones"]):
        bench.verdict(f"sooner than Spark by default, {which}", default[n] / ours[n], at_least=10)
        bench.verdict(f"sooner than batches of 100, {which}", batched[n] / ours[n], at_least=2)
    return pod


def template_of(pod):
    """Executor 1's pod, with EXECID for its id and without what the API server added."""
    labels = pod["metadata"]["labels"] | {"spark-exec-id": "EXECID"}
    spec = pod["spec"] | {"hostname": "exec-EXECID"}
    (container,) = spec["containers"]
    for holder, key in [(spec, "volumes"), (container, "volumeMounts")]:
        holder[key] = [v for v in holder[key] if not v["name"].startswith("kube-api-access")]
    metadata = {"name": "exec-EXECID", "labels": labels}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def bare_round(site, creator, template):
    text = json.dumps(template)
    bodies = [text.replace("EXECID", str(n + 1)).encode() for n in range(EXECUTORS)]
    changes = open_round(site)
    began = time.monotonic()
    answers = creator.create(pods_path(site), bodies)
    ended, _ = await_pods(site, changes)
    list(answers)
    site.cluster.delete(pods_path(site))
    return ended - began


def damper_round(site, server, app, template):
    site.register(server, app, template)
    changes = open_round(site)
    began = time.monotonic()
    server.demand(app, EXECUTORS)
    ended, _ = await_pods(site, changes)
    server.finish(app)
    return ended - began


def beside_bare_client(site, store, template):
    """They take turns, with the same account. The first turn opens Damper's connections."""
    with site.server(store=store) as server, Creator(site.cluster, site.user["token"]) as creator:
        turns = [
            (bare_round(site, creator, template), damper_round(site, server, f"a{n}", template))
            for n in range(1 + ROUNDS)
        ][1:]
    bare = show("a bare parallel client", [seconds for seconds, _ in turns])
    damper = show(f"Damper, store {store}", [seconds for _, seconds in turns])
    bench.verdict("its time beside the bare client's", damper / bare, at_most=1.25)


if __name__ == "__main__":
    cluster = start_cluster()
    executor = template_of(beside_spark(Site(cluster)))
    for kind in ("sqlite", "kubernetes"):
        beside_bare_client(Site(cluster), kind, executor)
