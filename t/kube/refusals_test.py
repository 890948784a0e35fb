"""How a pod that never comes to run is reported: one that crashes first, and one that an admission
webhook refuses. No node runs these pods; the tests write their status as a kubelet would."""

import base64
import contextlib
import json
import ssl
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from lib.certificate import make_certificate
from lib.cluster import control_plane
from lib.kube_site import Site, unschedulable
from lib.tap import contains, equal, main, test, wait_for

HOOK = "nosy.example.com"
HOOKS = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"
VIEWER = {"config": "viewers = { eye = { token_file = 'eye' } }", "files": {"eye": "looking"}}


def end_container(site, app, phase, reason):
    """Takes the app's first pod from pending straight to an ended container."""
    pod = site.wait_pods(app, [1])["1"]
    usual = {"image": "none", "imageID": "", "ready": False, "restartCount": 0}
    statuses = [
        usual | {"name": c["name"], "state": {"running": {}}} for c in pod["spec"]["containers"]
    ]
    statuses[0]["state"] = {"terminated": {"exitCode": 1, "reason": reason}}
    path = f"{site.pods_path}/{pod['metadata']['name']}/status"
    site.cluster.patch(path, {"status": {"phase": phase, "containerStatuses": statuses}})
    return site.wait_executor(app, 1, state="gone", outcome="failed", reason=reason)


@test
def a_container_that_dies_before_its_pod_is_seen_running_has_started():
    with Site(control_plane()) as site:
        site.launch("a", 1)
        assert end_container(site, "a", "Failed", "Error")["started"]

        template = unschedulable()  # its second container keeps the pod going
        template["spec"]["containers"].append({"name": "helper", "image": "none"})
        site.launch("b", 1, template)
        assert end_container(site, "b", "Running", "OOMKilled")["started"]


@test
def a_container_that_could_not_be_started_has_not():
    with Site(control_plane()) as site:
        site.launch("a", 1)
        equal(end_container(site, "a", "Failed", "StartError")["started"], None)


class Nosy(BaseHTTPRequestHandler):
    """Refuses every pod, and quotes its variables."""

    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        variables = request["object"]["spec"]["containers"][0].get("env")
        status = {"code": 403, "message": f"I do not like {variables}"}
        review["response"] = {"uid": request["uid"], "allowed": False, "status": status}
        body = json.dumps(review).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def nosy_webhook(site):
    certificate = make_certificate()
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.NamedTemporaryFile("w") as file:
        print(certificate.key + certificate.cert, file=file, flush=True)
        tls.load_cert_chain(file.name)
    with ThreadingHTTPServer(("127.0.0.1", 0), Nosy) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}
        hook = {
            "name": HOOK,
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "rules": [rule | {"operations": ["CREATE"]}],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": site.namespace}},
            "clientConfig": {
                "url": f"https://127.0.0.1:{server.server_port}",
                "caBundle": base64.b64encode(certificate.cert.encode()).decode(),
            },
        }
        site.cluster.create(HOOKS, {"metadata": {"name": site.namespace}, "webhooks": [hook]})

        def is_in_force():
            probe = unschedulable() | {"metadata": {"name": "probe"}}
            status, _ = site.cluster.request("POST", f"{site.pods_path}?dryRun=All", probe)
            return status == 403

        try:
            wait_for("the webhook", is_in_force)
            yield
        finally:
            site.cluster.delete(f"{HOOKS}/{site.namespace}")
            server.shutdown()


def launch_with_a_password(site):
    template = unschedulable()
    template["spec"]["containers"][0]["env"] = [{"name": "PASSWORD", "value": "hunter2"}]
    site.launch("a", 1, template)


def assert_only_the_name_is_public(site):
    paths = ["/v1/apps/a", "/v1/apps/a/executors", "/v1/events?after=0&follow=false"]
    seen = str([*map(site.client("looking").get, paths), site.log()])
    contains(seen, HOOK)
    assert "hunter2" not in seen, seen


@test
def what_a_webhook_says_reaches_the_owner_and_no_viewer_or_log():
    with Site(control_plane(), **VIEWER) as site, nosy_webhook(site):
        launch_with_a_password(site)
        contains(site.wait_error("a", f'"{HOOK}" denied the request: I do not like'), "hunter2")
        assert_only_the_name_is_public(site)


@test
def what_a_webhook_says_to_a_deployment_reaches_no_viewer_or_log():
    with Site(control_plane(), allocator="deployment", **VIEWER) as site, nosy_webhook(site):
        launch_with_a_password(site)
        site.wait_executor("a", 1, reason=HOOK)
        assert_only_the_name_is_public(site)


main()
