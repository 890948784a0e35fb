"""The Kubernetes store on a real API server: objects, their status, and what survives a restart."""

import base64
import json
import random
import time
from concurrent.futures import ThreadPoolExecutor

from lib.chart import API, Grants, Site, condition
from lib.cluster import control_plane, runnable
from lib.server import PROFILE, counts
from lib.tap import contains, equal, main, test, wait_for

SECRET = "hunter2-swordfish"


def secret_template():
    template = runnable(cpu="1")
    template["spec"]["containers"][0]["env"] = [{"name": "KEY", "value": SECRET}]
    return template


@test
def a_registration_appears_as_an_object_that_kubectl_prints():
    site = Site(control_plane())
    with site.server("capacity = { cpu = 3 }") as server:
        site.register(server, "a", labels={"owner": "Zoë"})
        server.demand("a", 10)
        equal(site.get("a")["status"]["granted"], 3)  # stored before the answer
        site.await_pods(3)
        server.report("a", [1, 2])
        table = site.cluster.kubectl("get", "exs", "-n", site.namespace).splitlines()
        equal(
            table[0].split(), ["NAME", "QUEUE", "STATE", "REQUESTED", "GRANTED", "RUNNING", "AGE"]
        )
        equal(table[1].split()[:6], ["a", "default", "running", "10", "3", "2"])

        wait_for("the spec", lambda: site.get("a")["spec"]["profiles"]["0"].get("inferred") == 10)
        item = site.await_status("a")
        equal(item["spec"]["labels"], {"owner": "Zoë"})
        equal(condition(item, "Admitted")["status"], "True")
        equal(condition(item, "Ready")["reason"], "PartlyGranted")
        for pod in site.pods():
            equal([o["uid"] for o in pod["metadata"]["ownerReferences"]], [item["metadata"]["uid"]])


@test
def an_edit_of_a_drivers_spec_is_undone():
    site = Site(control_plane())
    with site.server() as server:
        server.register("a", namespace=site.namespace)
        site.edit("a", profiles={"0": {"executors": 50}})
        wait_for("the spec", lambda: "executors" not in site.get("a")["spec"]["profiles"]["0"])
        equal(counts(server.app("a"))["requested"], 0)


@test
def templates_go_to_a_secret_that_lasts_as_long_as_the_executors():
    site = Site(control_plane())
    with site.server() as server:
        site.register(server, "a", secret_template())
        (secret,) = site.stored("secrets", "launch")
        equal(site.get("a")["status"]["launchSecret"], secret["metadata"]["name"])
        contains(base64.b64decode(*secret["data"].values()).decode(), SECRET)
        both = {"0": {"template": secret_template()}, "1": {"template": runnable(cpu="2")}}
        site.register(server, "a", profiles=both)

        server.restart(kill=True)
        server.demand("a", {"0": 1, "1": 1})
        contains(json.dumps(site.await_pods(2)), SECRET)
        assert SECRET not in json.dumps(site.get("a")) + server.log()
        server.finish("a")
        wait_for("the Secret to go", lambda: not site.stored("secrets", "launch"))
        wait_for("the finalizer to go", lambda: not site.get("a")["metadata"].get("finalizers"))


