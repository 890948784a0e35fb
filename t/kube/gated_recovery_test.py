"""Gated mode on a real API server, when Damper, a label, a tenant or the link comes and goes."""

import time

from lib.cluster import control_plane, runnable
from lib.gated import GATE, Gated, bare_pod, driver_pod, executor_pod, gates, grace, name_of
from lib.kube_proxy import Gate, Request, is_watch, is_write, patches_pod, proxied
from lib.tap import contains, equal, eventually, main, test, wait_for

ROOM = 'capacity = {{ cpu = {} }}, drain_timeout = "9m"'.format
REJECT = 'return { admit = function(app) if app.labels.no then return { reject = "no" } end end }'
REJECTING = {"files": {"reject.lua": REJECT}}


@test
def when_damper_is_back_the_ledger_equals_the_pods_and_the_limits_hold():
    config = ROOM(7) + ', policies = { "./reject.lua" }'
    with Gated(control_plane(), config, **REJECTING) as site:
        _, kept = site.run("kept", 2)
        gone, (worker,) = site.run("gone", 1)
        site.wait_app("gone", running=1)
        site.leave_labelling_behind()
        site.server.kill()

        site.end(gone, worker)
        site.delete(kept[1], 0)
        site.run("jumper", 6, gated=False)
        unwanted, _ = site.run("unwanted", 0, gated=False, labels={"no": "1"})
        (patient,) = site.executors("kept", 1)
        site.server.start()

        site.wait_app("gone", state="finished")
        site.wait_app("unwanted", state="rejected")
        site.await_charged(10)
        site.await_event(unwanted, "Ended", "was rejected")
        # The others that it loses, for a fair share, go gracefully.
        wait_for("evictions", lambda: [*map(grace, site.draining("jumper"))].count(540) >= 2)
        equal([site.draining("kept"), gates(site.read(patient))], [[], [GATE]])

        def settles():
            site.end(*site.draining("jumper"))
            live = len(site.passed("jumper")) + len(site.passed("kept")) + 2
            equal([live, site.charged(), gates(site.read(patient))], [7, 7, []])

        site.end(unwanted)
        eventually(settles)


@test
def what_a_late_listing_finds_running_is_charged_before_any_pod_is_let_through():
    with Gated(control_plane(), ROOM(4), faulty=True) as site:
        site.server.stop()
        site.executors("patient", 3)
        site.start(site.create(driver_pod("running", cpu="3", gated=False)))  # with no ConfigMap
        listing = site.proxy.on(lambda r: r.route == f"{site.path}/pods", Gate())
        site.server.start()
        site.server.wait_log("has not listed its pods")
        listing.open()
        site.wait_app("running", state="running")
        site.wait_app("patient", inferred=3, granted=1)
        equal([site.charged(), len(site.workers("patient"))], [4, 3])
        site.await_passed("patient", 1)


def label_running_jobs(is_down):
    config = ROOM(3) + ', policies = { "./reject.lua" }'
    with Gated(control_plane(), config, governed=False, **REJECTING) as site:
        driver, workers = site.run("old", 4, gated=False)
        unwanted, others = site.run("unwanted", 1, gated=False, labels={"no": "1"})
        if is_down:
            site.server.stop()
        site.chart.govern()
        site.leave_labelling_behind()
        jumper = site.create(executor_pod("jumper", gated=False))
        if is_down:
            site.server.start()
        wait_for("the newer pod to go", lambda: not site.read(jumper))
        site.wait_app("old", running=4)
        site.await_charged(7)

        site.reconfigure(config=ROOM(20))
        site.server.restart()
        (more,) = site.executors("old", 1)
        site.await_event(more, "Waiting", "before its namespace was governed")
        equal([grace(site.read(pod)) for pod in [driver, *workers, unwanted, *others]], [None] * 7)
        equal(gates(site.read(more)), [GATE])


@test
def labelling_a_namespace_ends_none_of_its_jobs():
    label_running_jobs(is_down=False)


@test
def nor_does_labelling_it_while_damper_is_down():
    label_running_jobs(is_down=True)


@test
def nor_does_adding_an_adapter():
    with Gated(control_plane(), ROOM(2), 'workloads = { "job" }') as site:
        site.leave_labelling_behind()
        site.run("old", 3, gated=False)
        site.reconfigure(gated='workloads = { "job", "spark" }')
        site.wait_app("old", running=3, draining=0)
        equal([site.charged(), site.draining("old")], [4, []])


