"""A reload is tried on the live apps before it counts, can be previewed, and can be manual."""

import os
import random
from collections import Counter
from pathlib import Path

from support import TENANTS, Server, events, has, only_sqlite

from lib.cli import Shell
from lib.server import counts
from lib.tap import contains, equal, main, test, wait_for

QUIET = 'driver_timeout = "1h", tick = "1h",'
MANUAL = QUIET + 'reload = "manual", policies = { "./mine.lua" },'
REFUSED = "the reload failed.*--force"


def policy(hook, body):
    return f"return {{\n  {hook} = function(app, ctx, last) ctx = last or ctx {body} end }}\n"


def serve(text="return {}", config=MANUAL + TENANTS):
    return Server(config, {"mine.lua": text})


def preview(server):
    return server.post("/v1/reload?dry_run=true")


def revision(server):
    return server.get("/v1/policies")["revision"]


def of_kind(server, kind):
    return [event for _, event in events(server) if event["kind"] == kind]


@test
def half_a_deployment_drains_nothing_and_the_whole_goes_live():
    config = QUIET + 'reload_settle = "1h", policies = { { "./mine.lua", %s } }'
    cap = "return function(o) return { scale = function() return { cap = o.%s or 1 } end } end"
    with serve(cap % "most", config % "most = 10") as server:
        server.run_app("nightly", 10)
        first = revision(server)
        server.write("mine.lua", cap % "limit")
        waiting = wait_for("the wait", lambda: server.get("/v1/policies")["reload"]["waiting"])
        contains(waiting, "quiet for 1h, since it changes 1 app, with 9 drains")
        contains(Shell(server)("policies"), waiting)
        equal(revision(server), first)

        server.configure(config % "limit = 10")
        (event,) = wait_for("the reload", lambda: of_kind(server, "reload"))
        has(event, files=["damper.lua", "mine.lua"], revision=revision(server))
        has(event["totals"], apps=0, drains=0)
        has(server.get("/v1/policies")["reload"], waiting=None, error=None)
        equal(of_kind(server, "drain"), [])

        server.configure(config % "limit = 4")
        server.reload()  # a request does not wait
        server.wait_app("nightly", draining=6)
        server.wait_log(f"{revision(server)}, for damper.lua: it changes 1 app, with 6 drains")
        equal({event["revision"] for event in of_kind(server, "drain")}, {revision(server)})
        has(of_kind(server, "registered")[0], revision=first)


@test
def a_change_that_drains_goes_live_once_the_files_are_quiet():
    with serve(config=QUIET + 'reload_settle = "1s", policies = { "./mine.lua" }') as server:
        server.run_app("a", 3)
        server.write("mine.lua", policy("hold", "return { reason = 'freeze' }"))
        server.wait_app("a", draining=3)
        has(server.get("/v1/policies")["reload"]["totals"], holds=1, drains=3)


@test
def a_typo_in_any_hook_is_refused_with_apps_without_and_by_check():
    with serve() as server:
        server.expect_error(REFUSED)
        for whom in "a sample app", "app a":
            for hook in "admit", "rank", "scale", "hold", "resize":
                server.write("mine.lua", policy(hook, "local _ = app.lables"))
                saying = 'mine.lua:2: app has no field "lables"'
                message = server.refused(422, "POST", "/v1/reload", saying=saying)
                contains(message, f"policy mine: its {hook} hook fails for ")
                if hook != "resize":  # which the external allocator's executors never meet
                    contains(message, f"fails for {whom}:")
                if whom == "app a":
                    contains(Shell(server).fails(1, "check", server.config_file), saying)
            server.run_app("a", 2, queue="etl")
        has(server.register("b", queue="etl"), state="running")


@test
def check_finds_the_mistakes_that_no_app_is_the_cause_of():
    mistakes = {
        "damper.duraton('1h')": "duraton",
        "app.name:startswith('x')": "startswith",
        "require('groups')": "call it at the top",
        "return 5": "return nil, or a table",
        "return { reject = 'no', wait = 'later' }": "choose one",
    }
    with serve() as server:
        for body, saying in mistakes.items():
            server.write("mine.lua", policy("admit", body))
            contains(Shell(server).fails(1, "check", server.config_file), saying)
        server.write("mine.lua", policy("admit", "local by_name = {} by_name[app.name]()"))
        Shell(server)("check", server.config_file)


