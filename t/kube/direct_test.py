"""The direct allocator on a real API server. No node runs these pods, so they stay pending."""

import copy
import json

from lib.cluster import control_plane
from lib.kube_proxy import Gate, creates_pod, deletes_pod, is_watch, is_write, status_body
from lib.kube_site import Site, grant, unschedulable
from lib.server import counts
from lib.tap import contains, equal, main, test, wait_for

MI = 1 << 20
TENANTS = """tenants = {
    plain = { token_file = "plain", queues = { "*" }, namespaces = { "*" }, allocators = { "*" } },
    host = { token_file = "host", queues = { "*" }, namespaces = { "*" }, allocators = { "*" },
             host_access = true } }"""
TOKENS = {"plain": "plain-0123456789abcdef", "host": "host-0123456789abcdef"}


def container(name, cpu, memory, **fields):
    requests = {"cpu": cpu, "memory": memory}
    return {"name": name, "image": "none", "resources": {"requests": requests}} | fields


def changed(pod, path, value):
    """A copy with the value at a path such as "spec.containers.0.name"."""
    pod = place = copy.deepcopy(pod)
    *parents, last = path.split(".")
    for key in parents:
        place = place[int(key)] if isinstance(place, list) else place.setdefault(key, {})
    place[last] = value
    return pod


def silence_watch(site):
    wait_for("a watch", lambda: site.proxy.seen(is_watch))[-1].silent = True


@test
def a_pod_is_the_template_with_its_id_and_dampers_marks():
    with Site(control_plane()) as site:
        driver = site.create_pod("driver", unschedulable())["metadata"]
        template = unschedulable()
        template["metadata"] = {
            "name": "job-EXECID-of-EXECID",
            "namespace": "kube-system",
            "labels": {"spark-exec-id": "EXECID"},
            "annotations": {"note": 'café "EXECID" \\'},
            "finalizers": ["example.com/forever"],
            "ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": "x", "uid": "y"}],
        }
        template["spec"]["restartPolicy"] = "Always"
        template["spec"]["containers"][0]["env"] = [{"name": "ID", "value": "EXECID"}]
        site.launch("a", 2, template, driver={"pod": "driver", "uid": driver["uid"]})

        pod = site.wait_pods("a", [1, 2])["2"]
        metadata = pod["metadata"]
        equal((metadata["name"], metadata["namespace"]), ("job-2-of-2", site.namespace))
        equal(metadata["annotations"]["note"], 'café "2" \\')
        equal([owner["uid"] for owner in metadata["ownerReferences"]], [driver["uid"]])
        assert "finalizers" not in metadata and metadata["labels"].pop("damper.dev/instance")
        marks = {"allocator": "direct", "app": "a", "profile": "0", "executor": "2"}
        labels = {f"damper.dev/{key}": value for key, value in marks.items()}
        equal(metadata["labels"], labels | {"spark-exec-id": "2"})
        equal(pod["spec"]["containers"][0]["env"], [{"name": "ID", "value": "2"}])
        equal(pod["spec"]["restartPolicy"], "Never")


@test
def sizes_are_those_that_a_resource_quota_counts():
    main_only = [container("main", "1", "100Mi")]
    sidecar = container("side", "250m", "50Mi", restartPolicy="Always")
    limits = {"limits": {"cpu": 2, "memory": "64Mi", "example.com/gpu": 1}}
    specs = [
        {"containers": [*main_only, container("log", 0.5, "28Mi")]},
        {"containers": [{"name": "main", "image": "none", "resources": limits}]},
        {"containers": main_only, "initContainers": [sidecar, container("init", "2", "10Mi")]},
        {"containers": main_only, "initContainers": [container("init", "2", "900Mi"), sidecar]},
        {"containers": main_only, "resources": {"requests": {"cpu": "3", "memory": "300Mi"}}},
        {"containers": main_only, "runtimeClassName": "heavy", "overhead": {"memory": "20Mi"}},
    ]
    with Site(control_plane()) as site:
        runtime = {"metadata": {"name": "heavy"}, "handler": "heavy"}
        runtime["overhead"] = {"podFixed": {"memory": "20Mi"}}
        site.cluster.create("/apis/node.k8s.io/v1/runtimeclasses", runtime)
        quota = make_quota(site, {"requests.cpu": "100", "requests.memory": "100Gi"})
        cpu = memory = 0
        for number, spec in enumerate(specs):
            size = counts(site.launch(f"a{number}", 1, {"spec": spec}))["resources"]
            equal(size.get("example.com/gpu"), 1 if number == 1 else None)
            site.wait_pods(f"a{number}", 1)
            cpu, memory = cpu + size["cpu"], memory + size["memory"]
            used = {
                "requests.cpu": f"{int(cpu * 1000)}m" if cpu % 1 else str(int(cpu)),
                "requests.memory": f"{memory // MI}Mi",
            }
            wait_for(used, lambda used=used: site.cluster.get(quota)["status"]["used"] == used)


