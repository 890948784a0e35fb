"""Policies in a running server: runaways, wrong answers, reloads, memos, dry runs and the log."""

import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

from lib.cli import Shell
from lib.kubeconfig import kubeconfig_text
from lib.server import FEATURES, PROFILE, Server, counts
from lib.tap import ROOT, contains, equal, main, test, wait_for

CONFIG = "capacity = { cpu = 1000 }, policies = { './mine.lua' },"
PRELUDE = (
    "local function spin() while true do end end "
    "local sparse = {} for i = 40, 0, -1 do sparse[1 << i] = 'x' end "
)
RUNAWAYS = [
    "while true do end",
    "while true do pcall(spin) end",
    "do return pcall(spin) end",
    "xpcall(error, spin)",
    "setmetatable({}, { __gc = spin })",
    "coroutine.wrap(function() local _ <close> = setmetatable({}, { __close = spin }) end)()",
    "string.find(('a'):rep(253), '.-.-.-b')",
    "string.find(('a'):rep(2e6), ('a'):rep(1e6) .. 'b', 1, true)",
    "string.rep('', 1 << 60)",
    "table.move({}, 1, 1 << 50, 2)",
    "table.concat(sparse)",
    "table.insert(sparse, 1, 'x')",
    "local s = ('x'):rep(2e6) while true do local _ = s .. 'y' end",
    "local s = 'x' while true do s = s .. s end",
]
ENDED = re.compile(r"mine\.lua:1: (stopped|the sandbox)")


def serve(policy, config=CONFIG):
    return Server(config, {"mine.lua": policy})


def replace(server, policy):
    server.write("mine.lua", policy)
    server.force_reload()


def scale(body):
    return f"return {{ scale = function(app, profile, ctx) {body} end }}"


def stats(server):
    return server.get("/v1/policies")["policies"][0]


def opinions(server, app):
    return server.get(f"/v1/apps/{app}/explain")["policies"]


def evaluate(server, executors=10, **fields):
    demand = {"source": "inferred", "executors": {"0": executors}}
    body = {"allocator": "external", "features": FEATURES, "profiles": {"0": PROFILE}}
    return server.post("/v1/evaluate", body | {"demand": demand} | fields)


def shown(server, expression, **fields):
    """What a Lua expression comes to in an admit hook, or its error."""
    hook = f"function(app, ctx) return {{ wait = tostring({expression}) }} end"
    replace(server, f"return {{ admit = {hook} }}")
    return evaluate(server, **fields)["reason"]


@test
def a_runaway_hook_ends_and_grants_stand():
    with serve("return {}") as server:
        for app in "bad", "good":
            server.register(app)
        server.demand("bad", 5)
        for number, script in enumerate(RUNAWAYS, 1):
            replace(server, PRELUDE + scale(f"if app.id == 'bad' then {script} end"))
            bad = counts(server.demand("bad", 5 + number))
            assert ENDED.search(bad["reason"]), (script, bad)
            equal(bad["granted"], 5)
            equal(counts(server.demand("good", number))["granted"], number)
        replace(server, "return {}")
        server.wait_app("bad", granted=5 + len(RUNAWAYS))


@test
def a_runaway_at_load_ends_and_the_old_policy_stays():
    with serve(scale("return { cap = 3 }")) as server:
        server.expect_error("mine.lua")
        server.register("a")
        for script in RUNAWAYS:
            server.write("mine.lua", f"{PRELUDE} {script} return {{}}")
            answer = server.request("POST", "/v1/reload")
            assert answer.status == 422 and ENDED.search(str(answer.body)), (script, answer)
        equal(counts(server.demand("a", 9))["granted"], 3)


@test
def a_reload_ends_the_wait_of_apps_that_ran_away():
    # The wait starts at a second, so "mended" is asked again at once only if the reload ends it.
    # A policy looks for waits only once it has run away itself, which "bad" sees to.
    with serve(scale("while ctx.facts.spin do end"), CONFIG + "tick = '1h'") as server:
        for app in "bad", "mended":
            server.register(app)
        server.put("/v1/facts/spin", True)
        contains(counts(server.demand("mended", 1))["reason"], "stopped after")
        replace(server, scale("while app.id == 'bad' do end"))
        contains(counts(server.demand("bad", 1))["reason"], "stopped after")
        equal(counts(server.demand("mended", 2))["granted"], 2)


