"""The Helm chart installs on a real API server, and Damper runs on its files."""

import base64
import contextlib

from lib.admission import CONFIGURATIONS
from lib.chart import API, CHART, Site, await_rights, helm, install, rights_of, trust
from lib.cluster import control_plane, runnable, use_own_control_plane
from lib.server import Server
from lib.tap import contains, equal, eventually, free_port, main, test, wait_for

GOVERNED = {"damper.dev/governed": "true"}
POLICY = "\ufeffreturn { scale = function() return { cap = 2, reason = 'déjà vu' } end }\r\n"


def mounted_files(cluster, own, pod):
    """What the kubelet would put in /etc/damper."""
    (volume,) = [v for v in pod["spec"]["volumes"] if v["name"] == "config"]
    files = {}
    for source in volume["projected"]["sources"]:
        ((kind, reference),) = source.items()
        data = cluster.get(f"/api/v1/namespaces/{own}/{kind.lower()}s/{reference['name']}")["data"]
        for item in reference.get("items") or [{"key": key, "path": key} for key in data]:
            text = data[item["key"]]
            files[item["path"]] = base64.b64decode(text) if kind == "secret" else text
    return files


def server_on(files, cluster, own, work, kubeconfig):
    """Not started yet. It runs on a pod's mounted files, whose config names `kubeconfig`."""
    token = cluster.account_token(own, "damper")
    await_rights(cluster, token, own, work)
    cluster.write_kubeconfig(kubeconfig, {"token": token})
    server = Server(tls=trust(cluster, own))
    for name, content in files.items():
        server.write(name, content)
    server.token_file = server.folder / "admin/token"
    return server


def may(cluster, own, verb, resource, namespace):
    account = f"--as=system:serviceaccount:{own}:damper"
    return (
        cluster.kubectl(
            "auth", "can-i", verb, resource, "-n", namespace, account, check=False
        ).stdout
        == "yes\n"
    )


@test
def it_installs_and_damper_runs_on_what_its_pods_get():
    cluster = control_plane()
    own, work = cluster.namespace("damper"), cluster.namespace("work")
    restricted = {"pod-security.kubernetes.io/enforce": "restricted"}
    cluster.patch(f"/api/v1/namespaces/{own}", {"metadata": {"labels": restricted}})
    kubeconfig = cluster.dir / "installed"
    config = f"""return {{
      kubernetes = {{ kubeconfig = "{kubeconfig}" }},
      allocators = {{ direct = {{}} }},
      policies = {{ "./cap.lua" }},
    }}"""
    values = {"namespaces": [work], "config": config, "policies": {"cap.lua": POLICY}}
    install(cluster, own, values)
    pods = wait_for("the pods", lambda: len(cluster.pods(own)) == 2 and cluster.pods(own))
    assert cluster.get(f"/apis/policy/v1/namespaces/{own}/poddisruptionbudgets/damper")

    files = mounted_files(cluster, own, pods[0])
    with server_on(files, cluster, own, work, kubeconfig) as server:
        (container,) = pods[0]["spec"]["containers"]
        for probe in ("livenessProbe", "readinessProbe"):
            server.client(None).get(container[probe]["httpGet"]["path"])
        server.client(None).refused(401, "GET", "/metrics")
        scraper = server.client(files["metrics/token"].decode())
        equal([scraper.metrics()["damper_ready"], scraper.get("/v1/whoami")["role"]], [1, "viewer"])
        admin = server.client(files["admin/token"].decode())
        admin.register(
            "a", allocator="direct", namespace=work, profiles={"0": {"template": runnable()}}
        )
        contains(admin.demand("a", 5)["profiles"]["0"]["reason"], "déjà vu")
        wait_for("the executors", lambda: len(cluster.pods(work)) == 2)

    for verb, resource, namespace in [
        ("create", "pods", "kube-system"),
        ("list", "pods", "kube-system"),
        ("create", "pods", own),
        ("list", "secrets", work),
        ("create", "deployments", work),
    ]:
        assert not may(cluster, own, verb, resource, namespace), (verb, resource, namespace)
    assert may(cluster, own, "create", "pods", work)
    assert may(cluster, own, "patch", "secrets", own), "0.1.0 needs it while an upgrade rolls out"

    path = f"/apis/apps/v1/namespaces/{own}/deployments/damper"
    template = cluster.get(path)["spec"]["template"]
    install(cluster, own, values | {"policies": {"cap.lua": POLICY, "more.lua": "return {}"}})
    equal(mounted_files(cluster, own, pods[0]), files | {"more.lua": "return {}"})
    equal(cluster.get(path)["spec"]["template"], template)


