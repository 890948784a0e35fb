"""Two replicas of one lib.chart.Site, and drivers that keep them busy."""

import contextlib
import http.client
import random
import signal
import threading
import time
import traceback

from lib.journal import History
from lib.server import counts
from lib.tap import contains, equal, wait_for

LEASE = "9s"  # a leader exits after six seconds without a renewal, which a busy machine must manage


def lease_of(site):
    return f"/apis/coordination.k8s.io/v1/namespaces/{site.own}/leases/damper"


class Replicas(contextlib.ExitStack):
    def __init__(self, site, config="", **options):
        super().__init__()
        self.site = site
        options = {"lease_duration": LEASE, "demand_interval": "50ms"} | options
        self.leader, self.standby = (site.server(config, **options) for _ in range(2))

    def __enter__(self):
        for server in (self.leader, self.standby):
            self.enter_context(server)
            self.callback(lambda s=server: s.process and s.process.send_signal(signal.SIGCONT))
        return self

    def client(self, server):
        return server.client(self.site.admin_token)

    def pause_leader(self):
        self.leader.process.send_signal(signal.SIGSTOP)
        return self.leader

    def await_takeover(self):
        began = time.monotonic()

        def leads():
            return self.standby.request("GET", "/readyz").body.get("status") == "ready"

        wait_for("the standby to lead", leads, timeout=120, interval=0.02)
        print(f"# took over in {time.monotonic() - began:.1f} s", flush=True)
        self.leader, self.standby = self.standby, self.leader

    def wake(self, sleeper):
        """Lets a paused leader that has been replaced go on, which must end it."""
        sleeper.expect_error("lost the Lease")
        sleeper.process.send_signal(signal.SIGCONT)
        equal(sleeper.process.wait(60), 1)
        sleeper.kill()
        contains(sleeper.log(), "lost the Lease")


class Churn:
    """Drivers that compete for one queue, through the standby. Each notes what was acknowledged.

    At every write, and at the end, the server must show the last acknowledged demand or a later
    one. At no point of etcd's history may more be granted than the queue has.
    """

    ROOM = 6
    CONFIG = f"queues = {{ default = {{}}, churn = {{ max = {{ cpu = {ROOM} }} }} }},"

    def __init__(self, pair, drivers=3):
        self.site = pair.site
        self.client = pair.client(pair.standby)
        self.writes = 0
        self._history = History(pair.site, "churn")
        self._failures = []
        self._stopping = threading.Event()
        self._threads = [threading.Thread(target=self._run, args=[n]) for n in range(drivers)]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, failure, *_):
        self._stopping.set()
        for thread in self._threads:
            thread.join()
        if not failure:
            equal(self._failures, [])
            equal(self._history.most_granted(), self.ROOM)

    def await_writes(self, more):
        goal = self.writes + more
        wait_for(f"{more} more writes", lambda: self._failures or self.writes >= goal, timeout=180)
        equal(self._failures, [])

    def _request(self, method, path, body=None):
        """The body of a 200, or None if there is no leader."""
        try:
            answer = self.client.request(method, path, body)
        except (OSError, http.client.HTTPException) as error:
            raise AssertionError(f"the standby did not answer: {error}") from None
        assert answer.status in (200, 503), answer
        if answer.status == 503:
            time.sleep(0.1)
        return answer.body if answer.status == 200 else None

    def _run(self, number):
        try:
            self._drive(f"churn-{number}", random.Random(number))
        except Exception:
            self._failures.append(traceback.format_exc())

    def _drive(self, app, dice):
        path = f"/v1/apps/{app}"
        known = self.client.register(app, queue="churn", namespace=self.site.namespace)
        possible, serial = {counts(known)["requested"]}, 0
        while True:
            last = self._stopping.is_set()
            if last:
                seen = wait_for(f"a leader to show {app}", lambda: self._request("GET", path))
            else:
                seen = self._request("GET", path)
            assert not seen or counts(seen)["requested"] in possible, f"{seen} lost {possible}"
            if last:
                return
            serial += 1
            wanted = dice.choice([0, 1, 2, self.ROOM + serial])
            body = {"source": "inferred", "executors": {"0": wanted}}
            possible.add(wanted)
            if self._request("PUT", f"{path}/demand", body):
                possible = {wanted}
                self.writes += 1