@test
def nor_does_adding_one_while_damper_is_down():
    with Gated(control_plane(), ROOM(2), 'workloads = { "job" }') as site:
        site.leave_labelling_behind()
        site.server.stop()
        site.run("old", 3, gated=False)
        site.reconfigure(gated='workloads = { "spark" }')
        site.server.start()
        site.wait_app("old", running=3, draining=0)


@test
def nor_does_installing_damper_after_the_label():
    site = Gated(control_plane(), ROOM(2))
    site.leave_labelling_behind()
    site.run("old", 3, gated=False)
    with site:
        site.wait_app("old", running=3, draining=0)


def take_the_label_off(is_down):
    with Gated(control_plane(), ROOM(2)) as site:
        driver, _ = site.run("etl", 3, 1)
        queued, sizeless = site.driver("queued"), site.create(executor_pod("empty", cpu=None))
        site.wait_app("queued", state="waiting")
        if is_down:
            site.server.stop()
        site.chart.govern(False)
        if is_down:
            site.server.start()
        site.await_passed("etl", 3)
        site.await_lifted(queued)
        site.await_lifted(sizeless)
        contains(site.wait_app("etl", state="finished")["reason"], "no longer governed")
        site.await_charged(0)

        site.chart.govern()
        site.await_charged(5)
        equal([site.draining("etl"), grace(site.read(driver))], [[], None])
        equal(site.read(queued)["status"]["phase"], "Pending")


@test
def taking_the_label_off_lets_all_through_and_ends_nothing():
    take_the_label_off(is_down=False)


@test
def so_does_taking_it_off_while_damper_is_down():
    take_the_label_off(is_down=True)


@test
def a_pod_of_no_app_is_not_stranded_either():
    with Gated(control_plane(), ROOM(2)) as site:
        site.server.stop()
        driver = site.driver("etl")
        site.chart.govern(False)
        site.server.start()
        site.await_lifted(driver)
        equal(site.server.apps(), [])


@test
def the_pods_of_a_namespace_with_no_tenant_are_told_so():
    with Gated(control_plane(), ROOM(4)) as site:
        site.reconfigure(has_tenant=False)
        driver = site.driver("etl")
        site.await_event(driver, "NoTenant", f"no tenant has namespace {site.namespace}")
        site.await_lifted(site.create(bare_pod("unclaimed")))
        equal(gates(site.read(driver)), [GATE])
        site.reconfigure(has_tenant=True)
        site.await_lifted(driver)


@test
def a_standby_writes_nothing_and_takes_over_with_the_holds():
    options = {"store": "kubernetes", "lease_duration": "9s"}
    with Gated(control_plane(), ROOM(5), **options) as site:
        _, running = site.run("etl", 5, 4)
        site.wait_app("etl", running=4)
        proxy, kubeconfig = site.enter_context(proxied(site.chart))
        standby = site.enter_context(site.new_server(kubeconfig=kubeconfig))
        site.server.hold("etl")
        site.await_draining("etl", 4)
        assert proxy.seen(lambda r: "/leases" in r.route), "the standby does not use its proxy"
        writes = proxy.seen(lambda r: is_write(r) and "/leases" not in r.route)
        equal([(request.command, request.route) for request in writes], [])
        assert "is governed" not in standby.log()

        leader, site.server = site.server, standby
        leader.stop()
        site.end(*running[:3])
        site.server.wait_log("is governed")
        site.wait_app("etl", draining=1, inferred=2, granted=0)
        equal([site.charged(), site.passed("etl")], [2, []])
        site.server.resume("etl")
        site.await_passed("etl", 1)
        site.await_charged(3)


@test
def a_faulty_link_loses_no_grant_and_gives_none_twice():
    with Gated(control_plane(), ROOM(5), faulty=True) as site:
        site.proxy.on(lambda r: "/configmaps/" in r.route, lambda r: r.answer(503), times=2)
        site.proxy.on(patches_pod, lambda r: r.answer(500), times=3)
        site.proxy.on(patches_pod, Request.land, times=3)  # and the answer is lost
        _, running = site.run("etl", 6, 4)
        site.wait_app("etl", running=4)

        def watches_pods(request):
            return is_watch(request) and request.route.endswith("/pods")

        site.proxy.on(watches_pods, lambda r: r.answer(410), times=1)
        for watch in site.proxy.seen(watches_pods):
            watch.silent = True
        site.end(running[0])
        site.delete(running[1], 0)
        for watch in site.proxy.seen(watches_pods):
            watch.cut()
        site.wait_app("etl", inferred=4, running=2, launching=2)
        site.await_passed("etl", 4)
        equal(site.charged(), 5)