@test
def an_object_made_with_kubectl_gets_pods_and_follows_its_spec():
    site = Site(control_plane())
    with site.server("capacity = { cpu = 4 }, driver_timeout = '100ms'") as server:
        site.declare("a", executors=2)
        site.await_pods(2)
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
        server.write("damper.lua", server.config_file.read_text().replace("direct = {}", named))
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
        causes = {
            "host": "hostNetwork",
            "queue": "nowhere",
            "bare": "profiles.0.template",
            "taken": "is taken",
            "has.dot": "lower-case letters",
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


def padded(size):
    return runnable(cpu="1") | {"metadata": {"annotations": {"padding": "x" * size}}}


@test
def what_etcd_could_not_hold_is_refused_and_fails_no_commit():
    site = Site(control_plane())
    with site.server() as server:
        body = {"allocator": "direct", "namespace": site.namespace}
        large = {"template": padded(400_000)}
        server.put("/v1/apps/a", body | {"profiles": {"0": large, "1": large}})
        more = body | {"profiles": {"2": large}}
        server.refused(413, "PUT", "/v1/apps/a", more, saying="KiB of templates")
        labelled = more | {"labels": {f"l{n}": "x" * 4000 for n in range(80)}}
        server.refused(413, "PUT", "/v1/apps/b", labelled, saying="labels")

        site.declare("brim", executors=1)
        site.await_status("brim", granted=1)
        server.stop()
        size, step = 0, 1 << 20
        while step >= 16:
            patch = {"spec": {"profiles": {"0": {"template": padded(size + step)}}}}
            merge = "application/merge-patch+json"
            if site.cluster.request("PATCH", f"{site.objects}/brim", patch, merge)[0] == 200:
                size += step
            step //= 2
        server.start()
        equal(server.hold("brim", reason="r" * 1000)["holds"][0]["owner"], "operator")
        server.wait_log("too large to hold its status")


@test
def the_schema_refuses_what_is_malformed():
    site = Site(control_plane())
    head = {"apiVersion": "damper.dev/v1alpha1", "kind": "ExecutorScaling"}
    for spec, field in [
        ({}, "spec.profiles"),
        ({"profiles": {"0": {"executors": -1}}}, "executors"),
        ({"profiles": {"0": {}}, "features": {"shuffle": "disk"}}, "shuffle"),
    ]:
        body = head | {"metadata": {"name": "a"}, "spec": spec}
        status, answer = site.cluster.request("POST", site.objects, body)
        equal(status, 422)
        contains(answer["message"], field)


@test
def a_namespace_needs_a_tenant():
    site = Site(control_plane())
    with site.server(tenants="tenants = {},") as server:
        site.declare("a", executors=1)
        contains(site.await_status("a", state="invalid")["status"]["reason"], "no tenant has")
        server.write(
            "damper.lua", server.config_file.read_text().replace("tenants = {},", site.tenants())
        )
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
def a_deleted_object_stays_charged_until_its_pods_are_gone_and_frees_its_name():
    site = Site(control_plane())
    with site.server("capacity = { cpu = 1 }") as server:
        site.declare("a", executors=1)
        (pod,) = site.await_pods(1)
        wait_for("the finalizer", lambda: site.get("a")["metadata"].get("finalizers"))
        path = f"/api/v1/namespaces/{site.namespace}/pods/{pod['metadata']['name']}"
        site.cluster.patch(path, {"metadata": {"finalizers": ["example.com/slow"]}})
        site.declare("b", executors=1)
        site.cluster.delete(f"{site.objects}/a")
        server.wait_app("a", state="finished", live=1)
        server.restart(kill=True)
        equal(counts(server.app("b"))["granted"], 0)

        site.cluster.patch(path, {"metadata": {"finalizers": None}})
        wait_for("the object to go", lambda: not site.get("a"))
        server.wait_app("b", granted=1)
        site.declare("a", executors=1)
        site.await_status("a", state="running")


@test
def the_drivers_pod_owns_the_object():
    site = Site(control_plane())
    pods = f"/api/v1/namespaces/{site.namespace}/pods"
    driver = site.cluster.create(pods, runnable() | {"metadata": {"name": "driver"}})
    uid = driver["metadata"]["uid"]
    with site.server() as server:
        site.register(server, "a", driver={"pod": "driver", "uid": uid})
        server.demand("a", 2)
        site.await_pods(2)
        equal(site.get("a")["metadata"]["ownerReferences"][0]["uid"], uid)
        site.cluster.delete(f"{pods}/driver")
        server.wait_app("a", state="finished", live=0)
        wait_for("the collector", lambda: not site.get("a"), timeout=120)
        equal(site.pods(), [])


@test
def a_namespace_that_refuses_the_object_does_not_fail_the_commit():
    site = Site(control_plane())
    with site.server() as server:
        site.declare("a", 1, queue="nowhere")
        site.await_status("a", state="invalid")
        site.register(server, "a")
        server.demand("a", 1)
        (item,) = site.cluster.get(f"{API}/namespaces/{site.own}/executorscalings")["items"]
        equal(item["status"]["app"], "a")
        server.restart(kill=True)
        equal(counts(server.app("a"))["granted"], 1)


@test
def a_registration_that_was_cut_short_leaves_nothing():
    site = Site(control_plane())
    marked = {"name": "a", "annotations": {"damper.dev/registered": "a"}}
    head = {"apiVersion": "damper.dev/v1alpha1", "kind": "ExecutorScaling"}
    metadata = marked | {"finalizers": ["damper.dev/executors"]}
    site.cluster.create(
        site.objects, head | {"metadata": metadata, "spec": {"profiles": {"0": {}}}}
    )
    orphan = {"name": "damper-launch-1", "labels": {"damper.dev/stored": "launch"}}
    secrets = f"/api/v1/namespaces/{site.own}/secrets"
    site.cluster.create(secrets, {"metadata": orphan, "stringData": {"0": "{}"}})
    with site.server() as server:
        wait_for("the object to go", lambda: not site.get("a"))
        equal((site.stored("secrets", "launch"), server.apps()), ([], []))


@test
def decreases_are_stored_before_the_increases_that_they_pay_for():
    site = Site(control_plane())
    with site.server("capacity = { cpu = 8 }", demand_interval="0s") as server:
        grants = Grants(site, "default")
        holder = server.register("holder", namespace=site.namespace)["id"]
        server.demand(holder, 8)
        for turn in range(8):
            taker = server.register(f"taker-{turn}", namespace=site.namespace)["id"]
            equal(counts(server.demand(taker, 8))["granted"], 0)
            server.demand(holder, 0)
            given, taken = site.get(holder), site.get(taker)
            equal((given["status"]["granted"], taken["status"]["granted"]), (0, 8))
            holder = taker
        equal(grants.most(), 8)


@test
def heartbeats_are_not_written_and_demand_is_paced():
    site = Site(control_plane())
    with site.server(demand_interval="500ms") as server:
        server.register("a", namespace=site.namespace)
        server.demand("a", 1)
        server.report("a", [1])
        stamp = site.get("a")["status"]["stamp"]
        server.demand("a", 1)
        server.report("a", [1], idle=True, memory_used=5)
        equal(site.get("a")["status"]["stamp"], stamp)

        began = time.monotonic()
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda n: server.demand("a", n, seq=n), range(2, 18)))
        status = site.get("a")["status"]
        writes = int(status["stamp"].split("-")[1]) - int(stamp.split("-")[1])
        equal(status["requested"], 17)
        assert writes <= (time.monotonic() - began) / 0.5 + 1, writes


