"""Gated mode on a real API server: what is let through, drained and ended."""

from lib.cluster import control_plane
from lib.gated import GATE, Gated, bare_pod, driver_pod, executor_pod, gates, grace, name_of
from lib.tap import contains, equal, eventually, main, test, wait_for

DAY = 24 * 3600
CAP = """
return function(options)
  return { scale = function() return { cap = options.at, reason = "the test's cap" } end }
end"""
ADMIT = """
return { admit = function(app)
  if app.labels.verdict == "no" then return { reject = "not on a Tuesday" } end
  if app.labels.verdict == "later" then return { wait = "until Wednesday" } end
end }"""

POOLS = """pools = {
  spot = { nodes = { kind = "spot" }, capacity = { cpu = 3 },
           tolerations = { { key = "spot", operator = "Exists" } } },
  steady = { nodes = { kind = "steady" }, capacity = { cpu = 8 } } }"""


def capped(at):
    return f'capacity = {{ cpu = 20 }}, policies = {{ {{ "./cap.lua", at = {at} }} }}'


@test
def an_app_is_found_let_through_under_a_cap_drained_and_finished():
    with Gated(
        control_plane(), capped(3), files={"cap.lua": CAP}, tenant="max_priority = 9"
    ) as site:
        labels = {"team": "ml", "damper.dev/priority": "7", "damper.dev/queue": "default"}
        driver, _ = site.run("etl", wanted=5, granted=3, labels=labels)
        app = site.wait_app("etl", inferred=5, granted=3, running=3)
        equal([app["tenant"], app["priority"], app["labels"]["team"]], ["team", 7, "ml"])
        assert not [key for key in app["labels"] if key.startswith("damper.dev/")], app
        site.await_charged(4)
        site.await_event(site.workers("etl")[3], "Waiting", "the test's cap")
        equal([pod["metadata"].get("finalizers") for pod in site.passed("etl")], [None] * 3)

        site.reconfigure(config=capped(1))
        draining = site.await_draining("etl", 2)
        equal([grace(pod) for pod in draining], [DAY, DAY])
        site.await_event(draining[0], "Draining", "the test's cap")
        site.wait_app("etl", inferred=5, draining=2)  # Spark replaces them only when they end
        equal(site.charged(), 4)
        site.end(*draining)
        site.wait_app("etl", inferred=3, running=1, draining=0)
        site.await_charged(2)

        site.end(driver)
        contains(site.wait_app("etl", state="finished")["reason"], "its head has ended")
        (last,) = site.await_draining("etl", 1)
        equal(grace(last), 10)
        eventually(lambda: equal(len(site.workers("etl")), 1))  # those at the gate were deleted
        site.end(last)
        site.await_charged(0)


@test
def a_hold_keeps_the_head_and_a_forced_one_has_drain_timeout():
    with Gated(control_plane(), 'capacity = { cpu = 20 }, drain_timeout = "7m"') as site:
        driver, running = site.run("etl", 2)
        site.wait_app("etl", running=2)
        site.server.hold("etl")
        equal([grace(pod) for pod in site.await_draining("etl", 2)], [DAY, DAY])
        site.end(*running)
        replacements = site.executors("etl", 2)
        site.wait_app("etl", state="held", inferred=2, granted=0)
        equal([site.passed("etl"), grace(site.read(driver)), site.charged()], [[], None, 1])

        site.server.resume("etl")
        site.start(*replacements)
        site.wait_app("etl", running=2)
        site.server.hold("etl", force=True)
        equal([grace(pod) for pod in site.await_draining("etl", 2)], [420, 420])