@test
def a_set_that_keeps_new_apps_out_says_so_and_waits_and_a_misspelt_queue_is_refused():
    config = QUIET + 'reload_settle = "1h", policies = { "./mine.lua" },' + TENANTS
    with serve(config=config) as server:
        server.expect_error(REFUSED)
        for app in "a", "b", "c":
            server.run_app(app, 1, queue="etl")
        server.write(
            "mine.lua", policy("admit", "if app.id > 'a' then return { reject = 'no' } end")
        )
        waiting = wait_for("the wait", lambda: server.get("/v1/policies")["reload"]["waiting"])
        contains(waiting, "keeps out new apps like b")
        has(server.register("d", queue="etl"), state="running")
        shown = Shell(server)("reload", "--dry-run")
        contains(
            shown, "3 running apps would not be admitted now. A new one like b would be rejected"
        )
        has(
            server.reload()["reload"]["first_not_admitted"], like="b", state="rejected", reason="no"
        )

        server.write("mine.lua", policy("admit", "return { queue = 'elt' }"))
        server.refused(422, "POST", "/v1/reload", saying='app a: admit returned the queue "elt"')
        server.write("mine.lua", "return {}")
        has(server.reload()["reload"], first_not_admitted=None)


@test
def a_sample_fits_a_match_and_raises_no_false_alarm():
    match = '{ queue = "ml", tenant = "hub", labels = { team = "x*" } }'
    config = MANUAL.replace('"./mine.lua"', f'{{ "./mine.lua", match = {match} }}') + TENANTS
    with serve(config=config) as server:
        server.expect_error(REFUSED)
        server.write("mine.lua", policy("admit", "return { rejcet = 'no' }"))
        server.refused(422, "POST", "/v1/reload", saying="rejcet")
        server.write("mine.lua", policy("admit", "local _ = #app.labels.site + ctx.facts.price"))
        has(server.reload()["reload"], errors=[])
        Shell(server)("check", server.config_file)


@test
def only_a_new_error_for_every_tenant_needs_force():
    with serve() as server:
        server.expect_error(REFUSED)
        server.as_("data").run_app("d", 2, queue="etl")
        server.as_("hub").run_app("h", 2, queue="shared")

        server.write("mine.lua", policy("scale", "assert(app.tenant ~= 'hub', 'odd')"))
        (error,) = server.reload()["reload"]["errors"]
        has(error, policy="mine", hook="scale", app="h", apps=1, blocks=False)
        server.wait_log("policy mine: its scale hook now fails for app h: mine.lua:2: odd")

        broken = policy("scale", "error('broken')")
        server.write("mine.lua", broken)
        has(preview(server)["totals"], errors=2)
        shown = Shell(server).run("reload", "--dry-run", status=1).out
        contains(shown, "fails for app d and 1 more: mine.lua:2: broken")
        contains(Shell(server).fails(1, "reload"), "--force")
        equal(counts(server.demand("d", 3))["granted"], 3)
        Shell(server)("reload", "--force")
        equal(counts(server.demand("d", 4))["granted"], 3)

        server.write("mine.lua", "-- the same error, one line down\n" + broken)
        has(server.reload()["reload"], errors=[], files=["mine.lua"])


@test
def a_dry_run_policy_that_fails_blocks_nothing():
    with serve(config=MANUAL.replace('"./mine.lua"', '{ "./mine.lua", dry_run = true }')) as server:
        server.run_app("a", 1)
        server.write("mine.lua", policy("hold", "error('broken')"))
        has(server.reload()["reload"]["errors"][0], app="a", blocks=False)


@test
def the_first_policy_can_come_and_the_last_can_go():
    with serve(policy("scale", "return { cap = 1 }"), QUIET + 'reload = "manual"') as server:
        server.run_app("a", 2)
        server.configure(MANUAL)
        has(server.reload()["reload"]["totals"], drains=1)
        server.configure(QUIET + 'reload = "manual"')
        has(
            preview(server)["changes"][0],
            target=[1, 2],
            reason="it may have more of what it asks for",
        )


