"""The direct allocator with a real kubelet: pods that start, end and are taken away."""

import tempfile
import time
from pathlib import Path

from lib.cluster import NODE_NAME, main_on_node, node, runnable
from lib.kube_proxy import Gate, deletes_pod, is_watch, is_write
from lib.kube_site import Site
from lib.server import counts
from lib.tap import contains, equal, free_port, test, wait_for


class Switch:
    """Lets a test say when each executor exits, and with what code. They ignore SIGTERM."""

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp())

    def pod(self, name="EXECID", **sizes):
        script = f"until [ -s /switch/{name} ]; do sleep 0.1; done; exit $(cat /switch/{name})"
        pod = runnable(script, **sizes)
        pod["spec"]["volumes"] = [{"name": "switch", "hostPath": {"path": str(self.folder)}}]
        pod["spec"]["containers"][0]["volumeMounts"] = [{"name": "switch", "mountPath": "/switch"}]
        return pod

    def exit(self, name, code=0):
        (self.folder / str(name)).write_text(str(code))


def phase(site, app, id):
    return site.pods(app)[str(id)]["status"]["phase"]


@test
def a_deleted_drivers_executors_stay_charged_until_they_are_gone():
    switch = Switch()
    with Site(node(), 'capacity = { cpu = "20m" }', options='stop_timeout = "1h"') as site:
        uid = site.create_pod("driver", runnable())["metadata"]["uid"]
        site.launch("a", 2, switch.pod(grace=600), driver={"pod": "driver", "uid": uid})
        site.wait_app("a", running=2)
        equal(site.executor("a", 1)["host"], NODE_NAME)
        site.launch("b", 2, runnable())

        site.cluster.delete(f"{site.pods_path}/driver")
        app = site.wait_app("a", state="finished", draining=2)
        contains(app["reason"], "its driver's pod driver")
        wait_for("the deletes", lambda: "deletionTimestamp" in site.pods("a")["2"]["metadata"])
        equal(counts(site.app("b"))["granted"], 0)
        switch.exit(1)
        site.wait_app("b", granted=1)
        equal(counts(site.app("a"))["live"], 1)
        switch.exit(2)
        site.wait_app("b", running=2)
        site.wait_pods("a", 0)


@test
def what_the_runtime_quotes_of_a_container_reaches_no_viewer():
    template = runnable()
    template["spec"]["containers"][0]["command"] = ["/run-with-hunter2"]
    config = "viewers = { eye = { token_file = 'eye.token' } }"
    with Site(node(), config, files={"eye.token": "looking"}) as site:
        site.launch("a", 1, template)
        contains(site.wait_error("a", "StartError"), "hunter2")
        paths = ["/v1/apps/a", "/v1/apps/a/executors", "/v1/events?after=0&follow=false"]
        for seen in [*map(site.client("looking").get, paths), site.log()]:
            contains(str(seen), "StartError")
            assert "hunter2" not in str(seen), seen


@test
def a_driver_that_completes_finishes_its_app():
    switch = Switch()
    with Site(node()) as site:
        uid = site.create_pod("driver", switch.pod("driver"))["metadata"]["uid"]
        site.launch("a", 1, runnable(), driver={"pod": "driver", "uid": uid})
        site.wait_app("a", running=1)
        switch.exit("driver")
        contains(site.wait_app("a", state="finished", live=0)["reason"], "completed")


@test
def lost_timeout_spares_an_app_while_its_drivers_container_runs():
    switch = Switch()
    pod = switch.pod("driver")
    pod["spec"]["containers"][0]["name"] = "spark-kubernetes-driver"
    pod["spec"]["containers"].append(runnable()["spec"]["containers"][0])
    with Site(node(), 'driver_timeout = "200ms", lost_timeout = "2s"') as site:
        uid = site.create_pod("driver", pod)["metadata"]["uid"]
        path = f"{site.pods_path}/driver"
        wait_for("its start", lambda: site.cluster.get(path)["status"]["phase"] == "Running")
        site.launch("a", 0, driver={"pod": "driver", "uid": uid})
        site.launch("unwatched", 0)
        site.wait_app("unwatched", state="finished")
        equal(site.app("a")["state"], "lost")
        switch.exit("driver")
        contains(site.wait_app("a", state="finished")["reason"], "the driver's container")


