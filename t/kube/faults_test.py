"""Churn over a faulty link to the real API server. Afterwards the ledger equals a recount of the
pods, at the sizes that the cluster gave them."""

import os
import random
import time

from lib.cluster import control_plane
from lib.faulty_link import Link
from lib.kube_site import ChartSite, set_default_cpu, unschedulable, with_sidecar
from lib.server import counts
from lib.tap import equal, eventually, main, test

LONG = os.environ.get("LONG") == "1"  # set by ./run soak
SEED = int(os.environ.get("SEED", "1"))
ROUNDS, STEPS = (6, 150) if LONG else (2, 60)
CAPACITY = 30
FAULT_RATE = 0.4
TIMEOUTS = 'request_timeout = "1s", watch_timeout = "1s"'


class Churn:
    """Drivers, an operator and a cluster, all at work."""

    def __init__(self, site, chance):
        self.site, self.chance, self.started = site, chance, 0
        self.apps = [self.new_app() for _ in range(5)]

    def new_app(self):
        self.started += 1
        pod = unschedulable(cpu="1")
        self.site.launch(f"app-{self.started}", 4, with_sidecar(pod) if self.started % 2 else pod)
        return f"app-{self.started}"

    def step(self):
        site, chance, app = self.site, self.chance, self.chance.choice(self.apps)
        pods = sorted(site.pods(app).items())
        match chance.choices(["demand", "release", "evict", "hold", "end"], [5, 5, 2, 1, 1])[0]:
            case "demand":
                site.resume(app)
                site.demand(app, chance.randrange(9))
            case "release":
                site.release(app, [id for id, _ in pods[:2]])
            case "evict" if pods:
                site.cluster.request("DELETE", f"{site.pods_path}/{pods[0][1]['metadata']['name']}")
            case "hold":
                site.hold(app)
            case "end":
                site.finish(app)
                self.apps[self.apps.index(app)] = self.new_app()


def cores(pod):
    return sum(int(item["resources"]["requests"]["cpu"]) for item in pod["spec"]["containers"])


def recount(site):
    """Returns the cores that the pods take."""
    real = site.cluster.pods(site.namespace)
    labels = [pod["metadata"]["labels"] for pod in real]
    pods = sorted((found["damper.dev/app"], found["damper.dev/executor"]) for found in labels)
    taken = sum(map(cores, real))
    apps = site.apps()
    charged = sorted(
        (app["id"], executor["id"])
        for app in apps
        for executor in site.executors(app["id"])
        if executor["state"] != "gone"
    )
    equal(charged, pods)
    equal(site.get("/v1/queues")["queues"][0]["used"].get("cpu", 0), taken)
    equal([app["id"] for app in apps if counts(app)["draining"]], [])
    assert taken <= CAPACITY
    return taken


def is_full(site):
    """No pod is larger than three cores."""
    assert recount(site) > CAPACITY - 3


@test
def after_churn_over_a_faulty_link_the_ledger_equals_the_pods():
    link = Link(random.Random(SEED), FAULT_RATE)
    with ChartSite(control_plane(), f"capacity = {{ cpu = {CAPACITY} }}", TIMEOUTS) as site:
        set_default_cpu(site.cluster, site.namespace, "1")
        churn = Churn(site, random.Random(SEED))
        for round in range(ROUNDS):
            site.proxy.on(lambda _: True, link)
            for step in range(STEPS):
                churn.step()
                if step == STEPS // 3:
                    set_default_cpu(site.cluster, site.namespace, "1" if round % 2 else "2")
                if step == STEPS // 2 and round % 2 == 0:
                    site.restart(kill=True)
                time.sleep(0.03)  # so that the churn spans many of Damper's timeouts
            site.proxy.mend()
            link.await_late_requests()
            for app in churn.apps:
                site.resume(app)
                site.demand(app, CAPACITY)
            eventually(lambda: is_full(site))
        for app in churn.apps:
            site.finish(app)
        eventually(lambda: equal(recount(site), 0))
        assert link.injected.total() > 20, link.injected
        print(f"# {len(site.proxy.requests)} requests, with these faults: {dict(link.injected)}")


main()
