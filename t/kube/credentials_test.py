"""The Kubernetes client's credentials, against a real API server: kubeconfigs, tokens,
certificates and plugins."""

import base64
import functools
import json
import subprocess
from urllib.parse import urlsplit

from lib import certificate as self_signed
from lib.cluster import control_plane
from lib.executors import is_running
from lib.kube_proxy import creates_pod
from lib.kube_site import Site, grant, unschedulable
from lib.server import Server
from lib.tap import Skip, contains, equal, free_port, main, test, wait_for

EXEC_API = "client.authentication.k8s.io/v1"

# Counts its runs, hangs while the file `hang` exists, and prints the file `answer`.
PLUGIN = """#!/bin/sh
cd "$(dirname "$0")"
echo "$$ $1 $FLAVOUR $KUBERNETES_EXEC_INFO" >>runs
[ ! -e hang ] || sleep 600
cat answer
"""


def use_plugin(site, **fields):
    site.write("plugin", PLUGIN).chmod(0o755)
    plugin = {"apiVersion": EXEC_API, "command": "./plugin", "args": ["one two"]}
    site.use({"exec": plugin | {"env": [{"name": "FLAVOUR", "value": "plain"}]} | fields})


def plugin_answers(site, **status):
    site.write("answer", json.dumps({"kind": "ExecCredential", "status": status}))


def plugin_runs(site):
    return (site.folder / "runs").read_text().splitlines()


def make_certificate(site, user):
    """Signed by the cluster's authority, for a user who has Damper's role."""
    grant(site.cluster, site.namespace, {"kind": "User", "name": user})
    files = [site.folder / "certificate", site.folder / "key"]
    site.cluster.write_client_certificate(f"/CN={user}", *files)
    return [file.read_text() for file in files]


def encoded(text):
    return base64.b64encode(text.encode()).decode()


@test
def a_bad_kubeconfig_stops_the_start_and_names_the_cause():
    head = "current-context: c\ncontexts: [{name: c, context: {cluster: k, user: u}}]\n"
    cluster = f"clusters: [{{name: k, cluster: {{server: 'https://127.0.0.1:{free_port()}'}}}}]\n"

    def with_user(user):
        return f"{head}{cluster}users: [{{name: u, user: {user}}}]\n"

    cases = {
        "": "this is no kubeconfig",
        "a: b\nc: d: e\n": "kubeconfig:2: mapping values are not allowed",
        "a: &a [*a]\n": "nested too deeply",
        "kind: Config\n": "no current-context",
        head.replace("context: c\n", "context: cc\n"): 'no context named "cc"',
        head: 'no cluster named "k"',
        head + cluster: 'no user named "u"',
        with_user("{}").replace("https", "ftp"): "must start with https://",
        with_user("{auth-provider: {name: oidc}}"): '"auth-provider" is not supported',
        with_user("{as: root}"): '"as" is not supported',
        with_user('{token: "se\\ncret"}'): "token must be a word",
        with_user("{tokenFile: absent}"): "/absent",
        with_user("{client-key: kubeconfig}"): "needs both client-certificate and client-key",
        with_user("{client-key-data: secret!}"): "client-key-data is not PEM text in base64",
        with_user("{exec: {command: x}}"): "needs command and apiVersion",
        with_user("{exec: {command: x, apiVersion: v, interactiveMode: Always}}"): "a terminal",
        b"a: caf\xe9\n": "save it as UTF-8",
    }
    config = 'allocators = { direct = {} }, kubernetes = { kubeconfig = "kubeconfig" }'
    with Server() as server:
        server.stop()
        server.configure(config)
        for text, cause in cases.items():
            server.write("kubeconfig", text)
            message = server.fails_to_start()
            contains(message, cause)
            assert "cret" not in message, message
        server.configure(config.replace('" }', '", parallel_requests = 0 }'))
        contains(server.fails_to_start(), "parallel_requests must be above zero")


@test
def a_kubeconfig_may_have_a_mark_crlf_accents_anchors_and_several_contexts():
    site = Site(control_plane(), kubernetes='context = "préféré"')
    text = f"""\ufeff# écrit à la main
current-context: other
contexts:
- name: other
  context: &usual {{cluster: absent, user: zoë}}
- name: préféré
  context: {{<<: *usual, cluster: here}}
clusters:
- name: here
  cluster:
    server: {site.cluster.url}/
    tls-server-name: localhost
    certificate-authority-data: {encoded(site.cluster.ca_file.read_text())}
users:
- name: zoë
  user:
    token: {site.new_token("other")}
    exec: null
"""
    site.write("kubeconfig", text.replace("\n", "\r\n"))
    with site:
        site.check_launch()