@test
def a_bad_registration_names_the_field_and_stores_nothing():
    good = unschedulable()
    templates = [
        ("spec", None, "template.spec"),
        ("spec.containers", [], "expected the executor's container"),
        ("spec.containers", "x", "template.spec.containers"),
        ("spec.containers.0.name", 7, "name"),
        ("spec.containers.0.resources", {}, "set resources.requests.cpu"),
        ("spec.containers.0.resources", {"requests": {"cpu": 1}}, "resources.requests.memory"),
        ("spec.containers.0.resources.requests.memory", "4g", "4Gi"),
        ("spec.containers.0.resources.requests.cpu", -1, "requests.cpu"),
        ("spec.containers.0.resources.requests.memory", "1Ei", "memory"),
        ("spec.containers.0.resources.request", {}, 'did you mean "requests"'),
        ("metadata.name", "fixed", "EXECID"),
        ("metadata.name", "../secrets/EXECID", "metadata.name"),
        ("metadata.labels", {"damper.dev/app": "b"}, "only Damper sets"),
        ("metadata.labels", {"n": 1}, "labels.n"),
        ("sepc", {}, "sepc"),
    ]
    with Site(control_plane()) as site:

        def refused(status, cause, template=good, **fields):
            site.refused(status, "PUT", "/v1/apps/a", site.registration(template, **fields), cause)

        for path, value, cause in templates:
            refused(400, cause, changed(good, path, value))
        refused(413, "512 KiB", changed(good, "spec.containers.0.args", ["x" * 600_000]))
        refused(400, "needs a pod template", profiles={"0": {"resources": {"cpu": 1}}})
        both = {"template": good, "resources": {"cpu": 1}}
        refused(400, "profiles.0.resources", profiles={"0": both})
        refused(400, "namespace", namespace=None)
        refused(403, "kubernetes.namespaces", namespace="elsewhere")
        refused(400, "driver.uid", driver={"pod": "p"})
        refused(400, "driver.pod", driver={"pod": "../p", "uid": "u"})
        equal(site.apps(), [])


@test
def the_host_and_privilege_need_host_access():
    security = "spec.containers.0.securityContext"
    privileged = container("init", "1m", "1Mi", securityContext={"privileged": True})
    unconfined = {"container.apparmor.security.beta.kubernetes.io/main": "unconfined"}
    reaches = [
        ("spec.nodeName", "n"),
        ("spec.hostNetwork", True),
        ("spec.hostPID", True),
        ("spec.hostIPC", "true"),
        ("spec.priorityClassName", "system-node-critical"),
        ("spec.volumes", [{"name": "a", "emptyDir": {}}, {"name": "b", "hostPath": {"path": "/"}}]),
        ("spec.initContainers", [privileged]),
        ("spec.ephemeralContainers", [privileged]),
        ("spec.securityContext.sysctls", [{"name": "kernel.msgmax", "value": "1"}]),
        ("spec.securityContext.seccompProfile.type", "Unconfined"),
        ("spec.containers.0.ports", [{"containerPort": 1, "hostPort": 1}]),
        ("spec.containers.0.livenessProbe.httpGet.host", "127.0.0.1"),
        (f"{security}.privileged", True),
        (f"{security}.capabilities.add", ["CHOWN", "SYS_ADMIN"]),
        (f"{security}.procMount", "Unmasked"),
        (f"{security}.seLinuxOptions.type", "spc_t"),
        ("metadata.annotations", unconfined),
    ]
    with Site(control_plane(), TENANTS, files=TOKENS) as site:
        plain, trusted = site.client(TOKENS["plain"]), site.client(TOKENS["host"])
        for number, (path, value) in enumerate(reaches):
            body = site.registration(changed(unschedulable(), path, value))
            message = plain.refused(403, "PUT", "/v1/apps/a", body, "host_access")
            contains(message, path.rsplit(".", 1)[1])
            trusted.put(f"/v1/apps/trusted-{number}", body)
        mild = {"privileged": False, "capabilities": {"add": ["CHOWN"], "drop": ["ALL"]}}
        plain.put("/v1/apps/a", site.registration(changed(unschedulable(), security, mild)))