@test
def a_pod_that_the_cluster_takes_away_is_no_failure():
    with Site(node()) as site:
        site.launch("a", 3, runnable(grace=1))
        site.wait_app("a", running=3)
        site.report("a", [1, 2, 3])
        site.demand("a", 0)
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "a-exec-1"}}
        site.cluster.create(f"{site.pods_path}/a-exec-1/eviction", eviction)
        site.cluster.delete(f"{site.pods_path}/a-exec-2", {"gracePeriodSeconds": 0})
        site.release("a", [3])
        site.wait_app("a", live=0, last_error=None)
        site.check_taken("a", 1, "kubernetes", "EvictionByEvictionAPI")
        site.check_taken("a", 2, "kubernetes", "deleted by somebody other than Damper")
        equal(site.executor("a", 3)["taken_by"], None)

        # Two pods that want the same port of the host cannot share the node.
        template = runnable(grace=1)
        template["spec"]["containers"][0]["ports"] = [{"containerPort": free_port()}]
        site.launch("b", 1, template)
        site.wait_app("b", running=1)
        site.report("b", [1])
        priority = {"metadata": {"name": site.namespace}, "value": 1000}
        site.cluster.create("/apis/scheduling.k8s.io/v1/priorityclasses", priority)
        template["spec"]["priorityClassName"] = site.namespace
        site.create_pod("urgent", template)
        site.check_taken("b", 1, "kubernetes", "PreemptionByScheduler")
        site.wait_executor("b", 1, state="gone")
        equal(counts(site.app("b"))["last_error"], None)


@test
def a_kill_does_not_wait_for_the_templates_grace_period():
    switch = Switch()
    template = switch.pod(grace=86400)
    hook = {"preStop": {"exec": {"command": ["/busybox/sleep", "86400"]}}}
    template["spec"]["containers"][0]["lifecycle"] = hook
    with Site(node(), 'drain_timeout = "100ms"', options='stop_timeout = "1s"') as site:
        site.launch("a", 1, template)
        site.wait_app("a", running=1)
        version = site.pods("a")["1"]["metadata"]["resourceVersion"]
        changes = site.cluster.watch(site.pods_path, version)
        site.hold("a", force=True)
        site.wait_app("a", state="held", live=0)
        ended = next(pod for pod in changes if pod["status"]["phase"] != "Running")
        equal(ended["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"], 137)
        equal(site.executor("a", 1)["taken_by"], None)


@test
def an_ended_pod_is_charged_nothing_and_is_deleted_later():
    switch = Switch()
    with Site(node(), 'capacity = { cpu = "20m" }') as site:
        site.launch("a", 2, switch.pod())
        site.wait_app("a", running=2)
        site.report("a", [1, 2])
        site.demand("a", 0)
        switch.exit(1)
        switch.exit(2, 3)
        site.wait_app("a", live=0)
        equal(counts(site.launch("b", 2, runnable()))["granted"], 2)
        equal([phase(site, "a", id) for id in (1, 2)], ["Succeeded", "Failed"])
        contains(site.executor("a", 2)["reason"], "container main exited with code 3")
        equal(site.executor("a", 2)["taken_by"], None)

        site.restart()
        equal((counts(site.app("a"))["live"], len(site.pods("a"))), (0, 2))
        site.edit_config("direct = {", 'direct = { ended_pod_retention = "1s"')
        site.reload()
        site.wait_pods("a", 0)


