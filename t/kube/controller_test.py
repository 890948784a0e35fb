"""The deployment and statefulset allocators, with real controllers and a real kubelet."""

from lib.cluster import main_on_node, node, runnable
from lib.kube_proxy import Gate, is_watch, is_write, patches_pod
from lib.kube_site import Site
from lib.server import counts
from lib.tap import contains, equal, test, wait_for


def test_both(case):
    for allocator in ("deployment", "statefulset"):

        def run(allocator=allocator):
            with Site(node(), allocator=allocator) as site:
                case(site)

        run.__name__ = f"{allocator}_{case.__name__}"
        test(run)


def executor_pod(script="exec sleep 3600"):
    pod = runnable(f'echo "EXECID $SPARK_EXECUTOR_ID"; {script}')
    pod["metadata"] = {"name": "job-exec-EXECID", "labels": {"spark-exec-id": "EXECID"}}
    pod["spec"]["hostname"] = "job-exec-EXECID"
    pod["spec"]["containers"][0]["env"] = [{"name": "SPARK_EXECUTOR_ID", "value": "EXECID"}]
    return pod


def controllers_path(site):
    return f"/apis/apps/v1/namespaces/{site.namespace}/{site.allocator}s"


def controllers(site):
    return site.cluster.get(controllers_path(site))["items"]


def wait_replicas(site, count):
    def settled():
        (controller,) = controllers(site)
        return controller["spec"]["replicas"] == count == len(site.cluster.pods(site.namespace))

    wait_for(f"{count} replicas", settled)


def uids(site):
    return {id: pod["metadata"]["uid"] for id, pod in site.pods("a").items()}


def start(site, count):
    site.launch("a", count, executor_pod())
    site.wait_app("a", running=count)


@test_both
def gives_ids_removes_just_the_released_and_cleans_up(site):
    start(site, 3)
    pods = site.wait_pods("a", [1, 2, 3])
    for id, pod in pods.items():
        equal(pod["metadata"]["labels"]["spark-exec-id"], id)
        logs = ["logs", f"--namespace={site.namespace}", pod["metadata"]["name"]]
        equal(wait_for("a log", lambda logs=logs: site.cluster.kubectl(*logs)), f"{id} {id}\n")

    # The first by name is the last that either controller would choose.
    released = min(pods, key=lambda id: pods[id]["metadata"]["name"])
    kept = {id: uid for id, uid in uids(site).items() if id != released}
    equal(counts(site.demand("a", 2))["running"], 3)
    site.release("a", [released])
    site.wait_app("a", live=2)
    wait_replicas(site, 2 if site.allocator == "deployment" else 3)
    equal(uids(site), kept)
    equal(sum("nodeName" in pod["spec"] for pod in site.cluster.pods(site.namespace)), 2)

    site.restart(kill=True)
    site.demand("a", 3)
    site.wait_app("a", running=3)
    wait_replicas(site, 3)
    equal(uids(site), kept | {"4": uids(site)["4"]})

    site.finish("a")
    site.wait_app("a", live=0)
    wait_for("the clean-up", lambda: not controllers(site) + site.cluster.pods(site.namespace))


@test_both
def refuses_a_graceful_hold_and_a_resize_and_touches_nothing(site):
    start(site, 1)
    writes, generation = site.proxy.seen(is_write), controllers(site)[0]["metadata"]["generation"]
    site.refused(422, "POST", "/v1/apps/a/hold", {}, site.allocator)
    site.refused(422, "POST", "/v1/apps/a/executors/1/resize", {"memory": "1Gi"}, "only direct")

    # A restart would also carry out anything that had been stored. The controllers' listing comes
    # after the pods', which must not make the controller look missing.
    site.stop()
    earlier = len(site.proxy.requests)

    def has_listed_pods():
        """Their watch begins once the server has read the listing."""
        return any(is_watch(r) and r.route == site.pods_path for r in site.proxy.requests[earlier:])

    listing = site.proxy.on(lambda r: r.route == controllers_path(site), Gate(), times=1)
    site.start(until="/healthz")
    listing.wait_held()
    wait_for("the pods' listing", has_listed_pods)
    listing.open()
    wait_for("readiness", lambda: site.request("GET", "/readyz").status == 200)
    site.demand("a", 2)
    site.wait_app("a", state="running", holds=[], running=2)
    equal(controllers(site)[0]["metadata"]["generation"], generation + 1)
    later = [(r.command, r.route.split("/")[-2]) for r in site.proxy.seen(is_write)[len(writes) :]]
    equal(later, [("PATCH", f"{site.allocator}s"), ("PATCH", "pods")])


