"""One tenant's apps cannot spoil a policy for another's: by running away, or by using up its time,
memory or log."""

from lib.server import FEATURES, PROFILE, Server, counts
from lib.tap import contains, equal, main, test, wait_for

# An app's label says what its hooks do. "slow" burns the whole bound on time.
POLICY = """
local kept = {}
local acts = {
  spin = function() while true do end end,
  slow = function() local s = ('x'):rep(2e6) while true do local _ = s .. 'y' end end,
  sluggish = function() local s = ('x'):rep(2e6) for _ = 1, 400 do local _ = s .. 'y' end end,
  greedy = function() local s = 'x' while true do s = s .. s end end,
  hoard = function() kept[#kept + 1] = ('x'):rep(200000) .. #kept end,
  glutton = function() while true do kept[#kept + 1] = ('x'):rep(2000) .. #kept end end,
  hungry = function() local t = {} for i = 1, 15 do t[i] = ('x'):rep(200000) .. i end end,
  copy = function(app) while #app.labels == 0 do end end,
  talk = function(app) for _ = 1, 100 do print('hello from', app.id) end end,
}
local function hook(name)
  return function(app, _, ctx)
    local act = acts[app.labels[name] or '']
    if act then act(app) end
    local cap = name == 'scale' and ctx.facts.cap
    return cap and { cap = cap } or nil
  end
end
return { admit = hook('admit'), rank = hook('rank'), scale = hook('scale'), hold = hook('hold') }
"""
EVALUATION = {"allocator": "external", "features": FEATURES, "profiles": {"0": PROFILE}}
AMPLE_TIME = "policy_time = '1s'"  # of each second, so the tenant's apps never wait for more
NO_RETRIES = "tick = '1h',"  # a runaway is tried again on a tick, and others then wait in line


def serve(policy="'./mine.lua'", limits="", config=""):
    scope = "queues = { '*' }, allocators = { 'external' }"
    config += f"""capacity = {{ cpu = 1000 }}, policies = {{ {policy} }}, tenants = {{
      a = {{ token_file = 'a.token', {scope}, limits = {{ {limits} }} }},
      b = {{ token_file = 'b.token', {scope} }} }},"""
    return Server(config, {"mine.lua": POLICY, "a.token": "a-token", "b.token": "b-token"})


def tenants(server):
    return server.client("a-token"), server.client("b-token")


def check_served_at_once(client, app, **fields):
    equal(client.register(app, **fields)["state"], "running")
    equal(counts(client.demand(app, 3))["granted"], 3)


def calls(server):
    return server.get("/v1/policies")["policies"][0]["calls"]


@test
def only_the_apps_with_a_slow_label_wait():
    policy = "{ 'require_labels', labels = { 'owner' }, pattern = '%w+@%w+' }"
    with serve(policy, AMPLE_TIME, NO_RETRIES) as server:
        a, b = tenants(server)
        for number in range(100):
            a.register(f"bad{number}", labels={"owner": "x" * 4000})
        check_served_at_once(b, "other", labels={"owner": "bo@b"})
        check_served_at_once(a, "good", labels={"owner": "al@a"})
        wait_for("the reason", lambda: "stopped after" in a.app("bad99")["reason"])
        equal(a.app("bad99")["state"], "waiting")


@test
def every_kind_of_runaway_in_every_hook_stays_with_its_app():
    with serve(limits=AMPLE_TIME, config=NO_RETRIES) as server:
        a, b = tenants(server)
        for hook in "admit", "rank", "scale", "hold":
            for act in "spin", "slow", "greedy", "glutton":
                a.register(f"{hook}-{act}", labels={hook: act})
                bad = counts(a.demand(f"{hook}-{act}", 3))
                contains(bad["reason"], "stopped a")
                equal(bad["granted"], 0)
            check_served_at_once(b, f"other-{hook}")
            check_served_at_once(a, f"good-{hook}")


@test
def a_good_app_passes_its_tenants_line_of_bad_ones():
    with serve(limits="policy_time = '50ms'") as server:
        a, b = tenants(server)
        for number in range(100):
            a.register(f"bad{number}", labels={"admit": "slow"})
        contains(a.register("good")["reason"], "tenant a has used its limits.policy_time of 50ms")
        check_served_at_once(b, "other")
        a.wait_app("good", state="running")
        contains(a.app("bad50")["reason"], "limits.policy_time")


