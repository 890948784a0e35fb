"""Damper in gated mode, with the chart's rights, and pods that come with the gate.

with Gated(control_plane(), "capacity = { cpu = 4 }") as site:
    site.start(site.driver("etl"))
    site.executors("etl", 8)
    site.await_passed("etl", 3)

Nothing runs these pods. A test plays the kubelet, with start() and end(). They ask for a scheduler
that does not exist, so the real one leaves them alone.
"""

import contextlib
import itertools
import time
import uuid

from lib import chart
from lib.kube_proxy import Proxy
from lib.tap import equal, eventually, wait_for
from lib.webhook import GATE

FALLBACK = {
    "spark.decommission.enabled": "true",
    "spark.storage.decommission.enabled": "true",
    "spark.storage.decommission.fallbackStorage.path": "file:///tmp/fallback/",
}

_numbers = itertools.count(1)


def name_of(pod):
    return pod["metadata"]["name"]


def gates(pod):
    return [gate["name"] for gate in pod["spec"].get("schedulingGates", [])]


def grace(pod):
    """Of its deletion; None unless it is terminating."""
    return pod["metadata"].get("deletionGracePeriodSeconds")


def bare_pod(name, labels=None, cpu="1", gated=True, env=(), **spec):
    requests = {"cpu": cpu, "memory": "64Mi"} if cpu else {}
    container = {
        "name": "main",
        "image": "none",
        "env": [{"name": name, "value": "1"} for name in env],
        "resources": {"requests": requests},
    }
    usual = {
        "schedulerName": "nobody",
        "restartPolicy": "Never",
        "schedulingGates": [{"name": GATE}] if gated else [],
        "containers": [container],
    }
    return {"metadata": {"name": name, "labels": labels or {}}, "spec": usual | spec}


def driver_pod(app, labels=None, **options):
    labels = {"spark-app-selector": app, "spark-role": "driver"} | (labels or {})
    name = f"driver-{next(_numbers)}"
    volumes = [{"name": "spark-conf-volume-driver", "configMap": {"name": f"{name}-conf"}}]
    return bare_pod(name, labels, env=["SPARK_DRIVER_BIND_ADDRESS"], volumes=volumes, **options)


def executor_pod(app, labels=None, **options):
    """One that can be drained."""
    usual = {"spark-app-selector": app, "spark-role": "executor"}
    labels = usual | {"spark-exec-resourceprofile-id": "0"} | (labels or {})
    pod = bare_pod(f"exec-{next(_numbers):05}", labels, env=["SPARK_EXECUTOR_ID"], **options)
    pod["spec"]["containers"][0]["lifecycle"] = {"preStop": {"exec": {"command": ["decom"]}}}
    return pod


class Namespace:
    """The pods of one lib.chart.Site's namespace. Methods take a pod as it was when it was made."""

    def __init__(self, site):
        self.chart, self.cluster, self.namespace = site, site.cluster, site.namespace
        self.path = f"/api/v1/namespaces/{self.namespace}"

    def pod_path(self, pod):
        return f"{self.path}/pods/{name_of(pod)}"

    def create(self, pod):
        return self.cluster.create(f"{self.path}/pods", pod)

    def read(self, pod):
        """As it is now, or None."""
        return self.cluster.get(self.pod_path(pod))

    def conf(self, driver, settings=None):
        """Makes the driver's ConfigMap: 1-core executors, with dynamic allocation."""
        usual = {"spark.executor.cores": 1, "spark.dynamicAllocation.enabled": "true"} | FALLBACK
        text = "".join(f"{key}={value}\n" for key, value in (usual | (settings or {})).items())
        body = {"metadata": {"name": f"{name_of(driver)}-conf"}, "data": {"spark.properties": text}}
        self.cluster.create(f"{self.path}/configmaps", body)

    def driver(self, app, settings=None, **options):
        """Makes the pod and then its ConfigMap, as spark-submit does."""
        driver = self.create(driver_pod(app, **options))
        self.conf(driver, settings)
        return driver

    def executors(self, app, count, **options):
        return [self.create(executor_pod(app, **options)) for _ in range(count)]

    def workers(self, app):
        """Those that have not ended, the oldest first."""
        pods = self.cluster.pods(self.namespace, f"spark-app-selector={app},spark-role=executor")
        return [pod for pod in pods if pod["status"]["phase"] not in ("Succeeded", "Failed")]

    def passed(self, app):
        """Its workers that are past the gate, and not terminating."""
        return [pod for pod in self.workers(app) if not gates(pod) and grace(pod) is None]

    def draining(self, app):
        return [pod for pod in self.workers(app) if grace(pod) is not None]

    def _await_count(self, find, app, count):
        def check():
            pods = find(app)
            equal(len(pods), count)
            return pods

        return eventually(check)

    def await_passed(self, app, count):
        return self._await_count(self.passed, app, count)

    def await_draining(self, app, count):
        return self._await_count(self.draining, app, count)

    def await_lifted(self, pod):
        wait_for(f"the gate of {name_of(pod)}", lambda: GATE not in gates(self.read(pod)))

    def start(self, *pods):
        """Waits for each one's gate to be lifted, gives it a node and has it run."""
        for pod in pods:
            self.await_lifted(pod)
            binding = {"metadata": {"name": name_of(pod)}, "target": {"name": "absent"}}
            self.cluster.create(f"{self.pod_path(pod)}/binding", binding)
            self.cluster.patch(f"{self.pod_path(pod)}/status", {"status": {"phase": "Running"}})

    def end(self, *pods, phase="Succeeded"):
        """As the kubelet does, it then removes one that is terminating."""
        for pod in pods:
            ended = self.cluster.patch(f"{self.pod_path(pod)}/status", {"status": {"phase": phase}})
            if grace(ended) is not None:
                self.cluster.request("DELETE", self.pod_path(pod), {"gracePeriodSeconds": 0})

    def delete(self, pod, seconds):
        self.cluster.delete(self.pod_path(pod), {"gracePeriodSeconds": seconds})

    def run(self, app, wanted, granted=None, **options):
        """A running driver that makes so many executors. Returns it, and those that then run."""
        driver = self.driver(app, **options)
        self.start(driver)
        self.executors(app, wanted, gated=options.get("gated", True))
        running = self.await_passed(app, wanted if granted is None else granted)
        self.start(*running)
        return driver, running

    def events(self, pod):
        fields = f"involvedObject.name={name_of(pod)}"
        return self.cluster.get(f"{self.path}/events?fieldSelector={fields}")["items"]

    def await_event(self, pod, reason, saying=""):
        def check():
            told = [(event["reason"], event["message"]) for event in self.events(pod)]
            assert any(kind == reason and saying in text for kind, text in told), told

        eventually(check)

    @staticmethod
    def leave_labelling_behind():
        """A pod that is made in the second in which governing begins counts as older than that."""
        second = int(time.time())
        wait_for("the next second", lambda: time.time() > second + 1)

    def clear(self):
        self.cluster.delete(f"{self.path}/pods", {"gracePeriodSeconds": 0})


