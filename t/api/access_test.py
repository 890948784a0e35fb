"""Tokens, roles and what keeps tenants apart."""

import json
import re

from support import SPEC, TENANTS, TOKENS, Server, events, has

from lib.executors import DRIVER_URL
from lib.server import PROFILE, counts
from lib.tap import contains, equal, main, test

DEMAND = {"source": "inferred", "executors": {"0": 1}}
APP_ROUTES = [
    ("GET", "", None),
    ("GET", "?after=0&wait=1s", None),
    ("GET", "/explain", None),
    ("GET", "/history", None),
    ("GET", "/executors", None),
    ("DELETE", "", None),
    ("PUT", "/demand", DEMAND),
    ("PUT", "/executors", {"executors": [], "complete": True}),
    ("PUT", "/executors/1", {"state": "gone"}),
    ("DELETE", "/executors/1", None),
    ("POST", "/executors/1/resize", {"memory": "2Gi"}),
    ("POST", "/hold", None),
    ("POST", "/resume", None),
]


def guarded_operations():
    for path, item in SPEC["paths"].items():
        for method, operation in item.items():
            if method != "parameters" and "security" not in operation:
                yield method.upper(), re.sub(r"{\w+}", "x", path)


@test
def every_guarded_route_needs_a_known_token():
    with Server(TENANTS) as server:
        for method, path in guarded_operations():
            server.client(None).refused(401, method, path, saying="admin.token")
        for token in [server.token[:-1], server.token + "0", "data-secret-tokeN", " "]:
            server.client(token).refused(401, "GET", "/v1/apps")
        lower = {"Authorization": f"bearer  {server.token}"}
        equal(server.client(None).request("GET", "/v1/apps", headers=lower).status, 200)
        equal(server.token_file.stat().st_mode & 0o777, 0o600)
        for path in ["/healthz", "/readyz", "/v1/openapi.json"]:
            server.client(None).get(path)


@test
def metrics_need_a_viewer_or_an_admin_unless_they_are_public():
    with Server(TENANTS) as server:
        others = [server.client(None), server.client("odd"), *map(server.as_, ["data", "prices"])]
        for client in others:
            client.refused(401, "GET", "/metrics", saying="public = true")
        for client in [server, server.as_("oncall")]:
            equal(client.metrics()["damper_ready"], 1)
        server.configure(TENANTS + "metrics = { public = true }")
        server.reload()
        for client in others:
            equal(client.metrics()["damper_ready"], 1)


@test
def a_viewer_only_reads_and_a_fact_writer_has_only_facts():
    with Server(TENANTS) as server:
        viewer, writer, tenant = server.as_("oncall"), server.as_("prices"), server.as_("data")
        tenant.register("x", queue="etl")
        for method, path in guarded_operations():
            if method != "GET":
                viewer.refused(403, method, path, saying="viewer")
            if not re.search("facts|whoami", path):
                writer.refused(403, method, path)
            if re.search("facts|reload|policies|override", path):
                tenant.refused(403, method, path)
        writer.put("/v1/facts/price", 3)
        equal(viewer.get("/v1/facts/price")["value"], 3)
        equal(viewer.app("x")["tenant"], "data")
        equal(
            tenant.get("/v1/whoami"),
            dict(role="tenant", user="data", tenant="data", allocators={"external": "external"}),
        )
        equal(
            writer.get("/v1/whoami"),
            dict(role="fact_writer", user="prices", tenant=None, allocators={}),
        )


@test
def another_tenants_app_answers_as_one_that_does_not_exist():
    with Server(TENANTS) as server:
        data, hub = server.as_("data"), server.as_("hub")
        absent = [hub.refused(404, m, f"/v1/apps/a{tail}", body) for m, tail, body in APP_ROUTES]
        data.register("a", queue="shared")
        data.demand("a", 1)
        before = data.report("a", [1])
        server.register("admins", queue="shared")
        hidden = [hub.refused(404, m, f"/v1/apps/a{tail}", body) for m, tail, body in APP_ROUTES]
        equal(hidden, absent)
        hub.refused(404, "GET", "/v1/apps/admins")
        hub.refused(409, "PUT", "/v1/apps/a", {"queue": "shared", "profiles": {"1": PROFILE}})
        equal(hub.get("/v1/apps?limit=1"), {"apps": [], "next": None})
        equal(events(hub), [])
        equal(data.apps(), [before])


