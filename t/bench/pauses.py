"""The longest wait for /healthz, which the loop answers at once, during the largest legal work.

With words as arguments, it runs only the scenes that have one of them in their name.
"""

import functools
import json
import time

from lib import bench
from lib.bench import measure_pause as measure
from lib.server import PROFILE, Server
from lib.tap import equal

APPS, EXECUTORS, QUEUES = 10_000, 100_000, 9_999
TRIAL_TARGET_MS = 20
POLICIES = """tick = "1s", policies = {
  { "require_labels", labels = { "team" } }, { "budget", cpu_hours = 1e9 },
  { "price", above = 0.4, cap = 5 }, "aging", "idle_hold", "freeze" },"""
PLAIN = 'allocators = { external = {} }, driver_timeout = "1h",'
TENANT = """tenants = { t = { token_file = "t.token", queues = { "*" }, allocators = { "*" } } },"""
FILES = {"t.token": "of-the-tenant\n"}
LARGE_LABELS = {f"l{n}": "x" * 4096 for n in range(256)}


def take_answer(connection, status=200):
    """Does not parse it, which would keep the prober from its core."""
    response = connection.getresponse()
    text = response.read()
    connection.close()
    assert response.status == status, (response.status, text[:500])


def fetch(client, method, path, body=None, status=200):
    take_answer(client.send(method, path, body), status)


def count_all(client, path, key):
    return sum(1 for _ in bench.all_pages(client, path, key))


def search_in_vain(server, word):
    equal(server.get(f"/v1/apps?search={word}")["apps"], [])


def flip_price(server):
    facts = server.get("/v1/facts")["facts"]
    server.put("/v1/facts/price", 0.1 if facts and facts[0]["value"] > 0.4 else 0.9)


def swap_weight(server):
    weights = ["q0 = { weight = 1 }", "q0 = { weight = 2 }"]
    text = server.config_file.read_text()
    old, new = weights if weights[0] in text else reversed(weights)
    server.write("damper.lua", text.replace(old, new))
    server.reload()


def edit_and_reload(server):
    """Files that have not changed are not tried."""
    server.write("damper.lua", server.config_file.read_text() + "-- edited\n")
    server.reload()


def many_apps_in_a_trial():
    config = bench.contended_config(APPS) + POLICIES + 'reload = "manual",'
    with Server(config.replace('tick = "1s"', 'tick = "1h"')) as server:
        server.put("/v1/facts/price", 0.9)
        bench.populate(server, APPS)
        report = {"executors": [{"id": "1", "state": "running"}]}
        bench.for_each_app(server, APPS, lambda _: [("/executors", report)])
        server.edit_config("cap = 5", "cap = 0")
        began = time.perf_counter()
        totals = server.post("/v1/reload?dry_run=true")["totals"]
        print(f"a trial on 10,000 apps takes {time.perf_counter() - began:.2f} s: {totals}")
        assert totals["drains"] > APPS // 2 and not totals["unasked"], totals
        preview = functools.partial(fetch, server, "POST", "/v1/reload?dry_run=true")
        measure(server, "trials of a reload on 10,000 apps", preview, target_ms=TRIAL_TARGET_MS)


def many_apps():
    with Server(bench.contended_config(APPS) + POLICIES + TENANT, FILES) as server:
        tenant = server.client("of-the-tenant")
        server.put("/v1/facts/price", 0.1)
        bench.populate(server, APPS)
        report = {"executors": [{"id": "1", "state": "running"}]}
        bench.for_each_app(server, APPS, lambda _: [("/executors", report)])

        def list_all():
            assert count_all(server, "/v1/apps?limit=1000", "apps") == APPS

        def list_usage():
            equal(count_all(server, "/v1/usage?by=app", "usage"), APPS)

        measure(server, "ticks of six policies on 10,000 apps", lambda: time.sleep(1))
        measure(server, "reloads of the policies", lambda: edit_and_reload(server))
        measure(server, "reloads that change a queue", lambda: swap_weight(server))
        measure(server, "listing every app", list_all)
        measure(server, "a search that finds none", lambda: search_in_vain(server, "zzz"))
        measure(server, "a tenant's listing", tenant.apps)
        measure(server, "usage by app", list_usage)
        measure(server, "explain", lambda: server.get(f"/v1/apps/a{APPS - 1}/explain"))
        measure(server, "metrics", server.metrics)
        measure(server, "a fact that caps every app", lambda: flip_price(server))
        bench.for_each_app(server, APPS, lambda _: [("/hold", {})], method="POST")
        every = {"apps": [f"a{n}" for n in range(APPS)]}
        measure(server, "resuming them all", lambda: fetch(server, "POST", "/v1/resume", every), 1)


