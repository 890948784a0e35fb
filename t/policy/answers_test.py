"""What a hook can read and answer in a server, and how each mistake is named."""

import re

from support import CONFIG, evaluate, replace, scale, serve, stats

from lib.server import Server, counts
from lib.tap import ROOT, contains, equal, main, test


def shown(server, expression, **fields):
    """What a Lua expression comes to in an admit hook, or its error."""
    hook = f"function(app, ctx) return {{ wait = tostring({expression}) }} end"
    replace(server, f"return {{ admit = {hook} }}")
    return evaluate(server, **fields)["reason"]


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


main()
