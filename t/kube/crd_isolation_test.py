"""Trouble with the ExecutorScaling objects of one namespace or tenant stays there."""

from lib.chart import Site, condition
from lib.cluster import control_plane
from lib.kube_proxy import Gate, proxied, writes_object
from lib.kube_site import padded
from lib.tap import contains, equal, main, test, wait_for


def two_tenants():
    """The sites of the tenants "team" and "other", and the config's tenants."""
    site = Site(control_plane())
    other = site.add_namespace()
    more = f"""other = {{ namespaces = {{ "{other.namespace}" }}, queues = {{ "*" }},
        allocators = {{ "*" }}, host_access = true }}"""
    return site, other, site.tenants(more)


def check_served(site, server, name):
    site.declare(name, executors=1)
    site.register(server, f"{name}-view")
    server.demand(f"{name}-view", 1)
    for app in (name, f"{name}-view"):
        site.await_status(app, granted=1)
        site.await_pods(1, app)


@test
def a_namespace_goes_while_damper_is_away_and_the_others_never_notice():
    site, doomed, tenants = two_tenants()
    with site.server(tenants=tenants) as server:
        check_served(doomed, server, "doomed")
        server.stop()
        path = f"/api/v1/namespaces/{doomed.namespace}"
        site.cluster.delete(path)
        wait_for("the namespace to go", lambda: not site.cluster.get(path), timeout=120)
        server.start()
        check_served(site, server, "good")


@test
def a_namespace_whose_role_binding_is_lost_does_not_count_as_empty():
    site, locked, tenants = two_tenants()
    bindings = f"/apis/rbac.authorization.k8s.io/v1/namespaces/{locked.namespace}/rolebindings"
    with site.server(tenants=tenants) as server:
        check_served(locked, server, "locked")
        (binding,) = site.cluster.get(bindings)["items"]
        server.stop()
        site.cluster.delete(bindings)

        def is_refused():
            return site.cluster.request("GET", locked.objects, token=site.user["token"])[0] == 403

        wait_for("the refusal", is_refused)
        server.start()
        check_served(site, server, "good")
        for app in ("locked", "locked-view"):
            server.wait_app(app, state="suspended", live=1)

        site.cluster.delete(f"{locked.objects}/locked-view")
        site.cluster.create(bindings, binding | {"metadata": {"name": "again"}})
        server.wait_app("locked-view", state="finished")
        server.wait_app("locked", state="running", live=1)


@test
def an_admission_policy_that_refuses_updates_only_leaves_its_namespaces_status_stale():
    site, frozen, tenants = two_tenants()
    with site.server(tenants=tenants) as server:
        check_served(frozen, server, "frozen")
        binding = frozen.refuse_updates()

        def is_refused():
            patch, merge = {"metadata": {"labels": {"a": "b"}}}, "application/merge-patch+json"
            path = f"{frozen.objects}/frozen?dryRun=All"
            return site.cluster.request("PATCH", path, patch, merge)[0] != 200

        wait_for("the policy", is_refused)
        server.demand("frozen-view", 2)
        frozen.await_pods(2, "frozen-view")
        server.wait_log(f"cannot write ExecutorScaling {frozen.namespace}/")
        server.restart(kill=True)
        check_served(site, server, "good")
        equal(frozen.get("frozen-view")["status"]["granted"], 1)

        site.cluster.delete(f"{frozen.objects}/frozen")
        equal(frozen.get("frozen"), None)
        site.cluster.delete(binding)
        frozen.await_status("frozen-view", granted=2)


@test
def an_object_that_cannot_be_parsed_is_refused_by_name_and_keeps_its_app():
    site = Site(control_plane())
    odd = {
        "number": {"spec": {"terminationGracePeriodSeconds": 99999999999999999999}},
        "key": {"metadata": {"annotations": {"a\0b": "c"}}},
        "text": {"metadata": {"annotations": {"a": "b\0c"}}},
    }
    with site.server() as server:
        site.declare("edited", executors=1)
        (pod,) = site.await_pods(1)
        site.edit("edited", profiles={"1": {"template": odd["number"]}})
        for name, template in odd.items():
            site.declare(name, 1, profiles={"0": {"template": template}})
        for name in odd:
            contains(site.await_status(name, state="invalid")["status"]["reason"], "take")
        equal(condition(site.await_status("edited"), "Accepted")["reason"], "EditRefused")

        server.restart(kill=True)
        check_served(site, server, "good")
        server.demand("edited", 2, "explicit")
        site.await_status("edited", state="running", granted=2)
        uids = [item["metadata"]["uid"] for item in site.await_pods(2, "edited")]
        contains(uids, pod["metadata"]["uid"])
        site.edit("edited", profiles={"1": None})
        equal(condition(site.await_status("edited"), "Accepted")["status"], "True")


@test
def a_flood_of_invalid_objects_costs_only_its_own_namespace():
    site = Site(control_plane())
    flooded = site.add_namespace()
    both = f'"{site.namespace}", "{flooded.namespace}"'
    tenants = site.tenants().replace(f'"{site.namespace}"', both)
    with site.server("tenant_limits = { apps = 20 }", tenants=tenants) as server:
        for number in range(20):
            flooded.declare(f"bad-{number}", 0, queue="nowhere")
        flooded.declare("late", executors=0)
        contains(flooded.await_event("late", "Invalid")["message"], "too many objects")
        check_served(site, server, "good")
        equal(sorted(app["id"] for app in server.apps()), ["good", "good-view"])

        for number in range(10):
            site.cluster.delete(f"{flooded.objects}/bad-{number}")
        flooded.await_status("late", state="running")


@test
def specs_that_are_not_in_force_have_a_bound_on_their_bytes():
    site = Site(control_plane())
    with site.server("tenant_limits = { bytes = '64Ki' }"):
        for name in "abc":
            site.declare(name, 0, queue="nowhere", profiles={"0": {"template": padded(200_000)}})
        contains(site.await_event("c", "Invalid")["message"], "too many objects")
        for name in "ab":
            site.cluster.delete(f"{site.objects}/{name}")
        wait_for("its own fault", lambda: "nowhere" in site.get("c")["status"].get("reason", ""))


@test
def a_tenant_with_large_objects_waits_for_etcd_and_another_does_not():
    """A slow machine cannot break it: the bound on time is a lower one, and the gate keeps the
    heavy tenant's backlog in place."""
    site, heavy, tenants = two_tenants()
    size = 250_000
    rate, burst_seconds, writes_at_once = 85 << 10, 3, 4  # the limits of the server's pacer
    for number in range(8):
        heavy.declare(f"heavy-{number}", 0, profiles={"0": {"template": padded(size)}})

    def is_heavy(request):
        return request.route.startswith(heavy.objects)

    with proxied(site) as (proxy, kubeconfig):
        gate = proxy.on(lambda r: is_heavy(r) and writes_object(r), Gate())
        with site.server(tenants=tenants, kubeconfig=kubeconfig, request_timeout="10m") as server:
            gate.wait_held(writes_at_once)
            listing, last = proxy.seen(is_heavy)[0], gate.held[writes_at_once - 1]
            least = (writes_at_once - 1) * size / rate - burst_seconds
            assert last.at - listing.at >= least, last.at - listing.at

            check_served(site, server, "light")
            gate.open()
            heavy.await_status(last.route.split("/")[-2], state="running")


main()
