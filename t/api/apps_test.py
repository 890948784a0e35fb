"""An app's life: registration, demand, executors, long polls, listing and losing a driver."""

from concurrent.futures import ThreadPoolExecutor

from support import TENANTS, TOKENS, Server, has, profile

from lib.cli import Shell
from lib.server import LONG_POLLS, PROFILE, counts
from lib.tap import contains, equal, main, test, wait_for

POLICY = """
return {
  admit = function(app, ctx)
    if app.labels.banned then return { reject = "banned" } end
    if ctx.facts.freeze then return { wait = "frozen" } end
  end,
  scale = function(app, profile, ctx)
    if ctx.facts.price then return { cap = ctx.facts.price.cap, reason = "pricey" } end
  end,
}
"""
WITH_POLICY = ('capacity = { cpu = 10 }, policies = { "./rules.lua" }', {"rules.lua": POLICY})


@test
def an_app_registers_is_granted_what_fits_and_finishes():
    with Server() as server:
        app = server.register("a", name="café <b>", labels={"team": 'x"\n'}, priority=3)
        has(app, state="running", name="café <b>", labels={"team": 'x"\n'}, user="admin")
        equal(counts(app)["resources"], {"cpu": 1, "memory": 1 << 30})
        has(counts(server.demand("a", 100)), requested=100, target=100, granted=10, live=0)
        has(counts(server.report("a", [1, 2])), running=2, live=2)
        app = server.call("DELETE", "/v1/apps/a", {"reason": "done"})
        has(app, state="finished", reason="done")
        has(counts(app), granted=0, live=0)
        equal(server.finish("a"), app)
        server.refused(409, "PUT", "/v1/apps/a", {"profiles": {"0": PROFILE}}, "new id")


@test
def registering_again_may_only_add_profiles():
    with Server() as server:
        first = server.register("a")
        equal(server.register("a"), first)
        both = {"0": PROFILE, "1": {"resources": {"cpu": "500m"}, "max": 3}}
        server.register("a", profiles=both)
        has(counts(server.demand("a", {"1": 9}), "1"), granted=3, resources={"cpu": 0.5})
        server.refused(409, "PUT", "/v1/apps/a", {"name": "other", "profiles": both}, "name")


@test
def an_override_beats_explicit_which_beats_inferred():
    with Server() as server:
        server.register("a")
        server.demand("a", 2, "explicit")
        equal(counts(server.demand("a", 7))["requested"], 2)
        equal(counts(server.put("/v1/apps/a/override", {"executors": {"0": 0}}))["requested"], 0)
        equal(counts(server.delete("/v1/apps/a/override"))["requested"], 2)
        equal(counts(server.demand("a", None, "explicit"))["requested"], 7)
        cleared = server.put("/v1/apps/a/demand", {"source": "inferred", "executors": None})
        has(counts(cleared), inferred=None, requested=0)


@test
def an_old_seq_is_ignored_and_the_answer_says_so_unless_it_is_a_repeat():
    with Server() as server:
        server.register("a")
        first = server.demand("a", 5, seq=2)
        equal(server.demand("a", 5, seq=2), first)
        assert "ignored" not in first
        for count, seq in [(1, 1), (5, 1), (1, 2)]:
            app = server.demand("a", count, seq=seq)
            equal(counts(app)["requested"], 5)
            contains(app["ignored"]["seq"], f"its seq of {seq} is not above the last, 2")
        app = server.demand("a", 1, "explicit", seq=1)
        equal((counts(app)["requested"], app["seq"]), (1, {"inferred": 2, "explicit": 1}))


@test
def a_gone_id_that_is_reported_as_running_is_named_and_the_rest_counts():
    with Server() as server:
        server.register("a")
        server.demand("a", 3)
        server.report("a", [1])
        assert "ignored" not in server.release("a", [1]) | server.release("a", [1])
        app = server.report("a", [1, 2])
        equal((list(app["ignored"]), counts(app)["running"]), (["1"], 1))
        contains(app["ignored"]["1"], "ids are not reused")
        server.release("a", range(3, 200))
        equal(len(server.report("a", range(3, 200))["ignored"]), 100)


