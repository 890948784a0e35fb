"""Observe mode on a real API server, with the chart's rights for it."""

import json

from lib.cli import Shell
from lib.cluster import control_plane
from lib.gated import GATE, Gated, gates, grace, name_of
from lib.kube_proxy import is_write
from lib.simulate import Scratch
from lib.tap import contains, equal, eventually, main, test

OBSERVE = 'mode = "observe"'
RULES = """
return {
  admit = function(app) if app.labels.team == "ghost" then return { reject = "unknown" } end end,
  hold = function(app) if app.labels.team == "night" then return { reason = "by night" } end end,
  scale = function() return { cap = 2, reason = "two will do" } end,
}"""
CONFIG = 'capacity = { cpu = 20 }, policies = { "./rules.lua" }'
FILES = {"rules.lua": RULES}


def observed(**options):
    return Gated(control_plane(), CONFIG, OBSERVE, files=FILES, **options)


def run(site, app, executors, team, server=None):
    """Returns its pods, the driver's first."""
    driver, running = site.run(app, executors, labels={"team": team}, gated=False)
    (server or site).wait_app(app, running=executors)
    return [driver, *running]


def finish(site, app, pods, server=None):
    site.end(*reversed(pods))
    (server or site).wait_app(app, state="finished", running=0)


def core_seconds(server, app):
    """Its head's, and each executor's (start, end), by the server's other answers."""
    executors = server.get(f"/v1/apps/{app}/executors?state=gone")["executors"]
    shown = server.app(app)
    spans = [(executor["started"], executor["ended"]) for executor in executors]
    return shown["ended"] - shown["head"]["started"], spans


def above(spans, most):
    """The core-seconds in which more than `most` of them ran."""
    times = sorted(at for span in spans for at in span)
    return sum(
        (end - start) * max(sum(a <= start and end <= b for a, b in spans) - most, 0)
        for start, end in zip(times, times[1:], strict=False)
    )


def near(hours, seconds):
    assert seconds > 0 and abs(hours * 3600 - seconds) < 0.05, (hours * 3600, seconds)


def figures(report):
    """To ten digits, since a store keeps fifteen."""
    parts = {key: report[key] for key in ("used", "affected", "teams", "findings", "apps")}
    return json.loads(json.dumps(parts), parse_float=lambda text: f"{float(text):.9e}")


@test
def it_only_reads_and_its_report_adds_up_and_outlasts_a_failover():
    with observed(mode="observe", store="kubernetes", faulty=True, other=True) as site:
        server, damper = site.server, Shell(site.server)
        pods = {"etl": run(site, "etl", 5, "data"), "night": run(site, "night", 1, "night")}
        ghost = run(site.other, "ghost", 2, "ghost", site)
        site.await_charged(11)
        app = site.wait_app(
            "etl", reason="only observed; policy rules would cap it: at most 2, two will do"
        )
        equal([app["state"], app["observed"]], ["running", True])
        contains(damper("apps"), "only observed; policy rules would refuse it: unknown")
        contains(damper("explain", "night"), "only observed; policy rules would hold it")
        contains(damper.fails(1, "hold", "etl"), "a hold changes nothing")
        override = {"executors": {"0": 1}}
        server.refused(422, "PUT", "/v1/apps/etl/override", override, saying="changes nothing")
        for name, its in pods.items():
            finish(site, name, its)
        finish(site.other, "ghost", ghost, site)

        report = damper.json("report")
        spans = {name: core_seconds(server, name) for name in ("etl", "night", "ghost")}
        used = {name: head + above(workers, 0) for name, (head, workers) in spans.items()}
        teams = {row["team"]: row for row in report["teams"]}
        findings = {row["finding"]: row for row in report["findings"]}
        near(report["used"]["cpu_hours"], sum(used.values()))
        near(teams["data"]["used"]["cpu_hours"], used["etl"])
        near(findings["capped"]["affected"]["cpu_hours"], above(spans["etl"][1], 2))
        near(findings["held"]["affected"]["cpu_hours"], above(spans["night"][1], 0))
        near(findings["refused"]["affected"]["cpu_hours"], used["ghost"])
        equal([findings["refused"][key] for key in ("tenant", "by")], ["rival", "policy rules"])
        equal([report["affected"]["apps"], len(report["apps"]), len(findings)], [3, 3, 3])
        usage = server.get("/v1/usage?by=app")["usage"]
        equal([row["app"] for row in usage], ["etl", "ghost", "night"])
        table = damper("report")
        for part in ("observed 3 apps", "capped", "two will do", "not savings"):
            contains(table, part)
        equal(damper.json("report", "--until", "1h")["used"]["apps"], 0)
        server.refused(400, "GET", "/v1/report?since=soon", saying="since")

        log = (server.state_dir / "decisions.jsonl").read_text()
        lines = [json.loads(line) for line in log.splitlines()]
        done = {"registered", "demand", "observed", "finished"}
        equal({e["kind"] for e in lines}, done | {"would_cap", "would_hold", "would_refuse"})
        assert all(e["observed"] for e in lines), lines
        with Scratch("allocators = { gated = { mode = 'observe' } }") as scratch:
            replay = scratch.replay(scratch.write("log", log))
        equal([app["state"] for app in replay["apps"]], ["finished"] * 3)
        replayed = replay["total"]["cpu_hours"] * 3600
        executors = sum(above(workers, 0) for _, workers in spans.values())
        heads = sum(app["ended"] - app["created"] for app in map(server.app, spans))
        assert executors < replayed < executors + heads + 0.1, (replay, spans)

        server.stop()
        with site.new_server() as successor:
            again = eventually(lambda: successor.get("/v1/report"))
            equal(figures(again), figures(report))
        written = {r.route for r in site.proxy.seen(is_write)}
        assert written and all(f"/namespaces/{site.chart.own}/" in r for r in written), written