@test
def a_tenant_past_its_policy_time_keeps_its_answers_and_does_not_grow():
    with serve(limits="policy_time = '1ms'") as server:
        a, b = tenants(server)
        server.put("/v1/facts/cap", 5)
        check_served_at_once(a, "old")
        a.report("old", range(3))
        a.register("bad", labels={"admit": "slow"})
        limit = "tenant a has used its limits.policy_time of 1ms"

        old = a.demand("old", 9)
        equal([counts(old)[key] for key in ("target", "granted", "draining")], [5, 3, 0])
        contains(counts(old)["reason"], limit)
        new = a.register("new")
        equal(new["state"], "waiting")
        contains(new["reason"], limit)

        before = calls(server)
        a.refused(429, "POST", "/v1/evaluate", EVALUATION, saying=limit)
        contains(str(a.get("/v1/apps/old/explain")["policies"]), limit)
        equal(calls(server), before)
        equal(a.finish("bad")["state"], "finished")
        check_served_at_once(b, "other")
        equal(b.post("/v1/evaluate", EVALUATION)["state"], "running")

        server.edit_config("'1ms'", "'1s'")
        server.reload()
        a.wait_app("old", granted=5)
        a.wait_app("new", state="running")


@test
def evaluations_leave_time_for_the_tenants_real_apps():
    with serve(limits="policy_time = '40ms'") as server:
        a, _ = tenants(server)
        profiles = {str(number): PROFILE for number in range(64)}
        slow = EVALUATION | {"labels": {"scale": "slow"}, "profiles": profiles}
        a.post("/v1/evaluate", slow)
        equal(server.get("/v1/policies")["policies"][0]["errors"], 1)
        wait_for("a refusal", lambda: a.request("POST", "/v1/evaluate", slow).status == 429)
        check_served_at_once(a, "real")


@test
def slow_calls_for_many_profiles_count_as_one_runaway():
    with serve(config=NO_RETRIES) as server:
        a, _ = tenants(server)
        profiles = {str(number): PROFILE for number in range(64)}
        a.register("wide", labels={"scale": "sluggish"}, profiles=profiles)
        contains(server.get("/v1/policies")["policies"][0]["last_error"], "stopped after")
        assert calls(server) < 64, calls(server)


@test
def a_start_at_which_many_apps_run_away_does_not_hold_the_loop():
    with serve("") as server:
        a, b = tenants(server)
        for number in range(100):
            a.register(f"bad{number}", labels={"rank": "slow"})
        server.stop()
        server.edit_config("policies = {", "policies = { './mine.lua'")
        server.start()
        check_served_at_once(b, "other")
        assert server.get("/v1/policies")["policies"][0]["errors"] < 50


@test
def one_tenant_cannot_fill_a_policys_memory():
    # Under the sanitizers these hooks are slow enough to use up the default policy_time.
    with serve(config="tenant_limits = { policy_time = '1s' },") as server:
        a, b = tenants(server)
        for number in range(100):
            a.register(f"hoarder{number}", labels={"admit": "hoard"})
            equal(b.register(f"other{number}", labels={"admit": "hungry"})["state"], "running")
        equal(server.get("/v1/policies")["policies"][0]["errors"], 0)
        server.stop()
        contains(server.log(), "its variables were filling its memory and are reset")


@test
def huge_labels_cost_only_their_own_app():
    with serve() as server:
        a, b = tenants(server)
        labels = {f"l{number}": "x" * 4000 for number in range(50)} | {"admit": "copy"}
        contains(a.register("huge", labels=labels)["reason"], "stopped after")
        check_served_at_once(b, "other")


@test
def one_tenant_cannot_use_up_a_policys_log():
    with serve() as server:
        a, b = tenants(server)
        a.register("loud", labels={"admit": "talk"})
        b.register("other", labels={"admit": "talk"})
        server.stop()
        equal([server.log().count(f"hello from {app}") for app in ("loud", "other")], [20, 20])


main()
