"""People reach Damper through their kubeconfig and the real API server's service proxy.

The chart's Service leads to a pod that never runs, but whose status names this machine's address
and a replica's port: the API server proxies to no loopback address.
"""

import contextlib
import json
import re
import shlex
import signal
import time
from base64 import b64encode
from urllib.parse import urlsplit

from lib.certificate import make_certificate, own_address
from lib.chart import CHART, Site, helm
from lib.cli import Shell
from lib.cluster import control_plane, runnable
from lib.kube_proxy import Proxy, status_body
from lib.pages import example
from lib.server import Client
from lib.tap import contains, equal, main, test, wait_for

REQUESTS = "/apis/certificates.k8s.io/v1/certificatesigningrequests"
EXEC_API = "client.authentication.k8s.io/v1"
PLUGIN = """#!/bin/sh
cd "$(dirname "$0")"
echo "Visit the login page" >&2
cat answer
[ ! -e next ] || mv next answer
"""


class Installation(contextlib.ExitStack):
    """A leader, and with `standby` another replica, which the Service then leads to."""

    def __init__(self, tls=True, standby=False):
        super().__init__()
        self.site = Site(control_plane())
        self.cluster, self.own = self.site.cluster, self.site.own
        self._certificate = make_certificate() if tls else None
        self._replicas = 2 if standby else 1

    def __enter__(self):
        servers = [self.enter_context(self._server()) for _ in range(self._replicas)]
        self.leader, self.folder = servers[0], servers[0].folder
        self._publish(servers[-1].port)
        return self

    def _server(self):
        own = self._certificate
        config = "tls = { cert_file = 'crt', key_file = 'key' }" if own else "insecure = true"
        files = {"crt": own.cert, "key": own.key} if own else {}
        server = self.site.server(config, files, tls=own and own.trust, lease_duration="60s")
        server.host, server.env = "0.0.0.0", {"POD_IP": "127.0.0.1"}
        return server

    def _publish(self, port):
        options = ["--namespace", self.own, "--show-only", "templates/service.yaml"]
        values = {"tls": {"enabled": bool(self._certificate)}}
        text = helm(self.cluster, "template", "damper", CHART, *options, values=values)
        (service,) = [m for m in self.cluster.read_manifests("-", text) if m["kind"] == "Service"]
        home = f"/api/v1/namespaces/{self.own}"
        self.cluster.create(f"{home}/services", service)
        pod = runnable() | {"metadata": {"name": "damper", "labels": service["spec"]["selector"]}}
        pod["spec"] |= {"nodeName": "absent", "hostNetwork": False}
        pod["spec"]["containers"][0]["ports"] = [{"name": "api", "containerPort": port}]
        self.cluster.create(f"{home}/pods", pod)
        ready = [{"type": "Ready", "status": "True"}]
        status = {"phase": "Running", "podIP": own_address(), "conditions": ready}
        self.cluster.patch(f"{home}/pods/damper/status", {"status": status})
        scheme = "https" if self._certificate else "http"
        health = f"{home}/services/{scheme}:damper:api/proxy/healthz"
        wait_for("the Service", lambda: self.cluster.request("GET", health)[0] == 200)

    def shell(self, user, url=None, **env):
        """Of a person who has only a kubeconfig, and knows Damper's namespace."""
        (self.folder / "home/.kube").mkdir(parents=True, exist_ok=True)
        self.cluster.write_kubeconfig(self.folder / "home/.kube/config", user, url)
        return Shell(**{"HOME": self.folder / "home", "DAMPER_NAMESPACE": self.own} | env)

    def certificate_of(self, name, group):
        certificate, key = self.folder / f"{name}.crt", self.folder / f"{name}.key"
        self.cluster.write_client_certificate(f"/CN={name}/O={group}", certificate, key)
        return {"client-certificate": str(certificate), "client-key": str(key)}

    def bind(self, role, kind, name):
        """With the command of the docs. Returns the binding's name, once it counts."""
        binding = f"{self.own}-{role}"
        line = example("access.md", "sh", "clusterrolebinding")
        line = line.replace("damper:damper:viewer", f"damper:{self.own}:{role}")
        line = line.replace("damper-viewers", binding).replace(
            "--group analysts", f"--{kind} {name}"
        )
        self.cluster.kubectl(*shlex.split(line)[1:])
        who = ["--as", name] if kind == "user" else ["--as", "anybody", "--as-group", name]
        question = ["auth", "can-i", "get", "services/damper", "--namespace", self.own, *who]
        wait_for(
            "the binding", lambda: self.cluster.kubectl(*question, check=False).returncode == 0
        )
        return binding

    def sign_ins(self, user):
        return [r for r in self.cluster.get(REQUESTS)["items"] if r["spec"]["username"] == user]