class Gated(Namespace, contextlib.ExitStack):
    """One installation. Its namespace is tenant "team"'s, and with `other` a second is "rival"'s.

    `server` reaches the cluster through `proxy`, a lib.kube_proxy.Proxy, if `faulty` is set.
    `gated` is the inside of the allocator's table, and `tenant` is added to the team's.
    With mode="observe" it has only that mode's rights.
    """

    def __init__(
        self, cluster, config="", gated="", tenant="", other=False, faulty=False, **options
    ):
        contextlib.ExitStack.__init__(self)
        rights = [options.pop("mode", "gated"), *options.pop("rights", [])]
        super().__init__(chart.Site(cluster, *rights, governed=options.pop("governed", True)))
        self.other = Namespace(self.chart.add_namespace()) if other else None
        self.proxy = Proxy(cluster) if faulty else None
        if faulty:
            self.callback(self.proxy.close)
            path = cluster.dir / f"{uuid.uuid4()}.config"
            options["kubeconfig"] = cluster.write_kubeconfig(path, self.chart.user, self.proxy.url)
        self._files = options.pop("files", None)
        self._allocators = options.pop("allocators", "")
        self._options = {"store": "sqlite"} | options
        self._settings = {"config": config, "gated": gated, "tenant": tenant, "has_tenant": True}
        self.server = self.new_server()

    def _config(self, config, gated, tenant, has_tenant, **options):
        scope = 'queues = { "*" }, allocators = { "*" }, host_access = true'
        owned = f'"{self.namespace}"' if has_tenant else ""
        tenants = f"team = {{ namespaces = {{ {owned} }}, {scope}, {tenant} }},"
        if self.other:
            tenants += f'rival = {{ namespaces = {{ "{self.other.namespace}" }}, {scope} }}'
        return f"""{self.chart.config(**self._options | options)} admin_token_file = "admin.shared",
            allocators = {{ gated = {{ {gated} }}, {self._allocators} }},
            tenants = {{ {tenants} }}, {config}"""

    def new_server(self, **options):
        """Another replica, not started yet. `options` are its own keys of `kubernetes`."""
        server = self.chart.server(files=self._files)
        server.configure(self._config(**self._settings, **options))
        return server

    def reconfigure(self, **settings):
        """Replaces `config`, `gated` or `tenant`; has_tenant=False takes the team's namespace."""
        self._settings |= settings
        self.server.configure(self._config(**self._settings))
        if self.server.process:
            self.server.reload()

    def __enter__(self):
        for namespace in filter(None, [self, self.other]):
            self.callback(namespace.clear)
        self.enter_context(self.server)
        return self

    def wait_app(self, app, **wanted):
        """As the server's, for an app that may not be registered yet."""
        wait_for(f"app {app}", lambda: self.server.request("GET", f"/v1/apps/{app}").status == 200)
        return self.server.wait_app(app, **wanted)

    def charged(self):
        """The cores that the ledger charges, in all."""
        return self.server.get("/v1/queues")["queues"][0]["used"]["cpu"]

    def await_charged(self, cores):
        eventually(lambda: equal(self.charged(), cores))