@test
def a_guarantee_comes_back_and_waits_for_the_pods_to_end():
    config = """capacity = { cpu = 8 }, drain_timeout = "5m",
        queues = { owner = { guaranteed = { cpu = 4 } }, guest = {} }"""
    with Gated(control_plane(), config, other=True) as site:
        site.other.run("guest", 7, labels={"damper.dev/queue": "guest"})
        site.wait_app("guest", running=7)
        driver = site.driver("owner", labels={"damper.dev/queue": "owner"})
        (first,) = site.other.await_draining("guest", 1)
        equal([grace(first), gates(site.read(driver))], [300, [GATE]])
        site.other.end(first)
        site.start(driver)
        site.executors("owner", 3)
        draining = site.other.await_draining("guest", 3)
        equal(site.passed("owner"), [])
        site.other.end(*draining)
        site.await_passed("owner", 3)
        site.await_charged(8)


@test
def a_drain_that_becomes_forced_is_cut_and_stays_charged_until_the_driver_can_have_noticed():
    with Gated(control_plane(), 'capacity = { cpu = 8 }, drain_timeout = "1s"') as site:
        _, (worker,) = site.run("etl", 1)
        site.wait_app("etl", running=1)
        site.server.hold("etl")
        equal(grace(site.await_draining("etl", 1)[0]), DAY)
        site.server.hold("etl", force=True)
        wait_for("the second deletion", lambda: not site.read(worker))
        site.executors("etl", 1)
        site.wait_app("etl", inferred=1, draining=1)  # so the deletion has been seen
        equal(site.charged(), 2)


@test
def twelve_drivers_on_room_for_a_few_all_finish_within_the_capacity():
    with Gated(control_plane(), "capacity = { cpu = 6 }") as site:
        waiting = {f"app-{n}": site.driver(f"app-{n}") for n in range(12)}
        site.await_event(waiting["app-11"], "Waiting", "heads")
        started, most = {}, 0

        def step():
            nonlocal most
            pods = site.cluster.pods(site.namespace)
            live = [p for p in pods if not gates(p) and p["status"]["phase"] != "Succeeded"]
            assert len(live) <= 6, [name_of(pod) for pod in live]
            most = max(most, len(started))
            for pod in live:
                labels = pod["metadata"]["labels"]
                app = labels["spark-app-selector"]
                if labels["spark-role"] == "driver" and app in waiting:
                    started[app] = waiting.pop(app)
                    site.start(pod)
                    site.executors(app, 1)
                elif labels["spark-role"] == "executor" and app in started:
                    site.start(pod)
                    site.end(pod, started.pop(app))
            return not waiting and not started

        wait_for("all to finish", step)
        site.await_charged(0)
        equal([most, {app["state"] for app in site.server.apps()}], [3, {"finished"}])


@test
def a_head_that_waits_is_rejected_or_is_finished_is_told_why():
    config = 'capacity = { cpu = 8 }, policies = { "./admit.lua" }'
    with Gated(control_plane(), config, files={"admit.lua": ADMIT}) as site:
        later = site.driver("later", labels={"verdict": "later"})
        refused = {
            "not on a Tuesday": site.driver("no", labels={"verdict": "no"}),
            "nowhere": site.driver("lost", labels={"damper.dev/queue": "nowhere"}),
            "cpu": site.driver("huge", cpu="9"),
        }
        for why, driver in refused.items():
            site.await_event(driver, "Ended", why)
            status = site.read(driver)["status"]
            equal([status["phase"], status["reason"]], ["Failed", "EndedByDamper"])
            contains(status["message"], why)
        site.await_event(later, "Waiting", "until Wednesday")
        site.delete(later, 0)
        site.wait_app("later", state="finished")

        driver, _ = site.run("etl", 1)
        site.wait_app("etl", running=1)
        site.server.finish("etl")
        site.await_event(driver, "Ended", "app etl has finished")
        wait_for("the head's deletion", lambda: grace(site.read(driver)) == 10)
        contains(site.read(driver)["status"]["message"], "app etl has finished")
        equal(site.charged(), 2)


