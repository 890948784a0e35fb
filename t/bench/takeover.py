"""The Kubernetes store: how soon a standby serves in place of the leader, with few apps and many.

A takeover lasts from the leader's stop until the standby has answered a write. The part after the
standby has the Lease is shown too, since only that grows with the number of apps.
"""

import os
import signal
import statistics
import time

from lib.bench import contended_config, populate, verdict
from lib.chart import Site
from lib.kube_bench import start_cluster
from lib.replicas import Replicas
from lib.tap import wait_for

ROUNDS = int(os.environ.get("BENCH_ROUNDS", "7"))


def take_over(pair, number):
    """Returns the seconds from the leader's stop, and from the Lease."""
    heir, terms = pair.standby, pair.standby.log().count("this replica leads")
    stopped = time.monotonic()
    pair.leader.process.send_signal(signal.SIGTERM)
    wait_for("the Lease", lambda: heir.log().count("this replica leads") > terms, interval=0.001)
    leads = time.monotonic()
    heir.demand("a0", number, "explicit")
    served = time.monotonic()
    assert pair.leader.wait() == 0
    pair.leader, pair.standby = heir, pair.leader
    pair.standby.start()
    return served - stopped, served - leads


def measure(apps):
    config = contended_config(apps, allocators="")
    with Replicas(Site(start_cluster()), config, lease_duration="15s") as pair:
        populate(pair.leader, apps)
        rounds = [take_over(pair, number) for number in range(ROUNDS)]
    whole, loading = (statistics.median(times) for times in zip(*rounds, strict=True))
    print(f"{apps} apps: {loading * 1000:.0f} ms from the Lease, {whole:.2f} s from the stop")
    return whole, loading


few, many = measure(200), measure(2000)
verdict("a takeover with 2,000 apps against 200", many[0] / few[0], at_most=3)
print(f"  the same from the Lease: {many[1] / few[1]:.2f} times")