@test
def a_token_goes_before_a_plugin_as_with_kubectl():
    site = Site(control_plane())
    site.write("plugin", PLUGIN).chmod(0o755)
    plugin = {"apiVersion": EXEC_API, "command": "./plugin"}
    site.use({"token": site.new_token("other"), "exec": plugin})
    with site:
        site.check_launch()
        assert not (site.folder / "runs").exists()


@test
def a_server_that_cannot_be_verified_is_told_nothing():
    site = Site(control_plane())
    config = json.loads((site.folder / "kubeconfig").read_text())
    trusting = config["clusters"][0]["cluster"]
    with site:
        for cluster in ({"server": site.proxy.url}, trusting | {"tls-server-name": "other.test"}):
            site.stop()
            site.proxy.requests.clear()
            config["clusters"][0]["cluster"] = cluster
            site.write("kubeconfig", json.dumps(config))
            before = site.log().count("certificate")
            site.start(until="/healthz")
            wait_for("a complaint", lambda count=before: site.log().count("certificate") > count)
            equal(site.request("GET", "/readyz").status, 503)
            equal(site.proxy.requests, [])


@test
def a_client_certificate_serves_from_files_from_data_and_from_a_plugin():
    site = Site(control_plane())
    certificate, key = make_certificate(site, "by-certificate")
    site.use({"client-certificate": "certificate", "client-key": "key"}, site.cluster.url)
    with site:
        site.check_launch("files")
        data = {"client-certificate-data": encoded(certificate), "client-key-data": encoded(key)}
        site.use(data, site.cluster.url)
        site.restart()
        site.check_launch("data")
        site.write("plugin", PLUGIN).chmod(0o755)
        plugin_answers(site, clientCertificateData=certificate, clientKeyData=key)
        site.use({"exec": {"apiVersion": EXEC_API, "command": "./plugin"}}, site.cluster.url)
        site.restart()
        site.check_launch("plugin")


@test
def in_a_pod_it_uses_the_account_and_follows_the_whole_cluster():
    cluster = control_plane()
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode:
        raise Skip("this needs a mount namespace")
    namespace = cluster.namespace()
    grant(cluster, None, {"kind": "ServiceAccount", "name": "damper", "namespace": namespace})
    files = {
        "account/token": cluster.account_token(namespace, "damper"),
        "account/ca.crt": cluster.ca_file.read_text(),
        "account/namespace": namespace,
    }
    env = {
        "KUBERNETES_SERVICE_HOST": "127.0.0.1",
        "KUBERNETES_SERVICE_PORT": str(urlsplit(cluster.url).port),
    }
    mount = """mount -t tmpfs tmpfs /var/run && mkdir -p /var/run/secrets/kubernetes.io &&
        ln -s "$0" /var/run/secrets/kubernetes.io/serviceaccount && exec "$@" """

    class InPod(Server):
        def command(self):
            unshared = ["unshare", "--mount", "sh", "-c", mount, self.folder / "account"]
            return [*unshared, *super().command()]

    server = InPod("allocators = { direct = {} }", files, env)
    server.make_store()  # the cluster has the pods of other tests' servers
    with server:
        profiles = {"0": {"template": unschedulable()}}
        for app, place in (("a", namespace), ("b", cluster.namespace())):
            server.register(app, allocator="direct", namespace=place, profiles=profiles)
            server.demand(app, 1)
            wait_for("a pod", lambda place=place: cluster.pods(place))
            server.finish(app)
            server.wait_app(app, live=0)
            equal(cluster.pods(place), [])


@test
def a_rotated_token_file_is_read_again():
    site = Site(control_plane())
    old, new = site.new_token("old"), site.new_token("new")
    site.write("token", old + "\n")
    site.use({"tokenFile": "token"})
    with site:
        site.check_launch()
        site.proxy.on(lambda request: request.token == old, lambda request: request.answer(401))
        site.write("token", "")  # caught half written
        site.demand("a", 3)
        site.wait_log("must hold one token")
        site.write("token", new + "\r\n")
        site.wait_pods("a", [1, 2, 3])
        assert old not in site.log() and new not in site.log()


