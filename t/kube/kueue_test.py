"""Queues that take their quota from the real Kueue. No pod runs: a test plays the driver."""

import json

from lib.chart import Site, condition
from lib.cluster import control_plane, runnable, use_own_control_plane
from lib.kube_site import set_default_cpu, with_sidecar
from lib.kueue import API, API_VERSION, Quota, start_kueue
from lib.server import counts
from lib.tap import contains, equal, main, test, wait_for


def prepare(keys="", **cores):
    site = Site(control_plane(), "kueue")
    start_kueue(site.cluster)
    quota = Quota(site.cluster, site.namespace, **cores)
    return (
        site,
        quota,
        f"queues = {{ default = {{ kueue = {{ local_queue = 'spark', {keys} }} }} }},",
    )


def by_executor(pods):
    return {pod["metadata"]["labels"]["damper.dev/executor"]: pod for pod in pods}


def run(site, server, app, count):
    """Waits for that many pods, and reports them running."""
    pods = by_executor(site.await_pods(count, app))
    server.report(app, pods)
    return pods


def asked(quota):
    return sorted(workload["spec"]["podSets"][0]["count"] for workload in quota.workloads())


@test
def quota_30_and_demand_100_give_30_pods_which_grow_and_shrink_with_it():
    site, quota, config = prepare(spot=30)
    with site.server(config) as server:
        site.register(server, "a")
        server.demand("a", 100)
        pods = run(site, server, "a", 30)
        wait_for("the rest to wait", lambda: asked(quota) == [70, 100])
        wait_for("the reason", lambda: "insufficient" in counts(server.app("a"))["reason"])
        equal((counts(server.app("a"))["granted"], sorted(map(int, pods))), (30, [*range(1, 31)]))
        for pod in pods.values():
            equal(pod["spec"]["nodeSelector"], {"pool": "spot"})
            equal([t["value"] for t in pod["spec"]["tolerations"] if t["key"] == "pool"], ["spot"])
        wait_for("PodsReady", lambda: any(condition(w, "PodsReady") for w in quota.workloads()))

        quota.resize(spot=50)
        equal(sorted(map(int, run(site, server, "a", 50))), [*range(1, 51)])
        server.demand("a", 60)
        wait_for("the pending one to be edited", lambda: asked(quota) == [10, 70, 100])

        server.demand("a", 10)
        wait_for("the pending one to go", lambda: asked(quota) == [70, 100])
        quota.await_used(spot="50")  # they still run
        server.release("a", range(1, 6))
        quota.await_used(spot="45")
        server.release("a", range(16, 51))
        quota.await_used(spot="10")
        wait_for("the empty one to go", lambda: asked(quota) == [100])
        server.finish("a")
        quota.await_used()
        equal(quota.workloads(), [])


@test
def a_pool_decides_the_flavor_and_a_changed_one_is_asked_for_anew():
    def pool(flavor):
        tolerations = 'tolerations = { { key = "own", operator = "Exists", value = "" } }'
        return f'pools = {{ main = {{ nodes = {{ pool = "{flavor}" }}, {tolerations} }} }},'

    site, quota, config = prepare(spot=5, steady=2)
    with site.server(pool("steady") + config) as server:
        site.register(server, "a")
        server.demand("a", 3)
        before = run(site, server, "a", 2)
        wait_for("the third to wait", lambda: asked(quota) == [1, 3])
        quota.await_used(steady="2")

        server.edit_config(pool("steady"), pool("spot"))
        server.reload()
        pods = run(site, server, "a", 3)
        quota.await_used(spot="1", steady="2")
        equal([sorted(pods), server.app("a")["drain"]], [[*sorted(before), "3"], []])
        equal(pods["3"]["spec"]["nodeSelector"], {"pool": "spot"})
        equal([t["key"] for t in pods["3"]["spec"]["tolerations"]][:2], ["own", "pool"])


