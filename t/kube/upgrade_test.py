"""Each kubernetes-N.json in t/reliability/stores was written by an earlier Damper, and must open
whole. Never edit one."""

import functools
import itertools
import json

from reliability.support import STORES, check_answers, check_states, everything, includes

from lib.chart import Site, condition
from lib.cluster import control_plane, runnable
from lib.journal import await_no_garbage, data, head_of, writes_chunk, writes_head
from lib.kube_proxy import Gate, Request, is_write, proxied
from lib.server import Server, counts
from lib.tap import contains, equal, main, test, wait_for

FORMAT_1 = json.loads((STORES / "kubernetes-1.json").read_text())


def deletion_times(pods):
    return {pod["metadata"]["uid"]: pod["metadata"].get("deletionTimestamp") for pod in pods}


def check_pods(site, kept):
    kept_pods = deletion_times(item for item in kept["objects"] if item["kind"] == "Pod")
    pods = deletion_times(site.cluster.pods(site.namespace))
    equal({uid: pods.get(uid, "gone") for uid in kept_pods}, kept_pods)


@functools.cache
def site_with(namespaces, is_gated):
    rights = ["executors", "gated"] if is_gated else []
    return Site(control_plane(), "resize", "controllers", *rights, names=namespaces)


def restore(kept):
    """Puts the kept objects back, in place of whatever store an earlier case has left."""
    site = site_with(tuple(kept["namespaces"]), "gated" in kept["config"])
    journal = "labelSelector=damper.dev/stored+in+(head,chunk)"
    site.cluster.delete(f"/api/v1/namespaces/{site.own}/secrets?{journal}")
    site.cluster.write_to_etcd(kept["objects"])

    # An executor that the store does not know would show that it was restored from a backup.
    uids = {item["metadata"]["uid"] for item in kept["objects"]}
    for pod in site.cluster.pods(site.namespace, "damper.dev/executor"):
        if pod["metadata"]["uid"] not in uids:
            path = f"/api/v1/namespaces/{site.namespace}/pods/{pod['metadata']['name']}"
            site.cluster.request("DELETE", path + "?gracePeriodSeconds=0")  # it may have gone
    return site


def old_objects(site):
    return site.stored("secrets", "launch") + [
        item for kind in ("fact", "usage") for item in site.stored("configmaps", kind)
    ]


def check_objects(site):
    """The verdicts on what was made with kubectl stand, and an edit still takes effect."""
    contains(condition(site.await_status("edit-refused"), "Accepted")["message"], "priority")
    site.await_status("invalid", state="invalid")
    site.edit("declared", profiles={"0": {"executors": 3}})
    site.await_pods(3, "declared")
    site.edit("declared-held", hold=None)
    site.await_pods(1, "declared-held")


def check_views(site, kept):
    """They are the same objects as before, and no longer hold a record or a finalizer."""

    def is_plain(item):
        return "record" not in item["status"] and not item["metadata"].get("finalizers")

    wait_for("plain objects", lambda: all(map(is_plain, site.cluster.get(site.objects)["items"])))
    for item in kept["objects"]:
        metadata = item["metadata"]
        is_there = metadata["namespace"] == site.namespace and "deletionTimestamp" not in metadata
        if item["kind"] == "ExecutorScaling" and is_there:
            equal(site.get(metadata["name"])["metadata"]["uid"], metadata["uid"])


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
    check_states(kept)
    if earlier := kept.get("while_observing"):
        with Server(restore(earlier).config() + earlier["config"], earlier["files"]) as server:
            check_answers(server, earlier)

    site = restore(kept)
    with Server(site.config() + kept["config"], kept["files"]) as server:
        check_answers(server, kept)
        check_views(site, kept)
        check_objects(site)
        check_drivers(site, server)

        # What today's Damper has written over the old records must load too.
        server.restart(kill=True)
        states = {app["id"]: app["state"] for app in server.apps()}
        expected = {app["id"]: app["state"] for app in kept["state"]["apps"]}
        equal(states, expected | {"declared-held": "running"})
        check_pods(site, kept)
        if "deleted" in states:  # its object is gone, and it is charged until its pod is too
            server.wait_app("deleted", state="finished", live=1)
        wait_for("the objects of format 1 to go", lambda: not old_objects(site))

        server.finish("draining")
        server.wait_app("waiting", state="running")


def writes_instance(state):
    return lambda request: (
        request.command == "PUT"
        and request.route.endswith("/damper-instance")
        and request.json["data"].get("state") == state
    )


