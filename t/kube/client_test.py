"""The Kubernetes client against a real API server: outages, watches, limits and retries."""

import json
import threading
import time

from lib.cluster import control_plane
from lib.kube_proxy import Gate, creates_pod, is_watch, status_body
from lib.kube_site import Site, idle_pod, unschedulable
from lib.tap import equal, main, test, wait_for


@test
def a_long_outage_shows_in_readiness_and_the_metrics_until_it_ends():
    with Site(control_plane(), kubernetes='request_timeout = "1s", watch_timeout = "1s"') as site:
        site.proxy.on(lambda request: True, lambda request: request.reset())
        wait_for("the outage", lambda: "of reach" in str(site.request("GET", "/readyz").body))
        site.refused(503, "GET", "/readyz", saying="no answer from the API server")
        assert site.metrics()["damper_kubernetes_outage_seconds"] >= 4
        site.proxy.mend()
        site.wait_metric("damper_kubernetes_outage_seconds", 0)
        wait_for("readiness", lambda: site.request("GET", "/readyz").status == 200)


def break_watch_with_410(site, inside_200):
    """Returns the gate that holds up the next watch, which is then told that it is too old."""
    gone = status_body(410, "Expired", "too old resource version")
    event = json.dumps({"type": "ERROR", "object": gone}).encode() + b"\n"
    answer = (200, event) if inside_200 else (410, gone)
    watch = site.open_watch()
    gate = site.proxy.on(is_watch, Gate(lambda request: request.answer(*answer)), times=1)
    watch.cut()
    gate.wait_held()
    return gate


@test
def after_a_410_a_pod_that_was_replaced_under_its_name_is_noticed():
    with Site(control_plane()) as site:
        for app, inside_200 in (("status", False), ("event", True)):
            site.launch(app, 3)
            for id in (1, 2, 3):
                site.wait_executor(app, id, reason="Unschedulable")
            pods = site.pods(app)
            gate = break_watch_with_410(site, inside_200)
            for id in "12":
                site.cluster.delete(f"{site.pods_path}/{app}-exec-{id}")
            site.create_pod(f"{app}-exec-1", unschedulable(), pods["1"]["metadata"]["labels"])
            other = site.create_pod(f"{app}-exec-2", unschedulable())
            gate.open()

            now = site.wait_pods(app, [3, 4, 5])  # the copy has Damper's labels, so it goes
            site.wait_app(app, live=3)
            equal(now["3"]["metadata"]["uid"], pods["3"]["metadata"]["uid"])
            spared = site.cluster.get(f"{site.pods_path}/{app}-exec-2")
            equal(spared["metadata"]["uid"], other["metadata"]["uid"])


def lists(request):
    """The allocator's listings, and not a first start's search for the pods of any instance."""
    is_listing = request.route.endswith("/pods") and "limit" in request.query
    return is_listing and "allocator" in str(request.query)


@test
def a_silent_watch_is_replaced():
    with Site(control_plane(), kubernetes='watch_timeout = "2s"') as site:
        site.check_launch()
        site.wait_executor("a", 1, reason="Unschedulable")

        def forward_nothing(request):
            request.silent = True
            request.forward()

        site.proxy.on(is_watch, forward_nothing, times=1)
        wait_for("the silence", lambda: site.open_watch().silent)
        site.cluster.delete(f"{site.pods_path}/a-exec-1")
        site.wait_executor("a", 1, state="gone")
        equal(len(site.proxy.seen(lists)), 1)


@test
def a_watch_that_is_cut_a_hundred_times_resumes_where_it_was():
    with Site(control_plane()) as site:
        site.check_launch()
        site.wait_executor("a", 1, reason="Unschedulable")
        watch = site.open_watch()

        def cut_inside_an_event(request):
            request.answer(200, b'{"type": "DELE', {"Content-Length": 999})
            request.cut()

        site.proxy.on(is_watch, lambda request: request.cut(), times=50)
        site.proxy.on(is_watch, cut_inside_an_event, times=50)
        watch.cut()
        site.cluster.delete(f"{site.pods_path}/a-exec-1")
        site.wait_executor("a", 1, state="gone")  # pauses that grew would outlast this wait
        assert len(site.proxy.seen(is_watch)) > 100
        equal(len(site.proxy.seen(lists)), 1)


@test
def a_long_listing_is_read_in_pages_and_begun_again_when_it_expires():
    with Site(control_plane(), kubernetes="burst = 500") as site:
        site.launch("a", 210, idle_pod())
        site.wait_pods("a", 210)
        site.stop()
        site.proxy.requests.clear()
        site.proxy.on(lambda r: "continue" in r.query, lambda r: r.answer(410), times=1)
        site.start()
        equal(["continue" in r.query for r in site.proxy.seen(lists)], [False, True, False, True])
        site.demand("a", 211)
        site.wait_pods("a", range(1, 212))
        equal(len(site.proxy.seen(creates_pod)), 1)


@test
def one_tenants_requests_run_in_parallel_up_to_three_quarters_of_the_limit():
    with Site(control_plane(), kubernetes="parallel_requests = 8") as site:
        lock, under_way, peaks = threading.Lock(), set(), []

        def count(request):
            with lock:
                under_way.add(request)
                peaks.append(len(under_way))
            gate(request)

        def finish(request):
            answer = request.land()
            with lock:
                under_way.remove(request)
            request.answer(*answer)

        gate = Gate(finish)
        site.proxy.on(creates_pod, count)
        site.launch("a", 20)
        gate.wait_held(6)
        gate.open()
        site.wait_pods("a", 20)
        equal(max(peaks), 6)


@test
def the_rate_limit_and_retry_after_hold_requests_back():
    """Only lower bounds on time, which a slow machine cannot break."""
    with Site(control_plane(), kubernetes="requests_per_second = 10, burst = 2") as site:
        site.register("a", **site.registration(unschedulable()))
        began = time.monotonic()
        site.demand("a", 12)
        site.wait_pods("a", 12)
        assert site.proxy.seen(creates_pod)[-1].at - began >= 0.95

        def throttle(request):
            request.answer(429, b"Too many requests, please try again later.\n", {"Retry-After": 2})

        site.proxy.on(creates_pod, throttle, times=1)
        site.demand("a", 13)
        site.wait_pods("a", range(1, 14))
        refused, repeated = site.proxy.seen(creates_pod)[-2:]
        equal(refused.status, 429)
        assert repeated.at - refused.at >= 1.95


main()