@test
def runaway_evaluations_do_not_touch_real_apps():
    with serve(scale("while app.labels.spin do end")) as server:
        server.register("a")
        for _ in range(10):
            equal(counts(evaluate(server, labels={"spin": "yes"}))["granted"], 0)
        equal(counts(server.demand("a", 4))["granted"], 4)


@test
def each_answer_has_its_documented_result():
    caps = {
        "nil": 10,
        "false": 10,
        "{}": 10,
        "{ cap = 0 }": 0,
        "{ cap = 8 / 2 }": 4,
        "{ cap = 1e99 }": 10,
        "{ reason = 'only' }": 10,
    }
    with serve("return {}") as server:
        for answer, granted in caps.items():
            replace(server, scale(f"return {answer}"))
            equal((answer, counts(evaluate(server))["granted"]), (answer, granted))
        for hook in "admit", "rank", "hold":
            replace(server, f"return {{ {hook} = function() return {{}} end }}")
            equal(counts(evaluate(server))["granted"], 10)
        equal(stats(server)["errors"], 0)


@test
def each_wrong_answer_is_named():
    mistakes = [
        ("scale", "{ cap = -1 }", "cap = -1: it must be a whole number from 0"),
        ("scale", "{ cap = 2.5 }", "cap = 2.5: it must"),
        ("scale", "{ floor = 0 / 0 }", "floor = NaN: it must"),
        ("scale", "{ cap = math.huge }", "cap = inf: it must"),
        ("scale", "{ cap = '3' }", 'cap = "3": it must'),
        ("scale", "{ cpa = 3 }", 'the unknown key "cpa" (did you mean "cap"?)'),
        ("scale", "{ 3 }", 'the unknown key "1"; it can have cap, reason, floor, drain'),
        ("scale", "{ cap = 1, drain = 0 }", "drain = 0: it must be true or false"),
        ("scale", "-1", "-1: return nil, or a table such as { cap = 10 }"),
        ("scale", "'3'", '"3": return nil'),
        ("admit", "false", "false: return nil"),
        ("admit", "{ reject = true }", "reject = true: it must be a string"),
        ("admit", "{ reject = 'a', wait = 'b' }", "both reject and wait"),
        ("rank", "{ weight = 0 }", "weight = 0: it must be a number above 0"),
        ("rank", "{ priority = 1 << 40 }", "priority = 1099511627776: it must"),
        ("hold", "true", "true: return nil"),
        ("hold", "{ force = true }", "no reason"),
    ]
    with serve("return {}") as server:
        for hook, answer, message in mistakes:
            replace(server, f"return {{\n{hook} = function() return {answer} end }}")
            app = evaluate(server)
            contains(stats(server)["last_error"], f"mine.lua:2: {hook} returned {message}")
            equal(app["state"], "waiting" if hook == "admit" else "running")
            equal(counts(app)["granted"], 0)
            contains(counts(app)["reason"], f"mine.lua:2: {hook} returned {message}")


@test
def an_app_reads_like_plain_tables():
    labels = {"b": "2", "a": "caf\u00e9"}
    joined = "(function(s) for k, v in pairs(%s) do s = s .. k .. v end return s end)('')"
    with serve("return {}", CONFIG + "queues = { default = { max = { cpu = 2.5 } } }") as server:
        equal(
            shown(server, "type(app.labels) .. #app.labels .. tostring(next(app.labels))"),
            "table0nil",
        )
        equal(shown(server, joined % "app.labels", labels=labels), "acaf\u00e9b2")
        equal(
            shown(server, "('%s-%03d'):format(app.name:match('^%a+'), 7)", name="etl 1"), "etl-007"
        )
        equal(shown(server, joined % "app.profiles['0'].resources"), f"cpu1gpu0memory{1 << 30}")
        equal(shown(server, joined % "ctx.queues[app.queue].max"), "cpu2.5")
        equal(shown(server, "ctx.cluster.max.cpu .. math.type(ctx.now)"), "1000integer")
        server.put("/v1/facts/f", {"list": ["c", "a", "b"], "none": None})
        equal(shown(server, "#ctx.facts.f.list .. table.concat(ctx.facts.f.list)"), "3cab")
        equal(shown(server, "ctx.facts.f.none or ctx.facts.g or ctx.facts.f.list[4]"), "nil")
        sort = "(function(t) table.sort(t) return t[1] end)"
        equal(shown(server, sort + "({ table.unpack(ctx.facts.f.list) })"), "a")
        contains(shown(server, sort + "(ctx.facts.f.list)"), "it is read-only: make a copy")