@test
def a_star_leaves_out_dampers_own_namespace():
    with Site(control_plane(), TENANTS, 'namespace = "damper"', files=TOKENS) as site:
        body = site.registration(unschedulable(), namespace="damper")
        site.client(TOKENS["plain"]).refused(403, "PUT", "/v1/apps/a", body, "Damper's own")


@test
def a_template_that_the_api_server_refuses_is_explained_without_its_values():
    template = changed(unschedulable(), "spec.hostname", 'hunter2": hunter2')
    template["spec"]["containers"][0]["env"] = [{"name": "PASSWORD", "value": "hunter2"}]
    with Site(control_plane()) as site:
        site.launch("a", 1, template)
        contains(site.wait_error("a", "spec.hostname: Invalid value"), "RFC 1123")
        paths = ["/v1/apps/a", "/v1/apps/a/explain", "/v1/apps/a/executors"]
        assert "hunter2" not in json.dumps([site.get(path) for path in paths]) + site.log()


@test
def a_pending_pod_shows_the_schedulers_reason_and_times_out():
    with Site(control_plane()) as site:
        site.launch("a", 1)
        site.wait_executor("a", 1, state="launching", reason="Unschedulable: no nodes available")
        contains(json.dumps(site.get("/v1/apps/a/explain")), "no nodes available")
        site.configure('launch_timeout = "2s"')
        site.reload()
        site.launch("b", 1)
        contains(site.wait_error("b", "no nodes available"), "launch_timeout")
        wait_for("the removal", lambda: "1" not in site.pods("b"))


def make_quota(site, hard):
    quotas = f"/api/v1/namespaces/{site.namespace}/resourcequotas"
    site.cluster.create(quotas, {"metadata": {"name": "limit"}, "spec": {"hard": hard}})
    wait_for("the quota", lambda: site.cluster.get(f"{quotas}/limit")["status"].get("used"))
    return f"{quotas}/limit"


@test
def a_resource_quota_is_shown_and_outlived():
    with Site(control_plane()) as site:
        quota = make_quota(site, {"pods": "5"})
        site.launch("a", 10)
        site.wait_error("a", "exceeded quota: limit")
        first = site.wait_pods("a", 5)
        site.cluster.patch(quota, {"spec": {"hard": {"pods": "10"}}})
        assert set(first) < set(site.wait_pods("a", 10))
        site.wait_app("a", live=10, granted=10)


def land_then(status):
    def fault(request):
        request.land()
        request.answer(status) if status else request.stall()

    return fault


@test
def a_create_that_fails_or_loses_its_answer_makes_one_pod():
    quota = status_body(403, "Forbidden", "exceeded quota")
    faults = {
        "error": [lambda request: request.answer(500)] * 6,
        "conflict": [lambda request: request.answer(409)],
        "throttled": [lambda request: request.answer(429, b"slow down")],
        "garbled": [lambda request: request.answer(201, b"<html>")],
        "landed-error": [land_then(500)],
        "landed-conflict": [land_then(409)],
        "landed-timeout": [land_then(None)],
        "landed-cut": [lambda request: request.land()],
        "landed-then-refused": [land_then(500), lambda request: request.answer(403, quota)],
    }
    with Site(control_plane(), kubernetes='request_timeout = "2s"') as site:
        silence_watch(site)  # so that each pod must be found by its name
        for app, steps in faults.items():

            def creates_for_app(request, app=app):
                return creates_pod(request) and request.json["metadata"]["name"] == f"{app}-exec-1"

            for step in steps:
                site.proxy.on(creates_for_app, step, times=1)
            site.launch(app, 1)
        for app in faults:
            wait_for(app, lambda app=app: "chedul" in site.executor(app, 1)["reason"])
            equal(list(site.pods(app)), ["1"])
            equal([executor["id"] for executor in site.executors(app)], ["1"])
            equal(counts(site.app(app))["last_error"], None)


@test
def a_cancelled_create_stays_charged_while_it_may_land_and_is_removed_if_it_lands_later():
    with Site(control_plane(), 'capacity = { cpu = "10m" }', 'request_timeout = "2s"') as site:
        gate = site.proxy.on(creates_pod, Gate(lambda request: request.land()), times=1)
        site.launch("a", 1)
        gate.wait_held()
        site.proxy.on(creates_pod, lambda request: request.answer(503))
        site.demand("a", 0)
        equal(counts(site.launch("b", 1))["granted"], 0)
        site.wait_app("b", granted=1)
        assert site.proxy.seen(lambda r: r.route.endswith("/a-exec-1") and r.status == 404)
        site.proxy.mend()
        gate.open()
        wait_for("the late pod's removal", lambda: site.proxy.seen(deletes_pod))
        site.wait_pods("a", 0)
        site.wait_pods("b", 1)


