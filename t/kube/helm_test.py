"""The Helm chart: it lints, installs on a real API server, and Damper runs on its files."""

import base64
import contextlib
import json
import shutil
import subprocess
import tempfile
from itertools import product
from pathlib import Path

from lib.admission import CONFIGURATIONS
from lib.chart import API, CHART, Site, await_rights, helm, install, trust
from lib.cluster import control_plane, runnable, use_own_control_plane
from lib.kube_site import ROLE, grant
from lib.pages import example
from lib.server import Server
from lib.tap import DAMPER, contains, equal, eventually, free_port, main, test, wait_for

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


def refusal(values):
    try:
        helm(control_plane(), "template", CHART, "-nown", values=values)
    except AssertionError as error:
        return str(error)
    raise AssertionError(f"the chart took {values}")


@test
def it_lints_with_each_option():
    everything = {
        "namespaces": ["*"],
        "rbac": {"resize": True, "controllers": True, "kueue": True},
        "tls": {"enabled": False},
        "adminSecret": "mine",
        "metricsSecret": "scraper",
        "tokensSecret": "tokens",
        "check": {"tokens": False},
        "serviceMonitor": {"enabled": True},
    }
    gated = {"enabled": True, "namespaces": ["*"]}
    webhooks = [
        {"failClosed": True, "probe": False},
        {"certManager": {"enabled": True}},
        {"certManager": {"enabled": True, "issuerRef": {"name": "ours", "kind": "ClusterIssuer"}}},
        {"secret": "mine", "caBundle": "PEM"},
    ]
    modes = [{"mode": "observe"}, *({"webhook": webhook} for webhook in webhooks)]
    for values in ({}, everything, *(everything | {"gated": gated | mode} for mode in modes)):
        contains(
            helm(control_plane(), "lint", "--strict", CHART, values=values), "0 chart(s) failed"
        )


def rights(role):
    return {
        (group, resource, verb)
        for rule in role["rules"]
        for group, resource, verb in product(rule["apiGroups"], rule["resources"], rule["verbs"])
    }


@test
def its_rights_for_executors_are_those_that_the_allocators_are_tested_with():
    cluster = control_plane()
    values = {"rbac": {"resize": True, "controllers": True}}
    text = helm(cluster, "template", CHART, "--show-only", "templates/rbac.yaml", values=values)
    roles = [item for item in cluster.read_manifests("-", text) if item["kind"] == "ClusterRole"]
    (role,) = [item for item in roles if item["metadata"]["name"].endswith(":executors")]
    grant(cluster, cluster.namespace(), {"kind": "User", "name": "nobody"})
    tested = cluster.get(f"/apis/rbac.authorization.k8s.io/v1/clusterroles/{ROLE}")
    for_objects = {r for r in rights(role) if r[0] == "damper.dev" or r[1] == "events"}
    equal(rights(role) - for_objects, rights(tested))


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
def gated_values_that_cannot_work_are_refused():
    gated = {"enabled": True, "namespaces": ["work"]}
    for wrong, advice in [
        ({"namespaces": []}, "gated.namespaces is empty"),
        ({"namespaces": ["own"]}, "Damper's own namespace"),
        ({"webhook": {"secret": "s"}}, "gated.webhook.caBundle"),
        ({"webhook": {"secret": "s", "certManager": {"enabled": True}}}, "only one of"),
    ]:
        contains(refusal({"gated": gated | wrong}), advice)


def leaves(values, path=()):
    for key, value in values.items():
        if isinstance(value, dict) and value:
            yield from leaves(value, (*path, key))
        else:
            yield (*path, key), value


@test
def every_value_has_a_type_and_no_other_key_is_taken():
    cluster = control_plane()
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(shutil.copytree(CHART, f"{folder}/chart", ignore=lambda *_: ["templates"]))
        (copy / "templates").mkdir()
        (copy / "templates/values.yaml").write_text("{{ toJson .Values }}")
        defaults = json.loads(helm(cluster, "template", copy).strip().splitlines()[-1])

    wrong = {}
    for path, value in leaves(defaults):
        place = wrong
        for key in path[:-1]:
            place = place.setdefault(key, {})
        place[path[-1]] = "false" if isinstance(value, bool | list) else [value]
    said = refusal(wrong)
    for path, _ in leaves(defaults):
        contains(said, "at '/" + "/".join(key.replace("/", "~1") for key in path) + "'")

    for values, place in [
        ({"replica": 3}, "'replica' not allowed"),
        ({"gated": {"webhook": {"failclosed": True}}}, "'failclosed' not allowed"),
        ({"gated": {"mode": "watch"}}, "'enforce', 'observe'"),
        ({"resources": {"limit": {}}}, "'limit' not allowed"),
        ({"tolerations": [{"efect": "NoSchedule"}]}, "'efect' not allowed"),
        ({"extraEnv": [{"name": "A", "value": 1}]}, "/extraEnv/0/value"),
        ({"namespaces": ["Analytics"]}, "/namespaces/0"),
        ({"policies": {"damper.lua": "return {}"}}, "damper.lua"),
        ({"policies": {"lib/mine.lua": "return {}"}}, "lib/mine.lua"),
    ]:
        contains(refusal(values), place)
    emptied = dict.fromkeys(["policies", "podAnnotations", "affinity", "tolerations", "resources"])
    contains(helm(cluster, "template", CHART, values=emptied), "kind: Deployment")