@test
def a_tenant_stays_within_what_it_was_given():
    with Server(TENANTS) as server:
        data, hub = server.as_("data"), server.as_("hub")
        for field, value in dict(queue="ml.research", namespace="x", priority=1, user="bo").items():
            body = {"queue": "etl", "profiles": {"0": PROFILE}, field: value}
            data.refused(403, "PUT", "/v1/apps/a", body, field)
            data.refused(403, "POST", "/v1/evaluate", body, field)
        equal(server.apps(), [])
        has(data.register("a", queue="etl", namespace="analytics"), user="data", tenant="data")
        has(hub.register("b", queue="ml.research", user="bo", priority=10), user="bo", tenant="hub")
        equal([queue["name"] for queue in data.get("/v1/queues")["queues"]], ["etl", "shared"])


@test
def a_policy_cannot_move_an_app_out_of_its_tenants_queues():
    policy = {"move.lua": 'return { admit = function() return { queue = "ml.research" } end }'}
    with Server(TENANTS + 'policies = { "./move.lua" }', policy) as server:
        app = server.as_("data").register("a", queue="etl")
        has(app, state="rejected", queue="etl")
        contains(app["reason"], "tenant data may not use queue ml.research")
        has(server.as_("hub").register("b", queue="shared"), state="running", queue="ml.research")


@test
def no_owner_lifts_anothers_hold():
    with Server(TENANTS) as server:
        data = server.as_("data")
        data.register("a", queue="etl")
        server.hold("a")
        data.refused(403, "POST", "/v1/apps/a/resume", saying="operator")
        data.refused(403, "POST", "/v1/apps/a/resume", {"owner": "operator"})
        equal([hold["owner"] for hold in data.hold("a")["holds"]], ["operator", "driver"])
        equal(server.resume("a")["state"], "held")
        server.refused(403, "POST", "/v1/apps/a/resume", saying='give the owner as "driver"')
        equal(server.resume("a", owner="driver")["state"], "running")


@test
def a_rival_of_another_tenant_is_never_named():
    with Server(TENANTS) as server:
        data, hub = server.as_("data"), server.as_("hub")
        data.register("victim", queue="shared")
        data.demand("victim", 10)
        data.report("victim", range(10))
        hub.register("claimant", queue="shared", priority=10)
        hub.demand("claimant", 4)
        equal(len(data.app("victim")["drain"]), 4)
        equal(counts(server.get("/v1/apps/victim/explain"))["rival"], "claimant")
        equal({e["by"] for _, e in events(data) if e["kind"] == "reclaim"}, {"queue shared"})
        for client, own, other in [(data, "victim", "claimant"), (hub, "claimant", "victim")]:
            seen = [client.get(f"/v1/apps/{own}{tail}") for tail in ["", "/explain", "/executors"]]
            assert other not in str([seen, events(client)]), seen


@test
def launch_secrets_reach_no_answer_event_or_log():
    launch = {"driver_url": DRIVER_URL, "secret": "hunter2", "env": {"KEY": "hunter2"}}
    body = {"allocator": "process", "profiles": {"0": PROFILE | {"launch": launch}}}
    with Server(
        "allocators = { external = {}, process = { command = { '/bin/true' } } }"
    ) as server:
        seen = [server.put("/v1/apps/a", body), server.post("/v1/evaluate", body)]
        seen += [server.get(f"/v1/apps{tail}") for tail in ["", "/a/explain", "/a/executors"]]
        text = json.dumps(body).encode()
        for broken in [
            text[: text.index(b"hunter2") + 7],
            text.replace(b': "hunter2', b' "hunter2'),
        ]:
            seen.append(server.refused(400, "PUT", "/v1/apps/b", broken))
        seen.append(events(server))
        server.stop()
        seen += [server.log(), (server.state_dir / "decisions.jsonl").read_text()]
        assert "hunter2" not in str(seen), seen


@test
def a_replaced_token_stops_working_and_loses_its_stream():
    with Server(TENANTS) as server:
        old = server.as_("data")
        stream = old.send("GET", "/v1/events")
        server.wait_metric("damper_event_readers", 1)
        server.write("data.token", "\ufeffa-new-secret-token\r\n")
        server.reload()
        old.refused(401, "GET", "/v1/apps")
        server.client("a-new-secret-token").register("a", queue="etl")
        assert "data:" not in old.receive(stream).body
        assert not any(token.strip() in server.log() for token in TOKENS.values())


main()