@test
def a_failed_launch_frees_its_slot_sets_last_error_and_backs_off():
    config = 'capacity = { cpu = 4 }, launch_backoff = "1h", max_launch_backoff = "1h"'
    path = "/v1/apps/a/executors/2"
    with Server(config) as server:
        server.register("a")
        server.demand("a", 4)
        server.report("a", [1])
        server.report("a", [2], "launching")
        server.refused(400, "PUT", path, {"state": "running", "error": "x"}, 'only be "gone"')
        app = server.put(path, {"error": "no such image"})
        has(counts(app), last_error="executor 2: no such image", granted=1, live=1)
        has(server.executors("a")[1], state="gone", outcome="failed", reason="no such image")
        equal(server.put(path, {"error": "no such image"}), app)
        server.refused(409, "PUT", "/v1/apps/a/executors/3", {"state": "launching"}, "granted 1")


@test
def an_app_ends_with_its_drivers_outcome_or_is_cancelled_by_somebody_else():
    with Server(TENANTS, TOKENS) as server:
        data = server.client("data-secret-token")
        endings = [
            (data, {"outcome": "succeeded"}, "succeeded", "it succeeded"),
            (data, {"outcome": "failed", "reason": "no input"}, "failed", "no input"),
            (data, None, None, "data ended it"),
            (server, None, "cancelled", "admin ended it"),
        ]
        for number, (caller, body, outcome, reason) in enumerate(endings):
            path = f"/v1/apps/a{number}"
            has(data.register(f"a{number}", queue="etl"), outcome=None)
            data.refused(400, "DELETE", path, {"outcome": ""}, "succeeded")
            has(caller.call("DELETE", path, body), outcome=outcome, reason=reason)
            has(data.call("DELETE", path, {"outcome": "failed"}), outcome=outcome, reason=reason)

        server.register("own", queue="etl")
        Shell(server)("finish", "own")
        server.restart()
        has(server.app("own"), outcome="cancelled", reason="admin ended it")


@test
def a_claim_needs_a_granted_slot():
    with Server() as server:
        server.register("a")
        server.demand("a", 3)

        def claim(id):
            return server.request("PUT", f"/v1/apps/a/executors/{id}", {"state": "launching"})

        with ThreadPoolExecutor(8) as pool:
            answers = list(pool.map(claim, range(8)))
        equal(sorted(answer.status for answer in answers), [200] * 3 + [409] * 5)
        equal({a.body["error"]["code"] for a in answers if a.status == 409}, {"no_room"})


@test
def executors_are_reported_released_and_resynchronised():
    with Server() as server:
        server.register("a")
        server.demand("a", 3)
        server.report("a", [2, 3])
        place = {"host": "n1", "addresses": {"gpu": ["0", "3"]}, "idle": True}
        server.put("/v1/apps/a/executors/1", {"state": "running", "memory_used": "1Ki"} | place)
        has(server.executors("a")[0], id="1", state="running", memory_used=1024, **place)
        equal(counts(server.delete("/v1/apps/a/executors/2"))["live"], 2)
        server.put("/v1/apps/a/executors", {"executors": [{"id": "3"}], "complete": True})
        equal([e["state"] for e in server.executors("a")], ["gone", "gone", "running"])
        gone = server.get("/v1/apps/a/executors?state=draining,gone")["executors"]
        equal([e["id"] for e in gone], ["1", "2"])
        equal([e["outcome"] for e in server.executors("a")], ["exited", "exited", None])
        server.refused(400, "GET", "/v1/apps/a/executors?state=held", saying="one of launching")
        server.refused(422, "POST", "/v1/apps/a/executors/3/resize", {"memory": "2Gi"}, "external")
        server.refused(404, "POST", "/v1/apps/a/executors/9/resize", {"memory": "2Gi"})


