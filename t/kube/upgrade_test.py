"""Each kubernetes-N.json in t/reliability/stores was written by an earlier Damper, and must open
whole. Never edit one."""

import json

from reliability.support import STORES, check_answers

from lib.chart import Site, condition
from lib.cluster import control_plane
from lib.server import Server, counts
from lib.tap import contains, equal, main, test, wait_for


def deletion_times(pods):
    return {pod["metadata"]["uid"]: pod["metadata"].get("deletionTimestamp") for pod in pods}


def restore(kept):
    site = Site(control_plane(), "resize", "controllers", names=kept["namespaces"])
    site.cluster.write_to_etcd(kept["objects"])
    return site


def check_objects(site):
    """The verdicts on what was made with kubectl stand, and an edit still takes effect."""
    contains(condition(site.await_status("edit-refused"), "Accepted")["message"], "priority")
    site.await_status("invalid", state="invalid")
    assert site.get("deleted"), "a deleted object must wait for its pod"
    site.edit("declared", profiles={"0": {"executors": 3}})
    site.await_pods(3, "declared")
    site.edit("declared-held", hold=None)
    site.await_pods(1, "declared-held")


def check_drivers(site, server):
    """An old message is still known as old, and the templates still make pods."""
    equal(counts(server.demand("running", 1, "explicit", seq=5))["explicit"], 9)
    server.put("/v1/apps/running/override", {"executors": {"0": 5}})
    pods = site.await_pods(6, "running")
    (new,) = [pod for pod in pods if pod["metadata"]["labels"]["damper.dev/executor"] == "6"]
    contains(json.dumps(new["spec"]), "kept-in-a-secret")
    for app in ("deployment", "statefulset"):
        server.demand(app, 3)
        numbered = f"damper.dev/app={app},damper.dev/executor=3"
        wait_for(f"a third pod of {app}", lambda n=numbered: site.cluster.pods(site.namespace, n))


def opens_whole(file):
    kept = json.loads(file.read_text())
    kept_pods = deletion_times(item for item in kept["objects"] if item["kind"] == "Pod")
    site = restore(kept)
    with Server(site.config() + kept["config"], kept["files"]) as server:
        check_answers(server, kept)
        check_objects(site)
        check_drivers(site, server)

        # What today's Damper has written over the old records must load too.
        server.restart(kill=True)
        states = {app["id"]: app["state"] for app in server.apps()}
        expected = {app["id"]: app["state"] for app in kept["state"]["apps"]}
        equal(states, expected | {"declared-held": "running"})
        pods = deletion_times(site.cluster.pods(site.namespace))
        equal({uid: pods.get(uid, "gone") for uid in kept_pods}, kept_pods)

        server.finish("draining")
        server.wait_app("waiting", state="running")


@test
def every_kept_store_opens_whole_and_loses_no_pod():
    files = sorted(STORES.glob("kubernetes-*.json"))
    assert files
    for file in files:
        opens_whole(file)


@test
def todays_format_is_kept():
    site = Site(control_plane())
    with site.server() as server:
        server.register("a", namespace=site.namespace)
        number = json.loads(site.get("a")["status"]["record"])["format"]
    assert (STORES / f"kubernetes-{number}.json").exists(), "see t/kube/keep_store.py"


main()