@test
def a_mistake_in_reading_is_named():
    mistakes = {
        "app.lables": 'mine.lua:1: app has no field "lables" (did you mean "labels"?)',
        "app.profiles[0]": "profile ids are strings",
        "app.profiles['0'].launch": 'profile has no field "launch"',
        "(function() app.labels.team = 'x' end)()": "is read-only",
        "ctx.usage { usr = 'x' }": '"usr" (did you mean "user"?)',
        "ctx.usage { since = 'today' }": "since must be a time in seconds",
        "ctx.usage { queue = 'defualt' }": 'no queue "defualt" (did you mean "default"?)',
        "app.profiles['0'].resources.gpus": 'has no "gpus" (did you mean "gpu"?)',
        "({ cap = limt }).cap": 'mine.lua:1: "limt" is not defined',
        "ctx:usage {}": "ctx.usage takes a table",
        "damper.zone('Europe/Paris')": "a hook cannot read files",
    }
    with serve("return {}") as server:
        for expression, message in mistakes.items():
            contains(shown(server, expression), message)
        equal(shown(server, "(function() unset = nil return unset end)()"), "nil")
        keep = "(function() kept = rawget(_G, 'kept') or app return kept.state end)()"
        equal(shown(server, keep), "waiting")
        contains(evaluate(server)["reason"], "app was kept from an earlier call")


@test
def the_definitions_file_has_the_fields_that_hooks_see():
    text = (ROOT / "bindings/lua/types/damper.lua").read_text()
    views = {"App": "app", "Profile": "app.profiles['0']", "Context": "ctx", "Queue": "ctx.cluster"}
    with serve("return {}") as server:
        for name, view in views.items():
            block = re.search(rf"damper\.{name}\n(---@field.*\n)+", text)[0]
            fields = ", ".join(f"{field} = true" for field in re.findall(r"@field (\w+)", block))
            check = f"""(function(view, fields)
                for field in pairs(fields) do local _ = view[field] end
                for field in pairs(view) do assert(fields[field], field) end
                return 'same' end)({view}, {{ {fields} }})"""
            equal(shown(server, check), "same")


@test
def one_policy_cannot_alter_what_another_sees():
    first = "string.upper, shared = nil, 1 " + scale("ctx.memo.x = 1 ctx.cluster.max.cpu = 1")
    second = scale(
        "assert(string.upper and not rawget(_G, 'shared') and not ctx.memo.x) "
        "return { cap = ctx.cluster.max.cpu }"
    )
    config = "capacity = { cpu = 7 }, policies = { './first.lua', './second.lua' }"
    with Server(config, {"first.lua": first, "second.lua": second}) as server:
        server.register("a")
        equal(counts(server.demand("a", 9))["cap"], 7)


@test
def a_half_written_file_leaves_the_last_good_set_and_shows():
    whole = "local policy = {}\nfunction policy.scale()\n  return { cap = 5 }\nend\nreturn policy\n"
    with serve(scale("return { cap = 3 }")) as server:
        server.expect_error("mine.lua")
        server.register("a")
        server.write("mine.lua", whole[:52])
        server.wait_log("mine.lua:3:")
        contains(server.get("/v1/policies")["reload"]["error"], "mine.lua:3:")
        equal(server.metrics()["damper_last_reload_ok"], 0)
        for end in 0, whole.index("return policy"):
            server.write("mine.lua", whole[:end])
            server.refused(422, "POST", "/v1/reload", saying="return policy")
        equal(counts(server.demand("a", 9))["granted"], 3)
        server.write("mine.lua", whole)
        server.wait_app("a", granted=5)
        equal(server.metrics()["damper_last_reload_ok"], 1)


@test
def a_byte_order_mark_crlf_and_accents_change_nothing():
    text = "-- règle\nreturn { admit = function()\nreturn { wait = [[déjà\nvu]] } end }\n"
    with serve(text) as server:
        clean = evaluate(server)["reason"]
        equal(clean, "déjà\nvu")
        server.write("damper.lua", "\ufeff-- \u00e9\r\n" + server.config_text(CONFIG + "\r"))
        replace(server, "\ufeff" + text.replace("\n", "\r\n"))
        equal(evaluate(server)["reason"], clean)


