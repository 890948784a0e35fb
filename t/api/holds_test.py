"""Holds never lose or invent a target, whatever arrives late and whenever the server dies."""

from support import Server, events, has

from lib.cli import Shell
from lib.server import counts
from lib.tap import contains, equal, main, test


@test
def a_hold_drains_and_a_drain_survives_the_resume():
    with Server() as server:
        server.run_app("a", 2)
        app = server.hold("a", reason="maintenance")
        has(app, state="draining", drain=["1", "2"], hold_generation=1)
        has(app["holds"][0], owner="operator", by="admin", reason="maintenance", force=False)
        server.release("a", [1])
        has(server.resume("a"), state="running", drain=["2"], hold_generation=2, holds=[])


@test
def an_operators_hold_is_replaced_only_by_saying_so():
    with Server() as server:
        server.run_app("a", 1)
        server.hold("a")
        server.hold("a", reason="disk swap")
        server.hold("a", force=True)
        (first,) = server.hold("a", reason="disk swap")["holds"]
        has(first, reason="disk swap", force=True)
        saying = "already held by admin with force (disk swap): say replace"
        server.refused(409, "POST", "/v1/apps/a/hold", {"reason": "upgrade"}, saying)
        damper = Shell(server)
        contains(damper.fails(1, "hold", "a", "--reason", "upgrade"), "(disk swap)")
        equal(server.app("a")["holds"], [first])
        damper("hold", "a", "--reason", "upgrade", "--replace")
        has(server.app("a")["holds"][0], reason="upgrade", force=False)
        equal([e["reason"] for _, e in events(server) if e["kind"] == "hold"][-1], "upgrade")

        server.hold("a", owner="driver", reason="one")
        has(server.hold("a", owner="driver", reason="two")["holds"][1], reason="two")


@test
def a_hold_or_resume_that_expects_another_hold_is_refused():
    with Server() as server:
        server.register("a")
        server.hold("a", owner="driver")
        server.hold("a", reason="first", expect={})
        first = {"by": "admin", "reason": "first"}
        server.hold("a", reason="second", replace=True, expect=first)
        for action, stale in [("hold", {}), ("hold", first), ("resume", first)]:
            server.refused(409, "POST", f"/v1/apps/a/{action}", {"expect": stale}, "(second)")
        second = {"by": "admin", "reason": "second"}
        equal([hold["owner"] for hold in server.resume("a", expect=second)["holds"]], ["driver"])
        server.refused(409, "POST", "/v1/apps/a/resume", {"expect": second}, "has been lifted")


@test
def a_pinned_executor_refuses_an_unforced_hold_also_after_a_restart():
    with Server() as server:
        server.run_app("a", 2)
        server.report("a", [1], pinned=True, cached="2Gi")
        has(server.executors("a")[0], pinned=True, cached=2 << 30)
        server.restart()
        server.refused(422, "POST", "/v1/apps/a/hold", saying="executor 1 is pinned")
        has(server.hold("a", force=True), drain=["1", "2"])


@test
def many_apps_are_resumed_at_once_and_each_refusal_is_named():
    with Server() as server:
        for app in "ab":
            server.register(app)
        server.hold("a")
        server.hold("b", owner="driver")
        answer = server.post("/v1/resume", {"apps": ["a", "b", "nobody"]})
        equal([(app["id"], app["state"]) for app in answer["apps"]], [("a", "running")])
        equal(sorted(answer["refused"]), ["b", "nobody"])
        server.refused(400, "POST", "/v1/resume", {"apps": [1]}, saying="a list of app ids")


@test
def an_executor_that_turns_up_during_a_hold_is_drained():
    with Server() as server:
        server.register("a")
        server.demand("a", 2)
        equal(server.hold("a")["state"], "held")
        server.refused(409, "PUT", "/v1/apps/a/executors/1", {"state": "launching"})
        has(server.report("a", [1]), state="draining", drain=["1"])


@test
def a_report_delayed_past_the_resume_leaves_the_target():
    with Server() as server:
        server.register("a")
        server.demand("a", 2)
        server.hold("a")
        server.resume("a")
        app = server.report("a", [1])
        has(app, state="running", drain=[])
        server.refused(409, "POST", "/v1/apps/a/hold", {"hold_generation": 0}, "hold_generation 2")
        equal([e["to"] for _, e in events(server) if e["kind"] == "target"], [2, 0, 2])


@test
def an_explicit_number_comes_back_rather_than_the_live_count():
    for explicit in [2, 0]:
        with Server() as server:
            server.run_app("a", 10)
            has(counts(server.demand("a", explicit, "explicit")), running=10, draining=0)
            server.hold("a")
            server.release("a", range(1, 11))
            has(counts(server.resume("a")), explicit=explicit, target=explicit, granted=explicit)


@test
def a_static_app_that_killed_one_of_three_comes_back_with_two():
    with Server() as server:
        server.run_app("a", 3, "explicit")
        server.release("a", [3])
        server.demand("a", 2, "explicit")
        server.demand("a", 0)
        server.hold("a")
        server.release("a", [1, 2])
        has(counts(server.resume("a")), target=2, granted=2)


@test
def a_hold_just_after_registration_survives():
    with Server() as server:
        server.register("a")
        server.hold("a")
        server.register("a")
        has(server.demand("a", 3), state="held")
        equal(counts(server.resume("a"))["granted"], 3)


@test
def a_hold_just_after_the_start_survives():
    with Server() as server:
        server.run_app("a", 2)
        server.kill()
        server.start(until="/healthz")
        server.hold("a")
        server.restart()
        has(server.app("a"), state="draining", hold_generation=1)
        server.release("a", [1, 2])
        equal(counts(server.resume("a"))["granted"], 2)


@test
def a_request_during_a_hold_applies_after_it_even_across_a_kill():
    with Server() as server:
        server.run_app("a", 2)
        server.hold("a", reason="wait")
        server.release("a", [1, 2])
        held = server.demand("a", 7, "explicit")
        has(counts(held), requested=7, target=0)
        server.restart(kill=True)
        equal(server.app("a"), held)
        equal(counts(server.resume("a"))["granted"], 7)


@test
def an_unsafe_hold_is_refused_with_the_reason():
    with Server() as server:
        server.run_app("a", 1, features={"decommission": True})
        server.refused(422, "POST", "/v1/apps/a/hold", saying="force")
        equal(server.hold("a", force=True)["state"], "draining")
        server.register("b", features={})
        server.refused(422, "POST", "/v1/apps/b/hold", {"force": True}, "decommission")


main()
