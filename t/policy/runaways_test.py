"""Hooks and files that run away in a server: each ends, and other apps are served."""

import re

from support import CONFIG, evaluate, replace, scale, serve

from lib.server import counts
from lib.tap import contains, equal, main, test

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


main()