def rewrite(cluster, request):
    """In etcd, since the API server lets nobody change when an object was made."""
    name = request["metadata"]["name"]
    request |= {"apiVersion": "certificates.k8s.io/v1", "kind": "CertificateSigningRequest"}
    pair = {"key": f"/registry/certificatesigningrequests/{name}", "value": json.dumps(request)}
    port = int((cluster.dir / "etcd.address").read_text().split(":")[1])
    Client(port).post("/v3/kv/put", {k: b64encode(v.encode()).decode() for k, v in pair.items()})


def holder(damper, app):
    return damper.json("app", app)["holds"][0]["by"]


@test
def a_cluster_admin_is_an_admin_and_a_standby_passes_the_name_on():
    with Installation(standby=True) as it:
        damper = it.shell({"token": it.cluster.token}, DAMPER_NAMESPACE=None)
        it.leader.register("a", name="nightly/../etl")
        first = example("access.md", "sh", "damper apps")
        for block in (first, example("access.md", "sh", "damper token")):
            for line in re.findall(r"^damper (?!dashboard)(.*?)(?: +#.*)?$", block, re.M):
                words = line.replace("--namespace damper", f"--namespace {it.own}")
                words = words.replace("--context production", "--context test")
                it.shell({"token": it.cluster.token})(*words.replace("APP", "a").split())
        equal(damper.json("app", "nightly/../etl", "-n", it.own)["holds"][0]["by"], "admin")
        contains(damper("events", "-n", it.own), "registered")
        for name in ("..", ".", "a/explain"):
            contains(damper.fails(4, "app", name, "-n", it.own), "no app has the id or name")

        contains(damper.fails(3, "apps"), "has no Damper in namespace damper")
        contains(damper.fails(2, "apps", "--context", "tset"), 'did you mean "test"')
        contains(damper.fails(2, "apps", "-n", "a/b"), "cannot be a namespace")
        contains(damper.fails(2, "apps", "-n", it.own, "--url", it.leader.url), "--url")

        it.leader.client(it.cluster.token).refused(401, "GET", "/v1/apps", saying="damper token")
        assert it.cluster.token not in it.leader.log()


@test
def rbac_decides_for_a_certificate_and_decisions_name_the_person():
    with Installation() as it:
        it.leader.register("a")
        zoe, group = f"zoë@{it.own}", f"analysts-{it.own}"
        damper = it.shell(it.certificate_of(zoe, group))
        contains(damper.fails(5, "apps"), f"ClusterRoleBinding to damper:{it.own}:admin")

        viewers = it.bind("viewer", "group", group)
        equal(damper.rows("apps")[0][0], "a")
        contains(damper.fails(5, "hold", "a"), f"damper:{it.own}:admin")
        direct = it.leader.client(damper("token").strip())
        equal([direct.get("/v1/whoami")[key] for key in ("user", "role")], [zoe, "viewer"])
        direct.refused(403, "POST", "/v1/apps/a/hold", {}, saying=f"RBAC makes {zoe} a viewer")

        boss = f"boss@{it.own}"
        it.bind("admin", "user", boss)
        damper = it.shell(it.certificate_of(boss, "nobody"))  # the same context and home
        damper("hold", "a")
        equal(holder(damper, "a"), boss)
        contains(damper("events", "a"), boss)
        equal(len(it.sign_ins(boss)), 1)
        (kept, *_) = (it.folder / "home/.cache/damper/sign-ins").iterdir()
        equal(kept.stat().st_mode & 0o777, 0o600)

        with contextlib.closing(direct.send("GET", "/v1/events")) as connection:
            stream = connection.getresponse()
            it.cluster.kubectl("delete", "clusterrolebinding", viewers)
            wait_for("the refusal", lambda: direct.request("GET", "/v1/apps").status == 403)
            direct.refused(403, "GET", "/v1/apps", saying="neither an admin nor a viewer")
            it.leader.reload()  # which looks at the streams sooner than their heartbeat does
            stream.read()


