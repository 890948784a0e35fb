"""An app's history: what is in it, its bounds, and what of it outlasts a stop or a crash."""

from support import TENANTS, Server, events, has

from lib.cli import Shell
from lib.tap import contains, equal, main, test, wait_for

POLICIES = {
    "site.lua": """return {
      admit = function(app) if app.labels.banned then return { reject = "it is banned" } end end,
    }""",
    "trial.lua": "return { scale = function() return { cap = 1, reason = 'try' } end }",
}


def history(client, app="a"):
    return client.get(f"/v1/apps/{app}/history")


def acts(client, app="a"):
    wanted = "hold", "resume", "finished", "rejected"
    return [
        (event["kind"], event["by"], event["reason"])
        for event in history(client, app)["events"]
        if event["kind"] in wanted or event.get("reason") == "override"
    ]


@test
def all_of_it_outlasts_a_clean_stop():
    with Server(TENANTS) as server:
        data = server.as_("data")
        data.register("a", queue="etl")
        data.demand("a", 2)
        data.report("a", [1, 2])
        server.hold("a", reason="zoë's\ttab")
        has(history(data)["samples"][-1], requested=2, granted=0, running=0, draining=2)
        data.release("a", [1])
        has(history(data)["samples"][-1], draining=1)
        has(events(data)[-1][1], kind="running", to=0, draining=1)
        before = history(data)
        equal(before["events"][1:], [e for _, e in events(data) if e["kind"] != "running"][1:])
        server.restart()
        equal(history(data), before)
        equal([event for _, event in events(data)], before["events"])
        equal(events(data, "after=0&app=a"), events(data))
        for words in [], ["a"]:
            contains(Shell(server)("events", *words), "a  by admin as operator: zoë's\\ttab")

        hub = server.as_("hub")
        hub.refused(404, "GET", "/v1/apps/a/history")
        equal((events(hub), events(hub, "after=0&app=a")), ([], []))
        server.resume("a")
        ids = [id for id, _ in events(data)]
        assert ids == sorted(set(ids)) and len(ids) > len(before["events"]), ids


@test
def who_did_what_outlasts_a_crash_and_a_flood():
    config = 'capacity = { cpu = 10 }, max_events_size = "64Ki", policies = { "./site.lua" }'
    with Server(config, POLICIES) as server:
        server.register("a")
        server.demand("a", 2)
        server.hold("a", reason="maintenance")
        server.resume("a", reason="it is over")
        server.put("/v1/apps/a/override", {"executors": {"0": 3}})
        server.delete("/v1/apps/a/override")
        expected = [("hold", "admin", "maintenance"), ("resume", "admin", "it is over")]
        expected += [("demand", "admin", "override")] * 2
        for number in range(100):
            server.demand("a", 1 + number % 9, "explicit")
            if number % 8 == 0:
                server.hold("a", owner="driver", reason="idle")
                server.resume("a", owner="driver")
        equal(acts(server)[:4], expected)
        equal(len(acts(server)), 4 + 16)
        kinds = [event["kind"] for event in history(server)["events"]]
        equal(sum(kind in ("demand", "target", "grant") for kind in kinds), 24 + 2)
        assert "maintenance" not in Shell(server)("events")
        contains(Shell(server)("events", "a"), "maintenance")

        server.call("DELETE", "/v1/apps/a", {"reason": "enough"})
        server.register("b", labels={"banned": "y"})
        before = acts(server)
        equal(before[-1], ("finished", "admin", "enough"))
        server.restart(kill=True)
        equal(acts(server), before)
        equal(acts(server, "b"), [("rejected", "policy site", "it is banned")])


@test
def a_hold_stores_the_chart_with_it_and_other_changes_follow_later():
    with Server() as server:
        server.register("a")
        server.demand("a", 2)
        server.hold("a")
        before = history(server)
        equal([sample["granted"] for sample in before["samples"]], [0, 2, 0])
        server.restart(kill=True)
        equal(history(server), before)

        server.demand("a", 7)
        numbers = iter(range(10**6))

        def is_stored():
            server.put("/v1/facts/n", next(numbers))
            with server.database() as store:
                (text,) = store.execute(
                    "SELECT record FROM history WHERE part = 'recent'"
                ).fetchone()
            return '"to":7' in text

        wait_for("a later commit to take the demand along", is_stored, interval=0.25)
        before = history(server)
        server.restart(kill=True)
        equal(history(server), before)


@test
def an_id_that_is_used_again_starts_with_no_history():
    with Server(TENANTS + 'ended_retention = "1ms"') as server:
        server.as_("data").register("a", queue="etl")
        server.hold("a", reason="secret")
        server.finish("a")
        wait_for("the app to be forgotten", lambda: not server.apps())
        hub = server.as_("hub")
        hub.register("a", queue="ml.research")
        for _ in range(2):
            equal([event["kind"] for event in history(hub)["events"]], ["registered", "admitted"])
            equal(
                [event for _, event in events(hub, "after=0&app=a")][1:], history(hub)["events"][1:]
            )
            server.restart()


@test
def damper_events_says_what_each_kind_of_event_holds():
    config = 'capacity = { cpu = 10 }, policies = { { "./trial.lua", dry_run = true } }'
    with Server(config, POLICIES) as server:
        server.register("a", name="nightly")
        server.demand("a", 2)
        server.report("a", [1, 2])
        server.hold("a", force=True, reason="now")
        server.put("/v1/facts/price?ttl=1h", {"usd": 0.25})
        server.delete("/v1/facts/price")
        server.write("trial.lua", POLICIES["trial.lua"] + "\n")
        server.reload()
        text = Shell(server)("events")
        for part in (
            "registered a  name nightly",
            "admitted  a  queue default",
            "dry_run   a  policy trial, hook scale: cap 1: try",
            "hold      a  by admin as operator, with force: now",
            "running   a  2 -> 0, draining 2",
            'fact      price = {"usd":0.25}  until ',
            "fact      price deleted  by admin",
            "trial.lua",
        ):
            contains(text, part)


main()