@test
def a_long_poll_answers_when_its_app_changes():
    with Server(LONG_POLLS + "capacity = { cpu = 10 }") as server:
        version = server.register("a")["version"]
        server.register("aa")
        polls = [server.send("GET", f"/v1/apps/a?after={version}&wait=5m") for _ in range(3)]
        server.wait_metric("damper_long_polls", 3)
        server.demand("aa", 1)
        polls.pop().close()
        server.wait_metric("damper_long_polls", 2)
        changed = server.demand("a", 4)
        equal([server.receive(poll).body for poll in polls], [changed] * 2)
        equal(server.get(f"/v1/apps/a?after={version}&wait=5m"), changed)
        equal(server.get(f"/v1/apps/a?after={changed['version']}&wait=20ms"), changed)


@test
def a_stop_answers_the_long_polls():
    with Server(LONG_POLLS) as server:
        app = server.register("a")
        poll = server.send("GET", "/v1/apps/a?wait=5m")
        server.wait_metric("damper_long_polls", 1)
        server.stop()
        equal(server.receive(poll).body, app)


@test
def only_a_driver_keeps_its_app_from_being_lost():
    with Server(TENANTS + 'driver_timeout = "300ms"') as server:
        server.register("a", queue="etl")
        server.demand("a", 2)
        viewer = server.as_("oncall")
        wait_for("a to be lost", lambda: viewer.get("/v1/apps/a?wait=1h")["state"] == "lost")
        lost = server.app("a")
        equal(lost["state"], "lost")
        equal(server.get(f"/v1/apps/a?after={lost['version']}")["state"], "running")


@test
def a_claim_that_finds_no_room_revives_a_lost_app():
    with Server('driver_timeout = "300ms"') as server:
        server.register("a")
        server.demand("a", 1)
        server.wait_app("a", state="lost")
        claim = ("PUT", "/v1/apps/a/executors/1", {"state": "launching"})
        server.refused(409, *claim, "granted 0")
        wait_for("the claim to be taken", lambda: server.request(*claim).status == 200)


@test
def an_app_is_finished_and_forgotten_after_its_driver_stays_silent():
    timing = 'driver_timeout = "100ms", lost_timeout = "100ms", ended_retention = "100ms"'
    with Server(timing) as server:
        server.register("a")
        wait_for("a to be forgotten", lambda: server.request("GET", "/v1/apps/a").status == 404)
        server.restart()
        equal(server.apps(), [])


@test
def apps_are_listed_in_pages_and_filtered():
    with Server(TENANTS) as server:
        server.register("a", queue="etl", labels={"team": "x", "tier": "1"}, name="Nightly")
        server.register("b", queue="ml.research", labels={"team": "x=y"}, user="zoë")
        server.register("c", queue="etl", labels={"team": "x"})
        server.register("d", queue="etl")
        server.hold("c")
        server.finish("d")

        def page(query):
            answer = server.get(f"/v1/apps?{query}")
            return "".join(app["id"] for app in answer["apps"]), answer["next"]

        equal(page("limit=3"), ("abc", "c"))
        equal(page("limit=3&after=c"), ("d", None))
        equal(page("limit=1&label=team=x"), ("a", "a"))
        equal(page("limit=1&label=team=x&after=a"), ("c", None))
        for query, ids in {
            "state=held,finished": "cd",
            "queue=ml": "b",
            "user=zo%C3%AB": "b",
            "name=Nightly": "a",
            "label=team": "abc",
            "label=team=x&label=tier": "a",
            "label=team%3Dx%3Dy": "b",
            "search=NIGHT": "a",
            "search=%25": "",
            "search=ZO%C3%8B": "b",
            "search=zoe%CC%88": "b",
            "search=TIER%3D1": "a",
            "search=x%3Dy": "b",
            "search=tier%3D1%20%20night": "a",
            "search=tier%3D1%20x%3Dy": "",
            "search=%FF": "",
            "held=true": "c",
            "held=false": "abd",
        }.items():
            equal(page(query), (ids, None))


