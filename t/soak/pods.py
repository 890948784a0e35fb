"""The soak's own view of the pods: a record of what a watch saw, and a kubelet for those that no
real one runs. Nothing here asks Damper."""

import re
import time
from collections import namedtuple

from lib.gated import gates, grace, name_of

# The submitter puts the last three on each pod, so that the recount knows where it belongs.
APP, QUEUE, POOL, TEAM = "soak/app", "soak/queue", "damper.dev/pool", "team"
NODE_LABEL = "kubernetes.io/hostname"
NODES = {"spot": "absent", "steady": "localhost"}  # each pool's node; only the second is real

_UNITS = {"": 1, "m": 0.001, "Mi": 1 << 20, "Gi": 1 << 30}

Run = namedtuple("Run", "pod started ended")


def size(pod, resource):
    """In cores or bytes."""
    amounts = [each["resources"]["requests"][resource] for each in pod["spec"]["containers"]]
    parts = [re.fullmatch(r"(\d+)(\w*)", amount) for amount in amounts]
    return sum(int(part[1]) * _UNITS[part[2]] for part in parts)


def label(pod, name, default=None):
    return pod["metadata"].get("labels", {}).get(name, default)


def queue_of(pod):
    return label(pod, QUEUE, "default")


def placed_in(pod):
    """The pool that Damper sent it to. One that got past the gate without a grant has none."""
    node = pod["spec"].get("nodeSelector", {}).get(NODE_LABEL)
    return next((pool for pool in NODES if NODES[pool] == node), None)


def pool_of(pod):
    return placed_in(pod) or label(pod, POOL)


def has_ended(pod):
    return pod["status"]["phase"] in ("Succeeded", "Failed") or grace(pod) == 0


def is_charged(pod):
    return not has_ended(pod) and not any(gate.startswith("damper.dev/") for gate in gates(pod))


def changes(cluster, version):
    """Of all pods, without end. The API server closes a watch within an hour."""
    while True:
        for pod in cluster.watch("/api/v1/pods", version, timeout=None):
            assert pod["kind"] == "Pod", f"the watch failed: {pod}"
            version = pod["metadata"]["resourceVersion"]
            yield pod


class Record:
    """When each pod ran, and the most cores that Damper ever had placed in each pool."""

    def __init__(self):
        self.most = dict.fromkeys(NODES, 0)
        self.runs = []
        self.running = {}  # from a pod's UID to its run, which has no end yet
        self._placed = {pool: {} for pool in NODES}

    def see(self, pod):
        uid, now = pod["metadata"]["uid"], time.time()
        if has_ended(pod) and uid in self.running:
            self.runs.append(Run(pod, self.running.pop(uid).started, now))
        elif not has_ended(pod) and pod["status"]["phase"] == "Running":
            self.running.setdefault(uid, Run(pod, now, None))
        if pool := placed_in(pod):
            cores = self._placed[pool]
            cores.pop(uid, None)
            if is_charged(pod):
                cores[uid] = size(pod, "cpu")
            self.most[pool] = max(self.most[pool], sum(cores.values()))

    def runs_until_now(self):
        now = time.time()
        return self.runs + [run._replace(ended=now) for run in list(self.running.values())]


def _now():
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


class Kubelet:
    """For the pods that ask for the scheduler "nobody". It runs each as soon as it has no gate, and
    ends each that is deleted. A write that loses a race is left at that: the watch shows why."""

    def __init__(self, cluster):
        self._cluster = cluster

    def _ask(self, method, pod, part, body):
        path = "/api/v1/namespaces/{namespace}/pods/{name}".format(**pod["metadata"]) + part
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        status, answer = self._cluster.request(method, path, body, kind)
        assert status < 300 or status in (404, 409), f"{method} {path}: {status} {answer}"

    def _set_status(self, pod, phase, state):
        usual = {"image": "none", "imageID": "", "ready": False, "restartCount": 0, "state": state}
        statuses = [usual | {"name": each["name"]} for each in pod["spec"]["containers"]]
        status = {"phase": phase, "containerStatuses": statuses}
        version = {"resourceVersion": pod["metadata"]["resourceVersion"]}
        self._ask("PATCH", pod, "/status", {"metadata": version, "status": status})

    def _end(self, pod):
        (status, *_) = pod["status"].get("containerStatuses", [{"state": {"running": {}}}])
        end = status["state"]["running"] | {"exitCode": 0, "finishedAt": _now()}
        self._set_status(pod, "Succeeded", {"terminated": end})

    def see(self, pod):
        if pod["spec"]["schedulerName"] != "nobody" or gates(pod) or grace(pod) == 0:
            return
        if "nodeName" not in pod["spec"]:
            binding = {"metadata": {"name": name_of(pod)}, "target": {"name": "absent"}}
            self._ask("POST", pod, "/binding", binding)
        elif grace(pod) and has_ended(pod):
            uid = {"uid": pod["metadata"]["uid"]}
            self._ask("DELETE", pod, "", {"gracePeriodSeconds": 0, "preconditions": uid})
        elif grace(pod):
            self._end(pod)
        elif pod["status"]["phase"] == "Pending":
            self._set_status(pod, "Running", {"running": {"startedAt": _now()}})
