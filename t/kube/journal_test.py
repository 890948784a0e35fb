"""The journal on a real API server: what it stores, what that costs, and faults at each step."""

import base64
import itertools
import json
import random
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

from reliability.support import everything

from lib.chart import Site
from lib.cluster import control_plane, runnable
from lib.journal import (
    SMALL,
    History,
    await_no_garbage,
    await_object,
    chunk_names,
    data,
    deletes_chunk,
    head_of,
    index,
    writes_chunk,
    writes_head,
)
from lib.kube_proxy import Gate, Request, deletes_pod, is_write, proxied
from lib.server import PROFILE, counts
from lib.tap import contains, equal, main, test, wait_for

SECRET = "hunter2-swordfish"


def noise(size, seed):
    """Text that does not compress."""
    return base64.b64encode(random.Random(seed).randbytes(size * 3 // 4)).decode()


def stamp(site):
    """How many heads this leader has written."""
    return int(index(site.cluster.get(head_of(site)))["stamp"].split("-")[1])


def register_and_settle(site, server, app, **fields):
    server.register(app, **fields)
    await_object(site, app)


def store_writes(proxy):
    return proxy.seen(lambda request: is_write(request) and "/secrets" in request.route)


# ---- What is stored ----


@test
def everything_survives_merges_and_restarts():
    site = Site(control_plane())
    meter = """return { admit = function(app, ctx)
        local used = ctx.usage{ app = 'app-0' }.cpu_hours
        if app.id == 'late' then return { reject = 'used ' .. used } end
    end }"""
    config = "policies = { './p.lua' }, ended_retention = '1ms', driver_timeout = '1h'"
    dice = random.Random(1)
    with site.server(config, {"p.lua": meter}, demand_interval="0s", **SMALL) as server:
        for number in range(120):
            app = f"app-{dice.randrange(8)}"
            server.register(app, user="zoë d/e")
            server.demand(app, dice.randrange(1, 20))
            server.report(app, [number], host=noise(40, number))
            fact = f"/v1/facts/fact-{dice.randrange(4)}"
            server.put(fact, {"café\n": number})
            if dice.random() < 0.3:
                server.delete(fact)
            if number % 10 == 0:
                server.register(f"short-{number}")
                server.finish(f"short-{number}")
        wait_for("the ended apps to be forgotten", lambda: len(server.apps()) == 8)
        await_no_garbage(site)
        assert 0 < len(index(site.cluster.get(head_of(site)))["segments"]) < 16
        before = everything(server)
        server.restart(kill=True)
        after = everything(server)
        equal((after["facts"], after["executors"]), (before["facts"], before["executors"]))
        equal([app["profiles"] for app in after["apps"]], [a["profiles"] for a in before["apps"]])
        assert float(server.register("late")["reason"].split()[-1]) > 0


@test
def templates_survive_and_reach_no_log():
    site = Site(control_plane())
    template = runnable(cpu="1")
    template["spec"]["containers"][0]["env"] = [{"name": "KEY", "value": SECRET}]
    with site.server() as server:
        site.register(server, "a", template)
        both = {"0": {"template": template}, "1": {"template": runnable(cpu="2")}}
        site.register(server, "a", profiles=both)
        server.restart(kill=True)
        server.demand("a", {"0": 1, "1": 1})
        contains(json.dumps(site.await_pods(2)), SECRET)
        assert SECRET not in server.log()


@test
def a_fact_can_be_deleted_and_set_in_one_pass():
    site = Site(control_plane())
    with proxied(site) as (proxy, kubeconfig), site.server(kubeconfig=kubeconfig) as server:
        server.put("/v1/facts/price", 1)
        gate = proxy.on(writes_head, Gate(), times=1)
        waiting = [server.send("PUT", "/v1/facts/other", 1)]
        gate.wait_held()
        for request in ("DELETE", "/v1/facts/price"), ("PUT", "/v1/facts/price", 2):
            waiting.append(server.send(*request))
            server.get("/healthz")  # by then the request before it waits for a pass
        gate.open()
        equal([server.receive(connection).status for connection in waiting], [200] * 3)
        server.restart(kill=True)
        equal(server.get("/v1/facts/price")["value"], 2)


# ---- What it costs ----


@test
def a_huge_app_is_stored_and_a_change_to_it_is_one_small_put():
    site = Site(control_plane())
    dice = random.Random(1)

    def executor(number):
        gpus = [f"GPU-{uuid.UUID(int=dice.getrandbits(128))}" for _ in range(8)]
        return {"id": str(number), "state": "running", "addresses": {"gpu": gpus}}

    with (
        proxied(site) as (proxy, kubeconfig),
        site.server("capacity = { gpu = 72000 }", kubeconfig=kubeconfig) as server,
    ):
        register_and_settle(
            site, server, "large", profiles={"0": {"resources": {"cpu": 1, "gpu": 8}}}
        )
        server.demand("large", 9000)
        server.put("/v1/apps/large/executors", {"executors": list(map(executor, range(9000)))})
        assert len(chunk_names(site.cluster.get(head_of(site)))) > 4
        executors = server.executors("large")
        server.restart(kill=True)
        equal(counts(server.app("large"))["running"], 9000)
        assert server.executors("large") == executors
        await_no_garbage(site)

        before = len(store_writes(proxy))
        server.release("large", [7])
        (write,) = store_writes(proxy)[before:]
        assert writes_head(write) and len(data(write.json, "delta")) < 2000, write.json


@test
def heartbeats_are_not_written():
    site = Site(control_plane())
    with site.server(demand_interval="500ms") as server:
        register_and_settle(site, server, "a")
        server.demand("a", 1)
        server.report("a", [1])
        before = stamp(site)
        server.demand("a", 1)
        server.report("a", [1], idle=True, memory_used=5)
        equal(stamp(site), before)


@test
def demand_that_follows_a_change_waits_for_the_interval_and_shares_a_commit():
    """The interval is far longer than two commits take. A slow machine only raises the bound."""
    site, interval = Site(control_plane()), 5
    with site.server(demand_interval=f"{interval}s") as server:
        register_and_settle(site, server, "a")
        before, began = stamp(site), time.monotonic()
        server.demand("a", 1, seq=1)
        with ThreadPoolExecutor(16) as pool:
            list(pool.map(lambda n: server.demand("a", n, seq=n), range(2, 18)))
        took = time.monotonic() - began
        equal(counts(server.app("a"))["requested"], 17)
        commits = stamp(site) - before
        assert 2 <= commits <= 1 + took / interval, (commits, took)


@test
def a_tenant_that_floods_the_store_is_refused_and_another_is_served():
    site = Site(control_plane())
    tenant = "%s = { token_file = '%s', queues = { '*' }, allocators = { 'external' } },"
    tenants = site.tenants("".join(tenant % (name, name) for name in ("good", "loud")))
    files = {name: f"the-token-of-{name}-tenant" for name in ("good", "loud")}
    with site.server(files=files, tenants=tenants, demand_interval="0s") as server:
        good, loud = (server.client(token) for token in files.values())
        good.register("good")
        for number in range(60):
            labels = {f"l{n}": noise(4000, number * 60 + n) for n in range(60)}
            body = {"allocator": "external", "labels": labels, "profiles": {"0": PROFILE}}
            answer = loud.request("PUT", f"/v1/apps/loud-{number}", body)
            good.demand("good", number)
            if answer.status != 200:
                break
        equal(answer.status, 429)
        contains(answer.body["error"]["message"], "tenant loud is over its 32 KiB a second")
        server.refused(404, "GET", f"/v1/apps/loud-{number}")
        good.put("/v1/apps/also-good", body)
        equal(loud.finish("loud-0")["state"], "finished")


@test
def segments_gather_while_the_budget_is_short_and_none_is_lost():
    site = Site(control_plane())
    labels = [{f"l{n}": noise(4000, app * 60 + n) for n in range(60)} for app in range(24)]
    with site.server() as server:
        lengths = []
        for number, each in enumerate(labels):
            server.register(f"a{number:02}", allocator="external", labels=each)
            lengths.append(len(index(site.cluster.get(head_of(site)))["segments"]))
            if lengths[-1] > 12:  # by tiers alone there would be far fewer
                break
        assert lengths[-1] > 12, lengths
        server.restart(kill=True)
        stored = [server.app(f"a{number:02}")["labels"] for number in range(len(lengths))]
        assert stored == labels[: len(lengths)]


# ---- Faults ----


@test
def a_write_whose_answer_is_lost_is_settled_by_reading_back():
    site = Site(control_plane())
    with proxied(site) as (proxy, kubeconfig), site.server(kubeconfig=kubeconfig) as server:
        server.register("a")
        for number, fault in enumerate([Request.land, Request.cut, lambda r: r.answer(429)]):
            proxy.on(writes_head, fault, times=1)
            equal(counts(server.demand("a", number + 1, "explicit"))["granted"], number + 1)
        proxy.on(writes_chunk, Request.land, times=1)
        server.put("/v1/facts/large", noise(30_000, 1))
        site.cluster.patch(head_of(site), {"metadata": {"annotations": {"backed-up": "today"}}})
        server.demand("a", 7, "explicit")
        server.restart(kill=True)
        equal(counts(server.app("a"))["granted"], 7)
        equal(server.get("/v1/facts/large")["value"], noise(30_000, 1))


@test
def a_write_that_is_refused_answers_503_and_is_taken_back():
    site = Site(control_plane())
    with proxied(site) as (proxy, kubeconfig), site.server(kubeconfig=kubeconfig) as server:
        server.expect_error("the store failed")
        register_and_settle(site, server, "a")
        server.demand("a", 2, "explicit")
        proxy.on(writes_head, lambda request: request.answer(404, b"no route"), times=1)
        body = {"source": "explicit", "executors": {"0": 7}}
        server.refused(503, "PUT", "/v1/apps/a/demand", body, saying="not stored")
        equal(counts(server.app("a"))["requested"], 2)
        proxy.on(writes_chunk, lambda request: request.answer(403), times=1)
        server.refused(503, "PUT", "/v1/facts/large", noise(30_000, 1), saying="not stored")
        server.refused(404, "GET", "/v1/facts/large")
        equal(counts(server.demand("a", 7, "explicit"))["requested"], 7)


def adopts_snapshot(site):
    """Matches the write of a head whose oldest segment is a new one."""

    def oldest(head):
        return index(head)["segments"][0][0]

    before = oldest(site.cluster.get(head_of(site)))
    return lambda request: writes_head(request) and oldest(request.json) != before


class Writer(threading.Thread):
    """Hands the room of a queue from one app to the other and sets a fact, until it gets no 200."""

    numbers = itertools.count()

    def __init__(self, server, possible):
        super().__init__()
        self.server, self.possible = server, possible
        self.start()

    def write(self, what, value, path, body):
        self.possible[what].append(value)
        self.server.put(path, body)
        self.possible[what] = [value]

    def run(self):
        try:
            for number in self.numbers:
                app, wanted = "ab"[number % 2], (4 + number) * (number // 2 % 2)
                body = {"source": "explicit", "executors": {"0": wanted}}
                self.write(app, wanted, f"/v1/apps/{app}/demand", body)
                value = noise(40 + number % 3 * 600, number)
                self.write("fact", value, "/v1/facts/noise", value)
        except (AssertionError, OSError):
            return


@test
def a_leader_that_is_killed_or_cut_off_at_any_step_loses_nothing():
    """The request of that step never arrives, takes effect unheard, or arrives after the fence."""
    site = Site(control_plane())
    config = "queues = { default = {}, tight = { max = { cpu = 4 } } }"
    steps = {
        "a commit": lambda: writes_head,
        "a chunk": lambda: writes_chunk,
        "a snapshot": lambda: adopts_snapshot(site),
        "a deletion": lambda: deletes_chunk,
    }
    with (
        proxied(site) as (proxy, kubeconfig),
        site.server(config, kubeconfig=kubeconfig, **SMALL) as server,
    ):
        site.register(server, "pods", queue="default")
        server.demand("pods", 2)
        pods = {pod["metadata"]["uid"] for pod in site.await_pods(2)}
        for app in "ab":
            server.register(app, queue="tight")
        server.put("/v1/facts/noise", "")
        history, possible = History(site, "tight"), {"a": [0], "b": [0], "fact": [""]}

        for step, arrival in itertools.product(steps, ["never", "unheard", "late"]):
            gate = Gate(Request.cut if arrival == "never" else Request.land)
            proxy.on(steps[step](), gate, times=1)
            writer = Writer(server, possible)
            gate.wait_held()
            server.kill()
            writer.join()
            if arrival == "unheard":
                gate.open()
                wait_for("the request", lambda gate=gate: gate.held[0].status)
            server.start()
            gate.open()
            if arrival == "late":
                status = wait_for("the late request", lambda gate=gate: gate.held[0].status)
                assert status == 409 or not writes_head(gate.held[0]), (step, status)
            found = {app: counts(server.app(app))["requested"] for app in "ab"}
            found["fact"] = server.get("/v1/facts/noise")["value"]
            for what, value in found.items():
                assert value in possible[what], f"{what} is lost at {step} that arrives {arrival}"
                possible[what] = [value]

        server.restart(kill=True)
        await_no_garbage(site)
        equal(history.most_granted(), 4)
        equal(
            ({pod["metadata"]["uid"] for pod in site.pods()}, proxy.seen(deletes_pod)), (pods, [])
        )


@test
def a_commit_that_lands_just_before_the_fence_is_loaded():
    site = Site(control_plane())
    with proxied(site) as (proxy, kubeconfig), site.server(kubeconfig=kubeconfig) as server:
        commit = proxy.on(writes_head, Gate(Request.land), times=1)
        server.send("PUT", "/v1/facts/price", 1)
        commit.wait_held()
        server.kill()

        def let_the_commit_win(fence):
            commit.open()
            wait_for("the commit", lambda: commit.held[0].status)
            fence.forward()

        proxy.on(writes_head, let_the_commit_win, times=1)
        server.start()
        equal(server.get("/v1/facts/price")["value"], 1)


@test
def missing_rights_or_a_bad_chunk_size_stop_the_start_with_the_way_out():
    site = Site(control_plane())
    token = site.cluster.account_token(site.own, "nobody")
    kubeconfig = site.cluster.write_kubeconfig(site.cluster.dir / "nobody", {"token": token})
    with site.server() as server:
        server.stop()
        server.configure(site.config(kubeconfig=kubeconfig) + "allocators = { external = {} }")
        contains(server.fails_to_start(), "the Helm chart has the rights")
        server.configure(site.config(chunk_size="1Mi") + "allocators = { external = {} }")
        contains(server.fails_to_start(), "chunk_size must be from")


main()