@test
def a_preempted_workload_is_drained_and_only_then_let_go():
    site, quota, config = prepare("increment = 2", spot=4)
    with site.server(config) as server:
        site.register(server, "a")
        server.demand("a", 4)
        pods = run(site, server, "a", 4)
        quota.await_used(spot="4")
        job = quota.submit_job("urgent", runnable(cpu="2"), priority=100)
        drain = wait_for("the drain", lambda: server.app("a")["drain"])
        (evicted,) = [w for w in quota.workloads() if condition(w, "Evicted")]
        name = evicted["metadata"]["name"]
        its = [n for n, p in pods.items() if p["metadata"]["labels"]["damper.dev/workload"] == name]
        equal((sorted(drain), len(drain)), (sorted(its), 2))

        server.restart(kill=True)
        server.release("a", drain[:1])
        site.await_pods(3)
        equal((site.cluster.get(job)["spec"]["suspend"], quota.used()), (True, {"spot": "4"}))
        server.release("a", drain[1:])
        wait_for("the Job to start", lambda: not site.cluster.get(job)["spec"]["suspend"])
        equal(counts(server.app("a"))["granted"], 2)

        site.cluster.delete(job, {"propagationPolicy": "Background"})
        site.await_pods(4)


@test
def each_pod_goes_to_its_own_flavor_and_a_lost_workload_takes_only_its_own():
    site, quota, config = prepare("increment = 2", spot=2, steady=2)
    with site.server(config + "drain_timeout = '200ms'", store="sqlite") as server:
        site.register(server, "a", features={})
        server.demand("a", 4)
        pods = run(site, server, "a", 4)
        pools = {n: pod["spec"]["nodeSelector"]["pool"] for n, pod in pods.items()}
        equal(pools, {"1": "spot", "2": "spot", "3": "steady", "4": "steady"})

        server.kill()
        lost = pods["1"]["metadata"]["labels"]["damper.dev/workload"]
        quota.resize(spot=0, steady=2)
        site.cluster.delete(f"{quota.workloads_path}/{lost}")
        server.start()
        equal(sorted(by_executor(site.await_pods(2))), ["3", "4"])
        quota.await_used(steady="2")


@test
def a_restart_keeps_what_is_used_and_leaks_nothing():
    site, quota, config = prepare(spot=6)
    with site.server(config) as server:
        site.declare("stays", executors=2)
        site.declare("goes", executors=3)
        site.await_pods(5)
        quota.await_used(spot="5")
        pods = [pod["metadata"]["uid"] for pod in site.pods("stays")]
        (kept,) = [w for w in quota.workloads() if w["metadata"]["name"].startswith("stays")]

        server.kill()
        site.cluster.delete(f"{site.objects}/goes")
        twin = {key: kept[key] for key in ("apiVersion", "kind", "spec")}
        for app in ("stays", "unknown"):  # as if a create had been repeated, or an app forgotten
            labels = kept["metadata"]["labels"] | {"damper.dev/app": app}
            metadata = {"name": f"twin-{app}", "labels": labels}
            site.cluster.create(quota.workloads_path, twin | {"metadata": metadata})
        server.start()
        wait_for("one Workload", lambda: len(quota.workloads()) == 1)
        quota.await_used(spot="2")
        equal([w["metadata"]["name"] for w in quota.workloads()], [kept["metadata"]["name"]])
        equal([pod["metadata"]["uid"] for pod in site.pods()], pods)


@test
def a_min_is_admitted_whole_a_hold_gives_back_and_no_secret_reaches_kueue():
    site, quota, config = prepare(spot=2)
    template = runnable(cpu="1")
    template["spec"]["containers"][0]["env"] = [{"name": "KEY", "value": "hunter2"}]
    with site.server(config) as server:
        site.register(server, "a", profiles={"0": {"template": template, "min": 3}})
        server.demand("a", 5)
        wait_for("the reason", lambda: "insufficient" in counts(server.app("a"))["reason"])
        equal((quota.used(), site.pods()), ({}, []))
        assert "hunter2" not in json.dumps(quota.workloads())
        quota.resize(spot=3)
        site.await_pods(3)
        server.hold("a")
        wait_for("the Workloads to go", lambda: not quota.workloads())
        server.resume("a")
        site.await_pods(3)


