"""Pods and objects show that a store was lost. Damper refuses to start, and its way out works."""

import shlex
import shutil
import subprocess

from lib import kube_site
from lib.chart import Site
from lib.cluster import control_plane
from lib.server import counts
from lib.tap import contains, equal, main, test, wait_for


def run_the_named_command(site, message):
    command = message[message.index(": n=") + 2 :]
    kubectl = shlex.join(
        map(str, site.cluster.kubectl("version", "--client", check=False).args[:-2])
    )
    script = f'kubectl() {{ command {kubectl} "$@"; }}; {command}'
    subprocess.run(["sh", "-c", script], check=True, capture_output=True, timeout=60)


@test
def pods_show_a_sqlite_store_whose_whole_folder_is_gone():
    with kube_site.Site(control_plane()) as site:
        site.launch("a", 2)
        site.wait_pods("a", [1, 2])
        site.stop()
        shutil.rmtree(site.state_dir)
        contains(site.fails_to_start(), f"the pod {site.namespace}/")

        # As the store of a second Damper, it leaves them alone.
        site.make_store()
        site.start()
        site.launch("b", 1)
        site.wait_pods("b", [1])
        site.finish("b")
        site.wait_app("b", live=0)
        equal(len(site.cluster.pods(site.namespace)), 2)

        site.stop()
        shutil.rmtree(site.state_dir)
        site.take_the_way_out()
        wait_for("the old pods to go", lambda: not site.cluster.pods(site.namespace))


@test
def without_damper_instance_it_refuses_and_the_named_command_loses_nothing():
    site = Site(control_plane())
    instance = f"/api/v1/namespaces/{site.own}/configmaps/damper-instance"
    with site.server() as server:
        server.put("/v1/facts/freeze", True)
        server.stop()
        site.cluster.delete(instance)
        message = server.fails_to_start()
        contains(message, "damper-instance is missing, but the ConfigMap damper-fact-")
        run_the_named_command(site, message)
        server.start()

        site.register(server, "a")
        server.demand("a", 2)
        pods = {pod["metadata"]["uid"] for pod in site.await_pods(2)}
        server.stop()
        site.cluster.delete(instance)
        run_the_named_command(site, server.fails_to_start())
        server.start()
        equal(server.get("/v1/facts/freeze")["value"], True)
        equal(counts(server.demand("a", 3))["live"], 3)
        assert pods < {pod["metadata"]["uid"] for pod in site.await_pods(3)}
        server.finish("a")
        site.await_pods(0)


@test
def a_changed_digit_in_an_object_or_a_config_map_stops_the_start():
    site = Site(control_plane())
    with site.server(demand_interval="0s") as server:
        server.register("a", namespace=site.namespace)
        server.demand("a", 4567)
        server.put("/v1/facts/price", 4567)
        server.stop()
        (fact,) = site.stored("configmaps", "fact")
        fact_path = f"/api/v1/namespaces/{site.own}/configmaps/{fact['metadata']['name']}"
        for path, part, item in [
            (f"{site.objects}/a/status", "status", site.get("a")),
            (fact_path, "data", fact),
        ]:
            record = item[part]["record"]
            site.cluster.patch(path, {part: {"record": record.replace("4567", "4568")}})
            message = server.fails_to_start()
            contains(message, "fails its checksum")
            contains(message, item["metadata"]["name"])
            site.cluster.patch(path, {part: {"record": record}})
        server.start()
        equal(counts(server.app("a"))["inferred"], 4567)


main()
