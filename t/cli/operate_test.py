"""The commands that read and steer apps, against a real server."""

import csv
import json
import re
import time
from datetime import UTC, datetime, timedelta

from lib.cli import Shell
from lib.server import Server, counts
from lib.tap import contains, equal, eventually, main, test, wait_for

QUEUES = """
capacity = { cpu = 20, memory = '100Gi' },
queues = { etl = { guaranteed = { cpu = 10 } }, ml = { max = { cpu = 8 }, queues = { lab = {} } } },
"""
CAP = "return { scale = function() return { cap = 5, reason = 'five will do' } end }"
HOSTILE = "a\x1b[2J\nb\u009b\u202e\u00e9"


def let_the_clock_pass(moment):
    wait_for("a later time", lambda: time.time() > moment + 0.01, interval=0.005)


@test
def a_head_is_shown_and_says_why_it_waits():
    with Server(QUEUES) as server:
        damper = Shell(server)
        for app in ("first", "second"):
            server.register(app, queue="etl", head={"resources": {"cpu": 6}})
        contains(damper.run("app", "first").out, "Head: cpu 6; running")
        contains(damper.run("explain", "second").out, "Head\n")
        contains(damper.run("explain", "second").out, "head_share is 0.5")
        waiting = damper.json("apps", "--state", "waiting")["apps"]
        equal([app["id"] for app in waiting], ["second"])
        contains(damper.run("apps").out, "heads take 6")


@test
def apps_are_listed_oldest_first_and_filtered():
    with Server(QUEUES) as server:
        damper = Shell(server)
        contains(damper.run("apps").err, "No apps")
        server.run_app("z", 2, name="nightly", queue="etl", labels={"team": "a&b=c"})
        let_the_clock_pass(server.app("z")["created"])
        server.register("a", name="train", queue="ml.lab", user="ana")
        server.demand("a", 30)
        let_the_clock_pass(server.app("a")["created"])
        server.register("over", queue="etl")
        server.finish("over")

        def ids(*words):
            return [app["id"] for app in damper.json("apps", *words)["apps"]]

        first, second = damper.rows("apps")
        equal(first[:8], ["z", "nightly", "admin", "etl", "running", "2", "2", "2"])
        equal(second[:8], ["a", "train", "ana", "ml.lab", "running", "30", "8", "0"])
        contains(second, "ml")
        equal(ids("--all"), ["z", "a", "over"])
        equal(ids("--state", "finished"), ["over"])
        equal(ids("--starved"), ["a"])
        contains(
            damper.run("apps", "--starved", "-q", "etl").err, "No app gets less than its target"
        )
        equal(ids("-q", "ml") + ids("--user=ana") + ids("rai"), ["a"] * 3)
        equal(ids("-l", "team=a&b=c", "-l", "team"), ["z"])
        contains(damper.fails(4, "apps", "-q", "elt"), 'did you mean "etl"')


@test
def a_long_list_is_followed_through_its_pages():
    with Server() as server:
        body = {"allocator": "external", "profiles": {"0": {"resources": {"cpu": 1}}}}
        for batch in range(11):
            sent = [server.send("PUT", f"/v1/apps/a{batch}-{n}", body) for n in range(100)]
            equal({server.receive(connection).status for connection in sent}, {200})
        equal(len({row[0] for row in Shell(server).rows("apps")}), 1100)


@test
def an_app_is_found_by_id_or_name():
    with Server() as server:
        damper = Shell(server)
        for app in ("one", "two"):
            server.register(app, name="nightly run/1")
        server.register("three", name="one")
        equal(damper.json("app", "one")["id"], "one")
        contains(damper.fails(1, "finish", "nightly run/1"), "give an id: one two")
        contains(damper("finish", "two", "--reason", "stuck"), "is finished: stuck")
        equal(damper.json("app", "nightly run/1")["id"], "one")
        damper("finish", "one")
        equal(damper.json("app", "nightly run/1")["id"], "two")
        contains(damper.fails(4, "app", "thre"), 'did you mean "three"')
        contains(damper.fails(2, "finish", ""), "empty")

        for app, spark_id in ("etl-0", "etl-0"), ("etl-0-b", "etl-0"), ("v2-c", "V2.0"):
            server.register(app, labels={"spark-app-id": spark_id})
        equal([damper.json("app", word)["id"] for word in ("etl-0", "V2.0")], ["etl-0", "v2-c"])
        damper("finish", "etl-0")
        equal(damper.json("app", "etl-0")["id"], "etl-0-b")


