"""What the Helm chart renders, and the values that it refuses. Nothing here installs it."""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path

from lib.chart import CHART, helm, rights_of
from lib.cluster import control_plane
from lib.kube_site import ROLE, grant
from lib.pages import example
from lib.tap import DAMPER, contains, equal, main, test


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


@test
def its_rights_for_executors_are_those_that_the_allocators_are_tested_with():
    cluster = control_plane()
    values = {"rbac": {"resize": True, "controllers": True}}
    text = helm(cluster, "template", CHART, "--show-only", "templates/rbac.yaml", values=values)
    roles = [item for item in cluster.read_manifests("-", text) if item["kind"] == "ClusterRole"]
    (role,) = [item for item in roles if item["metadata"]["name"].endswith(":executors")]
    grant(cluster, cluster.namespace(), {"kind": "User", "name": "nobody"})
    tested = cluster.get(f"/apis/rbac.authorization.k8s.io/v1/clusterroles/{ROLE}")
    for_objects = {r for r in rights_of(role) if r[0] == "damper.dev" or r[1] == "events"}
    equal(rights_of(role) - for_objects, rights_of(tested))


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


main()