MIGRATION_STEPS = {
    "the mark": writes_instance("migrating"),
    "the first head": lambda r: r.command == "POST" and "index" in r.json.get("data", {}),
    "a chunk": writes_chunk,
    "the commit": writes_head,
    "the end": writes_instance(None),
    "a deletion": lambda r: r.command == "DELETE" and "/damper-launch-" in r.route,
}


@test
def a_migration_can_be_killed_at_any_step():
    """The request of that step never arrives, takes effect unheard, or arrives late."""
    site = restore(FORMAT_1)
    with proxied(site) as (proxy, kubeconfig):
        config = site.config(kubeconfig=kubeconfig, chunk_size=2000) + FORMAT_1["config"]
        with Server(config, FORMAT_1["files"]) as server:
            first = proxy.seen(lambda r: is_write(r) and "/leases" not in r.route)[0]
            assert MIGRATION_STEPS["the mark"](first), first.route
            for step, arrival in itertools.product(MIGRATION_STEPS, ["never", "unheard", "late"]):
                print(f"# {step}: {arrival}", flush=True)
                check_pods(site, FORMAT_1)
                server.kill()
                restore(FORMAT_1)
                gate = Gate(Request.cut if arrival == "never" else Request.land)
                proxy.on(MIGRATION_STEPS[step], gate, times=1)
                server.start(until="/healthz")
                gate.wait_held()
                server.kill()
                if arrival == "unheard":
                    gate.open()
                    wait_for("the request", lambda gate=gate: gate.held[0].status)
                server.start()
                gate.open()
                if arrival == "late":
                    wait_for("the late request", lambda gate=gate: gate.held[0].status)
                    server.restart(kill=True)
                check_answers(server, FORMAT_1)
            check_pods(site, FORMAT_1)
            await_no_garbage(site)


@test
def a_namespace_that_cannot_be_listed_is_left_alone_and_migrated_later():
    site = restore(FORMAT_1)
    with proxied(site) as (proxy, kubeconfig):
        config = site.config(kubeconfig=kubeconfig) + FORMAT_1["config"]
        with Server(config, FORMAT_1["files"]) as server:
            server.kill()
            restore(FORMAT_1)
            templates = len(site.stored("secrets", "launch"))
            earlier = len(proxy.seen(is_write))
            proxy.on(lambda r: r.route == site.objects, lambda request: request.answer(403))
            server.start()
            server.wait_log(f"namespace {site.namespace} is not migrated")
            server.restart(kill=True)

            # The others are served, and nothing is written there although its pods can be seen.
            equal([app["id"] for app in server.apps()], ["external", "large"])
            body = {"allocator": "direct", "namespace": site.namespace}
            body["profiles"] = {"0": {"template": runnable(cpu="1")}}
            server.refused(503, "PUT", "/v1/apps/new", body, saying="not migrated")
            wait_for("a sweep", lambda: not site.stored("configmaps", "usage"))
            equal(len(site.stored("secrets", "launch")), templates)
            writes = proxy.seen(is_write)[earlier:]
            equal([r.route for r in writes if f"/{site.namespace}/" in r.route], [])

            proxy.mend()
            wait_for("its apps", lambda: server.request("GET", "/v1/apps/running").status == 200)
            server.restart(kill=True)
            kept = FORMAT_1["state"]
            states = {app["id"]: app["state"] for app in server.apps()}
            equal(states, {app["id"]: app["state"] for app in kept["apps"]})
            includes(everything(server)["executors"], kept["executors"], "executors")
            check_pods(site, FORMAT_1)
            check_drivers(site, server)
            wait_for("the objects of format 1 to go", lambda: not old_objects(site))


@test
def a_migration_names_a_damaged_record_and_passes_an_odd_number():
    site = restore(FORMAT_1)
    with Server(site.config() + FORMAT_1["config"], FORMAT_1["files"]) as server:
        server.kill()
        restore(FORMAT_1)
        item = next(o for o in FORMAT_1["objects"] if o["metadata"]["name"] == "declared")
        record = item["status"]["record"]
        for text, cause in [
            (record[:40], "cannot be read"),
            ('{"checksum":"0",' + record[1:], "fails its checksum"),
        ]:
            site.cluster.write_to_etcd([item | {"status": item["status"] | {"record": text}}])
            message = server.fails_to_start()
            contains(message, f"{site.namespace}/declared")
            contains(message, cause)

        odd = json.loads(json.dumps(item))
        odd["spec"]["profiles"]["0"]["template"]["spec"]["terminationGracePeriodSeconds"] = 10**20
        site.cluster.write_to_etcd([odd])
        server.start()
        check_answers(server, FORMAT_1)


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
        number = int(data(site.cluster.get(head_of(site)), "format"))
    assert (STORES / f"kubernetes-{number}.json").exists(), "see t/kube/keep_store.py"


main()
