"""ExecutorScaling objects on a real API server, with the chart's rights: as a source of apps, and
as a view of them."""

import itertools
import json
from concurrent.futures import ThreadPoolExecutor

from lib.chart import API, Site, condition
from lib.cluster import control_plane, runnable
from lib.kube_proxy import Gate, proxied, writes_object
from lib.kube_site import padded
from lib.pages import example
from lib.server import counts
from lib.tap import contains, equal, main, test, wait_for

HEAD = {"apiVersion": "damper.dev/v1alpha1", "kind": "ExecutorScaling"}
SECRET = "hunter2-swordfish"


def secret_template():
    template = runnable(cpu="1")
    template["spec"]["containers"][0]["env"] = [{"name": "KEY", "value": SECRET}]
    return template


@test
def the_object_in_the_docs_gets_its_executors():
    site = Site(control_plane())
    manifest = example("executor-scaling.md", "yaml", "ExecutorScaling")
    with site.server():
        site.cluster.kubectl(
            "create", "-f", "-", input=manifest.replace("analytics", site.namespace)
        )
        site.await_status("nightly", granted=3)
        site.await_pods(3, "nightly")


@test
def a_registration_appears_as_an_object_that_kubectl_prints():
    site = Site(control_plane())
    with site.server("capacity = { cpu = 3 }") as server:
        site.register(server, "a", secret_template(), name="etl", labels={"owner": "Zoë"})
        server.demand("a", 10)
        site.await_pods(3)
        server.report("a", [1, 2])
        site.await_status("a", running=2)
        table = site.cluster.kubectl("get", "exs", "-n", site.namespace).splitlines()
        shown = example("executor-scaling.md", "console", "kubectl get").splitlines()
        equal(table[0].split(), shown[1].split())
        equal(table[1].split()[:7], ["a", "etl", "default", "running", "10", "3", "2"])
        contains(table[1], "the cluster is at its capacity of 3 cpu")

        wait_for("the spec", lambda: site.get("a")["spec"]["profiles"]["0"].get("inferred") == 10)
        item = site.await_status("a")
        equal(item["spec"]["labels"], {"owner": "Zoë"})
        equal(condition(item, "Admitted")["status"], "True")
        equal(condition(item, "Ready")["reason"], "PartlyGranted")
        assert SECRET not in json.dumps(item) + server.log()
        assert "finalizers" not in item["metadata"]
        assert not any("ownerReferences" in pod["metadata"] for pod in site.pods())


@test
def objects_are_written_during_a_burst_that_never_ends():
    site = Site(control_plane())
    caps = itertools.cycle([1, 2])
    policy = "return { scale = function(_, _, ctx) return { cap = ctx.facts.cap } end }"

    def changes_all_and_has_object():
        server.put("/v1/facts/cap", next(caps))
        return written.done()

    with site.server("policies = { './p.lua' }", {"p.lua": policy}) as server:
        for number in range(10):
            server.register(f"a{number}", allocator="external", namespace=site.namespace)
            server.demand(f"a{number}", 2, "explicit")
        server.put("/v1/facts/cap", 2)
        server.register("late", allocator="external", namespace=site.namespace)
        with ThreadPoolExecutor() as pool:
            written = pool.submit(site.await_status, "late")
            wait_for("its object", changes_all_and_has_object, interval=0)
            written.result()


