"""Trouble with one namespace, object or tenant stays there. All with the chart's rights."""

from lib.cluster import control_plane
from lib.kube_proxy import Gate, creates_pod, deletes_pod
from lib.kube_site import ChartSite, idle_pod
from lib.server import counts
from lib.tap import contains, equal, main, test, wait_for

QUICK_WATCHES = 'watch_timeout = "1s"'


def start_both(site):
    """App "a" is in the namespace that gets the trouble, and has a running executor."""
    site.launch("a", 1)
    site.launch("b", 1, namespace=site.other)
    site.wait_pods("a", [1])
    site.report("a", [1])


def assert_b_is_served(site):
    count = counts(site.app("b"))["live"] + 1
    equal(site.demand("b", count)["state"], "running")
    wait_for("b's pods", lambda: len(site.cluster.pods(site.other)) == count)


def times_suspended(site, app):
    return site.get(f"/v1/events?app={app}&after=0&follow=false").count('"kind":"suspended"')


def loses_its_rights(**options):
    with ChartSite(control_plane(), kubernetes=QUICK_WATCHES, **options) as site:
        start_both(site)
        site.take_rights(site.namespace)
        contains(site.wait_app("a", state="suspended")["reason"], "give Damper its rights")
        assert_b_is_served(site)
        equal(times_suspended(site, "b"), 0)

        site.restart(kill=True)
        site.wait_app("a", state="suspended", running=1)
        assert_b_is_served(site)
        site.launch("late", 0)
        site.wait_app("late", state="suspended")
        equal(counts(site.demand("a", 2))["live"], 1)

        site.give_rights(site.namespace)
        site.wait_pods("a", [1, 2])
        site.wait_app("late", state="running")


@test
def lost_rights_suspend_one_namespace_until_they_are_back():
    loses_its_rights()


@test
def lost_rights_do_the_same_to_a_deployment_on_the_kubernetes_store():
    loses_its_rights(store="kubernetes", allocator="deployment")


@test
def a_deleted_namespace_gives_its_room_back_also_at_a_start():
    """With SQLite. With the Kubernetes store the apps' objects go too, which finishes them."""
    with ChartSite(control_plane(), kubernetes=QUICK_WATCHES) as site:
        start_both(site)
        site.kill()
        path = f"/api/v1/namespaces/{site.namespace}"
        site.cluster.delete(path)
        wait_for("the namespace to go", lambda: not site.cluster.get(path))
        site.start()
        contains(site.wait_app("a", state="suspended", live=0)["reason"], "does not exist")
        assert_b_is_served(site)

        site.cluster.create_namespace(site.namespace)
        site.give_rights(site.namespace)
        site.wait_pods("a", [2])

        site.cluster.delete(f"/api/v1/namespaces/{site.other}")
        site.wait_app("b", state="suspended", live=0)
        equal(site.app("a")["state"], "running")


@test
def a_namespace_that_left_the_config_keeps_its_charge_and_a_missing_one_stops_no_first_start():
    site = ChartSite(control_plane())
    site.work_in(site.namespace, site.other, "never-made")
    with site:
        start_both(site)
        site.stop()
        site.work_in(site.other)
        site.start()
        contains(site.wait_app("a", state="suspended")["reason"], "kubernetes.namespaces")
        site.finish("a")
        assert_b_is_served(site)
        equal((counts(site.app("a"))["live"], list(site.pods("a"))), (1, ["1"]))

        site.stop()
        site.work_in(site.namespace, site.other)
        site.start()
        site.wait_app("a", live=0)
        equal(site.pods("a"), {})


@test
def an_outage_suspends_nobody_and_a_namespace_that_hangs_at_a_start_only_its_own():
    with ChartSite(control_plane(), kubernetes=QUICK_WATCHES) as site:
        start_both(site)
        site.proxy.on(lambda _: True, lambda request: request.answer(503))
        # The pauses between so many tries outlast the patience with one failing namespace.
        wait_for("the outage", lambda: len(site.proxy.seen(lambda r: r.status == 503)) >= 16)
        site.proxy.mend()
        assert_b_is_served(site)
        equal([times_suspended(site, app) for app in "ab"], [0, 0])

        site.kill()
        gate = site.proxy.on(lambda request: site.namespace in request.route, Gate())
        site.start()
        site.wait_app("a", state="suspended", running=1)
        site.wait_app("b", state="running")
        assert_b_is_served(site)
        gate.open()
        site.wait_app("a", state="running", running=1)


