"""Events, the decision log, metrics, history, logs and the files that the server serves."""

import json
import socket
from importlib import import_module
from importlib.util import find_spec

from support import SPEC, TENANTS, Server, events, has, validate_event

from lib.cli import Shell
from lib.prometheus import promtool
from lib.server import PROFILE, Client, counts
from lib.tap import ROOT, contains, equal, main, need, test, wait_for

TRIAL = {"trial.lua": "return { scale = function() return { cap = 1, reason = 'try' } end }"}


def kinds(found):
    return [event["kind"] for _, event in found]


def read_event(response):
    while not (line := response.readline().decode()).startswith("data: "):
        assert line, "the stream ended"
    return validate_event(json.loads(line.removeprefix("data: ")))


def logged(path):
    return [validate_event(json.loads(line)) for line in path.read_text().splitlines()]


@test
def a_stream_follows_its_tenants_decisions_until_the_server_stops():
    with Server(TENANTS) as server:
        data = server.as_("data")
        data.register("earlier", queue="etl")
        stream = data.send("GET", "/v1/events").getresponse()
        equal(stream.headers["Content-Type"], "text/event-stream")
        server.register("other", queue="etl")
        server.put("/v1/facts/price", 1)
        data.register("a", queue="etl", name="two\n\ndata: lines")
        has(read_event(stream), kind="registered", app="a", name="two\n\ndata: lines")
        has(read_event(stream), kind="admitted", queue="etl")
        data.report("a", [1])
        has(read_event(stream), kind="running", to=1)
        server.stop()
        equal(stream.read().strip(), b"")


@test
def events_resume_by_id_and_own_up_to_a_gap():
    with Server() as server:
        server.register("a")
        server.register("b")
        server.demand("a", 2)
        found = events(server)
        equal(kinds(found), ["registered", "admitted"] * 2 + ["demand", "target", "grant"])
        equal(events(server, f"after={found[3][0]}"), found[4:])
        equal(events(server, headers={"Last-Event-ID": str(found[5][0])}), found[6:])
        equal(events(server, "after=0&app=b"), found[2:4])
        equal(events(server, f"after={found[-1][0]}"), [])
        server.restart()
        server.finish("b")
        later = events(server, f"after={found[-1][0]}")
        equal(kinds(later), ["gap", "finished"])
        equal(events(server, f"after={later[0][0]}"), later[1:])
        equal(kinds(events(server, f"after={later[1][0] + 99}")), ["gap", "finished"])


@test
def a_reader_that_takes_nothing_is_dropped_and_holds_nobody_up():
    with Server("decision_log = { enabled = false }") as server, socket.socket() as slow:
        slow.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        slow.connect(("127.0.0.1", server.port))
        head = f"GET /v1/events HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {server.token}\r\n\r\n"
        slow.sendall(head.encode())
        quick = server.send("GET", "/v1/events").getresponse()
        server.wait_metric("damper_event_readers", 2)
        client, profiles = Client(server.port, server.token), {"0": PROFILE}
        labels = {str(n): "x" * 4000 for n in range(50)}
        for number in range(1000):
            client.register(f"a{number}", labels=labels, profiles=profiles)
            equal([read_event(quick)["kind"] for _ in range(2)], ["registered", "admitted"])
            if client.metrics()["damper_event_readers_dropped_total"]:
                break
        equal(server.metrics()["damper_event_readers"], 1)
        assert not (server.state_dir / "decisions.jsonl").exists()


@test
def the_decision_log_says_who_changed_what_and_what_a_dry_run_would_have():
    with Server(TENANTS + 'policies = { { "./trial.lua", dry_run = true } }', TRIAL) as server:
        server.as_("data").register("a", queue="etl")
        equal(counts(server.demand("a", 20))["granted"], 10)
        has(server.get("/v1/apps/a/explain")["policies"][0], dry_run=True, answer="cap 1: try")
        server.hold("a", reason="because")
        server.put("/v1/facts/price", 0.5)
        server.stop()
        lines = logged(server.state_dir / "decisions.jsonl")

        def first(kind):
            return next(line for line in lines if line["kind"] == kind)

        has(first("registered"), app="a", tenant="data", queue="etl")
        has(first("grant"), **{"from": 0, "to": 10})
        contains(first("grant")["reason"], "capacity")
        has(first("hold"), by="admin", owner="operator", reason="because")
        has(first("dry_run"), policy="trial", hook="scale", answer="cap 1: try")
        has(first("fact"), name="price", value=0.5, by="admin")