@test
def explain_and_app_name_the_policy_and_the_limit():
    policies = "policies = { './cap.lua', { './cap.lua', name = 'trial', dry_run = true } },"
    with Server(policies + "capacity = { cpu = 3 }", {"cap.lua": CAP}) as server:
        damper = Shell(server)
        server.register("a", labels={"team": "x"})
        server.demand("a", 9)
        explained = damper("explain", "a")
        for line in (r"requested +9", r"target +5 .*five will do", r"granted +3 .*cpu"):
            assert re.search(line, explained), explained
        contains(explained, "trial (dry run)")
        contains(damper("app", "a"), "team=x")
        contains(damper("app", "a"), "Profile 0: cpu 1, memory 1Gi")
        equal([row[:2] for row in damper.rows("policies")[:2]], [["cap", "live"], ["trial", "dry"]])


@test
def executors_and_queues_show_what_is_in_use():
    with Server(QUEUES) as server:
        damper = Shell(server)
        server.run_app("a", 5, queue="etl")
        server.report("a", [1], host="n1", idle=True, addresses={"gpu": ["0", "1"]})
        server.release("a", [5])
        first = damper.rows("executors", "a")[0]
        equal(first[:8], ["1", "0", "running", "(idle)", "n1", "1Gi", "-", "0,1"])
        equal(len(damper.json("executors", "a")["executors"]), 4)
        equal(damper.rows("executors", "a", "--all")[4][2], "gone")
        tree = damper("queues")
        assert re.search(r"\|- etl +1 +1 +cpu +5 +5 +10 +- +#{5}\.{4}\|\.{10}\n", tree), tree
        contains(tree, "\n   `- ml.lab")
        contains(Shell(server, LANG="en_US.UTF-8")("queues"), "\u251c\u2500 etl")


@test
def apps_that_are_resumed_together_share_the_room_from_the_start():
    with Server("capacity = { cpu = 12 },") as server:
        damper = Shell(server)
        for app in "abcd":
            server.register(app)
            server.hold(app, owner="driver" if app == "d" else "operator")
            server.demand(app, 12)
        resumed = damper.run("resume", "--queue", "default", "-o", "json", status=5)
        contains(resumed.err, "app d is held by the driver")
        granted = [app["profiles"]["0"]["granted"] for app in json.loads(resumed.out)["apps"]]
        equal(granted, [4, 4, 4])


@test
def explain_names_a_borrower_that_cannot_be_killed():
    with Server(
        "capacity = { cpu = 2 }, queues = { a = {}, b = { guaranteed = { cpu = 1 } } },"
    ) as server:
        server.register("borrower", queue="a")
        server.demand("borrower", 2)
        server.report("borrower", [1, 2])
        server.register("owner", queue="b")
        server.demand("owner", 1)
        contains(Shell(server)("explain", "owner"), "room that borrower in queue a holds")


@test
def a_selection_is_held_and_resumed_and_one_refusal_stops_no_other():
    with Server(QUEUES) as server:
        damper = Shell(server)
        server.register("fragile", queue="etl", features={"decommission": True, "shuffle": "local"})
        server.register("sturdy", queue="etl")
        server.register("other", queue="ml.lab")
        held = damper.run("hold", "--queue", "etl", "-r", "disk swap", status=1)
        contains(held.out, "operator hold by admin")
        contains(held.err, "fragile")
        equal([app["state"] for app in server.apps()], ["running", "running", "held"])
        damper("hold", "fragile", "--force")
        server.hold("sturdy", owner="driver")
        contains(damper("resume", "-q", "etl"), "driver hold by admin")
        equal([app["state"] for app in server.apps()], ["running", "running", "held"])
        equal(damper.json("resume", "sturdy", "--owner", "driver")["apps"][0]["state"], "running")

        for words in ([], ["other", "-q", "etl"], ["--queue", ""], ["--label="]):
            damper.fails(2, "hold", *words)
        damper.fails(4, "hold", "other", "missing")
        equal({app["state"] for app in server.apps()}, {"running"})