@test
def an_admission_check_is_quoted_and_one_started_pod_makes_the_workload_ready():
    site, quota, config = prepare(spot=2)
    name, cluster = site.namespace, site.cluster
    check = {"apiVersion": API_VERSION, "kind": "AdmissionCheck", "metadata": {"name": name}}
    cluster.create(f"{API}/admissionchecks", check | {"spec": {"controllerName": "test/check"}})
    now = {"lastTransitionTime": "2026-01-01T00:00:00Z"}
    active = {"type": "Active", "status": "True", "reason": "Test", "message": ""} | now
    cluster.patch(f"{API}/admissionchecks/{name}/status", {"status": {"conditions": [active]}})
    strategy = {"admissionChecks": [{"name": name}]}
    cluster.patch(quota.path, {"spec": {"admissionChecksStrategy": strategy}})
    with site.server(config) as server:
        site.register(server, "a")
        server.demand("a", 2)
        quota.await_used(spot="2")
        (workload,) = quota.workloads()
        path = f"{quota.workloads_path}/{workload['metadata']['name']}"

        # A ProvisioningRequest needs this object, which the API server refuses without an image.
        made = {
            "metadata": {"name": "made"},
            "template": workload["spec"]["podSets"][0]["template"],
        }
        cluster.create(f"/api/v1/namespaces/{name}/podtemplates", made)

        def answer(state, message):
            checks = [{"name": name, "state": state, "message": message} | now]
            cluster.patch(f"{path}/status", {"status": {"admissionChecks": checks}})

        answer("Pending", "waiting for two nodes")
        quote = f"admission check {name} is Pending: waiting for two nodes"
        wait_for("the quote", lambda: quote in json.dumps(server.get("/v1/apps/a/explain")))
        equal(server.executors("a"), [])  # so no launch can time out while it waits
        answer("Ready", "")
        site.await_pods(2)
        assert not condition(cluster.get(path), "PodsReady")
        server.report("a", [1])
        wait_for("PodsReady", lambda: condition(cluster.get(path), "PodsReady"))
        equal(counts(server.app("a"))["launching"], 1)


@test
def direct_allocators_of_any_name_share_the_quota():
    site, quota, config = prepare(spot=3)
    with site.server(config, tenants=site.tenants().replace('"direct"', '"*"')) as server:
        server.stop()
        both = "one = { type = 'direct' }, two = { type = 'direct' }"
        server.edit_config("direct = {}", both)
        server.start()
        for app, allocator, count in [("a", "one", 2), ("b", "two", 1)]:
            site.register(server, app, allocator=allocator)
            server.demand(app, 2)
            for pod in site.await_pods(count, app):
                equal(pod["metadata"]["labels"]["damper.dev/allocator"], allocator)
        server.restart(kill=True)
        server.finish("a")
        equal(sorted(by_executor(site.await_pods(2, "b"))), ["1", "2"])
        quota.await_used(spot="2")


@test
def what_cannot_be_admitted_says_why():
    site, quota, config = prepare(spot=2)
    with site.server(config.replace("'spark'", "'typo'")) as server:
        site.register(server, "a")
        server.demand("a", 1)
        wait_for("the reason", lambda: "typo doesn't exist" in counts(server.app("a"))["reason"])
        server.register("b")
        server.demand("b", 1)
        wait_for("the reason", lambda: "only the direct" in counts(server.app("b"))["reason"])

        server.edit_config("'typo'", "'spark'")
        server.reload()
        quota.await_used(spot="1")
        server.edit_config(config, "")
        server.reload()
        quota.await_used()
        server.wait_app("b", granted=1)

    unentitled = Site(control_plane())
    with unentitled.server(config) as server:
        unentitled.register(server, "a")
        server.demand("a", 1)
        reason = server.wait_app("a", state="suspended")["reason"]
        contains(reason, "Kueue cannot be read")
        contains(reason, "forbidden")
        everything = {"kind": "ClusterRole", "name": "cluster-admin"}
        account = {"kind": "ServiceAccount", "name": "damper", "namespace": unentitled.own}
        binding = {"metadata": {"name": "late"}, "roleRef": everything, "subjects": [account]}
        site.cluster.create("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", binding)
        Quota(site.cluster, unentitled.namespace, spot=1)
        unentitled.await_pods(1)


@test
def a_workload_asks_for_what_the_pods_really_take():
    site, quota, config = prepare(spot=7)
    set_default_cpu(site.cluster, site.namespace, "2")
    with site.server(config) as server:
        site.register(server, "a", with_sidecar(runnable(cpu="1")))
        server.demand("a", 5)
        quota.await_used(spot="6")
        site.await_pods(2)
        server.wait_app("a", granted=2, live=2)


use_own_control_plane()  # Kueue's webhooks serve every namespace
main()