@test
def the_decision_log_rotates_and_mends_a_torn_line():
    config = 'decision_log = { file = "log/d.jsonl", max_size = 600, keep = 2 }'
    with Server(config, {"log/d.jsonl": '{"time":1,"kind":"reload"}\n{"time":2,"ki'}) as server:
        path = server.folder / "log/d.jsonl"
        for number in range(30):
            server.put("/v1/facts/n", number)
            wait_for(
                "the line", lambda n=number: path.exists() and f'"value":{n},' in path.read_text()
            )
            if number == 0:
                equal([line["kind"] for line in logged(path)], ["reload", "fact"])
        files = sorted(path.parent.iterdir(), reverse=True)
        equal([file.name for file in files], ["d.jsonl.2", "d.jsonl.1", "d.jsonl"])
        assert all(file.stat().st_size <= 600 for file in files)
        values = [line["value"] for file in files for line in logged(file)]
        equal(values, list(range(30 - len(values), 30)))


@test
def a_decision_log_that_cannot_be_written_costs_only_its_lines():
    with Server('decision_log = { file = "missing/d.jsonl" }') as server:
        server.expect_error("decisions are not being logged.*missing/d.jsonl")
        server.register("a")
        server.wait_metric("damper_decisions_unlogged_total", 2)
        (server.folder / "missing").mkdir()
        server.finish("a")
        server.wait_log("being logged again")


@test
def simulate_replays_the_decision_log():
    with Server() as server:
        server.register("a")
        server.register("a", profiles={"0": PROFILE, "1": PROFILE})
        server.demand("a", {"0": 2, "1": 1})
        server.hold("a")
        server.resume("a")
        server.finish("a")
        server.stop()
        log = server.state_dir / "decisions.jsonl"
        report = Shell().json("simulate", "--config", server.config_file, log)
        equal(report["notes"], [])
        has(report["runs"][0]["total"], apps=1, finished=1)


@test
def metrics_count_what_there_is_and_pass_promtool():
    with Server(TENANTS + 'policies = { "./trial.lua" }, max_ended_apps = 1', TRIAL) as server:
        names = set(server.metrics())
        for app in "abcd":
            server.register(app, queue="ml.research")
            server.demand(app, 5)
            server.report(app, [1])
        server.hold("b")
        server.finish("c")
        server.finish("d")
        server.wait_metric('damper_apps{state="finished"}', 1)
        expected = {
            'damper_apps{state="running"}': 1,
            'damper_apps{state="draining"}': 1,
            'damper_executors{state="running"}': 1,
            "damper_requested_executors": 10,
            "damper_granted_executors": 1,
            'damper_queue_used{resource="cpu",queue="ml"}': 2,
            'damper_cluster_capacity{resource="cpu"}': 10,
        }
        has(server.metrics(), **expected, **{'damper_decisions_total{kind="finished"}': 2})
        equal(set(server.metrics()), names)
        promtool("check", "metrics", text=server.get("/metrics"))
        server.restart()
        has(server.metrics(), **expected)


@test
def history_keeps_each_change_of_the_counts():
    with Server() as server:
        server.register("a")
        asked = iter(range(11, 100000))

        def grow():
            server.demand("a", number := next(asked))
            samples = server.get("/v1/apps/a/history")["samples"]
            has(samples[-1], requested=number, granted=10, running=0)
            return len(samples) > 2 and samples

        samples = wait_for("three samples", grow)
        equal(samples, sorted(samples, key=lambda sample: sample["time"]))
        server.report("a", [1, 2])
        has(server.get("/v1/apps/a/history")["samples"][-1], running=2)


@test
def the_log_tells_of_an_apps_life_and_can_be_json():
    with Server('log = { format = "json" }') as server:
        server.register("a")
        server.hold("a", reason='x"\ny')
        server.stop()
        messages = [json.loads(line)["message"] for line in server.log().splitlines()]
        contains(messages, 'app a: hold by admin: x"\ny')


@test
def the_dashboard_is_served_with_a_strict_policy_and_nothing_else_is():
    with Server() as server:
        anyone = server.client(None)
        page = anyone.request("GET", "/")
        equal(page.body, (ROOT / "core/sources/http/dashboard/index.html").read_text())
        contains(page.headers["Content-Security-Policy"], "default-src 'none'")
        assert "unsafe" not in page.headers["Content-Security-Policy"]
        contains(anyone.request("GET", "/style.css").headers["Content-Type"], "text/css")
        for path in ["/..%2Fapi%2Fopenapi.json", "/policies/budget.lua", "/admin.token"]:
            anyone.refused(404, "GET", path)


@test
def the_openapi_document_is_valid_served_and_names_only_real_routes():
    with Server() as server:
        served = server.get("/v1/openapi.json")
        equal(served, json.loads((ROOT / "core/sources/http/openapi.json").read_text()))
        need(find_spec("openapi_spec_validator"), "run tools/setup/api")
        import_module("openapi_spec_validator").validate(served)
        for path, item in SPEC["paths"].items():
            if path != "/v1/openapi.json":
                answer = server.request("PATCH", path.replace("{", "").replace("}", ""))
                methods = {method.upper() for method in item} - {"PARAMETERS"}
                methods |= {"HEAD"} if "GET" in methods else set()
                equal(set(answer.headers["Allow"].split(", ")), methods)


main()