@test
def hold_waits_for_the_drain_and_shows_its_progress():
    with Server("capacity = { cpu = 8 }") as server:
        damper = Shell(server)
        server.run_app("a", 2)
        contains(damper.fails(1, "hold", "a", "--timeout", "1ms"), "the hold stays")
        eventually(lambda: contains(damper("apps"), "2 draining"))
        contains(damper.on_terminal("hold", "a", "--timeout", "1ms"), "2 of 2 executors left\r")
        with damper.running("hold", "a", "--wait") as hold:
            contains(hold.stderr.readline(), "2 of 2")
            server.release("a", [1])
            contains(hold.stderr.readline(), "1 of 2")
            server.release("a", [2])
            contains(hold.communicate()[0], "a is held")
        equal(hold.returncode, 0)


@test
def scale_overrides_the_driver_until_auto():
    with Server("capacity = { cpu = 8 }") as server:
        damper = Shell(server)
        server.run_app("a", 2)
        contains(damper("scale", "a", "5"), "5 requested by override, 5 granted")
        equal(counts(damper.json("scale", "a", "auto", "--profile", "0"))["override"], None)
        equal(counts(damper.json("scale", "a", "0"))["override"], 0)
        contains(damper("scale", "a", "auto"), "2 requested by its driver")
        for count in ("-1", "1.5", "many"):
            damper.fails(2, "scale", "a", count)
        damper.fails(1, "scale", "a", "9" * 30)
        contains(damper.fails(1, "resize", "a", "1", "2Gi"), "cannot resize")

        server.run_app("rigid", 2, features={"decommission": False})
        contains(damper.run("scale", "rigid", "1").err, "warning: rigid: the override cannot drain")
        equal(damper.run("scale", "a", "1").err, "")
        contains(damper.fails(4, "resize", "a", "7", "2Gi"), "no executor 7")


@test
def facts_are_json_or_plain_words():
    with Server() as server:
        damper = Shell(server)
        for text, value in (("-0.5", -0.5), ("true", True), ('{"a": 1}', {"a": 1}), ("eu", "eu")):
            damper("fact", "x", text, "--ttl", "1h")
            equal(damper.json("fact", "x")["value"], value)
        assert server.get("/v1/facts/x")["expires"]
        damper.fails(2, "fact", "x", "{a: 1}")
        equal(damper.rows("fact")[0][-1], '"eu"')
        damper("fact", "x", "--delete")
        damper.fails(4, "fact", "x")


@test
def reload_shows_the_error_that_kept_the_old_config():
    with Server() as server:
        damper = Shell(server)
        contains(damper("reload"), "Reloaded")
        server.expect_error("tik")
        server.configure("tik = '1s'")
        contains(damper.fails(1, "reload"), 'damper.lua:1: unknown key "tik"')
        contains(damper("policies"), "The last reload failed")


@test
def usage_comes_as_a_table_json_and_csv():
    with Server("capacity = { cpu = 1e6 }") as server:
        damper = Shell(server)
        large = {"0": {"resources": {"cpu": 100000}}}
        server.run_app("a", 2, user='=1+"x",y', profiles=large)
        wait_for(
            "some use", lambda: any(r["cpu_hours"] > 1 for r in server.get("/v1/usage")["usage"])
        )
        server.release("a", [1, 2])
        (row,) = damper.json("usage", "--by", "app", "--since", "1h")["usage"]
        hours = row["cpu_hours"]
        equal(damper.rows("usage", "-q", "default")[0][:2], ["default", f"{hours:.2f}"])
        (record,) = csv.DictReader(damper("usage", "--by=user", "-ocsv").splitlines())
        equal(record["user"], "'" + row["user"])
        assert abs(float(record["cpu_hours"]) - hours) < 1e-3
        contains(damper.run("usage", "--user", "nobody").err, "Nothing was used")
        contains(damper.fails(1, "usage", "--since", "yesterday"), "since")