@test
def with_manual_reloads_only_a_real_reload_has_the_pods_rolled():
    site = Site(control_plane())
    cluster, options = site.cluster, ["-n", site.own, "-stemplates/deployment.yaml"]
    manifest = helm(cluster, "template", CHART, *options, values={"replicas": 0})
    cluster.kubectl("create", "-f", "-", input=manifest)

    def replaced():
        deployment = cluster.get(f"/apis/apps/v1/namespaces/{site.own}/deployments/damper")
        return deployment["spec"]["template"]["metadata"]["annotations"].get("damper.dev/replaces")

    server = site.server("reload = 'manual',")
    server.env = {"DAMPER_DEPLOYMENT": "damper", "DAMPER_POD_TEMPLATE_HASH": "abc"}
    server.expect_error("the reload failed")
    usual = server.config_file.read_text()
    with server:
        server.write("damper.lua", usual.replace("reload =", "relaod ="))
        server.refused(422, "POST", "/v1/reload")
        server.write("damper.lua", usual.replace("direct = {}", "direct = {}, statefulset = {}"))
        server.refused(422, "POST", "/v1/reload?dry_run=true", saying="needs a restart")
        equal(replaced(), None)
        server.refused(422, "POST", "/v1/reload", saying="needs a restart")
        server.wait_log("Kubernetes is replacing the pods")
        equal(replaced(), "abc")


@test
def missing_namespaces_are_made_and_never_deleted():
    cluster = control_plane()
    own, there = cluster.namespace("damper"), cluster.namespace("there")
    made, later = f"{own}-made", f"{own}-later"
    install(cluster, own, {"replicas": 0, "namespaces": [there, made]})
    wait_for("the rights", lambda: may(cluster, own, "create", "pods", made))

    values = {"replicas": 0, "namespaces": [there, made, later], "createNamespaces": False}
    contains(install(cluster, own, values), f"The namespace {later} does not exist")
    cluster.create_namespace(later)
    install(cluster, own, values)
    wait_for("the rights", lambda: may(cluster, own, "create", "pods", later))
    authority = cluster.get(f"/api/v1/namespaces/{own}/secrets/damper-tls")["data"]["ca.crt"]
    for name in (there, made, later):
        copy = cluster.get(f"/api/v1/namespaces/{name}/secrets/damper-authority")
        equal(copy["data"], {"ca.crt": authority})

    helm(cluster, "rollback", "damper", 1, "-n", own, "--no-hooks")
    helm(cluster, "uninstall", "damper", "-n", own)
    for name in (there, made, later):
        equal(cluster.get(f"/api/v1/namespaces/{name}")["status"]["phase"], "Active")