@test
def the_schema_has_every_field_that_is_written_and_no_other():
    site = Site(control_plane())
    template = runnable(cpu="1")
    template["spec"]["serviceAccountName"] = "nobody"
    profiles = {"0": {"template": template, "min": 1, "max": 9, "max_memory": "1Gi"}}
    with proxied(site) as (proxy, kubeconfig), site.server(kubeconfig=kubeconfig) as server:
        site.register(server, "a", name="A", queue="default", labels={"a": "b"}, profiles=profiles)
        server.demand("a", 1)
        server.demand("a", 1, "explicit")
        server.put("/v1/apps/a/override", {"executors": {"0": 2}})
        site.await_event("a", "Failed")
        server.hold("a", owner="driver", reason="why")
        wait_for("the spec", lambda: "hold" in site.get("a")["spec"])
        item = site.await_status("a", state="held", tenant=None)
        site.declare("b", 0)
        tenants = site.await_status("b", tenant="team")
    patches = [r.json[1] for r in proxy.seen(writes_object) if r.command == "PATCH"]
    for part in ("spec", "status"):  # the API server prunes what the schema lacks
        assert {"op": "add", "path": f"/{part}", "value": item[part]} in patches, part
    assert {"op": "add", "path": "/status", "value": tenants["status"]} in patches

    def unwritten(schema, values):
        if "items" in schema:
            return unwritten(schema["items"], [entry for value in values for entry in value])
        if "additionalProperties" in schema:
            entries = [entry for value in values for entry in value.values()]
            return unwritten(schema["additionalProperties"], entries)
        missing = set()
        for key, inner in schema.get("properties", {}).items():
            found = [value[key] for value in values if key in value]
            missing |= unwritten(inner, found) if found else {key}
        return missing

    crds = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
    (version,) = site.cluster.get(f"{crds}/executorscalings.damper.dev")["spec"]["versions"]
    schema = version["schema"]["openAPIV3Schema"]["properties"]["status"]
    of_format_1 = {"record", "stamp", "launchSecret"}
    equal(unwritten(schema, [item["status"], tenants["status"]]), of_format_1)


@test
def an_edit_of_a_drivers_spec_is_undone():
    site = Site(control_plane())
    with site.server() as server:
        server.register("a", namespace=site.namespace)
        site.await_status("a")
        site.edit("a", profiles={"0": {"executors": 50}})
        wait_for("the spec", lambda: "executors" not in site.get("a")["spec"]["profiles"]["0"])
        equal(counts(server.app("a"))["requested"], 0)


@test
def an_object_made_with_kubectl_gets_pods_and_follows_its_spec():
    site = Site(control_plane())
    with site.server("capacity = { cpu = 4 }, driver_timeout = '100ms'") as server:
        uid = site.declare("a", executors=2)["metadata"]["uid"]
        for pod in site.await_pods(2):
            equal([owner["uid"] for owner in pod["metadata"]["ownerReferences"]], [uid])
        equal(condition(site.await_status("a", tenant="team"), "Accepted")["status"], "True")
        site.edit("a", profiles={"0": {"executors": 9}})
        site.await_status("a", requested=9, granted=4, state="running")

        site.edit("a", hold={"reason": "maintenance"})
        contains(condition(site.await_status("a", state="held"), "Held")["message"], "maintenance")
        contains(site.await_event("a", "Held")["message"], "maintenance")
        site.await_pods(0)

        server.hold("a", reason="freeze")
        server.kill()
        site.edit("a", hold=None)
        server.start()
        equal([hold["owner"] for hold in site.await_status("a")["status"]["holds"]], ["operator"])
        server.resume("a")
        site.await_event("a", "Resumed")
        site.await_pods(4)


@test
def an_object_that_names_no_allocator_gets_the_one_of_the_type_direct():
    site = Site(control_plane())
    with site.server(tenants=site.tenants().replace('"direct"', '"*"')) as server:
        server.stop()
        named = "pods = { type = 'direct' }"
        server.edit_config("direct = {}", named)
        server.start()
        site.declare("a", executors=1)
        (pod,) = site.await_pods(1)
        equal(pod["metadata"]["labels"]["damper.dev/allocator"], "pods")


@test
def a_refused_edit_says_why_and_changes_nothing():
    site = Site(control_plane())
    with site.server():
        site.declare("a", executors=1)
        site.await_status("a", granted=1)
        site.edit("a", profiles={"0": {"executors": 5, "template": runnable("true", cpu="1")}})
        refusal = condition(site.await_status("a", granted=1), "Accepted")
        equal((refusal["status"], refusal["reason"]), ("False", "EditRefused"))
        contains(refusal["message"], "profiles.0.template cannot change")
        site.edit("a", profiles={"0": {"template": runnable(cpu="1")}})
        equal(condition(site.await_status("a", granted=5), "Accepted")["status"], "True")