@test
def usage_has_the_calendars_periods():
    def starts(now):
        day = now.replace(hour=0, minute=0, second=0, microsecond=0)
        week, month = day - timedelta(day.weekday()), day.replace(day=1)
        return [
            ("yesterday", "today", day - timedelta(1), day),
            ("last-week", "this-week", week - timedelta(7), week),
            ("last-month", "this-month", (month - timedelta(1)).replace(day=1), month),
        ]

    def agree():
        for past, present, start, end in starts(datetime.now(UTC)):
            answer = damper.json("usage", "--period", past)
            equal([answer["since"], answer["until"]], [start.timestamp(), end.timestamp()])
            equal(damper.json("usage", "--period", present)["since"], end.timestamp())
        contains(damper.run("usage", "--period", past).err, f"to {end:%F} 00:00:00 UTC")

    with Server() as server:
        damper = Shell(server)
        eventually(agree)  # midnight may pass during one try
        contains(damper.fails(2, "usage", "--period", "today", "--until", "1h"), "or else")
        contains(damper.fails(2, "usage", "--period", "last-year"), "last-month")


@test
def events_are_listed_and_followed_across_a_restart():
    with Server("capacity = { cpu = 8 }") as server:
        damper = Shell(server)
        server.run_app("a", 2)
        server.run_app("b", 2, name="bee")
        assert re.search(r"grant +b +0 -> 2", damper("events", "bee"))
        assert " a " not in damper("events", "bee")
        with damper.running("events", "a", "--follow", "--all", "-o", "json") as follower:

            def await_kind(kind):
                return next(e for e in map(json.loads, follower.stdout) if e["kind"] == kind)

            equal(await_kind("grant")["to"], 2)
            server.restart()
            server.hold("a", reason="after the restart")
            equal(await_kind("hold")["reason"], "after the restart")


@test
def control_characters_in_users_text_never_reach_the_terminal():
    with Server("capacity = { cpu = 8 }") as server:
        damper = Shell(server, NO_COLOR=1)
        server.run_app("a", 2, name=HOSTILE, labels={"note": HOSTILE})
        server.hold("a", reason=HOSTILE)
        server.put("/v1/facts/x", HOSTILE)
        for words in ("apps", "app a", "explain a", "executors a", "events", "fact", "hold a"):
            for output in ("table", "json"):
                shown = damper.on_terminal(*words.split(), "-o", output)
                assert not re.search("[\x1b\u009b\u202e]|\nb", shown), (words, shown)
        contains(damper("apps"), "a\\x1b[2J\\nb\\u009b\\u202e\u00e9")
        equal(damper.json("app", "a")["name"], HOSTILE)
        assert "\x1b" not in damper.fails(4, "app", "\x1b[2J")


@test
def only_a_terminal_gets_colour_and_lines_cut_to_fit():
    with Server("capacity = { cpu = 8 }") as server:
        server.register("a", name="\u6a21\u578b")
        server.register("b", name="four")
        server.hold("a", reason="long " * 40)
        contains(Shell(server).on_terminal("apps"), "\x1b[32mrunning\x1b[0m")
        assert "\x1b" not in Shell(server, TERM="dumb").on_terminal("apps")
        piped = Shell(server)("apps")
        assert "\x1b" not in piped and "long " * 39 in piped
        contains(piped, "\u6a21\u578b  admin")
        contains(piped, "four  admin")
        for columns in (80, 120):
            shown = Shell(server, NO_COLOR=1).on_terminal("apps", columns=columns)
            contains(shown, "...")
            assert max(map(len, shown.splitlines())) <= columns, shown


main()
