"""The ledger charges pods as they really are, until they really end. All with the chart's rights.
No node runs these pods; the tests write their status as a kubelet would."""

import time

from lib.cluster import control_plane
from lib.kube_proxy import creates_pod, patches_pod, tries_pod
from lib.kube_site import ChartSite, set_default_cpu, unschedulable, with_sidecar
from lib.kube_webhook import HOOK, adding, webhook
from lib.server import counts
from lib.tap import contains, equal, main, test, wait_for

LIMITS = "/spec/containers/0/resources/limits/nvidia.com~1"
TIME = "%Y-%m-%dT%H:%M:%SZ"
CLAIMS = [{"name": "gpu", "resourceClaimName": "gpu"}]


def used(site, resource):
    return site.get("/v1/queues")["queues"][0]["used"].get(resource, 0)


def let_through(site):
    """How many pods Damper has ever created or let past the gate."""

    def opens(request):
        return patches_pod(request) and request.status == 200

    return len(site.proxy.seen(creates_pod) + site.proxy.seen(opens))


def set_status(site, name, phase, **states):
    usual = {"image": "none", "imageID": "", "ready": False, "restartCount": 0}
    statuses = [usual | {"name": key, "state": state} for key, state in states.items()]
    status = {"phase": phase, "containerStatuses": statuses}
    site.cluster.patch(f"{site.pods_path}/{name}/status", {"status": status})


@test
def what_a_limit_range_adds_counts_from_the_first_launch_under_every_allocator():
    for allocator in ("direct", "deployment", "statefulset"):
        with ChartSite(control_plane(), "capacity = { cpu = 4 }", allocator=allocator) as site:
            set_default_cpu(site.cluster, site.namespace, "1")
            site.launch("a", 4, with_sidecar(unschedulable(cpu="1")))
            site.wait_pods("a", 2)
            site.wait_app("a", granted=2, live=2)
            equal((used(site, "cpu"), let_through(site)), (4, 2))
            equal(len(site.proxy.seen(tries_pod)), allocator == "direct")
            site.restart(kill=True)
            equal((used(site, "cpu"), counts(site.app("a"))["granted"]), (4, 2))


@test
def a_gpu_or_mig_slice_that_a_webhook_adds_keeps_to_the_limit():
    for resource, limit in (("gpu", 0), ("mig-1g.5gb", 2)):
        queues = f"queues = {{ default = {{ max = {{ gpu = {limit} }} }} }}"
        with ChartSite(control_plane(), "capacity = { gpu = 8 }, " + queues) as site:
            with webhook(site, adding({LIMITS + resource: "1"})):
                site.launch("a", 5)
                site.wait_app("a", granted=limit, live=limit)
                site.wait_pods("a", limit)
                equal((used(site, "gpu"), let_through(site)), (limit, limit))


@test
def any_quantity_that_the_api_server_prints_is_read():
    with ChartSite(control_plane()) as site:
        odd = {"cpu": "1500001n", "memory": "1.2Gi", "ephemeral-storage": "1500m"}
        with webhook(site, adding({"/spec/containers/0/resources": {"requests": odd}})):
            site.launch("a", 1)
            (container,) = site.wait_pods("a", 1)["1"]["spec"]["containers"]
        equal(container["resources"]["requests"]["memory"], "1288490188800m")
        equal((used(site, "cpu"), used(site, "memory")), (0.002, 1288490189))
        app = site.launch("b", 0, unschedulable(memory="1288490188800m"))
        equal(counts(app)["resources"]["memory"], 1288490189)


@test
def device_claims_are_refused_wherever_they_come_from():
    claiming = unschedulable()
    claiming["spec"]["resourceClaims"] = CLAIMS
    for allocator in ("direct", "deployment"):
        with ChartSite(control_plane(), allocator=allocator) as site:
            site.refused(422, "PUT", "/v1/apps/a", site.registration(claiming), "nvidia.com/gpu")
            with webhook(site, adding({"/spec/resourceClaims": CLAIMS})):
                site.launch("a", 2)
                site.wait_error("a", "resourceClaims")
                equal(let_through(site), 0)


@test
def uncounted_claims_lets_them_through_and_its_removal_spares_a_known_profile():
    claiming = unschedulable()
    claiming["spec"]["resourceClaims"] = CLAIMS
    with ChartSite(control_plane(), options="uncounted_claims = true") as site:
        site.launch("a", 1, claiming)
        site.wait_pods("a", [1])
        site.edit_config("uncounted_claims = true", "uncounted_claims = false")
        site.reload()
        site.refused(422, "PUT", "/v1/apps/b", site.registration(claiming), "nvidia.com/gpu")
        site.launch("a", 1, claiming)


def wait_stuck(site, app, why):
    def explained():
        text = str(site.get(f"/v1/apps/{app}/explain"))
        return "stuck" in text and text

    contains(wait_for(f"{app} to be stuck", explained), why)
    equal(counts(site.app(app))["live"], 1)


