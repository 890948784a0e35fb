"""lib.spark's application on lib.cluster's node, submitted in cluster mode.

The driver is a pod whose account, `spark`, cannot create pods. Without a token file it shows
Damper that account's token. Its executors need an admin, or a tenant with `host_access`.
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

from lib.cluster import IMAGE
from lib.spark import SMALL_JVM, SPARK_4, Spark
from lib.tap import ROOT, equal, free_port

ACCOUNT = "spark"

# The Role of docs/spark.md.
DRIVER_RULES = [
    {"resources": ["pods"], "verbs": ["get", "list", "watch", "delete", "deletecollection"]},
    {"resources": ["configmaps"], "verbs": ["create", "deletecollection"]},
    {"resources": ["services", "persistentvolumeclaims"], "verbs": ["deletecollection"]},
]


class SparkOnNode(Spark):
    def __init__(self, cluster, namespace, url, token_file, conf=(), release=SPARK_4):
        self.cluster = cluster
        self.namespace = namespace
        self.pod = f"driver-{free_port()}"
        on_node = {
            "spark.master": f"k8s://{cluster.url}",
            "spark.submit.deployMode": "cluster",
            "spark.jars": f"local://{release.connector}",
            "spark.damper.url": url,
            "spark.kubernetes.allocation.pods.allocator": "dev.damper.spark.PodsAllocator",
            "spark.kubernetes.namespace": namespace,
            "spark.kubernetes.authenticate.driver.serviceAccountName": ACCOUNT,
            "spark.kubernetes.container.image": IMAGE,
            "spark.kubernetes.container.image.pullPolicy": "Never",
            "spark.kubernetes.driver.master": cluster.url,
            "spark.kubernetes.driver.pod.name": self.pod,
            "spark.kubernetes.driver.podTemplateFile": "{folder}/pod.json",
            "spark.kubernetes.driver.request.cores": "50m",
            "spark.kubernetes.executor.podTemplateFile": "{folder}/pod.json",
            "spark.kubernetes.executor.request.cores": "100m",
            "spark.kubernetes.decommission.script": "/busybox/true",
            "spark.kubernetes.report.interval": "10s",
            "spark.executor.extraJavaOptions": " ".join(SMALL_JVM),
            "spark.scheduler.minRegisteredResourcesRatio": "0",
            "spark.driver.host": None,
            "spark.local.dir": None,
            # Pods share the node's network, so no two may declare the same port.
            "spark.blockManager.port": "0",
            "spark.connect.grpc.binding.port": free_port(),
            "spark.driver.blockManager.port": free_port(),
            "spark.driver.port": free_port(),
            "spark.ui.port": free_port(),
        }
        env = {"KUBECONFIG": str(cluster.kubeconfig)}
        super().__init__(url, token_file, {**on_node, **dict(conf)}, release, env)

    def arguments(self):
        *options, program, folder = super().arguments()
        return [*options, f"local://{program}", folder]

    def __enter__(self):
        self._grant_account()
        (self.folder / "pod.json").write_text(json.dumps(self._pod_template()))
        return super().__enter__()

    def __exit__(self, *failure):
        try:
            super().__exit__(*failure)
        finally:
            self.cluster.request("DELETE", self._pod_path(), {"gracePeriodSeconds": 0})

    def await_exit(self):
        """spark-submit only follows the driver, and does not pass its status on."""
        equal(super().await_exit(), 0)
        (container,) = self.cluster.get(self._pod_path())["status"]["containerStatuses"]
        return container["state"]["terminated"]["exitCode"]

    def executor_pods(self):
        """By the executor's id."""
        labels = f"spark-role=executor,spark-app-selector={self.id}"
        pods = self.cluster.pods(self.namespace, labels)
        return {pod["metadata"]["labels"]["spark-exec-id"]: pod for pod in pods}

    def _pod_path(self):
        return f"/api/v1/namespaces/{self.namespace}/pods/{self.pod}"

    def _grant_account(self):
        rbac = "rbac.authorization.k8s.io"
        metadata = {"name": ACCOUNT, "namespace": self.namespace}
        head = {"apiVersion": f"{rbac}/v1", "metadata": metadata}
        self.cluster.apply(
            {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata},
            {**head, "kind": "Role", "rules": [{"apiGroups": [""], **r} for r in DRIVER_RULES]},
            {
                **head,
                "kind": "RoleBinding",
                "roleRef": {"apiGroup": rbac, "kind": "Role", "name": ACCOUNT},
                "subjects": [{"kind": "ServiceAccount", **metadata}],
            },
        )

    def _pod_template(self):
        """Pods mount the host's Java and Python, so the tests need no image with Spark."""
        java = Path(shutil.which("java")).resolve().parents[1]
        scratch = Path(tempfile.gettempdir())
        borrowed = {
            Path("/usr"),
            Path("/etc"),
            Path(sys.base_prefix),
            java,
            self.release.venv,
            ROOT,
        }
        paths = dict(enumerate([*sorted(borrowed), scratch]))
        env = {
            "PATH": os.pathsep.join([str(java / "bin"), "/usr/bin"]),
            "SPARK_HOME": self.release.home,
            "SPARK_LOCAL_IP": "127.0.0.1",
            "SPARK_SUBMIT_OPTS": " ".join(SMALL_JVM),
            "TEST_FOLDER": self.folder,
        }
        container = {
            "name": "spark",
            "command": [str(ROOT / "t/lib/spark_entrypoint")],
            "env": [{"name": name, "value": str(value)} for name, value in env.items()],
            "volumeMounts": [
                {"name": f"host-{n}", "mountPath": str(path), "readOnly": path != scratch}
                for n, path in paths.items()
            ],
        }
        spec = {
            "hostNetwork": True,
            "dnsPolicy": "Default",
            "containers": [container],
            "volumes": [
                {"name": f"host-{n}", "hostPath": {"path": str(path)}} for n, path in paths.items()
            ],
        }
        return {"apiVersion": "v1", "kind": "Pod", "metadata": {}, "spec": spec}