@test
def a_tenant_sees_its_own_and_a_namespace_of_none_is_metered():
    tenant = 'token_file = "team.token"'
    files = FILES | {"team.token": "the-teams-own-token-0123456789"}
    with Gated(
        control_plane(), CONFIG, OBSERVE, tenant, other=True, mode="observe", files=files
    ) as site:
        pods = run(site, "ours", 3, "data")
        theirs = run(site.other, "theirs", 3, "ml", site)
        team = site.server.client(files["team.token"])
        report = eventually(lambda: team.get("/v1/report"))
        equal([[row["app"] for row in report["apps"]], report["used"]["apps"]], [["ours"], 1])
        equal(team.get("/v1/report?tenant=rival")["teams"], [])
        finish(site, "ours", pods)
        finish(site.other, "theirs", theirs, site)

        site.reconfigure(has_tenant=False)
        pods = run(site, "nobodys", 1, "data")
        contains(site.server.app("nobodys")["reason"], "no tenant has its namespace")
        finish(site, "nobodys", pods)
        before = site.server.get("/v1/report")
        equal(before["used"]["apps"], 3)
        site.server.restart(kill=True)
        equal(figures(site.server.get("/v1/report")), figures(before))


@test
def a_switch_ends_no_job_and_names_the_pods_that_it_leaves_at_the_gate():
    with observed() as site:  # with the rights to enforce
        server = site.server
        site.leave_labelling_behind()
        pods = run(site, "etl", 4, "data") + run(site, "ghost", 3, "ghost")
        server.stop()
        driver, meanwhile = site.run("meanwhile", 3, gated=False)
        site.reconfigure(gated="")
        server.start()
        site.wait_app("meanwhile", running=3)
        site.wait_app("etl", observed=False, state="running", running=4)
        site.await_charged(13)
        site.run("new", 3, granted=2)
        equal({grace(site.read(pod)) for pod in [*pods, driver, *meanwhile]}, {None})

        site.server.expect_error("mode needs a restart")
        server.edit_config("gated = {", f"gated = {{ {OBSERVE}")
        server.refused(422, "POST", "/v1/reload", saying="mode needs a restart")
        server.restart()
        waiting = site.workers("new")[-1]
        server.wait_log(f"wait at the gate, such as {name_of(waiting)}")
        site.wait_app("new", observed=True, running=2)
        contains(" ".join(server.get("/v1/report")["notes"]), "1 pod waits at the gate")
        equal(gates(site.read(waiting)), [GATE])


main()
