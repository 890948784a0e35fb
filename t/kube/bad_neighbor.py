"""What a tenant can do that must not harm the others. Each act checks that it took effect."""

import base64
import contextlib
import itertools
import json
import random
import socket
import uuid
from concurrent.futures import ThreadPoolExecutor

from lib.kube_site import idle_pod
from lib.server import PROFILE, counts
from lib.tap import contains, equal, wait_for

OWNER = {"owner": "somebody@example"}
MAX_APPS, MAX_ENDED_APPS, MAX_CONNECTIONS = 1000, 100, 1200
CONFIG = f"""
  max_apps = {MAX_APPS}, max_ended_apps = {MAX_ENDED_APPS}, tenant_limits = {{ bytes = "24Mi" }},
  http = {{ max_connections = {MAX_CONNECTIONS} }},
  queues = {{ default = {{}}, shared = {{ per_user = {{ apps = 1 }} }} }},
  fact_writers = {{ bad_facts = {{ token_file = "facts.token" }} }},
  policies = {{ {{ "require_labels", labels = {{ "owner" }}, pattern = "%w+@%w+" }},
                {{ "budget", by = "user", queue = "shared", cpu_hours = 0.01 }} }},"""
FILES = {"facts.token": "of-the-fact-writer"}


def in_parallel(work, items):
    with ThreadPoolExecutor(16) as pool:
        return list(pool.map(work, items))


class Tenant:
    """Its drivers show a ServiceAccount's token. Each of `sites` is one of its namespaces."""

    def __init__(self, name, *sites):
        self.name, self.sites, self.site = name, sites, sites[0]
        self.token = self.site.cluster.account_token(self.site.namespace, "spark")

    def config(self, more=""):
        namespaces = ", ".join(json.dumps(site.namespace) for site in self.sites)
        return f"""{self.name} = {{
            namespaces = {{ {namespaces} }}, service_accounts = {{ "{self.site.namespace}/spark" }},
            queues = {{ "*" }}, allocators = {{ "*" }}, may_set_user = true, {more} }},"""

    def at(self, server):
        return server.client(self.token)

    def registration(self, **fields):
        usual = {"allocator": "external", "queue": "default", "profiles": {"0": PROFILE}}
        return usual | {"labels": OWNER, "namespace": self.site.namespace} | fields

    def register(self, server, app, **fields):
        return self.at(server).register(app, **self.registration(**fields))

    def launch(self, server, app, count, site=None):
        profiles = {"0": {"template": idle_pod()}}
        namespace = (site or self.site).namespace
        self.register(server, app, allocator="direct", namespace=namespace, profiles=profiles)
        self.at(server).demand(app, count, "explicit")


