"""The webhook's part of a server's config, and a client that calls it as the API server does."""

import base64
import json

from lib.certificate import make_certificate
from lib.server import Client
from lib.tap import equal, free_port

GATE = "damper.dev/grant"
UID = "705ab4f5-6393-11e8-b7cc-42010a800002"


def spark_pod(role="driver", env=(), **container):
    """With what the Spark adapter looks at."""
    mark = "SPARK_DRIVER_BIND_ADDRESS" if role == "driver" else "SPARK_EXECUTOR_ID"
    container |= {"name": "spark", "image": "spark", "env": [{"name": mark, "value": "1"}, *env]}
    labels = {"spark-app-selector": "spark-1", "spark-role": role}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"generateName": f"{role}-", "labels": labels},
        "spec": {"containers": [container]},
    }


def review(pod, **request):
    usual = {
        "uid": UID,
        "kind": {"group": "", "version": "v1", "kind": "Pod"},
        "namespace": "team",
        "operation": "CREATE",
        "userInfo": {"username": "ann"},
        "object": pod,
    }
    head = {"kind": "AdmissionReview", "apiVersion": "admission.k8s.io/v1"}
    return head | {"request": usual | request}


def patch_of(answer, uid=UID):
    """The operations in an answer, which must allow the pod."""
    response = answer.body["response"]
    equal([answer.status, response["uid"], response["allowed"]], [200, uid, True])
    return json.loads(base64.b64decode(response["patch"])) if "patch" in response else []


class Endpoint(Client):
    """`config` goes into the allocator's table, and `files` beside the config. `options` are more
    keys of `webhook`, as Lua. It stops at once unless they give a shutdown_delay."""

    def __init__(self, **options):
        self.certificate = make_certificate()
        super().__init__(free_port(), tls=self.certificate.trust)
        self.files = {"webhook.crt": self.certificate.cert, "webhook.key": self.certificate.key}
        usual = {"cert_file": "'webhook.crt'", "key_file": "'webhook.key'", "port": self.port}
        options = usual | {"shutdown_delay": "'0s'"} | options
        self.config = f"webhook = {{ {', '.join(f'{k} = {v}' for k, v in options.items())} }},"

    def ask(self, body):
        return self.request("POST", "/mutate", body)

    def patch(self, pod, **request):
        return patch_of(self.ask(review(pod, **request)))
