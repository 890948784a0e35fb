"""A policy's memo for an app: when it is stored, and what it survives."""

from support import CONFIG, evaluate, replace, scale, serve, stats

from lib.server import counts
from lib.tap import contains, equal, main, test, wait_for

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


main()