@test
def the_usual_roles_cover_its_objects_and_its_lease_has_a_priority_level():
    cluster = control_plane()
    own, work = cluster.namespace("damper"), cluster.namespace("work")
    install(cluster, own, {"replicas": 0, "namespaces": [work]})
    objects = f"{API}/namespaces/{work}/executorscalings"
    spec = {"profiles": {"0": {}}}
    for role, creates in [("admin", 201), ("edit", 201), ("view", 403)]:
        token = cluster.account_token(work, role)
        binding = [role, f"--clusterrole={role}", f"--serviceaccount={work}:{role}"]
        cluster.kubectl("-n", work, "create", "rolebinding", *binding)
        item = {"apiVersion": "damper.dev/v1alpha1", "kind": "ExecutorScaling", "spec": spec}
        item["metadata"] = {"name": role}

        def status(method, path="", body=None, token=token):
            return cluster.request(method, objects + path, body, token=token)[0]

        wait_for(f"{role} to list", lambda: status("GET") == 200)
        eventually(lambda: equal(status("POST", body=item), creates))  # noqa: B023
        equal(status("PUT", f"/{role}/status", item), 403)

    token = cluster.account_token(own, "damper")

    def level(path):
        connection = cluster.connect()
        connection.request("GET", path, headers=cluster.headers(token=token))
        with contextlib.closing(connection):
            uid = connection.getresponse().headers["X-Kubernetes-PF-PriorityLevel-UID"]
        levels = cluster.get("/apis/flowcontrol.apiserver.k8s.io/v1/prioritylevelconfigurations")
        return next(i["metadata"]["name"] for i in levels["items"] if i["metadata"]["uid"] == uid)

    lease = f"/apis/coordination.k8s.io/v1/namespaces/{own}/leases/damper"
    eventually(lambda: equal(level(lease), "leader-election"))
    equal(level(f"/api/v1/namespaces/{work}/pods"), "workload-low")


@test
def gated_mode_installs_keeps_its_certificate_and_only_reads_when_it_observes():
    cluster = control_plane()
    own, work, port = cluster.namespace("damper"), cluster.namespace("work"), free_port()
    cluster.patch(f"/api/v1/namespaces/{work}", {"metadata": {"labels": GOVERNED}})
    kubeconfig = cluster.dir / "gated"
    config = f"""return {{
      kubernetes = {{ kubeconfig = "{kubeconfig}" }},
      allocators = {{ pods = {{ type = "gated", webhook = {{ shutdown_delay = "0s" }} }} }},
    }}"""
    gated = {"enabled": True, "namespaces": [work], "webhook": {"port": port}}
    values = {"namespaces": [], "config": config, "gated": gated}
    install(cluster, own, values)
    pod = wait_for("the pods", lambda: cluster.pods(own))[0]
    files = mounted_files(cluster, own, pod)
    path = f"{CONFIGURATIONS}/damper.{own}"
    (entry,) = cluster.get(path)["webhooks"]
    equal([entry["failurePolicy"], entry["timeoutSeconds"]], ["Ignore", 2])
    install(cluster, own, values | {"replicas": 1})
    equal(mounted_files(cluster, own, pod), files)
    equal(cluster.get(path)["webhooks"], [entry])

    # Nothing routes to a Service here. One of this type keeps the name that the certificate needs.
    services = f"/api/v1/namespaces/{own}/services"
    (route,) = cluster.get(f"{services}/damper-webhook")["spec"]["ports"]
    ports = {p["name"]: p["containerPort"] for p in pod["spec"]["containers"][0]["ports"]}
    equal(
        [route["port"], ports[route["targetPort"]]],
        [entry["clientConfig"]["service"]["port"], port],
    )
    cluster.delete(f"{services}/damper-webhook")
    alias = {"type": "ExternalName", "externalName": "localhost"}
    cluster.create(services, {"metadata": {"name": "damper-webhook"}, "spec": alias})
    entry["clientConfig"]["service"]["port"] = port
    cluster.patch(path, {"webhooks": [entry]})

    with server_on(files, cluster, own, work, kubeconfig) as server:
        server.wait_log("the API server reaches the webhook")

    install(cluster, own, values | {"gated": gated | {"mode": "observe"}})
    equal([cluster.get(path), cluster.get(f"{services}/damper-webhook")], [None, None])
    role = cluster.get(f"/apis/rbac.authorization.k8s.io/v1/clusterroles/damper:{own}:gated")
    equal({verb for _, _, verb in rights_of(role)}, {"get", "list", "watch"})
    bindings = cluster.get(f"/apis/rbac.authorization.k8s.io/v1/namespaces/{work}/rolebindings")
    equal([item["roleRef"]["name"] for item in bindings["items"]], [role["metadata"]["name"]])


use_own_control_plane()  # the chart must install its CRD
main()
