"""Real Kubernetes for tests. Cases share a cluster, and each takes a namespace.

control_plane() has an API server, controllers and a scheduler, but nothing that runs pods. Files
that run together share it, so one that changes or counts what has no namespace first calls
use_own_control_plane().
node() has a kubelet too. It lives in private namespaces, so a file that uses it ends with
main_on_node() in place of main(), and then runs in there whole: with its own loopback, and
able to write only below TMPDIR. Pods need what runnable() gives them.
"""

import atexit
import base64
import contextlib
import functools
import http.client
import json
import os
import queue
import secrets
import shutil
import signal
import ssl
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from urllib.parse import quote, urlsplit

from lib.kubeconfig import kubeconfig_text
from lib.tap import CACHE, ROOT, Skip, chosen_cases, free_port, main, need, wait_for

IMAGE = "localhost/base:1"  # busybox, under /busybox
NODE_NAME = "localhost"
CGROUP_V2 = Path("/sys/fs/cgroup/cgroup.controllers").exists()
SHARED_FOLDER = "DAMPER_TEST_CLUSTER"  # the variable that names a control plane to share

_SCRIPTS = ROOT / "t/cluster"
_PROGRAMS = [CACHE / "kubernetes/bin", CACHE / "cluster/bin"]
_PATH = os.pathsep.join([*map(str, _PROGRAMS), os.environ["PATH"], "/usr/sbin"])
_NODE_FOLDER = "DAMPER_TEST_NODE"  # the variable that is set inside the node


def _base64(text):
    return base64.b64encode(text.encode()).decode()