@test
def an_invalid_object_gets_a_condition_and_can_be_mended():
    site = Site(control_plane())
    tenants = site.tenants().replace("host_access = true", "host_access = false")
    with site.server(tenants=tenants) as server:
        plain = {"0": {"executors": 1, "template": runnable(cpu="1")}}
        del plain["0"]["template"]["spec"]["hostNetwork"]
        server.register("taken")
        site.declare("host", 1)
        site.declare("queue", 1, profiles=plain, queue="nowhere")
        site.declare("bare", 1, profiles={"0": {"executors": 1}})
        site.declare("taken", 1, profiles=plain)
        site.declare("has.dot", 1, profiles=plain)
        site.declare("large", 1, profiles={"0": {"template": padded(300_000)}})
        causes = {
            "host": "hostNetwork",
            "queue": "nowhere",
            "bare": "profiles.0.template",
            "taken": "is taken",
            "has.dot": "lower-case letters",
            "large": "256 KiB",
        }
        for name, cause in causes.items():
            refusal = condition(site.await_status(name, state="invalid"), "Accepted")
            equal(refusal["status"], "False")
            contains(refusal["message"], cause)
        contains(site.await_event("queue", "Invalid")["message"], "nowhere")
        equal([app["id"] for app in server.apps()], ["taken"])

        site.edit("queue", queue="default")
        site.await_status("queue", state="running", granted=1)
        site.cluster.delete(f"{site.objects}/bare")
        equal(site.get("bare"), None)


@test
def a_restart_does_not_apply_a_spec_again():
    site = Site(control_plane())
    with site.server() as server:
        for name in ("moved", "done", "refused"):
            site.declare(name, executors=1)
            site.await_status(name, granted=1)
        server.demand("moved", 3, "explicit")
        server.finish("done")
        site.edit("refused", priority=-1)
        site.await_status("refused")
        server.restart(kill=True)
        server.hold("refused")
        site.declare("later", executors=0)
        site.await_status("later", state="running")
        equal(counts(server.app("moved"))["requested"], 3)
        equal(condition(site.get("done"), "Accepted")["status"], "True")
        contains(condition(site.get("refused"), "Accepted")["message"], "different priority")


@test
def the_schema_refuses_what_is_malformed():
    site = Site(control_plane())
    for spec, field in [
        ({}, "spec.profiles"),
        ({"profiles": {"0": {"executors": -1}}}, "executors"),
        ({"profiles": {"0": {}}, "features": {"shuffle": "disk"}}, "shuffle"),
    ]:
        body = HEAD | {"metadata": {"name": "a"}, "spec": spec}
        status, answer = site.cluster.request("POST", site.objects, body)
        equal(status, 422)
        contains(answer["message"], field)


@test
def a_namespace_needs_a_tenant():
    site = Site(control_plane())
    with site.server(tenants="tenants = {},") as server:
        site.declare("a", executors=1)
        contains(site.await_status("a", state="invalid")["status"]["reason"], "no tenant has")
        server.edit_config("tenants = {},", site.tenants())
        server.reload()
        site.await_status("a", state="running")


@test
def rejections_and_failures_become_events():
    site = Site(control_plane())
    policy = (
        "return { admit = function(app) if app.id == 'no' then return { reject = 'shoo' } end end }"
    )
    with site.server("policies = { './p.lua' }", {"p.lua": policy}):
        site.declare("no", executors=1)
        equal(
            condition(site.await_status("no", state="rejected"), "Admitted")["reason"], "Rejected"
        )
        event = site.await_event("no", "Rejected")
        equal((event["type"], "shoo" in event["message"]), ("Warning", True))

        template = runnable(cpu="1")
        template["spec"]["serviceAccountName"] = "nobody"
        site.declare("broken", 1, profiles={"0": {"executors": 1, "template": template}})
        contains(site.await_event("broken", "Failed")["message"], "nobody")


@test
def the_drivers_pod_owns_the_view_and_the_executors():
    site = Site(control_plane())
    pods = f"/api/v1/namespaces/{site.namespace}/pods"
    driver = site.cluster.create(pods, runnable() | {"metadata": {"name": "driver"}})
    uid = driver["metadata"]["uid"]
    with site.server() as server:
        site.register(server, "a", driver={"pod": "driver", "uid": uid})
        server.demand("a", 2)
        site.await_pods(2)
        for item in [site.await_status("a"), *site.pods()]:
            equal([owner["uid"] for owner in item["metadata"]["ownerReferences"]], [uid])
        site.cluster.delete(f"{pods}/driver")
        server.wait_app("a", state="finished", live=0)
        wait_for("the collector", lambda: not site.get("a"), timeout=120)
        equal(site.pods(), [])