@test
def after_a_long_absence_running_pods_are_adopted_and_ended_ones_replaced():
    switch = Switch()
    with Site(node(), 'driver_timeout = "3s", lost_timeout = "1h"') as site:
        site.launch("a", 3, switch.pod())
        wait_for("three to run", lambda: counts(site.demand("a", 3))["running"] == 3)
        before = site.pods("a")
        site.kill()
        away = time.monotonic()
        switch.exit(2)
        site.cluster.delete(f"{site.pods_path}/a-exec-3")
        wait_for("the ends", lambda: phase(site, "a", 2) == "Succeeded" and len(site.pods("a")) < 3)
        wait_for("driver_timeout to pass", lambda: time.monotonic() > away + 3)

        site.start()
        equal(site.app("a")["state"], "running")
        wait_for("three again", lambda: counts(site.demand("a", 3))["running"] == 3)
        states = {executor["id"]: executor["state"] for executor in site.executors("a")}
        equal(states, {"1": "running", "2": "gone", "3": "gone", "4": "running", "5": "running"})
        equal(site.pods("a")["1"]["metadata"]["uid"], before["1"]["metadata"]["uid"])


@test
def a_hold_deletes_no_running_pod_before_its_executor_exits():
    switch = Switch()
    with Site(node()) as site:
        site.launch("a", 1, switch.pod())
        site.wait_app("a", running=1)
        writes = len(site.proxy.seen(is_write))
        equal(site.hold("a")["drain"], ["1"])
        switch.exit(1)
        site.wait_app("a", state="held", live=0)
        equal((len(site.proxy.seen(is_write)), phase(site, "a", 1)), (writes, "Succeeded"))


@test
def a_delayed_cancel_spares_a_pod_that_started_meanwhile():
    switch = Switch()
    template = switch.pod()
    template["spec"]["schedulingGates"] = [{"name": "test/wait"}]
    with Site(node()) as site:
        site.launch("a", 1, template)
        site.wait_executor("a", 1, reason="SchedulingGated", deadline=None)
        wait_for("a watch", lambda: site.proxy.seen(is_watch))[-1].silent = True
        gate = site.proxy.on(deletes_pod, Gate())
        site.hold("a")
        gate.wait_held()
        site.cluster.patch(f"{site.pods_path}/a-exec-1", {"spec": {"schedulingGates": None}})
        wait_for("its start", lambda: phase(site, "a", 1) == "Running")
        site.resume("a")
        gate.open()

        wait_for("the news", lambda: site.executor("a", 1)["started"])
        equal([request.status for request in gate.held], [409])
        assert "deletionTimestamp" not in site.pods("a")["1"]["metadata"]
        app = site.app("a")
        equal((app["drain"], counts(app)["target"]), (["1"], 1))


@test
def a_sidecar_does_not_keep_an_exited_executors_pod():
    switch = Switch()
    template = switch.pod(memory="64Mi")
    sidecar = runnable()["spec"]["containers"][0] | {"name": "sidecar"}
    template["spec"]["containers"].insert(0, sidecar)
    with Site(node()) as site:
        site.launch("a", 1, template)
        site.wait_app("a", running=1)
        site.report("a", [1])
        site.demand("a", 0)
        switch.exit(1)
        site.wait_pods("a", 0)
        equal(counts(site.wait_app("a", live=0))["last_error"], None)


@test
def the_kubelets_and_schedulers_reasons_are_shown():
    no_image, no_secret, no_program = runnable(), runnable(), runnable()
    no_image["spec"]["containers"][0]["image"] = "localhost/absent:1"
    no_secret["spec"]["containers"][0]["envFrom"] = [{"secretRef": {"name": "absent"}}]
    no_program["spec"]["containers"][0]["command"] = ["/no/such/program"]
    with Site(node()) as site:
        site.launch("image", 1, no_image)
        site.launch("secret", 1, no_secret)
        site.launch("program", 1, no_program)
        site.launch("large", 1, runnable(cpu="1000"))
        site.wait_error("image", "ErrImageNeverPull")
        site.wait_executor("secret", 1, state="launching", reason='secret "absent" not found')
        site.wait_error("program", "/no/such/program")
        site.wait_executor("large", 1, state="launching", reason="Insufficient cpu")
        assert site.executor("large", 1)["deadline"], "a pod that fits no node must time out"


main_on_node()