def check(values, tokens="false"):
    """What the hook's Job would print."""
    cluster, options = control_plane(), ["-stemplates/check.yaml", f"--set=check.tokens={tokens}"]
    text = helm(cluster, "template", CHART, *options, values=values)
    files, job = cluster.read_manifests("-", text)
    (container,) = job["spec"]["template"]["spec"]["containers"]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "damper.lua").write_text(files["data"]["damper.lua"])
        for name in "admin", "metrics":
            Path(folder, name).mkdir()
            Path(folder, name, "token").write_text(name)
        command = [DAMPER, *container["args"]]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    return done.stdout + done.stderr


@test
def the_check_finds_what_would_stop_a_start_at_its_line_of_the_config():
    for config, message in [
        ("\ufeff-- déjà\r\nreturn {\r\n} -- vu", "damper.lua is valid"),
        ("return { viewers = { a = { token_file = 'later' } } }", "damper.lua is valid"),
        ("local config = {}", "a config must return a table"),
        ("\n\nreturn { tick = = 1 }", "damper.lua:3: "),
        ("return {\nkubernetes = { lease_duration = '1s' } }", ":2: kubernetes.lease_duration"),
        ("return {\nkubernetes = { burst = 0 } }", ":2: kubernetes.burst must be above zero"),
        ("return {\nkubernetes = { advertise_url = 'http://a:1' } }", "must be https://HOST"),
    ]:
        contains(check({"config": config}), message)
    no_token = {"config": "return {\ntenants = { a = { token_file = 'a.token' } } }"}
    contains(check(no_token, tokens="true"), "damper.lua:2: ")


@test
def the_values_on_other_pages_pass_the_check():
    contains(check(example("gated.md", "yaml", "config: |")), "damper.lua is valid")
    contains(check(example("observe.md", "yaml", "config: |")), "damper.lua is valid")


@test
def the_check_refuses_a_config_that_does_not_agree_with_the_gated_values():
    def tenant(name, namespace, allocator="gated"):
        return f"{name} = {{ namespaces = {{ '{namespace}' }}, allocators = {{ '{allocator}' }} }},"

    gated = {"enabled": True, "namespaces": ["work"]}
    for tenants, change, message in [
        (tenant("a", "wrok"), {}, "gated.namespaces has work, but 0 tenants"),
        (tenant("a", "work") + tenant("b", "work"), {}, "but 2 tenants"),
        (tenant("a", "work", "external"), {}, "tenant a may not use the allocator gated"),
        (tenant("a", "work"), {"enabled": False}, "needs the chart's values gated.enabled"),
        (tenant("a", "work") + tenant("b", "*"), {}, "is valid"),
        (tenant("a", "*", "*"), {}, "is valid"),
        ("", {"namespaces": ["*"]}, "is valid"),
        ("", {"mode": "observe"}, "is valid"),
    ]:
        allocators = "allocators = { gated = {}, external = {} }"
        config = f"return {{ {allocators}, tenants = {{ {tenants} }} }}"
        contains(check({"config": config, "gated": gated | change}), message)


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
def only_values_that_need_a_restart_change_the_pods():
    def pods(values):
        return helm(
            control_plane(), "template", CHART, "-stemplates/deployment.yaml", values=values
        )

    gated = {"enabled": True, "mode": "observe", "namespaces": ["c"]}
    usual = {"namespaces": ["a", "b"], "gated": gated}
    before = pods(usual)
    equal(pods(usual | {"namespaces": ["b", "a", "c"], "config": "return {}"}), before)
    for change in [
        {"namespaces": ["a", "b", "d"]},
        {"namespaces": ["*"]},
        {"gated": gated | {"namespaces": ["c", "d"]}},
        {"gated": gated | {"mode": "enforce"}},
        {"namespaces": ["a", "b", "c"], "gated": {"enabled": False}},
        {"tls": {"enabled": False}},
    ]:
        assert pods(usual | change) != before, change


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
    equal({verb for _, _, verb in rights(role)}, {"get", "list", "watch"})
    bindings = cluster.get(f"/apis/rbac.authorization.k8s.io/v1/namespaces/{work}/rolebindings")
    equal([item["roleRef"]["name"] for item in bindings["items"]], [role["metadata"]["name"]])


use_own_control_plane()  # the chart must install its CRD
main()