@test
def a_full_window_wants_more_and_a_static_number_is_explicit():
    with Gated(control_plane(), capped(1), files={"cap.lua": CAP}) as site:
        window = {"spark.kubernetes.allocation.maxPendingPods": 3}
        site.run("dynamic", 3, 1, settings=window)
        site.wait_app("dynamic", inferred=3, running=1)
        site.executors("dynamic", 1)
        site.wait_app("dynamic", inferred=7)
        static = {"spark.dynamicAllocation.enabled": "false", "spark.executor.instances": 40}
        site.run("static", 4, 1, settings=window | static)
        site.wait_app("static", explicit=40, inferred=None)


@test
def a_pod_behind_another_gate_is_not_charged_and_real_sizes_are():
    with Gated(control_plane(), "capacity = { cpu = 8 }") as site:
        both = [{"name": GATE}, {"name": "example.com/other"}]
        site.start(site.driver("etl"))
        (blocked,) = site.executors("etl", 1, schedulingGates=both)
        site.start(*site.executors("etl", 1, cpu="2500m"))
        site.wait_app("etl", inferred=1, running=1)
        equal([site.charged(), len(gates(site.read(blocked)))], [3.5, 2])
        site.cluster.patch(site.pod_path(blocked), {"spec": {"schedulingGates": both[:1]}})
        site.await_lifted(blocked)
        equal(site.charged(), 4.5)
        (large,) = site.executors("etl", 1, cpu="4")
        site.await_event(large, "Waiting", "cpu")
        equal([site.charged(), gates(site.read(large))], [4.5, [GATE]])


@test
def no_edit_of_a_pod_escapes_the_ledger_or_takes_from_another_tenant():
    with Gated(control_plane(), 'capacity = { cpu = 5 }, drain_timeout = "9m"', other=True) as site:
        site.other.run("rival", 1)
        _, running = site.run("etl", 3, 2)
        site.wait_app("etl", running=2)
        nameless = {"metadata": {"labels": {"spark-role": None, "spark-app-selector": "rival"}}}
        site.cluster.patch(site.pod_path(running[0]), nameless)
        site.server.restart()
        site.wait_app("etl", running=2, inferred=3)

        waiting = site.workers("etl")[-1]
        site.cluster.patch(site.pod_path(waiting), {"spec": {"schedulingGates": None}})
        wait_for("the pod that jumped the gate to go", lambda: not site.read(waiting))
        site.await_charged(5)
        equal(site.other.draining("rival"), [])

        site.delete(running[0], 600)
        site.delete(running[0], 0)
        (next_one,) = site.executors("etl", 1)
        site.wait_app("etl", draining=1, inferred=2)
        equal([site.read(running[0]), gates(site.read(next_one))], [None, [GATE]])


@test
def a_pod_that_is_force_deleted_is_released_at_its_first_deletions_deadline():
    with Gated(control_plane(), "capacity = { cpu = 2 }") as site:
        _, (worker,) = site.run("etl", 1)
        site.wait_app("etl", running=1)
        (next_one,) = site.executors("etl", 1)
        site.delete(worker, 1)
        site.delete(worker, 0)
        site.await_lifted(next_one)
        site.wait_app("etl", draining=0, launching=1)
        equal(site.charged(), 2)


@test
def an_id_that_is_taken_or_not_valid_is_replaced():
    with Gated(control_plane(), "capacity = { cpu = 20 }", other=True) as site:
        site.other.run("etl", 1)
        site.run("etl", 2)
        site.run("Spark_App.1", 1)
        found = {(app["tenant"], app["id"][:-9] or app["id"]) for app in site.server.apps()}
        equal(found, {("rival", "etl"), ("team", "etl"), ("team", "spark-app-1")})
        equal(site.wait_app("etl", running=1)["tenant"], "rival")


FRAGILE = """
return { pod = function(pod)
  if not pod.metadata.labels.mine then return nil end
  %s
  return { app = pod.metadata.labels.mine }
end }"""