@test
def a_view_whose_name_is_taken_goes_to_dampers_namespace():
    site = Site(control_plane())
    own = f"{API}/namespaces/{site.own}/executorscalings"
    with site.server() as server:
        site.declare("a", 1, queue="nowhere")
        site.await_status("a", state="invalid")
        site.register(server, "a")
        server.demand("a", 1)

        def shown():
            return [i for i in site.cluster.get(own)["items"] if i["status"].get("granted") == 1]

        (item,) = wait_for("the view", shown)
        server.restart(kill=True)
        site.cluster.delete(f"{own}/{item['metadata']['name']}")
        server.wait_app("a", state="finished")


@test
def a_deleted_objects_app_stays_charged_until_its_pods_are_gone_and_then_frees_its_name():
    site = Site(control_plane())
    with site.server("capacity = { cpu = 1 }") as server:
        site.declare("a", executors=1)
        (pod,) = site.await_pods(1)
        path = f"/api/v1/namespaces/{site.namespace}/pods/{pod['metadata']['name']}"
        site.cluster.patch(path, {"metadata": {"finalizers": ["example.com/slow"]}})
        site.declare("b", executors=1)
        site.await_status("b", granted=0)
        site.cluster.delete(f"{site.objects}/a")
        server.wait_app("a", state="finished", live=1)
        site.declare("a", executors=0)
        contains(site.await_status("a", state="waiting")["status"]["reason"], "last executor")
        server.restart(kill=True)
        equal(counts(server.app("b"))["granted"], 0)

        site.cluster.patch(path, {"metadata": {"finalizers": None}})
        server.wait_app("b", granted=1)
        site.await_status("a", state="running")


@test
def an_object_that_is_deleted_in_the_foreground_stays_until_its_pods_are_gone():
    site = Site(control_plane())
    with site.server() as server:
        site.declare("a", executors=1)
        (pod,) = site.await_pods(1)
        path = f"/api/v1/namespaces/{site.namespace}/pods/{pod['metadata']['name']}"
        site.cluster.patch(path, {"metadata": {"finalizers": ["example.com/slow"]}})
        equal(pod["metadata"]["ownerReferences"][0]["blockOwnerDeletion"], True)
        site.cluster.delete(f"{site.objects}/a", {"propagationPolicy": "Foreground"})
        wait_for("the status", lambda: site.get("a")["status"].get("state") == "finished")
        site.cluster.patch(path, {"metadata": {"finalizers": None}})
        wait_for("the object and its app to go", lambda: not site.get("a") and not server.apps())


@test
def what_was_deleted_or_replaced_while_damper_was_away_is_noticed():
    site = Site(control_plane())
    with site.server() as server:
        server.register("view", namespace=site.namespace)
        for name in ("deleted", "replaced"):
            site.declare(name, executors=0)
        for name in ("view", "deleted", "replaced"):
            site.await_status(name, state="running")
        server.kill()
        for name in ("view", "deleted", "replaced"):
            site.cluster.delete(f"{site.objects}/{name}")
        site.declare("replaced", executors=1, labels={"new": "yes"})
        server.start()
        site.await_status("replaced", granted=1)
        contains(server.wait_app("view", state="finished")["reason"], "was deleted")
        wait_for("the name to be free", lambda: len(server.apps()) == 2)
        equal((server.app("replaced")["labels"], site.get("view")), ({"new": "yes"}, None))


@test
def objects_go_when_their_apps_are_no_longer_kept_and_do_not_run_again():
    site = Site(control_plane())
    with (
        proxied(site) as (proxy, kubeconfig),
        site.server("ended_retention = '2s'", kubeconfig=kubeconfig) as server,
    ):
        server.register("view", namespace=site.namespace)
        site.declare("authored", executors=0)
        deletions = proxy.on(lambda r: writes_object(r) and r.command == "DELETE", Gate())
        for name in ("view", "authored"):
            site.await_status(name)
            server.finish(name)
        deletions.wait_held(2)
        server.kill()
        proxy.mend()
        server.start()
        wait_for("the objects to go", lambda: not site.cluster.get(site.objects)["items"])
        equal(server.apps(), [])