@test
def facts_usage_and_a_large_app_survive_a_restart():
    site = Site(control_plane())
    meter = """return { admit = function(app, ctx)
        local used = ctx.usage{ app = 'large' }.cpu_hours
        if app.id == 'late' then return { reject = 'used ' .. used } end
    end }"""
    with site.server("policies = { './p.lua' }", {"p.lua": meter}) as server:
        server.put("/v1/facts/Price", {"café": 1})
        server.put("/v1/facts/Price", {"café": 2})
        server.put("/v1/facts/gone", 1)
        server.delete("/v1/facts/gone")
        server.register("large", namespace=site.namespace, profiles={"0": PROFILE})
        server.demand("large", 20000)
        hosts = random.Random(1)
        for first in range(0, 20000, 5000):
            ids = range(first, first + 5000)
            batch = [
                {"id": str(n), "state": "running", "host": f"{hosts.random():.4f}"} for n in ids
            ]
            server.put("/v1/apps/large/executors", {"executors": batch})
        contains(site.get("large")["status"]["record"][:5], "zstd:")
        facts, executors = server.get("/v1/facts"), server.executors("large")
        server.restart(kill=True)
        equal((server.get("/v1/facts"), len(site.stored("configmaps", "fact"))), (facts, 1))
        assert server.executors("large") == executors

        server.put("/v1/apps/large/executors", {"executors": [], "complete": True})
        wait_for("the history", lambda: len(site.stored("configmaps", "usage")) > 1)
        server.restart()
        assert float(server.register("late")["reason"].split()[-1]) > 0


@test
def an_unknown_format_or_a_damaged_record_stops_the_start():
    site = Site(control_plane())
    with site.server() as server:
        server.register("a", namespace=site.namespace)
        server.stop()
        record = site.get("a")["status"]["record"]
        for text, cause in [
            (json.dumps(json.loads(record) | {"format": 2}), "format 2"),
            (record[:40], "cannot be read"),
            ("zstd:AAAA", "damaged"),
        ]:
            site.cluster.patch(f"{site.objects}/a/status", {"status": {"record": text}})
            message = server.fails_to_start()
            contains(message, f"{site.namespace}/a")
            contains(message, cause)
        site.cluster.patch(f"{site.objects}/a/status", {"status": {"record": record}})
        server.start()
        equal(server.app("a")["state"], "running")


@test
def a_write_that_is_refused_answers_503_and_is_taken_back():
    site = Site(control_plane())
    with site.server(demand_interval="0s") as server:
        server.expect_error("the store failed")
        server.register("a", namespace=site.namespace)
        server.demand("a", 2)
        site.cluster.patch(f"{site.objects}/a/status", {"status": {"stamp": "another's"}})
        body = {"source": "inferred", "executors": {"0": 7}}
        server.refused(503, "PUT", "/v1/apps/a/demand", body, saying="not stored")
        equal(counts(server.app("a"))["requested"], 2)
        equal(counts(server.demand("a", 7))["requested"], 7)


@test
def missing_rights_stop_the_start_with_the_way_out():
    site = Site(control_plane())
    token = site.cluster.account_token(site.own, "nobody")
    kubeconfig = site.cluster.write_kubeconfig(site.cluster.dir / "nobody", {"token": token})
    with site.server() as server:
        server.stop()
        server.configure(site.config(kubeconfig=kubeconfig) + "allocators = { external = {} }")
        contains(server.fails_to_start(), "the Helm chart has the rights")


main()