@test
def a_preview_counts_the_apps_that_a_policy_would_end():
    with serve(config=MANUAL + 'ended_retention = "0s"') as server:
        server.run_app("a", 2)
        server.write("mine.lua", policy("hold", "return { finish = 'too old' }"))
        found = preview(server)
        has(found["totals"], apps=1, ends=1)
        has(found["changes"][0], decision="finished", by="policy mine", target=[2, 0])
        has(server.app("a"), state="running")


@test
def manual_watches_the_tokens_and_nothing_else():
    with serve() as server:
        first = revision(server)
        server.write("mine.lua", policy("scale", "return { cap = 1 }"))
        for token in "second-token", "third-token":  # by then the policy would have been seen
            server.write("data.token", token)
            client = server.client(token)
            wait_for("the token", lambda c=client: c.request("GET", "/v1/whoami").status == 200)
        equal((revision(server), server.metrics()['damper_reloads_total{result="ok"}']), (first, 0))
        assert server.reload()["revision"] != first
        server.write("mine.lua", "return {}")
        equal(server.reload()["revision"], first)  # tokens are no part of it
        equal(server.get("/readyz")["revision"], first)
        only_sqlite()  # another store's config names a namespace of its own
        with serve() as elsewhere:
            equal(revision(elsewhere), first)


@test
def a_file_has_one_name_however_the_config_was_named():
    files = {"mine.lua": "return require('lib.rules')", "lib/rules.lua": "return {}"}
    with Server(MANUAL, files) as server:
        first = revision(server)
        server.stop()
        server.config_file = Path(os.path.relpath(server.config_file))
        server.start()
        equal(revision(server), first)
        server.write("lib/rules.lua", "return { rank = function() end }")
        equal(preview(server)["files"], ["lib/rules.lua"])


@test
def the_trial_sees_facts_memos_usage_and_time_and_leaves_no_trace():
    with serve(policy("scale", "ctx.memo.cap = 2")) as server:
        server.put("/v1/facts/extra", 1)
        server.run_app("a", 10, queue="etl")
        wait_for("usage", lambda: server.get("/v1/usage?by=app")["usage"][0]["cpu_hours"] > 0)
        version = server.app("a")["version"]
        body = """print("tried") ctx.memo.tried = true
            assert(ctx.usage { since = 0, queue = "etl" }.cpu_hours > 0 and ctx.now >= app.created)
            return { cap = ctx.memo.cap + ctx.facts.extra, reason = "less" }"""
        server.write("mine.lua", policy("scale", body))
        found = preview(server)
        has(found, errors=[], refusal=None, omitted=0, files=["mine.lua"])
        (change,) = found["changes"]
        has(change, app="a", profile="0", target=[10, 3], drains=7, by="policy mine", reason="less")
        lines = [line.split() for line in Shell(server)("reload", "--dry-run").splitlines()]
        assert "a 10 -> 3 10 -> 3 7 policy mine: less".split() in lines, lines
        equal(server.app("a")["version"], version)
        assert "tried" not in server.log() and revision(server) != found["revision"]
        equal(server.reload()["revision"], found["revision"])
        equal(counts(server.app("a"))["draining"], 7)


@test
def a_preview_is_bounded_and_whole_while_apps_change():
    with serve(config=MANUAL) as server:
        profiles = {str(n): {"resources": {"cpu": 1}} for n in range(60)}
        for number in range(17):
            server.register(f"a{number}", profiles=profiles)
            server.demand(f"a{number}", dict.fromkeys(profiles, 2))
        server.run_app("large", 3000)
        server.write("mine.lua", policy("scale", "return { cap = 1 }"))
        asked = server.send("POST", "/v1/reload?dry_run=true")
        for number in range(1, 11):  # each pass swaps one executor for another
            swap = [{"id": str(number), "state": "gone"}, {"id": f"n{number}", "state": "running"}]
            server.put("/v1/apps/large/executors", {"executors": swap})
        found = server.receive(asked).body
        has(found["totals"], apps=18, drains=2999)
        equal((len(found["changes"]), found["omitted"]), (1000, 21))
        has(found["changes"][0], app="large", drains=2999)