@test
def an_object_that_never_showed_its_app_does_not_run_again_either():
    site = Site(control_plane())
    with (
        proxied(site) as (proxy, kubeconfig),
        site.server("ended_retention = '0s'", kubeconfig=kubeconfig) as server,
    ):
        proxy.on(writes_object, lambda request: request.answer(503))
        site.declare("authored", executors=0)
        wait_for("the app", server.apps)
        server.finish("authored")
        wait_for("the app to be forgotten", lambda: not server.apps())
        server.kill()
        assert "state" not in site.get("authored").get("status", {})
        proxy.mend()
        server.start()
        wait_for("the object to go", lambda: not site.get("authored"))
        equal(server.apps(), [])


@test
def a_new_leader_rewrites_only_what_differs():
    site = Site(control_plane())
    with proxied(site) as (proxy, kubeconfig), site.server(kubeconfig=kubeconfig) as server:
        server.register("view", namespace=site.namespace)
        site.declare("authored", executors=0)
        site.declare("invalid", 0, queue="nowhere")
        site.declare("z-forged", executors=0)
        for name in ("view", "authored", "invalid", "z-forged"):
            site.await_status(name)
        site.await_event("invalid", "Invalid")
        server.kill()
        site.cluster.patch(f"{site.objects}/z-forged/status", {"status": {"granted": 7}})
        proxy.requests.clear()
        server.start()
        site.await_status("z-forged", granted=0)
        server.demand("view", 0, "explicit")
        wait_for("the spec", lambda: "executors" in site.get("view")["spec"]["profiles"]["0"])
        site.await_status("view")
        written = [r.route.removeprefix(site.objects) for r in proxy.seen(writes_object)]
        equal(written, ["/z-forged/status", "/view", "/view/status"])
        equal(proxy.seen(lambda request: request.route.endswith("/events")), [])


@test
def nothing_waits_for_objects_that_cannot_be_listed_or_written():
    site = Site(control_plane())
    with proxied(site) as (proxy, kubeconfig), site.server(kubeconfig=kubeconfig) as server:
        site.declare("authored", executors=1)
        site.await_status("authored", granted=1)
        server.stop()
        proxy.on(lambda request: "/executorscalings" in request.route, lambda r: r.answer(503))
        server.start()
        site.register(server, "a")
        server.demand("a", 2)
        site.await_pods(2, "a")
        wait_for("two tries", lambda: len(proxy.seen(lambda r: r.status == 503 and r.json)) > 1)
        equal((site.get("a"), server.app("authored")["state"]), (None, "running"))
        proxy.mend()
        site.await_status("a", granted=2)


@test
def a_view_of_format_1_loses_its_finalizer_and_record_and_keeps_its_pods():
    site = Site(control_plane())
    with site.server() as server:
        site.register(server, "a")
        server.demand("a", 1)
        (pod,) = site.await_pods(1)
        uid = site.await_status("a", granted=1)["metadata"]["uid"]
        server.stop()
        path = f"/api/v1/namespaces/{site.namespace}/pods/{pod['metadata']['name']}"
        owners = [HEAD | {"name": "a", "uid": uid}]
        site.cluster.patch(path, {"metadata": {"ownerReferences": owners}})
        finalizers = ["example.com/other", "damper.dev/executors"]
        site.cluster.patch(f"{site.objects}/a", {"metadata": {"finalizers": finalizers}})
        old = {"record": "{}", "stamp": "1-1", "launchSecret": "damper-launch-1"}
        kept = site.cluster.patch(f"{site.objects}/a/status", {"status": old})["status"]
        equal(kept | old, kept)  # the schema keeps them, for the migration
        server.start()
        wait_for("the old status to go", lambda: not old.keys() & site.get("a")["status"].keys())
        metadata = site.get("a")["metadata"]
        equal((metadata["uid"], metadata["finalizers"]), (uid, ["example.com/other"]))
        assert "deletionTimestamp" not in metadata | site.cluster.get(path)["metadata"]


main()