@test
def a_pod_that_will_not_go_is_named_with_the_way_out():
    with ChartSite(control_plane(), options='stop_timeout = "1s"') as site:
        site.launch("refused", 1)
        site.wait_pods("refused", 1)
        with webhook(site, lambda _: {"allowed": False, "status": {"message": "no"}}, "DELETE"):
            site.finish("refused")
            wait_stuck(site, "refused", HOOK)
        site.wait_app("refused", live=0)

        on_dead_node = unschedulable(grace=600)
        on_dead_node["spec"]["nodeName"] = "dead"
        for app in ("dead", "finalized"):
            site.launch(app, 1, on_dead_node)
            site.wait_pods(app, 1)
        path = f"{site.pods_path}/finalized-exec-1"
        site.cluster.patch(path, {"metadata": {"finalizers": ["example.com/keep"]}})
        site.finish("dead")
        site.finish("finalized")
        site.cluster.delete(path, {"gracePeriodSeconds": 0})
        wait_stuck(site, "dead", "Terminating on node dead")
        wait_stuck(site, "finalized", "example.com/keep")
        site.cluster.patch(path, {"metadata": {"finalizers": None}})
        site.wait_app("finalized", live=0)


@test
def the_drivers_container_ends_its_app_though_a_sidecar_lives():
    running, dead = {"running": {}}, {"terminated": {"exitCode": 1}}
    with ChartSite(control_plane()) as site:
        for app, name in (("usual", "spark-kubernetes-driver"), ("named", "main")):
            pod = with_sidecar(unschedulable())
            pod["spec"]["containers"][0]["name"] = name
            driver = {"pod": app, "uid": site.create_pod(app, pod)["metadata"]["uid"]}
            set_status(site, app, "Running", **{name: running, "sidecar": running})
            site.launch(f"{app}-side", 0, driver=driver | {"container": "sidecar"})
            site.launch(app, 0, driver=driver | ({"container": name} if app == "named" else {}))
            set_status(site, app, "Running", **{name: dead, "sidecar": running})
            contains(site.wait_app(app, state="finished")["reason"], "the driver's container")
        equal(site.app("usual-side")["state"], "running")


@test
def a_driver_that_is_deleted_in_the_foreground_gets_no_more_pods():
    with ChartSite(control_plane()) as site:
        uid = site.create_pod("driver", unschedulable())["metadata"]["uid"]
        path = f"{site.pods_path}/driver"
        site.cluster.patch(path, {"metadata": {"finalizers": ["example.com/slow"]}})
        site.launch("a", 3, driver={"pod": "driver", "uid": uid})
        site.wait_pods("a", 3)
        site.cluster.delete(path, {"propagationPolicy": "Foreground"})
        for id in (1, 2, 3):
            site.wait_executor("a", id, state="gone")
        site.wait_app("a", launching=3)
        site.launch("b", 1)  # any pod for those launches would have been made before this one
        site.wait_pods("b", 1)
        site.cluster.patch(path, {"metadata": {"finalizers": None}})
        site.wait_app("a", state="finished", live=0)
        equal(let_through(site), 4)


@test
def a_pod_that_ended_while_damper_was_away_ends_when_its_status_says():
    with ChartSite(control_plane()) as site:
        site.launch("a", 1)
        site.wait_pods("a", 1)
        set_status(site, "a-exec-1", "Running", main={"running": {}})
        site.wait_app("a", running=1)
        site.stop()
        second = int(time.time())
        finished = time.strftime(TIME, time.gmtime(second))
        end = {"terminated": {"exitCode": 0, "finishedAt": finished}}
        set_status(site, "a-exec-1", "Succeeded", main=end)
        wait_for("that second to be over", lambda: time.time() > second + 1.1)
        site.start()
        ended = site.wait_executor("a", 1, state="gone")["ended"]
        assert abs(ended - (second + 1)) < 0.05, (ended, second)


@test
def pods_that_started_while_damper_was_away_are_metered_from_when_their_status_says():
    bound = unschedulable(cpu="1", grace=600)
    bound["spec"]["nodeName"] = "absent"
    with ChartSite(control_plane()) as site:
        site.launch("a", 2, bound)
        site.wait_pods("a", 2)
        site.stop()
        started = int(time.time()) + 1  # the end of the second that the status names
        running = {"running": {"startedAt": time.strftime(TIME, time.gmtime(started - 1))}}
        for pod in ("a-exec-1", "a-exec-2"):
            set_status(site, pod, "Running", main=running)
        site.cluster.delete(f"{site.pods_path}/a-exec-2")
        wait_for("that second to be over", lambda: time.time() > started + 0.1)
        site.start()
        for id, state in {1: "running", 2: "draining"}.items():
            seen = site.wait_executor("a", id, state=state)["started"]
            assert abs(seen - started) < 0.05, (id, seen, started)
        usage = site.get("/v1/usage?by=app")
        seconds = 3600 * usage["usage"][0]["cpu_hours"]
        assert abs(seconds - 2 * (usage["until"] - started)) < 0.15, usage


@test
def registering_again_with_another_template_or_driver_is_refused_and_so_is_an_id_that_is_no_label():
    with ChartSite(control_plane()) as site:
        driver = {"pod": "d", "uid": site.create_pod("d", unschedulable())["metadata"]["uid"]}

        def refused(status, cause, template, **fields):
            body = site.registration(template, **{"driver": driver} | fields)
            site.refused(status, "PUT", "/v1/apps/a", body, cause)

        site.launch("a", 0, driver=driver)
        refused(409, "template cannot change", unschedulable(script="true"))
        refused(409, "driver cannot change", unschedulable(), driver=driver | {"container": "c"})
        refused(400, "becomes a label", None, profiles={"gpu_": {"template": unschedulable()}})


main()