MEMO = """
    local memo, odd = ctx.memo, '\\0;%41\\xff'
    memo.first = memo.first or
        { profile.requested, 0.5, { [odd] = false }, 1 / 0, math.mininteger }
    if profile.requested == 7 then memo.first = nil error('seven') end
    if profile.requested == 8 then memo.big = ('x'):rep(5000) end
    if profile.requested == 9 then memo.self = memo end
    assert(memo.first[2] == 0.5 and memo.first[3][odd] == false)
    assert(memo.first[4] == math.huge and math.type(memo.first[5]) == 'integer')
    memo.most = math.max(memo.most or 0, profile.requested)
    return { cap = memo.most }"""


@test
def a_memo_survives_reloads_restarts_and_failed_hooks():
    with serve(scale(MEMO)) as server:
        for app in "a", "b":
            server.register(app)
        server.demand("a", 5)
        replace(server, "-- edited\n" + scale(MEMO))
        for count, message in (7, "seven"), (8, "larger than 4096 bytes"), (9, "contains itself"):
            contains(counts(server.demand("a", count))["reason"], message)
        server.restart(kill=True)
        equal(counts(server.demand("a", 1))["cap"], 5)
        equal(counts(server.demand("b", 2))["cap"], 2)
        equal(counts(evaluate(server, 6))["cap"], 6)
        equal(counts(evaluate(server, 3))["cap"], 3)


@test
def a_memo_goes_with_its_policy():
    with serve(scale(MEMO)) as server:
        server.register("a")
        server.demand("a", 5)
        for config in "capacity = { cpu = 1000 }", CONFIG:
            server.write("damper.lua", server.config_text(config))
            server.reload()
            server.demand("a", 2)
        equal(counts(server.app("a"))["cap"], 2)


@test
def a_memo_is_stored_by_itself_but_not_at_every_tick():
    policy = scale("""
        ctx.memo.seen = ctx.memo.seen or ctx.facts.once
        for i = 1, 20 do ctx.memo['key' .. i] = i end
        if app.id == 'restless' then ctx.memo.calls = (ctx.memo.calls or 0) + 1 end
        if ctx.facts.show then return { cap = ctx.memo.seen } end""")
    with serve(policy, CONFIG + "tick = '10ms'") as server:
        versions = {app: server.register(app)["version"] for app in ("calm", "restless")}
        wait_for("fifty ticks", lambda: stats(server)["calls"] > 100)
        equal(server.app("calm")["version"], versions["calm"])
        equal(server.app("restless")["version"], versions["restless"] + 10)
        server.put("/v1/facts/once", 3)
        server.delete("/v1/facts/once")
        server.restart(kill=True)
        server.put("/v1/facts/show", True)
        equal(counts(server.app("calm"))["cap"], 3)


class EmptyCluster(BaseHTTPRequestHandler):
    """Lets a server with the gated allocator start: each list is empty, and each watch silent."""

    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        if "watch=" in self.path:
            self.rfile.read()
        else:
            self.wfile.write(b'{"metadata": {"resourceVersion": "1"}, "items": []}')

    def log_message(self, *_):
        pass


@test
def adapters_reload_with_the_policies_all_or_nothing():
    api = ThreadingHTTPServer(("127.0.0.1", 0), EmptyCluster)
    Thread(target=api.serve_forever, daemon=True).start()
    config = """kubernetes = { kubeconfig = './kubeconfig' },
        allocators = { external = {}, gated = { workloads = { './pods.lua' } } },"""
    files = {
        "mine.lua": scale("return { cap = 1 }"),
        "pods.lua": "return { pod = function() end }",
        "kubeconfig": kubeconfig_text(f"http://127.0.0.1:{api.server_port}", {"token": "t"}),
    }
    with Server(CONFIG + config, files) as server:
        server.register("a")
        server.expect_error("the reload failed")
        equal(counts(evaluate(server, allocator="gated"))["granted"], 1)
        server.write("pods.lua", "\nreturn { pods = print }")
        server.write("mine.lua", scale("return { cap = 2 }"))
        server.refused(422, "POST", "/v1/reload", saying="pods.lua:2: ")
        equal(counts(server.demand("a", 5))["cap"], 1)
        server.write("pods.lua", files["pods.lua"])  # and no reload is asked for
        server.wait_app("a", cap=2)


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