def many_executors():
    def report(state):
        reports = [{"id": str(n), "state": state, "host": f"node-{n}"} for n in range(EXECUTORS)]
        body = json.dumps({"executors": reports, "complete": True}).encode()
        return lambda: fetch(server, "PUT", "/v1/apps/a/executors", body)

    def hold():
        fetch(server, "POST", "/v1/apps/a/hold")
        while server.metrics()['damper_executors{state="draining"}'] < EXECUTORS:
            time.sleep(0.05)

    def get(path):
        return lambda: fetch(server, "GET", path)

    with Server(PLAIN) as server:
        server.register("a")
        server.demand("a", EXECUTORS)
        measure(server, "a report of 100,000 new executors", report("running"), 1)
        measure(server, "the same report again", report("running"), 1)
        measure(server, "listing them", get("/v1/apps/a/executors"))
        measure(server, "explaining their app", get("/v1/apps/a/explain"))
        measure(server, "holding it", hold, 1)
        measure(server, "reading it while all drain", get("/v1/apps/a"))
        measure(server, "reading all events", get("/v1/events?after=0&follow=false"))
        measure(server, "releasing one", lambda: server.delete("/v1/apps/a/executors/1"))
        measure(server, "releasing all", report("gone"), 1)
        server.finish("a")
        server.register("b")
        server.demand("b", EXECUTORS)
        server.report("b", range(EXECUTORS))
        none = {"executors": [], "complete": True}
        release = functools.partial(fetch, server, "PUT", "/v1/apps/b/executors", none)
        measure(server, "a complete report that leaves out 100,000", release, 1)


def many_queues():
    queues = ", ".join(f"q{n} = {{ weight = 1 }}" for n in range(QUEUES))
    with Server(PLAIN + f"capacity = {{ cpu = 1000 }}, queues = {{ {queues} }}") as server:
        measure(server, "metrics of 10,000 queues", lambda: fetch(server, "GET", "/metrics"))
        measure(server, "listing them", lambda: fetch(server, "GET", "/v1/queues"))
        measure(server, "reloads that change one", lambda: swap_weight(server))


def large_bodies():
    def put(path, body, status):
        return lambda: fetch(server, "PUT", path, body, status)

    with Server(PLAIN) as server:
        too_many = b"[" + b"0," * 4_000_000 + b"0]"
        most = b"[" + b"1234567," * 999_000 + b"0]"
        keys = json.dumps({"labels": {f"{n:x}": "" for n in range(600_000)}}).encode()
        measure(server, "8 MiB of too many values", put("/v1/facts/f", too_many, 413))
        measure(server, "8 MiB of a million values", put("/v1/facts/f", most, 413))
        measure(server, "a registration with 600,000 labels", put("/v1/apps/a", keys, 413))

        profiles = {str(n): PROFILE for n in range(64)}
        largest = json.dumps({"labels": LARGE_LABELS, "profiles": profiles}).encode()
        apps = iter(range(20))

        def register():
            fetch(server, "PUT", f"/v1/apps/a{next(apps)}", largest)

        measure(server, "the largest registrations", register, 20)
        measure(server, "listing those", lambda: fetch(server, "GET", "/v1/apps"))
        measure(server, "searching their labels", lambda: search_in_vain(server, "xxxy"))
        demand = {"source": "explicit", "executors": dict.fromkeys(profiles, EXECUTORS)}
        measure(server, "the largest demand", put("/v1/apps/a0/demand", demand, 200), 1)

        polls = [server.send("GET", "/v1/apps/a1?wait=1m") for _ in range(50)]
        server.wait_metric("damper_long_polls", len(polls))

        def wake_polls():
            server.demand("a1", 1)
            for poll in polls:
                take_answer(poll)

        measure(server, "50 long polls of one of them", wake_polls, 1)
        for number in range(1024):
            fetch(server, "PUT", f"/v1/facts/f{number}", "x" * 65_000)
        measure(server, "listing 64 MiB of facts", lambda: fetch(server, "GET", "/v1/facts"))


if __name__ == "__main__":
    scenes = [many_apps, many_apps_in_a_trial, many_executors, many_queues, large_bodies]
    by_name = {scene.__name__: scene for scene in scenes}
    for name in bench.chosen(by_name):
        by_name[name]()