class Cluster:
    """An administrator's view. `dir` holds ca.crt, ca.key, and tls.crt and tls.key for loopback."""

    def __init__(self, folder):
        self.dir = Path(folder)
        self.kubeconfig = self.dir / "kubeconfig"
        self.ca_file = self.dir / "ca.crt"
        self.token = (self.dir / "admin.token").read_text().strip()
        self.url = self.kubectl("config", "view", "-o", "jsonpath={.clusters[0].cluster.server}")
        self.tls = ssl.create_default_context(cafile=self.ca_file)
        self.keeps_connections = False  # for a long test, which would mostly shake hands
        self._idle = queue.LifoQueue()

    def kubectl(self, *arguments, input=None, check=True):
        """Returns the output, or with check=False the CompletedProcess."""
        options = [f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.dir / 'cache'}"]
        done = subprocess.run(
            [_PROGRAMS[0] / "kubectl", *options, *map(str, arguments)],
            input=input,
            capture_output=True,
            text=True,
            check=False,
        )
        if not check:
            return done
        assert done.returncode == 0, f"kubectl {arguments}: {done.stderr}"
        return done.stdout

    def apply(self, *objects):
        self.kubectl("apply", "-f", "-", input="\n".join(map(json.dumps, objects)))

    def read_manifests(self, path, input=None):
        """The objects in a YAML file or folder, or with "-" in `input`."""
        options = ["--dry-run=client", "--validate=false", "-o", "jsonpath={@}{'\\n'}"]
        lines = self.kubectl("create", *options, "-f", path, input=input).splitlines()
        return [json.loads(line) for line in lines]

    def connect(self, timeout=60):
        netloc = urlsplit(self.url).netloc
        return http.client.HTTPSConnection(netloc, context=self.tls, timeout=timeout)

    def headers(self, content_type="application/json", token=None):
        return {"Authorization": f"Bearer {token or self.token}", "Content-Type": content_type}

    def request(self, method, path, body=None, content_type="application/json", token=None):
        """Returns the status and the JSON."""
        text = None if body is None else json.dumps(body)
        status, answer = self.exchange(method, path, text, self.headers(content_type, token))
        return status, json.loads(answer)

    def exchange(self, method, path, body, headers):
        """Returns the status and the bytes."""
        connection = self._take_connection()
        with contextlib.ExitStack() as closing:
            closing.callback(connection.close)
            connection.request(method, path, body, headers)
            answer = connection.getresponse()
            result = answer.status, answer.read()
            if self.keeps_connections:
                closing.pop_all()
                self._idle.put((time.monotonic(), connection))
            return result

    def _take_connection(self):
        with contextlib.suppress(queue.Empty):
            while True:
                since, connection = self._idle.get_nowait()
                if time.monotonic() - since < 30:  # the API server closes one after 90 s
                    return connection
                connection.close()
        return self.connect()

    def _expect(self, method, path, *arguments):
        status, body = self.request(method, path, *arguments)
        assert status < 300, f"{method} {path}: {status} {body}"
        return body

    def get(self, path):
        """Returns None if there is no such object."""
        status, body = self.request("GET", path)
        assert status in (200, 404), f"GET {path}: {status} {body}"
        return body if status == 200 else None

    def create(self, path, body):
        return self._expect("POST", path, body)

    def patch(self, path, body):
        return self._expect("PATCH", path, body, "application/merge-patch+json")

    def delete(self, path, options=None):
        return self._expect("DELETE", path, options)

    def watch(self, path, version, timeout=60):
        """The objects of a collection, as they change after that version. It is open at once."""
        connection = self.connect(timeout)
        connection.request("GET", f"{path}?watch=1&resourceVersion={version}", None, self.headers())
        answer = connection.getresponse()
        assert answer.status == 200, answer.read()

        def follow():
            with contextlib.closing(connection):
                yield from (json.loads(line)["object"] for line in answer)

        return follow()

    def write_to_etcd(self, objects):
        """Stores the objects in one step, just as they are, like the restore of a snapshot.

        A create through the API server would give each a new UID, generation and time.
        """
        puts = []
        for item in objects:
            group = item["apiVersion"].rpartition("/")[0]
            built_in = "." not in group or group.endswith(".k8s.io")
            kind = item["kind"].lower() + "s"
            folder = f"/registry/{kind}" if built_in else f"/registry/{group}/{kind}"
            key = "{}/{namespace}/{name}".format(folder, **item["metadata"])
            puts.append({"requestPut": {"key": _base64(key), "value": _base64(json.dumps(item))}})
        self._ask_etcd("POST", "/v3/kv/txn", json.dumps({"success": puts}))

    def etcd_metrics(self):
        """From a metric's name to its number, as text."""
        return dict(line.rsplit(" ", 1) for line in self._ask_etcd("GET", "/metrics").splitlines())

    def etcd_contents(self):
        """From each key to the bytes of its latest value."""
        everything = json.dumps({"key": _base64("/"), "range_end": _base64("0")})
        found = json.loads(self._ask_etcd("POST", "/v3/kv/range", everything))["kvs"]
        return {
            base64.b64decode(each["key"]).decode(): len(each.get("value", "")) * 3 // 4
            for each in found
        }

    def _ask_etcd(self, method, path, body=None):
        address = (self.dir / "etcd.address").read_text().strip()
        with contextlib.closing(http.client.HTTPConnection(address, timeout=60)) as etcd:
            etcd.request(method, path, body)
            answer = etcd.getresponse()
            assert answer.status == 200, answer.read()
            return answer.read().decode()

    def namespace(self, prefix="case"):
        """Makes a new namespace that is ready for pods, and returns its name."""
        return self.create_namespace(f"{prefix}-{secrets.token_hex(4)}")

    def create_namespace(self, name):
        self.create("/api/v1/namespaces", {"metadata": {"name": name}})
        account = f"/api/v1/namespaces/{name}/serviceaccounts/default"
        wait_for("the namespace's account", lambda: self.get(account))
        return name

    def pods(self, namespace, labels=""):
        path = f"/api/v1/namespaces/{namespace}/pods?labelSelector={quote(labels)}"
        return self.get(path)["items"]

    def account_token(self, namespace, name):
        """A new token of the ServiceAccount, which is made if need be."""
        accounts = f"/api/v1/namespaces/{namespace}/serviceaccounts"
        if not self.get(f"{accounts}/{name}"):
            self.create(accounts, {"metadata": {"name": name}})
        spec = {"expirationSeconds": 30 * 86400}  # the default of an hour would end a long soak
        return self.create(f"{accounts}/{name}/token", {"spec": spec})["status"]["token"]

    def write_client_certificate(self, subject, certificate_file, key_file):
        """Signed by the cluster's authority. The subject is such as "/CN=user/O=group"."""
        request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -utf8"
        names = ["-subj", subject, "-addext", "basicConstraints=CA:FALSE"]
        authority = ["-CA", self.ca_file, "-CAkey", self.dir / "ca.key"]
        files = ["-out", certificate_file, "-keyout", key_file]
        command = ["openssl", *request.split(), *names, *authority, *files]
        subprocess.run(command, check=True, capture_output=True)

    def write_kubeconfig(self, path, user, url=None):
        """`user` is the kubeconfig's entry, such as {"token": ...}."""
        Path(path).write_text(kubeconfig_text(url or self.url, user, self.ca_file))
        return path