@test
def a_pod_that_cannot_be_read_waits_harms_no_other_and_is_read_again_after_a_reload():
    files = {"mine.lua": FRAGILE % 'error("no idea")'}
    workloads = 'workloads = { "spark", "./mine.lua" }'
    with Gated(control_plane(), "capacity = { cpu = 8 }", workloads, files=files) as site:
        site.leave_labelling_behind()
        failing = site.create(bare_pod("failing", {"mine": "a"}))
        sizeless = site.create(executor_pod("empty", cpu=None))
        garbled = site.driver("garbled", {"spark.executor.memory": "hunter2"})
        urgent = site.driver("urgent", labels={"damper.dev/priority": "high"})
        unclaimed = site.create(bare_pod("unclaimed"))
        site.await_event(failing, "Unreadable", "no idea")
        site.await_event(sizeless, "Unreadable", "resources.requests")
        site.await_event(garbled, "Unreadable", "spark.lua")
        site.await_event(urgent, "Refused", "whole number")
        site.await_lifted(unclaimed)
        site.run("etl", 1)
        equal([gates(site.read(pod)) for pod in (failing, sizeless, garbled, urgent)], [[GATE]] * 4)
        equal(site.charged(), 2)

        site.create(bare_pod("jumper", {"mine": "b"}, gated=False))
        site.await_charged(3)
        site.cluster.patch(
            site.pod_path(urgent), {"metadata": {"labels": {"damper.dev/priority": "0"}}}
        )
        site.await_lifted(urgent)
        site.server.write("mine.lua", FRAGILE % "")
        site.server.reload()
        site.await_lifted(failing)
        site.await_charged(5)


@test
def a_drivers_config_map_may_come_late_and_none_of_it_is_kept():
    with Gated(control_plane(), 'capacity = { cpu = 8 }, log = { level = "debug" }') as site:
        driver = site.create(driver_pod("late"))
        site.await_event(driver, "Waiting", f"{name_of(driver)}-conf")
        equal(site.server.apps(), [])
        site.conf(driver, {"spark.hadoop.fs.s3a.secret.key": "hunter2", "spark.executor.cores": 3})
        site.await_lifted(driver)
        equal(site.server.app("late")["profiles"]["0"]["resources"]["cpu"], 3)
        garbled = site.driver("garbled", {"spark.executor.cores": "hunter2"})
        site.await_event(garbled, "Unreadable")
        site.server.stop()
        stored = b"".join(
            path.read_bytes() for path in site.server.state_dir.rglob("*") if path.is_file()
        )
        assert b"late" in stored
        told = site.server.log() + str(site.cluster.get(f"{site.path}/events"))
        assert b"hunter2" not in stored and "hunter2" not in told


@test
def a_tenant_with_too_many_waiting_pods_delays_only_itself():
    config, limits = "capacity = { cpu = 20 }", "limits = { executors = 4 }"
    with Gated(control_plane(), config, tenant=limits, other=True) as site:
        flood = [site.create(executor_pod("flood", cpu=None)) for _ in range(4)]
        driver = site.driver("etl")
        site.await_event(driver, "Waiting", "too many pods")
        site.other.run("rival", 5)
        site.executors("running", 1, gated=False)
        site.await_charged(7)
        site.delete(flood[0], 0)
        site.await_lifted(driver)


CLUSTER = """
return { pod = function(pod)
  local role = pod.metadata.labels.role
  return { app = "ray", role = role, needs_head = role == "worker" or nil }
end }"""


@test
def workers_that_come_before_their_head_wait_for_it_and_a_new_head_is_a_new_app():
    workloads, files = 'workloads = { "./cluster.lua" }', {"cluster.lua": CLUSTER}
    with Gated(control_plane(), "capacity = { cpu = 8 }", workloads, files=files) as site:
        worker = site.create(bare_pod("worker", {"role": "worker"}))
        head = site.create(bare_pod("head", {"role": "head"}))
        site.await_lifted(head)
        equal([gates(site.read(worker)), site.charged()], [[GATE], 1])
        site.start(head, worker)
        site.wait_app("ray", running=1)
        site.end(head, phase="Failed")
        site.wait_app("ray", state="finished")
        site.start(site.create(bare_pod("head-2", {"role": "head"})))
        site.await_lifted(site.create(bare_pod("worker-2", {"role": "worker"})))
        equal(sorted(app["state"] for app in site.server.apps()), ["finished", "running"])


