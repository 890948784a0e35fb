"""KubeRay runs real Ray through the gate, with its autoscaler, probes and init container."""

import contextlib
import functools
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from lib.cluster import IMAGE, main_on_node, node
from lib.gated import GATE, gates, grace
from lib.operators import (
    config,
    governed,
    install_crds,
    manifests,
    most_workers,
    record,
    run_in_background,
)
from lib.stock_spark import Census
from lib.tap import CACHE, ROOT, contains, equal, eventually, test, wait_for

PROGRAMS = ROOT / "t/operators/in_ray"
VENV = CACHE / "venv-ray"
NODE_ADDRESS = "192.0.2.1"
PATIENCE = 300  # seconds, for whatever starts Ray on a busy machine
POD = {"apiVersion": "v1", "kind": "Pod"}  # which the items of a list lack
HEAD_CORES, WORKER_CORES = 0.25, 0.2  # the head's include its autoscaler's


def connect_pods():
    """The workers of one group have the same ports, so they cannot share the node's network.

    The node has no DNS either. The hosts file that this returns stands in for it.
    """
    shutil.copy(ROOT / "t/operators/cni", node().dir.parent / "cni/loopback")
    hosts = Path(tempfile.mkdtemp()) / "hosts"
    hosts.write_text("127.0.0.1 localhost\n")
    for command in [
        "ip link add pods up type bridge",
        f"ip address add {NODE_ADDRESS}/24 dev pods",
        f"mount --bind {hosts} /etc/hosts",  # in the node's own mount namespace
    ]:
        subprocess.run(command.split(), check=True)
    return hosts


@functools.cache
def start_operator():
    """As the cluster's administrator, beside the cluster. Returns the hosts file."""
    install_crds(manifests("kuberay"))
    hosts = connect_pods()
    options = ["-enable-leader-election=false", "-metrics-addr=0", "-health-probe-bind-address=0"]
    command = [CACHE / "kuberay/kuberay", f"-kubeconfig={node().kubeconfig}", *options]
    run_in_background("kuberay", command)
    return hosts


def requests(cpu, memory):
    return {"requests": {"cpu": cpu, "memory": memory}}


class RayJob(contextlib.AbstractContextManager):
    """in_ray/job.py on a cluster of its own. It starts with `workers`, and may grow to `most`."""

    def __init__(self, site, tasks, workers, most=None, name="train"):
        self.site, self.cluster, self.name, self.tasks = site, site.cluster, name, tasks
        self.api = f"/apis/ray.io/v1/namespaces/{site.namespace}"
        self.hosts = start_operator()
        self.folder = Path(tempfile.mkdtemp(prefix="ray-"))
        # Without this file in its home, Ray asks the clouds' metadata services where it runs.
        (self.folder / "ray_bootstrap_config.yaml").write_text("{}")
        spec = {
            "entrypoint": f"python {PROGRAMS / 'job.py'} {self.folder} {tasks}",
            "shutdownAfterJobFinishes": True,
            "rayClusterSpec": self._cluster_spec(workers, most),
            "submitterPodTemplate": self._template("submitter", "10m", restartPolicy="Never"),
        }
        head = {"apiVersion": "ray.io/v1", "kind": "RayJob", "metadata": {"name": name}}
        self.cluster.create(f"{self.api}/rayjobs", head | {"spec": spec})
        self.app = wait_for("the RayCluster", lambda: self.status().get("rayClusterName"))
        with open(self.hosts, "a") as hosts:
            print(
                NODE_ADDRESS, f"{self.app}-head-svc.{site.namespace}.svc.cluster.local", file=hosts
            )

    def __exit__(self, *_):
        self.cluster.delete(f"{self.api}/rayjobs/{self.name}")

    def _borrowed(self):
        """Pods mount the host's Python, so the tests need no image with Ray."""
        paths = sorted({Path("/usr"), Path("/etc"), Path(sys.base_prefix), VENV, PROGRAMS})
        return [(path, path) for path in [*paths, self.folder]] + [(self.hosts, "/etc/hosts")]

    def _settings(self, **env):
        """What every container needs."""
        env |= {"PATH": f"{VENV}/bin:/usr/bin", "HOME": self.folder, "PYTHONPATH": PROGRAMS}
        env["RAY_USAGE_STATS_ENABLED"] = 0
        mounts = [
            {"name": f"host-{n}", "mountPath": str(inside), "readOnly": inside != self.folder}
            for n, (_, inside) in enumerate(self._borrowed())
        ]
        variables = [{"name": name, "value": str(value)} for name, value in env.items()]
        address = {"fieldRef": {"fieldPath": "status.podIP"}}
        variables.append({"name": "POD_IP", "valueFrom": address})
        return {"imagePullPolicy": "Never", "env": variables, "volumeMounts": mounts}

    def _template(self, name, cpu, **spec):
        container = {"name": name, "image": IMAGE, "resources": requests(cpu, "512Mi")}
        volumes = [
            {"name": f"host-{n}", "hostPath": {"path": str(path)}}
            for n, (path, _) in enumerate(self._borrowed())
        ]
        containers = [container | self._settings(RAY_START_ULIMIT_OPEN_FILES=8192)]
        return {
            "spec": {"dnsPolicy": "Default", "containers": containers, "volumes": volumes} | spec
        }

    def _cluster_spec(self, workers, most):
        small = {"object-store-memory": str(80 << 20), "memory": str(256 << 20)}
        head = {
            "rayStartParams": small | {"num-cpus": "0"},
            # Only the node's own network reaches the API server, as the autoscaler must.
            "template": self._template("ray-head", "200m", hostNetwork=True),
        }
        group = {
            "groupName": "small",
            "replicas": workers,
            "minReplicas": workers,
            "maxReplicas": most or workers,
            "rayStartParams": small | {"num-cpus": "1"},
            "template": self._template("ray-worker", "200m"),
        }
        spec = {"rayVersion": "2.61.0", "headGroupSpec": head, "workerGroupSpecs": [group]}
        if most:
            port = self.cluster.url.rpartition(":")[2]
            api = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT_HTTPS": port}
            options = {"version": "v2", "resources": requests("50m", "128Mi")}
            spec["enableInTreeAutoscaling"] = True
            spec["autoscalerOptions"] = options | self._settings(**api)
        return spec

    def status(self):
        return self.cluster.get(f"{self.api}/rayjobs/{self.name}").get("status", {})

    def pods(self, role):
        labels = f"ray.io/cluster={self.app},ray.io/node-type={role}"
        return self.cluster.pods(self.site.namespace, labels)

    def await_head(self):
        return wait_for("the head", lambda: self.pods("head"))[0]

    def deletions(self):
        """The grace period of each worker that is terminating."""
        return [grace(pod) for pod in self.pods("worker") if grace(pod)]

    def started(self):
        """The indexes of the tasks, once for each time that one started."""
        return sorted(int(path.name.split(".")[1]) for path in self.folder.glob("started.*"))

    def await_started(self, count):
        wait_for(f"{count} tasks", lambda: len(self.started()) >= count, PATIENCE, interval=0.2)
        return self.started()

    def await_app(self, **wanted):
        return self.site.server.wait_app(self.app, "small", PATIENCE, **wanted)

    def release(self, *indexes):
        for index in indexes:
            (self.folder / f"release.{index}").touch()

    def finish(self, killed=()):
        """Runs it to the end. The answer must be right, and only those tasks ran again."""
        (self.folder / "release").touch()

        def outcome():
            status = self.status()
            return status["jobDeploymentStatus"] in ("Complete", "Failed") and status

        equal(wait_for("the job's end", outcome, PATIENCE, interval=0.5)["jobStatus"], "SUCCEEDED")
        equal(int((self.folder / "answer").read_text()), sum(n * n for n in range(self.tasks)))
        equal(self.started(), sorted([*range(self.tasks), *killed]))


