"""What a server tells of its policies: explanations, dry runs, counts of failures and the log."""

import json

from support import CONFIG, evaluate, scale, serve, stats

from lib.cli import Shell
from lib.server import PROFILE, Server, counts
from lib.tap import contains, equal, main, test, wait_for


def opinions(server, app):
    return server.get(f"/v1/apps/{app}/explain")["policies"]


def decisions(server, kind):
    lines = (server.state_dir / "decisions.jsonl").read_text().splitlines()
    return [line for line in map(json.loads, lines) if line["kind"] == kind]


@test
def a_drain_is_put_down_to_the_policy_whose_cap_drains():
    files = {
        "lower.lua": scale("return ctx.facts.on and { cap = 2, drain = false, reason = 'pause' }"),
        "higher.lua": scale("return ctx.facts.on and { cap = 6, reason = 'shrink' }"),
    }
    config = "capacity = { cpu = 99 }, policies = { './lower.lua', './higher.lua' }"
    with Server(config, files) as server:
        server.register("a")
        server.demand("a", 7)
        running = [{"id": str(number), "state": "running"} for number in range(7)]
        server.put("/v1/apps/a/executors", {"executors": running})
        server.put("/v1/facts/on", True)
        server.stop()
        drains = [(line["by"], line["reason"]) for line in decisions(server, "drain")]
        equal(drains, [("policy higher", "shrink")])


@test
def a_rejected_profile_shows_in_the_answer_the_explanation_and_the_log():
    policy = """return { admit = function(app, ctx)
        return ctx.added_profile and { reject = 'no ' .. ctx.added_profile.id } or nil end }"""
    reason = "policy mine rejected the profile: no 1"
    with serve(policy) as server:
        server.register("a")
        late = server.register("a", profiles={"0": PROFILE, "1": PROFILE})["profiles"]["1"]
        equal((late["admission"], late["reason"]), ("rejected", reason))
        steps = server.get("/v1/apps/a/explain")["profiles"]["1"]["steps"]
        equal(steps[1], {"name": "target", "count": 0, "reason": reason})
        server.stop()
        logged = [(line["profile"], line["by"]) for line in decisions(server, "profile")]
        equal(logged, [("1", "policy mine")])


@test
def explaining_changes_nothing():
    policy = scale("ctx.memo.n = (ctx.memo.n or 0) + 1 print('asked') return { cap = ctx.memo.n }")
    with serve(policy, CONFIG + "tick = '1h'") as server:
        server.register("a")
        cap, calls = counts(server.app("a"))["cap"], stats(server)["calls"]
        for _ in range(3):
            equal([said["answer"] for said in opinions(server, "a")], [f"cap {cap + 1}"])
        equal(stats(server)["calls"], calls)
        server.stop()
        equal(server.log().count("policy mine, app a: asked"), calls)


@test
def a_dry_run_is_recorded_when_what_it_would_change_changes():
    policy = scale("return { cap = ctx.facts.cap or 5, reason = 'for ' .. profile.requested }")
    config = "capacity = { cpu = 99 }, policies = { { './mine.lua', dry_run = true } }"
    with serve(policy, config) as server:
        server.register("a")
        for count in 3, 8, 9:
            equal(counts(server.demand("a", count))["granted"], count)
        equal(
            [(o["dry_run"], o["answer"]) for o in opinions(server, "a")], [(True, "cap 5: for 9")]
        )
        server.reload()
        server.put("/v1/facts/cap", 2)
        server.demand("a", 1)
        server.stop()
        answers = [line["answer"] for line in decisions(server, "dry_run")]
        equal(answers, ["cap 5: for 8", "cap 2: for 9", ""])


@test
def a_dry_run_has_a_summary_of_the_live_apps():
    policy = """local function asked(app, hook) return app.labels[hook] end
    return {
        admit = function(app) return asked(app, "admit") and { [app.labels.admit] = "no" } end,
        hold = function(app) return asked(app, "hold") and { [app.labels.hold] = "no" } end,
        scale = function(app, _, ctx) return { cap = ctx.facts.cap or 3 } end,
    }"""
    config = "capacity = { cpu = 99 }, policies = { { './mine.lua', dry_run = true }, 'freeze' }"
    apps = {
        "small": ({}, 2),
        "large": ({}, 7),
        "held": ({"hold": "reason"}, 5),
        "ended": ({"hold": "finish"}, 5),
        "warned": ({"hold": "warn"}, 1),
        "rejected": ({"admit": "reject"}, 1),
        "delayed": ({"admit": "wait"}, 1),
    }
    with serve(policy, config) as server:
        for app, (labels, count) in apps.items():
            server.register(app, labels=labels)
            server.demand(app, count)
            server.report(app, range(count))
        evaluate(server, labels={"admit": "reject"})
        would = dict(apps=6, rejections=1, waits=1, caps=3, holds=1, ends=1, warnings=1, drains=9)
        wait_for("the summary", lambda: stats(server)["would"] == would)
        equal(server.get("/v1/policies")["policies"][1]["would"], None)
        contains(
            Shell(server)("policies"),
            "mine would change 6 apps: 1 rejected, 1 kept waiting, 3 capped, 1 held, 1 ended, "
            "1 warned, up to 9 executors drained.",
        )
        server.reload()
        server.finish("held")
        server.put("/v1/facts/cap", 7)
        would |= dict(apps=4, caps=0, holds=0, drains=0)
        wait_for("the new summary", lambda: stats(server)["would"] == would)


@test
def failing_apps_are_counted_and_a_mended_file_clears_the_error():
    policy = """local limits = require("limits")
    return {
        admit = function(app, ctx) assert(ctx.facts.fine or not app.labels.admit) end,
        scale = function(app, profile) assert(app.labels.scale ~= profile.id or limits.fine) end,
    }"""

    def wait_failing(count):
        wait_for(f"{count} failing apps", lambda: stats(server)["failing_apps"] == count)

    with Server(CONFIG, {"mine.lua": policy, "limits.lua": "return {}"}) as server:
        server.register("good")
        server.register("waits", labels={"admit": "yes"})
        for app in "a", "b":  # the profile that is asked about last does not fail
            server.register(app, labels={"scale": "0"}, profiles={"0": PROFILE, "1": PROFILE})
        evaluate(server, labels={"scale": "0"})
        wait_failing(3)
        contains(Shell(server)("policies"), "fails for 3 apps")
        server.finish("b")
        server.put("/v1/facts/fine", True)
        wait_failing(1)
        server.finish("a")
        server.reload()
        wait_failing(0)
        contains(stats(server)["last_error"], "assertion failed")
        server.register("c", labels={"scale": "0"})
        wait_failing(1)
        server.write("limits.lua", "return { fine = true }")
        server.reload()
        mended = stats(server)
        equal([mended[key] for key in ("last_error", "last_error_time")], [None, None])
        assert mended["errors"] and not mended["failing_apps"], mended


@test
def a_policy_cannot_flood_or_forge_the_log():
    with serve(scale("for i = 1, 1000 do damper.log('line', i, {}, 'a\\nb') end")) as server:
        server.register("a")
        server.stop()
        contains(server.log(), "policy mine, app a: line 1 {} a\\u000ab")
        assert 20 <= server.log().count("policy mine") < 100, server.log()


main()