@test
def a_renewed_authority_and_kubeconfig_are_followed_each_on_its_own():
    site = Site(control_plane())
    old, new = site.new_token("old"), site.new_token("new")
    config = json.loads((site.folder / "kubeconfig").read_text())
    cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
    cluster["certificate-authority"], user["token"] = "ca.crt", old
    site.write("kubeconfig", json.dumps(config))
    site.write("ca.crt", self_signed.make_certificate().cert)
    site.start = functools.partial(site.start, until="/healthz")
    with site:
        site.wait_log("certificate")
        site.write("kubeconfig", "a: b: c")
        site.write("ca.crt", site.cluster.ca_file.read_text())
        wait_for("readiness", lambda: site.request("GET", "/readyz").status == 200)
        contains(site.log(), "kubeconfig:1: mapping values are not allowed")
        site.check_launch()

        site.proxy.on(lambda request: request.token == old, lambda request: request.answer(401))
        cluster["server"], user["token"] = site.cluster.url, new
        site.write("kubeconfig", json.dumps(config))
        site.demand("a", 2)
        site.wait_log("names another server, which needs a restart")
        equal(site.proxy.seen(lambda request: request.token == new), [])

        site.write("ca.crt", "")
        cluster["server"], config["current-context"] = site.proxy.url, "another"
        site.write("kubeconfig", json.dumps(config))
        site.wait_pods("a", [1, 2])
        contains(site.log(), "ca.crt holds no certificate")


@test
def a_client_certificate_changes_only_together_with_its_key():
    site = Site(control_plane())
    _, key = make_certificate(site, "first")
    _, renewed_key = make_certificate(site, "second")
    site.write("key", key)
    site.use({"client-certificate": "certificate", "client-key": "key", "token": "none"})
    contains(site.fails_to_start(), "the key of client-certificate")
    site.write("key", renewed_key)
    site.use({"client-certificate": "certificate", "client-key": "key", "tokenFile": "token"})
    old, new = site.new_token("old"), site.new_token("new")
    site.write("token", old)
    with site:
        site.proxy.on(lambda request: request.token == old, lambda request: request.answer(401))
        site.write("key", key)
        site.write("token", new)
        site.check_launch()
        contains(site.log(), "the key of client-certificate; what was read before stays")


@test
def a_plugins_token_is_kept_until_it_expires_or_is_refused():
    site = Site(control_plane())
    first, second, third = (site.new_token(name) for name in ("first", "second", "third"))
    use_plugin(site, provideClusterInfo=True)
    plugin_answers(site, token=first, expirationTimestamp="2999-01-01T00:00:00.5+02:00")
    with site:
        site.launch("a", 5)
        site.wait_pods("a", 5)
        (run,) = plugin_runs(site)
        contains(run, " one two plain {")
        equal(json.loads(run[run.index("{") :])["spec"]["cluster"]["server"], site.proxy.url)

        plugin_answers(site, token=second, expirationTimestamp="2001-01-01T00:00:00Z")
        site.proxy.on(lambda request: request.token == first, lambda request: request.answer(401))
        site.demand("a", 6)
        site.wait_pods("a", range(1, 7))
        equal(site.proxy.seen(creates_pod)[-1].token, second)

        plugin_answers(site, token=third)  # nobody refuses the second: it only expires

        def sends_the_third():
            site.open_watch().cut()
            return site.proxy.requests[-1].token == third

        wait_for("the third token", sends_the_third, interval=0.2)


@test
def a_plugin_that_hangs_is_killed_and_no_decision_is_lost():
    site = Site(control_plane(), kubernetes='exec_timeout = "2s"')
    token = site.new_token("plugin")
    use_plugin(site)
    plugin_answers(site, token=token)
    with site:
        site.check_launch()
        site.write("hang", "")
        site.proxy.on(creates_pod, lambda request: request.answer(401), times=1)
        site.demand("a", 2)
        wait_for("the second run", lambda: len(plugin_runs(site)) > 1)
        equal(site.demand("a", 3)["profiles"]["0"]["granted"], 3)
        site.wait_log("did not answer within exec_timeout")
        assert not is_running(plugin_runs(site)[1].split()[0])
        (site.folder / "hang").unlink()
        site.wait_pods("a", [1, 2, 3])

        site.write("hang", "")
        runs = len(plugin_runs(site))
        site.proxy.on(creates_pod, lambda request: request.answer(401), times=1)
        site.demand("a", 4)
        wait_for("another run", lambda: len(plugin_runs(site)) > runs)
        site.stop()
        wait_for("its end", lambda: not is_running(plugin_runs(site)[-1].split()[0]))


@test
def a_broken_plugin_is_named_and_what_it_printed_is_not_shown():
    with Site(control_plane()) as site:
        site.stop()
        use_plugin(site, command="no-such-plugin", installHint="get it from your admin")
        site.start(until="/healthz")
        site.wait_log("cannot be run: no such file or directory: get it from your admin")
        site.stop()
        use_plugin(site)
        site.start(until="/healthz")
        site.wait_log("exited with status 1: cat: answer")
        site.write("answer", "hunter2")
        site.wait_log("printed no ExecCredential")
        plugin_answers(site, token="hunter2\r\nX-Other: 1")
        site.wait_log("not a word of printable ASCII")
        assert "hunter2" not in site.log()


main()