@test
def an_autoscaled_job_waits_runs_under_a_cap_gives_way_to_force_and_succeeds():
    with governed(config(2, verdict='{ wait = "until noon" }'), '"ray", "job"') as site:
        census = Census(site)
        with RayJob(site, tasks=4, workers=0, most=4) as job:
            head = job.await_head()
            site.await_event(head, "Waiting", "until noon")
            equal([gates(site.read(head)), site.charged()], [[GATE], 0])

            site.reconfigure(config=config(2))
            first = job.await_started(2)
            job.await_app(inferred=4, granted=2, running=2)
            site.await_charged(0.65)  # the head and two workers, and not the submitter
            record_samples(site, job, head)

            # A cap is a graceful cause, which leaves Ray's workers to finish.
            site.reconfigure(config=config(1))
            job.await_app(target=1, running=2)
            equal(job.deletions(), [])

            # A lowered limit is forced. The worker has drain_timeout, and its task ends within it.
            site.reconfigure(config=config(1, cores=HEAD_CORES + WORKER_CORES))
            eventually(lambda: equal(job.deletions(), [600]))
            job.await_app(running=1, draining=1)
            job.release(*first)
            job.await_app(running=1, draining=0)
            site.await_charged(HEAD_CORES + WORKER_CORES)

            # This task does not end in time, and runs again after the hold.
            (third,) = set(job.await_started(3)) - set(first)
            site.reconfigure(config=config(1, drain_timeout="2s"))
            site.server.hold(job.app, force=True)
            job.await_app(state="held", running=0, draining=0)
            site.await_charged(HEAD_CORES)
            site.server.resume(job.app)
            job.finish(killed=[third])

            job.await_app(state="finished")  # KubeRay has deleted the cluster
            site.await_charged(0)
        equal([most_workers(census, "ray.io/node-type", "worker"), len(site.server.apps())], [2, 1])


def record_samples(site, job, head):
    worker = next(pod for pod in job.pods("worker") if not gates(pod))
    (submitter,) = site.cluster.pods(site.namespace, f"job-name={job.name}")
    record("ray/head", head | POD)
    record("ray/worker", worker | POD)
    record("ray/cluster", site.cluster.get(f"{job.api}/rayclusters/{job.app}"))
    record("ray-submitter", submitter | POD)


@test
def a_job_that_needs_all_its_workers_to_start_gets_all_or_none():
    with governed(config(1), '"ray", "job"') as site, RayJob(site, tasks=2, workers=2) as job:
        wait_for("its workers to be offered", lambda: "small" in site.wait_app(job.app)["profiles"])
        job.await_app(explicit=2, granted=0)
        equal([site.charged(), [gates(pod) for pod in job.pods("worker")]], [0.2, [[GATE]] * 2])
        site.reconfigure(config=config(2))
        job.finish()
        site.await_charged(0)


@test
def a_rejected_head_stays_at_the_gate_so_that_kuberay_makes_no_other():
    rejecting = config(2, verdict='{ reject = "not on a Tuesday" }')
    with governed(rejecting, '"ray"') as site, RayJob(site, tasks=1, workers=1) as job:
        head = job.await_head()
        site.await_event(head, "Ended", "not on a Tuesday")
        contains(job.await_app(state="rejected")["reason"], "not on a Tuesday")
        head = site.read(head)
        equal(
            [gates(head), head["status"]["phase"], len(site.server.apps())], [[GATE], "Pending", 1]
        )


main_on_node()