@test
def slow_hooks_are_cut_short_for_an_app_and_for_its_tenant():
    """Unbounded, each of the slow tenant's apps would take over a second."""
    policies = "policies = { %s }," % ('"./mine.lua", ' * 8)
    with serve(config=QUIET + 'reload = "manual",' + policies + TENANTS) as server:
        server.as_("hub").run_app("h", 2, queue="shared")
        profiles = {str(n): {"resources": {"cpu": "1m"}} for n in range(60)}
        for number in range(20):
            server.as_("data").register(f"d{number}", queue="etl", profiles=profiles)
        body = "if app.tenant == 'hub' then return { cap = 1 } end for _ = 1, 800000 do end"
        server.write("mine.lua", policy("scale", body))
        found = preview(server)
        assert found["totals"]["unasked"] > 0, found
        has(found["changes"][0], app="h", drains=1)
        assert any("stopped after 500ms for one app" in e["error"] for e in found["errors"]), found


def random_files(dice):
    queues = ", ".join(
        f"{name} = {{ weight = {dice.randint(1, 4)}, guaranteed = {{ cpu = {dice.randint(0, 5)} }},"
        f" max = {{ cpu = {dice.randint(5, 15)} }} }}"
        for name in "xyz"
    )
    caps = ", ".join(f"{team} = {dice.randint(1, 6)}" for team in dice.sample("pqrs", 2))
    held, refused = dice.choice("pqrs---"), dice.choice("pqrs---")
    text = f"""return {{
      admit = function(app)
        if app.labels.team == "{refused}" then return {{ reject = "no" }} end
        if app.labels.late and {dice.randint(0, 2)} > 0 then return {{ wait = "later" }} end
      end,
      hold = function(app) return app.labels.team == "{held}" and {{ reason = "freeze" }} end,
      scale = function(app) return {{ cap = ({{ {caps} }})[app.labels.team] }} end }}"""
    return f"{MANUAL} capacity = {{ cpu = {dice.randint(15, 40)} }}, queues = {{ {queues} }}", text


def numbers(server, apps):
    profiles = {app: counts(server.app(app)) for app in apps}
    return {app: [profile["target"], profile["granted"]] for app, profile in profiles.items()}


@test
def a_preview_says_what_the_reload_then_does():
    seed = int(os.environ.get("SEED", 1))
    dice, seen, last = random.Random(seed), Counter(), 0
    config, text = random_files(dice)
    with serve(text, config) as server:
        server.on_answer = None  # checking each against the OpenAPI document takes most of the time
        for turn in range(int(os.environ.get("TURNS", 12))):
            apps = [f"a{turn}-{number}" for number in range(6)]
            for app in apps:
                labels = {"team": dice.choice("pqrs")} | dice.choice([{}, {}, {"late": "yes"}])
                queue = dice.choice("xyz")
                if server.register(app, queue=queue, labels=labels)["state"] != "rejected":
                    granted = counts(server.demand(app, dice.randint(1, 9)))["granted"]
                    server.report(app, range(granted))
            config, text = random_files(dice)
            server.configure(config)
            server.write("mine.lua", text)

            found, expected = preview(server), numbers(server, apps)
            for change in found["changes"]:
                equal([change["target"][0], change["granted"][0]], expected[change["app"]])
                expected[change["app"]] = [change["target"][1], change["granted"][1]]
            equal(server.reload()["reload"]["totals"], found["totals"])
            wait_for(f"turn {turn} to end as {found}", lambda e=expected: numbers(server, e) == e)

            news = events(server, f"after={last}")
            last = news[-1][0]
            done = [event for _, event in news if event["revision"] == found["revision"]]
            drains = Counter(e["app"] for e in done if e["kind"] in ("drain", "reclaim"))
            equal(drains, Counter({c["app"]: c["drains"] for c in found["changes"] if c["drains"]}))
            kinds = Counter(event["kind"] for event in done)
            has(found["totals"], drains=drains.total())
            has(found["totals"], holds=kinds["hold"], rejections=kinds["rejected"])
            seen += kinds
            for app in apps:
                server.delete(f"/v1/apps/{app}?force=true")
    assert all(seen[kind] for kind in ("drain", "reclaim", "hold", "rejected", "admitted")), seen


main()