def runnable(script="exec sleep 3600", cpu="10m", memory="32Mi", grace=0):
    """A pod that the node can run."""
    container = {
        "name": "main",
        "image": IMAGE,
        "imagePullPolicy": "Never",
        "command": ["/busybox/sh", "-c", script],
        "resources": {"requests": {"cpu": cpu, "memory": memory}, "limits": {"memory": memory}},
    }
    spec = {
        "hostNetwork": True,
        "dnsPolicy": "Default",
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": grace,
        "containers": [container],
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {}, "spec": spec}


def is_installed():
    return (_PROGRAMS[0] / "kubelet").exists() and (_PROGRAMS[1] / "etcd").exists()


def _need_programs():
    need(is_installed(), "install micromamba, then run tools/setup/cluster")


def _can_make_cgroups():
    top = Path("/sys/fs/cgroup")
    if not CGROUP_V2:
        return os.access(top / "memory", os.W_OK)
    # Only the machine's real top has no type. A container's top holds processes, and so in v2 it
    # cannot pass controllers on.
    is_real_top = not (top / "cgroup.type").exists()
    controllers = set((top / "cgroup.controllers").read_text().split())
    has_controllers = controllers >= {"cpu", "cpuset", "memory", "pids"}
    return is_real_top and has_controllers and os.access(top, os.W_OK)


def _need_node():
    _need_programs()
    need(os.geteuid() == 0, "the test node needs root")
    if not _can_make_cgroups():
        raise Skip("the test node cannot make cgroups here: use a machine or VM, not a container")


def _run(script, *arguments, **variables):
    environment = {**os.environ, "PATH": _PATH, **variables}
    return subprocess.call([_SCRIPTS / script, *arguments], env=environment)


def _start(script, **variables):
    """Returns the folder of a cluster that is stopped at exit."""
    folder = tempfile.mkdtemp(prefix="kube-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    atexit.register(_run, script, "stop", folder)
    if _run(script, "start", folder, **variables) != 0:
        logs = [f"{log}:\n{log.read_text()[-1500:]}" for log in Path(folder).rglob("*.log")]
        raise AssertionError("\n".join([f"t/cluster/{script} did not start", *logs]))
    return folder


def use_own_control_plane():
    os.environ.pop(SHARED_FOLDER, None)


@functools.cache
def control_plane():
    _need_programs()
    if SHARED_FOLDER in os.environ:
        return Cluster(os.environ[SHARED_FOLDER])
    ports = [str(free_port()) for _ in range(3)]
    return Cluster(_start("control-plane", K8S_PORTS=" ".join(ports)))


@functools.cache
def node():
    if _NODE_FOLDER not in os.environ:
        _need_node()
        raise AssertionError("a file that uses node() must end with main_on_node()")
    return Cluster(Path(os.environ[_NODE_FOLDER]) / "cp")


def enter_node():
    """Returns inside the node. Outside, it starts the node, runs this program in it, and exits."""
    if _NODE_FOLDER in os.environ:
        return
    _need_node()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    folder = _start("node")
    sys.exit(_run("node", "exec", folder, sys.executable, sys.argv[0], **{_NODE_FOLDER: folder}))


def main_on_node():
    """Runs this file's cases inside the node."""
    try:
        _need_node()
    except (Skip, AssertionError):
        main()  # each case hears the reason from node()
    if chosen_cases():
        enter_node()
    main()