@test_both
def is_evicted_for_a_guarantee_and_emptied_by_a_forced_hold(site):
    def set_drain_timeout(timeout):
        queues = 'queues = { owner = { guaranteed = { cpu = "20m" } }, guest = {} }'
        site.configure(f'capacity = {{ cpu = "40m" }}, drain_timeout = "{timeout}", {queues}')
        site.reload()

    def placed():
        pods = site.cluster.pods(site.namespace, "damper.dev/app=a")
        return {pod["metadata"]["uid"] for pod in pods if "schedulingGates" not in pod["spec"]}

    set_drain_timeout("1h")
    site.launch("a", 4, executor_pod(), queue="guest")
    site.wait_app("a", running=4)
    before, pods = uids(site), site.pods("a")
    # The first by name is the last that either controller would choose.
    idle = min(pods, key=lambda id: pods[id]["metadata"]["name"])
    site.report("a", pods, idle=False)
    site.report("a", [idle], idle=True)

    site.launch("b", 2, executor_pod(), queue="owner")
    site.wait_app("b", running=1)
    (busy,) = site.wait_app("a", live=3)["drain"]
    assert site.executor("a", busy)["deadline"]
    equal(placed(), {uid for id, uid in before.items() if id != idle})
    site.report("a", [busy], idle=True)
    site.wait_app("b", running=2)
    site.wait_app("a", running=2, live=2, last_error=None)
    equal(placed(), {uid for id, uid in before.items() if id not in (idle, busy)})

    set_drain_timeout("500ms")
    site.hold("a", force=True)
    site.wait_app("a", state="held", live=0, last_error=None)
    wait_for("no pod", lambda: not site.cluster.pods(site.namespace, "damper.dev/app=a"))
    equal([each["taken_by"] for each in site.executors("a")], [None] * 4)
    site.resume("a")
    site.wait_app("a", running=2)


@test_both
def cannot_be_scaled_past_the_grant_and_replaces_an_exited_executor(site):
    site.launch("a", 1, executor_pod("[ EXECID != 1 ] || exit 3; exec sleep 3600"))
    site.wait_executor("a", 1, state="gone", reason="container main exited with code 3")
    # A slow controller may still act on the lower count, and cost executor 2 its pod.
    site.wait_app("a", running=1)
    (heir,) = [int(e["id"]) for e in site.executors("a") if e["state"] == "running"]
    site.wait_pods("a", [heir])
    kept = uids(site)

    site.stop()
    path = f"{controllers_path(site)}/{controllers(site)[0]['metadata']['name']}"
    site.cluster.patch(path, {"spec": {"replicas": 4}})
    wait_replicas(site, 4)
    equal(sum("schedulingGates" in pod["spec"] for pod in site.cluster.pods(site.namespace)), 3)
    site.start()
    wait_for("fewer replicas", lambda: controllers(site)[0]["spec"]["replicas"] <= 2)
    equal(uids(site), kept)


@test_both
def sends_pods_to_their_pool_and_rolls_none_when_its_nodes_change(site):
    def set_nodes(label, value):
        toleration = '{ key = "spot", operator = "Exists" }'
        nodes = f'nodes = {{ ["{label}"] = "{value}" }}'
        site.configure(f"pools = {{ spot = {{ {nodes}, tolerations = {{ {toleration} }} }} }}")
        site.reload()

    set_nodes("kubernetes.io/os", "linux")
    start(site, 1)
    kept, template = uids(site), controllers(site)[0]["spec"]["template"]
    set_nodes("kind", "cheap")
    site.demand("a", 2)
    pods = site.wait_pods("a", [1, 2])
    equal(pods["1"]["spec"]["nodeSelector"], {"kubernetes.io/os": "linux"})
    equal(pods["2"]["spec"]["nodeSelector"], {"kind": "cheap"})
    equal([pod["spec"]["tolerations"][-1]["key"] for pod in pods.values()], ["spot", "spot"])
    site.wait_executor("a", 2, reason="didn't match Pod's node affinity/selector")
    equal([uids(site)["1"], controllers(site)[0]["spec"]["template"]], [kept["1"], template])


@test
def a_binding_whose_answer_is_lost_gives_one_pod_the_id():
    with Site(node(), allocator="deployment") as site:
        site.proxy.on(patches_pod, lambda request: request.answer(500), times=5)
        site.proxy.on(patches_pod, lambda request: request.land(), times=2)
        start(site, 2)
        site.wait_pods("a", [1, 2])
        wait_replicas(site, 2)


@test
def a_deployments_failure_is_shown_and_a_deleted_one_is_made_again():
    with Site(node(), allocator="deployment") as site:
        template = executor_pod()
        template["spec"]["serviceAccountName"] = "late"
        site.launch("a", 1, template)
        site.wait_executor("a", 1, reason='serviceaccount "late" not found')
        site.cluster.account_token(site.namespace, "late")
        site.wait_app("a", running=1)
        site.cluster.delete(controllers_path(site))
        site.wait_executor("a", 1, state="gone")
        site.wait_app("a", running=1)


@test
def templates_that_a_controller_cannot_serve_are_refused():
    claims, timed, invalid = executor_pod(), executor_pod(), executor_pod()
    claims["spec"]["volumes"] = [{"name": "v", "persistentVolumeClaim": {"claimName": "v-EXECID"}}]
    timed["spec"]["activeDeadlineSeconds"] = 60
    invalid["spec"]["dnsPolicy"] = "hunter2"
    with Site(node(), allocator="statefulset") as site:
        for template, field in ((claims, "volumes.0.persistentVolumeClaim"), (timed, "activeDead")):
            contains(site.refused(422, "PUT", "/v1/apps/a", site.registration(template)), field)
        site.launch("a", 1, invalid)
        assert "hunter2" not in site.wait_error("a", "dnsPolicy") + site.log()


main_on_node()