@test
def a_pod_of_somebody_else_under_the_name_is_left_alone():
    with Site(control_plane()) as site:
        site.create_pod("a-exec-1", unschedulable())
        site.launch("a", 1)
        site.wait_pods("a", [2])
        site.wait_executor("a", 1, state="gone", reason="another pod is named a-exec-1")
        site.finish("a")
        site.wait_app("a", live=0)
        equal([pod["metadata"]["name"] for pod in site.cluster.pods(site.namespace)], ["a-exec-1"])


@test
def a_cancel_names_the_uid_and_version_and_a_removal_the_uid():
    with Site(control_plane()) as site:
        site.launch("a", 2)
        for id in (1, 2):
            site.wait_executor("a", id, reason="Unschedulable")
        first, second = (site.pods("a")[id]["metadata"] for id in "12")
        site.demand("a", 1)
        site.wait_app("a", live=1)
        site.finish("a")
        site.wait_app("a", live=0)
        cancel, removal = (r.json["preconditions"] for r in site.proxy.seen(deletes_pod))
        equal(cancel, {"uid": second["uid"], "resourceVersion": second["resourceVersion"]})
        equal(removal, {"uid": first["uid"]})


@test
def a_pod_stays_charged_without_its_labels_and_a_double_is_removed():
    with Site(control_plane()) as site:
        site.launch("a", 1)
        labels = site.wait_pods("a", 1)["1"]["metadata"]["labels"]
        site.wait_executor("a", 1, reason="Unschedulable")
        site.create_pod("double", unschedulable(), labels)
        wait_for("the double's removal", lambda: not site.cluster.get(f"{site.pods_path}/double"))

        site.cluster.patch(f"{site.pods_path}/a-exec-1", {"metadata": {"labels": None}})
        reads = lambda: site.proxy.seen(lambda r: r.route.endswith("/a-exec-1") and r.status)  # noqa: E731
        wait_for("a read by name", reads)
        equal([(e["id"], e["state"]) for e in site.executors("a")], [("1", "launching")])
        site.finish("a")
        site.wait_app("a", live=0)
        equal(site.cluster.pods(site.namespace), [])


@test
def a_404_that_is_not_the_api_servers_frees_no_room():
    def names_the_pod(request):
        return request.route.endswith("/a-exec-1")

    with Site(control_plane()) as site:
        site.launch("a", 1)
        site.wait_executor("a", 1, reason="Unschedulable")
        site.proxy.on(names_the_pod, lambda request: request.answer(404, b"no route"))
        site.finish("a")
        wait_for("a delete and two reads", lambda: len(site.proxy.seen(names_the_pod)) >= 3)
        equal(counts(site.app("a"))["live"], 1)
        site.proxy.mend()
        site.wait_app("a", live=0)
        equal(site.pods("a"), {})


@test
def an_ended_pod_of_another_namespace_is_not_taken_for_a_new_executor():
    with Site(control_plane()) as site:
        site.launch("a", 1)
        labels = site.wait_pods("a", 1)["1"]["metadata"]["labels"] | {"damper.dev/app": "b"}
        site.stop()
        other = site.cluster.namespace()
        account = {"kind": "ServiceAccount", "name": "damper", "namespace": site.namespace}
        grant(site.cluster, other, account)
        pods = f"/api/v1/namespaces/{other}/pods"
        site.cluster.create(pods, unschedulable() | {"metadata": {"name": "old", "labels": labels}})
        site.cluster.patch(f"{pods}/old/status", {"status": {"phase": "Succeeded"}})
        site.edit_config("namespaces = {", f'namespaces = {{ "{other}",')
        site.start()
        site.launch("b", 1)
        site.wait_pods("b", [1])


