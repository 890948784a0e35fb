"""The Kubernetes store: its write rate, and how soon a standby serves in place of the leader."""

import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from lib.chart import Site
from lib.cluster import control_plane
from lib.replicas import Replicas

WRITERS = 16


def measure(apps):
    site = Site(control_plane())
    names = [f"app-{number}" for number in range(apps)]
    with Replicas(site, "driver_timeout = '1h'", lease_duration="15s") as pair:
        with ThreadPoolExecutor(WRITERS) as pool:
            list(pool.map(pair.leader.register, names))
            began = time.monotonic()
            list(pool.map(lambda name: pair.leader.demand(name, 10), names))
        print(f"{apps} apps: {apps / (time.monotonic() - began):.0f} changes of demand a second")
        print("the leader is stopped", end=" ")
        pair.leader.stop()
        pair.await_takeover()
        pair.standby.start()
        print("the leader is killed", end=" ")
        pair.leader.kill()
        pair.await_takeover()


signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that the cluster is stopped
for count in (16, 1000):
    measure(count)