@test
def a_plugin_can_talk_and_is_run_again_when_its_token_is_refused():
    with Installation(tls=False) as it, contextlib.closing(Proxy(it.cluster)) as proxy:
        token = it.cluster.account_token(it.site.namespace, "robot")
        robot = f"system:serviceaccount:{it.site.namespace}:robot"
        it.bind("admin", "user", robot)
        it.leader.register("a")
        it.leader.write("plugins/login", PLUGIN).chmod(0o755)
        answer = json.dumps({"kind": "ExecCredential", "status": {"token": token}})
        for name in ("answer", "next"):
            it.leader.write(f"plugins/{name}", answer)
        plugin = {"apiVersion": EXEC_API, "command": "./login"}
        users = {"users": [{"name": "test", "user": {"exec": plugin}}]}
        first = it.leader.write("plugins/config", json.dumps(users))
        files = f"{it.folder}/missing:{first}:{it.folder}/home/.kube/config"
        damper = it.shell({"token": "overruled"}, proxy.url, KUBECONFIG=files)

        refusal = json.dumps(status_body(401, "Unauthorized", "Unauthorized")).encode()
        proxy.on(lambda r: "/proxy/" in r.route, lambda r: r.answer(401, refusal), times=1)
        equal(damper.run("apps").err, "Visit the login page\n" * 2)
        damper = it.shell({"token": "overruled"}, KUBECONFIG=files)
        damper("hold", "a")
        equal(holder(damper, "a"), robot)
        equal(it.leader.client(token).get("/v1/whoami")["role"], "admin")

        for kept in (it.folder / "home/.cache/damper/sign-ins").iterdir():
            contains(kept.read_text(), "kubernetes_")
            kept.write_text("kubernetes_" + "0" * 64)  # as good as one that has expired
        equal(holder(damper, "a"), robot)

        it.leader.write("plugins/answer", "{}")
        contains(damper.fails(5, "apps"), "printed no ExecCredential")
        contains(it.shell({"token": "expired"}).fails(5, "apps"), "log in to the cluster again")


@test
def a_token_is_good_for_one_damper_and_for_an_hour():
    with Installation() as it, Site(it.cluster).server() as other:
        boss = f"boss@{it.own}"
        damper = it.shell(it.certificate_of(boss, "system:masters"))
        token = damper("token").strip()
        other.client(token).refused(401, "GET", "/v1/whoami")

        it.leader.stop()  # and so forgets its reviews
        for request in it.sign_ins(boss):
            request["metadata"].pop("resourceVersion")
            then = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() - 3601))
            request["metadata"]["creationTimestamp"] = then
            rewrite(it.cluster, request)
        contains(damper.fails(3, "apps"), "the API server cannot reach the Damper in namespace")
        it.leader.start()
        it.leader.client(token).refused(401, "GET", "/v1/whoami", saying="has expired")
        damper("apps")


@test
def a_sign_in_ends_when_it_is_denied_or_deleted_whatever_its_finalizers():
    with Installation() as it:
        tokens = []
        for how in ("denied", "deleted"):
            boss = f"{how}@{it.own}"
            tokens.append(it.shell(it.certificate_of(boss, "system:masters"))("token").strip())
            for name in (request["metadata"]["name"] for request in it.sign_ins(boss)):
                if how == "denied":
                    it.cluster.kubectl("certificate", "deny", name)
                else:
                    it.cluster.patch(f"{REQUESTS}/{name}", {"metadata": {"finalizers": ["a.b/c"]}})
                    it.cluster.kubectl("delete", "csr", name, "--wait=false")
        bystander = f"bystander@{it.own}"
        valid = it.shell(it.certificate_of(bystander, "system:masters"))("token").strip()
        it.leader.restart()  # and so forgets its reviews
        for token in tokens:
            it.leader.client(token).refused(401, "GET", "/v1/whoami")
        equal(it.leader.client(valid).get("/v1/whoami")["user"], bystander)


@test
def the_dashboard_is_served_on_this_machine_to_whoever_has_the_printed_address():
    with Installation() as it:
        it.leader.register("a")
        boss = f"boss@{it.own}"
        damper = it.shell(it.certificate_of(boss, "system:masters"))
        with damper.start("dashboard") as process:
            try:
                address = urlsplit(process.stdout.readline().strip())
                browser = Client(address.port, address.fragment.removeprefix("token="))
                stranger = Client(address.port, "guess")
                page = stranger.request("GET", "/")
                contains(page.body, 'src="main.js"')
                contains(page.headers["Content-Security-Policy"], "default-src 'none'")
                contains(stranger.request("GET", "/main.js").headers["Content-Type"], "javascript")
                for path in ("/v1/whoami", "/metrics", "/../main.js"):
                    stranger.refused(401, "GET", path, saying="damper dashboard")
                browser.refused(404, "GET", "/v1/../../../../secrets", saying="no such route")

                with contextlib.closing(browser.send("GET", "/v1/events")) as connection:
                    events = connection.getresponse()
                    equal(browser.hold("a")["holds"][0]["by"], boss)
                    assert any(b'"hold"' in line for line in events)

                for request in it.sign_ins(boss):
                    it.cluster.delete(f"{REQUESTS}/{request['metadata']['name']}")
                it.leader.restart()
                equal(browser.get("/v1/whoami")["user"], boss)
                equal(len(it.sign_ins(boss)), 1)
                process.send_signal(signal.SIGINT)
                equal(process.wait(60), 0)
                contains(process.stderr.read(), f"You are {boss} (admin)")
            finally:
                process.kill()


main()