class BadNeighbor(contextlib.ExitStack):
    """`bad` has four namespaces: its usual one, and three that come to grief."""

    def __init__(self, pair, good, bad):
        super().__init__()
        self.pair, self.good, self.bad = pair, good, bad
        self.cluster = bad.site.cluster

    @property
    def server(self):
        return self.pair.leader

    @property
    def client(self):
        return self.bad.at(self.server)

    def insist(self, method, path, body):
        """The first answer that does not ask it to slow down for the store."""

        def answer():
            found = self.client.request(method, path, body)
            is_paced = found.status == 429 and "limits." not in found.body["error"]["message"]
            return not is_paced and found

        return wait_for(f"the store to take {path}", answer, timeout=120, interval=0.5)

    # ---- In the cluster ----

    def spoil_its_namespaces(self):
        _, deleted, closed, frozen = self.bad.sites
        for app, site in {"deleted": deleted, "closed": closed, "frozen": frozen}.items():
            self.bad.launch(self.server, app, 1, site)
            site.await_status(app, granted=1)
        self.cluster.delete(f"/api/v1/namespaces/{deleted.namespace}")
        rbac = "/apis/rbac.authorization.k8s.io/v1"
        self.cluster.delete(f"{rbac}/namespaces/{closed.namespace}/rolebindings")
        frozen.refuse_updates()

        def is_refused():
            self.client.demand("frozen", next(sizes), "explicit")
            return f"cannot write ExecutorScaling {frozen.namespace}/" in self.server.log()

        sizes = itertools.cycle([2, 1])
        wait_for("an update to be refused", is_refused, interval=0.3)

    def declare_objects_that_cannot_be_parsed(self):
        odd = {
            "number": {"spec": {"terminationGracePeriodSeconds": 99999999999999999999}},
            "key": {"metadata": {"annotations": {"a\0b": "c"}}},
        }
        for name, template in odd.items():
            self.bad.site.declare(name, 1, profiles={"0": {"template": template}})
            self.bad.site.await_status(name, state="invalid")

    def ask_for_600_pods(self):
        self.bad.launch(self.server, "many-pods", 600)
        self.good.launch(self.server, "one-pod", 1)
        self.good.site.await_pods(1, "one-pod")
        assert len(self.bad.site.pods("many-pods")) < 600
        self.client.finish("many-pods")

    def ask_for_100_000_pods_of_64_profiles(self):
        profiles = {str(n): {"template": idle_pod()} for n in range(64)}
        self.bad.register(self.server, "greedy", allocator="direct", profiles=profiles)
        self.client.demand("greedy", dict.fromkeys(profiles, 100_000), "explicit")
        wait_for("its first pods", lambda: self.bad.site.pods("greedy"))
        self.good.at(self.server).demand("one-pod", 2, "explicit")
        self.good.site.await_pods(2, "one-pod")
        self.client.finish("greedy")

    # ---- In the state ----

    def push_out_ended_apps(self):
        def come_and_go(number):
            self.bad.register(self.server, f"brief-{number}")
            self.client.finish(f"brief-{number}")

        self.good.register(self.server, "ended")
        self.good.at(self.server).finish("ended")
        in_parallel(come_and_go, range(2 * MAX_ENDED_APPS))
        self.client.refused(404, "GET", "/v1/apps/brief-0")
        equal(self.good.at(self.server).app("ended")["state"], "finished")

    def spend_a_namesakes_budget(self):
        self.bad.register(self.server, "bad-jovyan", queue="shared", user="jovyan")
        self.client.demand("bad-jovyan", 1000, "explicit")
        self.client.report("bad-jovyan", range(1000))
        wait_for("its hold", lambda: self.client.demand("bad-jovyan", 1000, "explicit")["holds"])
        namesake = self.good.register(self.server, "good-jovyan", queue="shared", user="jovyan")
        equal(namesake["state"], "running")

    def delete_and_set_a_fact_at_once(self):
        writer = self.server.client(FILES["facts.token"])

        def write(number):
            request = ("PUT", "/v1/facts/f", number) if number % 2 else ("DELETE", "/v1/facts/f")
            return writer.request(*request).status

        statuses = in_parallel(write, range(100))
        deletes, puts = set(statuses[0::2]), set(statuses[1::2])
        equal(puts, {200})
        assert deletes <= {200, 404}, deletes

    def report_9_000_executors_with_8_gpus_each(self):
        dice = random.Random(1)

        def executor(number):
            gpus = [f"GPU-{uuid.UUID(int=dice.getrandbits(128))}" for _ in range(8)]
            return {"id": str(number), "state": "running", "addresses": {"gpu": gpus}}

        self.bad.register(self.server, "gpus")
        self.client.demand("gpus", 9000, "explicit")
        report = {"executors": [executor(number) for number in range(9000)]}
        equal(counts(self.insist("PUT", "/v1/apps/gpus/executors", report).body)["running"], 9000)

    def report_30_000_executors(self):
        self.bad.register(self.server, "wide")
        self.client.demand("wide", 30_000, "explicit")
        report = {"executors": [{"id": str(n), "state": "running"} for n in range(30_000)]}
        equal(counts(self.insist("PUT", "/v1/apps/wide/executors", report).body)["running"], 30_000)

    def make_a_policy_run_away(self):
        slow = self.bad.registration(labels={"owner": "x" * 4000})
        answers = in_parallel(lambda n: self.insist("PUT", f"/v1/apps/slow-{n}", slow), range(100))
        equal({answer.body["state"] for answer in answers}, {"waiting"})

        def runaways():
            return self.server.get("/v1/policies")["policies"][0]["runaway_apps"]

        wait_for("the runaways", lambda: runaways() >= 5)

    def _register_until_refused(self, prefix, count, limit, **fields):
        body = json.dumps(self.bad.registration(**fields)).encode()
        paths = [f"/v1/apps/{prefix}-{number}" for number in range(count)]
        answers = in_parallel(lambda path: self.insist("PUT", path, body), paths)
        equal({answer.status for answer in answers}, {200, 429})
        for refusal in (answer for answer in answers if answer.status == 429):
            contains(refusal.body["error"]["message"], limit)

    def fill_its_bytes_with_labels(self):
        labels = OWNER | {f"l{n}": "x" * 4000 for n in range(250)}
        self._register_until_refused("heavy", 32, "limits.bytes", labels=labels)
        self.client.finish("heavy-0")

    def fill_its_part_of_max_apps(self):
        self._register_until_refused("spare", MAX_APPS // 2, "limits.apps")

    # ---- At the door ----

    def _stall(self, path, token):
        """A client that asks, and then neither reads nor leaves. Like a pod, it has an address that
        is not the good tenant's."""
        client = self.enter_context(socket.socket())
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        client.bind(("127.0.0.2", 0))
        client.connect(("127.0.0.1", self.server.port))
        with contextlib.suppress(ConnectionError):
            head = f"GET {path} HTTP/1.1\r\nHost: d\r\nAuthorization: Bearer {token}\r\n\r\n"
            client.sendall(head.encode())

    def show_forged_tokens(self):
        """A new driver of the good tenant signs in meanwhile."""
        site = self.good.site
        fresh = self.cluster.account_token(site.namespace, "spark")
        for number in range(300):
            forged = self.bad.token[:-8] + base64.b32encode(number.to_bytes(5)).decode()
            self._stall("/v1/apps", forged)
        equal(self.server.client(fresh).get("/v1/whoami")["tenant"], self.good.name)

    def take_every_connection(self):
        """With lists and streams that it does not read, and with long polls."""
        self.client.get("/v1/whoami")
        paths = ["/v1/apps/wide/executors"] * 100 + ["/v1/events?after=0"] * 1000
        for path in paths + ["/v1/apps/bad-jovyan?wait=1m"] * 200:
            self._stall(path, self.bad.token)
        refusals = f'damper_tenant_refusals_total{{tenant="{self.bad.name}",limit="connections"}}'
        wait_for("its connections to be refused", lambda: self.server.metrics()[refusals])