GANG = """
return {
  pod = function(pod)
    local labels = pod.metadata.labels
    return { app = labels.app, role = labels.role, leave = { still_demand = true } }
  end,
  plan = function() return { resources = { cpu = 1 }, min = 2 } end,
}"""


@test
def a_plans_min_counts_and_a_rejected_head_that_would_be_replaced_stays_at_the_gate():
    config = 'capacity = { cpu = 8 }, policies = { "./admit.lua" }'
    files = {"gang.lua": GANG, "admit.lua": ADMIT}
    with Gated(control_plane(), config, 'workloads = { "./gang.lua" }', files=files) as site:
        site.start(site.create(bare_pod("head", {"app": "gang", "role": "head"})))
        site.wait_app("gang", min=2)

        head = site.create(bare_pod("no", {"app": "no", "role": "head", "verdict": "no"}))
        site.await_event(head, "Ended", "not on a Tuesday")
        equal([site.read(head)["status"]["phase"], gates(site.read(head))], ["Pending", [GATE]])


def used_in_pools(site):
    pools = site.server.get("/v1/queues")["queues"][0]["pools"]
    return {name: pool["used"].get("cpu", 0) for name, pool in pools.items()}


@test
def the_write_that_lifts_a_gate_sends_the_pod_to_its_pool():
    own = {"key": "own", "operator": "Exists"}
    with Gated(control_plane(), POOLS) as site:
        driver = site.driver("etl", labels={"damper.dev/pool": "steady"})
        site.start(driver)
        equal(site.read(driver)["spec"]["nodeSelector"], {"kind": "steady"})
        options = {"nodeSelector": {"disk": "ssd"}, "tolerations": [own]}
        made = site.executors("etl", 4, labels={"damper.dev/pool": "spot"}, **options)
        site.start(*site.await_passed("etl", 3))
        site.await_event(made[3], "Waiting", "pool spot is at its capacity of 3 cpu")
        equal(site.read(made[3])["spec"], made[3]["spec"])
        equal(used_in_pools(site), {"spot": 3, "steady": 1})

        site.server.restart()
        site.end(made[0])
        site.await_lifted(made[3])
        tolerations = [*made[3]["spec"]["tolerations"], {"key": "spot", "operator": "Exists"}]
        for pod in made:
            spec = site.read(pod)["spec"]
            equal(spec["nodeSelector"], {"disk": "ssd", "kind": "spot"})
            equal(spec["tolerations"], tolerations)


@test
def a_pod_that_contradicts_its_pool_is_told_why_and_costs_no_other():
    with Gated(control_plane(), POOLS) as site:
        torn = site.driver("torn", labels={"damper.dev/pool": "spot"}, nodeSelector={"kind": "x"})
        site.await_event(torn, "Ended", "the nodeSelector of the head asks for kind=x")

        _, running = site.run("etl", 2)
        site.wait_app("etl", running=2, pool="spot")
        (late,) = site.executors("etl", 1, labels={"damper.dev/pool": "steady"})
        site.await_event(late, "Waiting", "asks for pool steady, and profile 0 runs in pool spot")
        equal(list(map(name_of, site.passed("etl"))), list(map(name_of, running)))


@test
def pods_that_ran_before_count_in_a_pool_only_if_they_select_it():
    with Gated(control_plane(), POOLS, governed=False) as site:
        site.run("anywhere", 4, gated=False)
        for pod in [driver_pod("choosy", gated=False), executor_pod("choosy", gated=False)]:
            pod["spec"]["nodeSelector"] = {"kind": "steady"}
            site.start(site.create(pod))
        site.chart.govern()
        site.wait_app("anywhere", state="running", running=4, pool=None)
        site.wait_app("choosy", state="running", running=1, pool="steady")
        equal(used_in_pools(site), {"spot": 0, "steady": 2})


main()