@test
def a_pod_that_cannot_be_parsed_is_not_gone_and_stops_no_watch():
    odd = idle_pod()
    attributes = {"a\u0000b": "c"}
    odd["spec"]["volumes"] = [{"name": "v", "csi": {"driver": "d", "volumeAttributes": attributes}}]
    with ChartSite(control_plane()) as site:
        site.launch("a", 1)
        labels = site.wait_pods("a", [1])["1"]["metadata"]["labels"]
        site.report("a", [1])
        site.stop()
        site.cluster.delete(f"{site.pods_path}/a-exec-1")
        site.create_pod("a-exec-1", odd, labels)
        site.start()
        site.wait_log(f"{site.namespace}/a-exec-1 in")
        site.wait_executor("a", 1, state="running")

        site.create_pod("stray", odd, labels | {"damper.dev/app": "nobody"})
        wait_for("the stray's removal", lambda: not site.cluster.get(f"{site.pods_path}/stray"))
        site.cluster.delete(f"{site.pods_path}/a-exec-1")
        site.wait_executor("a", 1, state="gone")


@test
def large_pods_are_listed_in_smaller_pages():
    large = idle_pod()
    large["spec"]["containers"][0]["args"] = ["<" * 400_000]  # each is six bytes in an answer
    with ChartSite(control_plane()) as site:
        site.launch("a", 5, large)
        site.wait_pods("a", 5)
        site.report("a", range(1, 6))
        site.stop()
        site.proxy.requests.clear()
        site.start()
        site.wait_app("a", state="running", running=5)
        pages = site.proxy.seen(lambda r: r.route == site.pods_path and "limit" in r.query)
        equal([page.query["limit"] for page in pages], ["200", "2", "2", "2"])


@test
def one_pod_is_not_made_after_anothers_many_nor_held_up_by_a_slow_webhook():
    def creates_for_a(request):
        return creates_pod(request) and site.namespace in request.route

    with ChartSite(control_plane(), kubernetes="parallel_requests = 4") as site:
        gate = site.proxy.on(creates_for_a, Gate())
        site.launch("a", 600, idle_pod())
        gate.wait_held(3)
        site.launch("b", 1, namespace=site.other)
        wait_for("b's pod", lambda: site.cluster.pods(site.other))
        equal(len(gate.held), 3)
        site.finish("a")
        gate.open()


@test
def a_flood_of_pods_with_dampers_labels_is_taken_a_part_at_a_time():
    def flood(request):
        """Stands in for a namespace with more strays than would be quick to make."""
        items = [] if site.proxy.seen(deletes_pod) else strays
        request.answer(200, {"metadata": {"resourceVersion": "0"}, "items": items})

    def lists(request):
        return request.route == site.pods_path and "limit" in request.query

    limits = "requests_per_second = 5000, burst = 5000"
    with ChartSite(control_plane(), kubernetes=limits) as site:
        site.launch("b", 1, namespace=site.other)
        (pod,) = wait_for("b's pod", lambda: site.cluster.pods(site.other))
        labels = pod["metadata"]["labels"] | {"damper.dev/app": "nobody"}
        strays = []
        for name in map(str, range(3000)):
            identity = {"namespace": site.namespace, "name": name, "uid": name}
            marks = {"labels": labels | {"damper.dev/executor": name}}
            strays.append({"metadata": identity | marks})
        site.stop()
        site.proxy.requests.clear()
        site.proxy.on(lists, flood)
        missing = {"reason": "NotFound"}
        gate = site.proxy.on(deletes_pod, Gate(lambda request: request.answer(404, missing)))
        site.start()
        gate.wait_held()
        assert_b_is_served(site)
        gate.open()
        wait_for("a second listing", lambda: len(site.proxy.seen(lists)) == 2)
        equal(len(site.proxy.seen(deletes_pod)), 1024)


main()