@test
def only_the_granted_pods_ever_exist_and_a_steady_state_writes_nothing():
    config = 'capacity = { cpu = "500m" }, tick = "100ms"'
    with Site(control_plane(), config, 'watch_timeout = "1s"') as site:
        site.launch("other", 20)
        site.wait_pods("other", 20)
        site.configure(config + ', policies = { "./protect.lua" }')
        site.write("protect.lua", "return { rank = function() return { protect = true } end }")
        site.reload()
        equal(counts(site.launch("a", 1000))["granted"], 30)
        site.wait_pods("a", range(1, 31))
        equal(len(site.proxy.seen(creates_pod)), 50)

        site.finish("other")
        site.wait_pods("a", range(1, 51))
        site.wait_pods("other", 0)
        writes, version = len(site.proxy.seen(is_write)), site.app("a")["version"]
        watches = len(site.proxy.seen(is_watch))
        site.demand("a", 1000)
        wait_for("two more watches", lambda: len(site.proxy.seen(is_watch)) >= watches + 2)
        equal((len(site.proxy.seen(is_write)), site.app("a")["version"]), (writes, version))
        equal(len(site.proxy.seen(creates_pod)), 70)


@test
def room_for_a_slow_launch_is_kept_also_across_a_restart():
    with Site(control_plane(), 'capacity = { cpu = "10m" }') as site:
        gate = site.proxy.on(creates_pod, Gate(lambda request: request.land()))
        site.launch("a", 1)
        gate.wait_held()
        equal(counts(site.launch("b", 1))["granted"], 0)
        site.restart(kill=True)
        gate.wait_held(2)
        equal([counts(site.app(app))["granted"] for app in "ab"], [1, 0])
        gate.open()
        site.wait_executor("a", 1, reason="Unschedulable")
        equal((list(site.pods("a")), site.pods("b")), (["1"], {}))


@test
def a_holds_delayed_deletes_spare_what_the_resume_launched():
    with Site(control_plane()) as site:
        site.launch("a", 2)
        for id in (1, 2):
            site.wait_executor("a", id, reason="Unschedulable")
        gate = site.proxy.on(deletes_pod, Gate())
        equal(counts(site.hold("a"))["target"], 0)
        gate.wait_held(2)
        equal(counts(site.resume("a"))["target"], 2)
        site.wait_pods("a", [1, 2, 3, 4])
        gate.open()
        site.wait_pods("a", [3, 4])
        site.wait_app("a", state="running", target=2, live=2, draining=0)


@test
def a_create_that_lands_during_a_hold_is_removed_and_a_queued_one_is_dropped():
    with Site(control_plane(), kubernetes="parallel_requests = 1") as site:
        gate = site.proxy.on(creates_pod, Gate(), times=1)
        site.launch("a", 2)
        gate.wait_held()
        site.hold("a")
        gate.open()
        site.wait_app("a", state="held", live=0)
        equal((site.pods("a"), len(site.proxy.seen(creates_pod))), ({}, 1))
        site.resume("a")
        site.wait_pods("a", [3, 4])


@test
def a_start_removes_its_own_strays_and_no_other_instances_pods():
    with Site(control_plane()) as site:
        site.launch("a", 1)
        kept = site.wait_pods("a", 1)["1"]["metadata"]
        site.kill()
        site.create_pod("stray", unschedulable(), kept["labels"] | {"damper.dev/app": "nobody"})
        site.create_pod("theirs", unschedulable(), kept["labels"] | {"damper.dev/instance": "b"})
        site.start()
        wait_for("the stray's removal", lambda: not site.cluster.get(f"{site.pods_path}/stray"))
        names = [pod["metadata"]["name"] for pod in site.cluster.pods(site.namespace)]
        equal((names, len(site.proxy.seen(creates_pod))), (["a-exec-1", "theirs"], 1))


@test
def a_driver_that_is_gone_or_replaced_finishes_its_app_but_an_unreadable_one_does_not():
    with Site(control_plane()) as site:
        uid = site.create_pod("driver", unschedulable())["metadata"]["uid"]
        site.launch("absent", 0, driver={"pod": "absent", "uid": uid})
        site.launch("replaced", 0, driver={"pod": "driver", "uid": "an-older-one"})
        for app in ("absent", "replaced"):
            contains(site.wait_app(app, state="finished")["reason"], "was deleted")

        def reads_driver(request):
            return request.route.endswith("/driver") and request.status == 404

        site.proxy.on(lambda r: r.route.endswith("/driver"), lambda r: r.answer(404, b"no route"))
        site.launch("a", 0, driver={"pod": "driver", "uid": uid})
        wait_for("two failed reads", lambda: len(site.proxy.seen(reads_driver)) >= 2)
        equal(site.app("a")["state"], "running")
        site.proxy.mend()
        site.stop()
        site.cluster.delete(f"{site.pods_path}/driver")
        site.start()
        site.wait_app("a", state="finished")


main()