@test
def starved_apps_are_listed_with_the_profile_that_lacks_most():
    with Server("capacity = { cpu = 4 }") as server:
        server.register("full", features={"decommission": False})
        server.demand("full", 4)
        server.register("short", profiles={"a": PROFILE, "b": PROFILE})
        app = server.put(
            "/v1/apps/short/demand", {"source": "inferred", "executors": {"a": 1, "b": 5}}
        )
        has(app["starved"], profile="b", target=5, reason=app["profiles"]["b"]["reason"])
        assert app["starved"]["reason"]
        server.register("idle")

        def listed(query):
            return [app["id"] for app in server.get(f"/v1/apps?{query}")["apps"]]

        equal(listed("starved=true"), ["short"])
        equal(listed("starved=false"), ["full", "idle"])
        server.finish("short")
        equal(listed("starved=true"), [])
        equal(server.app("full")["starved"], None)


@test
def a_search_through_long_accented_labels_goes_on_in_later_pages():
    with Server() as server:
        labels = {f"k{number}": "é" * 2000 for number in range(60)}
        for app in "abc":
            server.register(app, labels=labels, name="Überweisung" if app == "c" else app)
        first = server.get("/v1/apps?search=%C3%BCberweisung")
        equal((first["apps"], first["next"]), ([], "b"))
        equal(
            [app["id"] for app in server.get("/v1/apps?search=%C3%BCberweisung&after=b")["apps"]],
            ["c"],
        )


@test
def facts_reach_the_policies_and_expire():
    with Server(*WITH_POLICY) as server:
        has(server.register("no", labels={"banned": "yes"}), state="rejected")
        server.put("/v1/facts/freeze", True)
        equal(server.register("a")["state"], "waiting")
        server.demand("a", 9)
        has(server.put("/v1/facts/price", {"cap": 2, "usd": 0.1}), value={"cap": 2, "usd": 0.1})
        equal([fact["name"] for fact in server.get("/v1/facts")["facts"]], ["freeze", "price"])
        has(server.delete("/v1/facts/freeze"), value=None)
        server.wait_app("a", state="running", granted=2)
        server.put("/v1/facts/price?ttl=50ms", {"cap": 3})
        server.wait_app("a", granted=9)
        server.refused(404, "GET", "/v1/facts/price")
        server.refused(404, "DELETE", "/v1/facts/price")


@test
def evaluate_shows_the_outcome_and_stores_nothing():
    with Server(*WITH_POLICY) as server:
        server.put("/v1/facts/price", {"cap": 4})
        commits = server.metrics()["damper_commits_total"]
        body = {"profiles": profile(cpu=3), "demand": {"source": "inferred", "executors": {"0": 9}}}
        has(counts(server.post("/v1/evaluate", body)), requested=9, cap=4, target=4, granted=3)
        has(server.post("/v1/evaluate", body | {"labels": {"banned": "1"}}), state="rejected")
        equal(server.apps(), [])
        equal(server.metrics()["damper_commits_total"], commits)


@test
def explain_names_the_policy_the_limit_and_the_rival():
    with Server(*WITH_POLICY) as server:
        server.put("/v1/facts/price", {"cap": 8})
        for app in "ab":
            server.register(app, features={})
            server.demand(app, 20)
            server.report(app, range(counts(server.app(app))["granted"]))
        explained = server.get("/v1/apps/b/explain")
        steps = counts(explained)["steps"]
        equal([step["count"] for step in steps], [20, 8, 2, 2])
        contains(steps[1]["reason"], "pricey")
        has(counts(explained), rival="a", place=1)
        has(counts(explained)["limit"], queue="", resource="cpu")
        has(explained["policies"][0], policy="rules", hook="scale", answer="cap 8: pricey")


main()