@test
def a_gate_that_cannot_be_lifted_or_a_pod_that_cannot_be_deleted_is_named():
    with Gated(control_plane(), ROOM(5), faulty=True) as site:
        site.proxy.on(patches_pod, lambda r: r.answer(403))
        driver = site.driver("etl")
        site.await_event(driver, "Refused", "cannot lift the gate")
        site.proxy.mend()
        site.start(driver)
        site.start(*site.executors("etl", 1))
        site.wait_app("etl", running=1)
        site.proxy.on(lambda r: r.command == "DELETE", lambda r: r.answer(403))
        site.server.hold("etl", force=True)
        name = name_of(site.workers("etl")[0])
        eventually(lambda: contains(str(site.server.get("/v1/apps/etl/explain")), name))
        site.proxy.mend()
        site.await_draining("etl", 1)


@test
def a_pod_that_stays_terminating_is_named_and_stays_charged():
    with Gated(control_plane(), ROOM(5)) as site:
        _, (worker,) = site.run("etl", 1)
        site.wait_app("etl", running=1)
        overdue = site.read(worker)
        del overdue["metadata"]["resourceVersion"]
        overdue["metadata"]["deletionTimestamp"] = "2020-01-01T00:00:00Z"
        overdue["metadata"]["deletionGracePeriodSeconds"] = 30
        site.cluster.write_to_etcd([overdue])
        naming = f"{name_of(worker)} stays Terminating on node absent"
        eventually(lambda: contains(str(site.server.get("/v1/apps/etl/explain")), naming))
        equal(site.charged(), 2)
        site.end(worker)
        site.await_charged(1)


@test
def a_namespace_that_cannot_be_reached_suspends_only_its_apps():
    with Gated(control_plane(), ROOM(8), other=True, faulty=True) as site:
        _, (worker, _) = site.run("etl", 2)
        site.wait_app("etl", running=2)
        site.server.stop()
        site.end(worker)
        site.proxy.on(lambda r: r.route == f"{site.path}/pods", lambda r: r.answer(403))
        site.server.start()
        contains(site.wait_app("etl", state="suspended")["reason"], site.namespace)
        site.other.run("rival", 2)
        equal(site.charged(), 6)
        site.proxy.mend()
        site.wait_app("etl", state="running", running=1)
        equal(site.charged(), 5)


@test
def a_worker_that_started_while_damper_was_away_counts_from_when_its_status_says():
    with Gated(control_plane(), ROOM(2)) as site:
        site.start(site.driver("a"))
        (worker,) = site.executors("a", 1)
        site.await_lifted(worker)
        site.server.stop()
        started = int(time.time()) + 1  # the end of the second that the status names
        state = {"running": {"startedAt": time.strftime("%FT%TZ", time.gmtime(started - 1))}}
        status = {"phase": "Running", "containerStatuses": [{"name": "main", "state": state}]}
        site.cluster.patch(f"{site.pod_path(worker)}/status", {"status": status})
        wait_for("that second to be over", lambda: time.time() > started + 0.1)
        site.server.start()
        site.wait_app("a", running=1)
        (executor,) = site.server.executors("a")
        assert abs(executor["started"] - started) < 0.05, (executor, started)


@test
def a_connector_takes_over_its_heads_app_and_its_pods_are_charged_once():
    options = {"rights": ["executors"], "allocators": "direct = {}"}
    with Gated(control_plane(), ROOM(9), **options) as site:
        template = runnable(cpu="1")
        template["spec"]["schedulerName"] = "nobody"
        for gated_id, own_id in [("same", "same"), ("first", "second")]:
            driver = site.driver(gated_id)
            site.start(driver)
            template["metadata"] = {"labels": executor_pod(gated_id)["metadata"]["labels"]}
            pod = {"pod": name_of(driver), "uid": driver["metadata"]["uid"]}
            site.chart.register(site.server, own_id, template, driver=pod)
            site.server.demand(own_id, 2)
            site.start(*site.await_passed(gated_id, 2))
            site.wait_app(own_id, running=2, allocator="direct")
            site.server.restart()
            site.wait_app(own_id, running=2)
            live = [app["id"] for app in site.server.apps() if app["state"] != "finished"]
            equal([live, site.charged()], [[own_id], 3])

            site.server.finish(own_id)  # as at sc.stop(), after which the driver goes on
            site.await_charged(1)
            equal(grace(site.read(driver)), None)
            site.end(driver)
            site.await_charged(0)


main()
