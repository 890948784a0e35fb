"""Apps' history in the Kubernetes store, and what `kubectl` shows of their troubles."""

from lib.chart import Site
from lib.cluster import control_plane
from lib.journal import writes_head
from lib.kube_proxy import Gate, proxied
from lib.kube_site import unschedulable
from lib.replicas import Replicas
from lib.tap import contains, equal, main, test, wait_for


def kinds(client, app):
    return [event["kind"] for event in client.get(f"/v1/apps/{app}/history")["events"]]


@test
def the_next_leader_has_the_history_and_gives_out_higher_ids():
    site = Site(control_plane())
    with Replicas(site) as pair:
        pair.leader.register("a")
        pair.leader.hold("a", reason="maintenance")
        pair.leader.resume("a")
        pair.leader.demand("a", 3)
        before = pair.leader.get("/v1/apps/a/history")
        pair.leader.stop()
        pair.await_takeover()
        equal(pair.leader.get("/v1/apps/a/history"), before)
        pair.leader.finish("a")
        stream = pair.leader.get("/v1/events?after=0&follow=false")
        assert stream.index("maintenance") < stream.index('"demand"') < stream.index('"finished"')


@test
def an_api_server_that_takes_no_history_does_not_hold_up_a_stop():
    site = Site(control_plane())
    with proxied(site) as (proxy, kubeconfig), site.server(kubeconfig=kubeconfig) as server:
        site.register(server, "a")
        site.await_status("a", state="running")
        server.hold("a")
        server.demand("a", 3)
        gate = proxy.on(writes_head, Gate())
        server.stop()
        gate.wait_held()
        gate.open()


@test
def an_ended_app_outlasts_its_drivers_pod_and_a_crash():
    site = Site(control_plane())
    pods = f"/api/v1/namespaces/{site.namespace}/pods"
    pod = site.cluster.create(pods, unschedulable() | {"metadata": {"name": "driver"}})
    with site.server() as server:
        site.register(server, "a", driver={"pod": "driver", "uid": pod["metadata"]["uid"]})
        site.await_status("a", state="running")
        site.cluster.delete(f"{pods}/driver", {"gracePeriodSeconds": 0})
        server.wait_app("a", state="finished")
        site.cluster.request("DELETE", f"{site.objects}/a")  # unless the garbage collector has
        server.restart(kill=True)
        server.register("later")
        equal(server.app("a")["state"], "finished")
        equal(kinds(server, "a"), ["registered", "admitted", "finished"])


@test
def caps_reclaims_and_pods_that_no_node_takes_show_in_kubectl():
    site = Site(control_plane())
    cap = "return { scale = function() return { cap = 4, reason = 'four will do' } end }"
    config = """capacity = { cpu = 4 }, policies = { './cap.lua' },
                queues = { default = {}, owed = { guaranteed = { cpu = 2 } } }"""
    with site.server(config, {"cap.lua": cap}) as server:
        site.register(server, "a", unschedulable(cpu="1"), queue="default")
        server.demand("a", 9)
        equal(
            site.await_event("a", "Capped")["message"],
            "policy cap caps profile 0 at 4 of the 9 that it asks for: four will do",
        )
        site.register(server, "b", unschedulable(cpu="1"), queue="owed")
        server.demand("b", 2)
        contains(site.await_event("a", "Reclaimed")["message"], "reclaimed for queue owed")
        said = "none of its executors has started: Unschedulable"
        wait_for("the reason", lambda: said in server.app("a")["profiles"]["0"]["reason"])
        wait_for("the status", lambda: "Unschedulable" in str(site.get("b").get("status")))


main()
