"""Everything at once on the Kubernetes store, for SOAK_SECONDS. docs/reliability.md describes it.

It begins without faults, so that usage can be held to the plain recount. For the next fifth the
leader changes in each round. One leader then lives through the rest, since a new process would hide
a leak. A failed commit has the state loaded again, which could hide one too, so after a quarter of
that leader's time the link spares Damper's own namespace.
"""

import contextlib
import functools
import itertools
import math
import os
import random
import re
import sys
import threading
import time
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import checks
import jobs
from blind import Blindness
from kube.bad_neighbor import FILES, Tenant, in_parallel
from pods import (
    APP,
    NODE_LABEL,
    NODES,
    POOL,
    QUEUE,
    TEAM,
    Kubelet,
    Record,
    changes,
    label,
    placed_in,
    size,
)

from lib import journal
from lib.admission import Webhook
from lib.chart import Site
from lib.cluster import control_plane, main_on_node, node, use_own_control_plane
from lib.faulty_link import Link
from lib.gated import Namespace, bare_pod
from lib.kube_proxy import proxied
from lib.replicas import Replicas
from lib.server import counts
from lib.spark import DYNAMIC, HOLDABLE
from lib.spark_on_node import SparkOnNode
from lib.tap import equal, eventually, free_port, main, test, wait_for

SEED = int(os.environ.get("SEED", "1"))
SECONDS = int(os.environ.get("SOAK_SECONDS", "900"))
WITH_SPARK = os.environ.get("SOAK_SPARK") != "0"
CALM_SECONDS, ROUND_SECONDS = 120, 40
STEP_SECONDS = 1
FAULT_RATE = 0.15
JOBS_AT_ONCE = {"etl": 3, "ml": 3, "bad": 1}
CAPACITY = {"spot": 14, "steady": 12}
PRICES = {"spot": 1, "steady": 3}

# Whatever is kept on purpose is kept briefly, by Damper and by etcd, so that other growth shows.
os.environ["K8S_FLAGS"] = "--event-ttl=20s --etcd-compaction-interval=10s"
ALLOCATORS = """direct = {{ ended_pod_retention = "5s" }}, deployment = {{}}, external = {{}},
    gated = {{ {webhook} }}"""
CONFIG = """
max_ended_apps = 30, usage_retention = "10s", max_events_size = "256Ki", tick = "1s",
decision_log = { max_size = "1Mi", keep = 1 }, reload = "manual",
drain_timeout = "10s", driver_timeout = "10s", lost_timeout = "90s", max_launch_backoff = "4s",
queues = { default = {}, bad = { max = { cpu = 8 } }, ml = { per_user = { cpu = 10 } },
           etl = { pools = { spot = { guaranteed = { cpu = 6 } } } },
           spark = { pools = { steady = { guaranteed = { cpu = 1 } } } } },
fact_writers = { bad_facts = { token_file = "facts.token" } },
policies = { { "budget", cost = 1e9, by = "user" }, "fair_share", "./cap.lua",
             { "price", above = 5, cap = 2 } },
"""
POLICY = """return { scale = function(app, _, ctx)
  ctx.memo.name = app.name:rep(20)
  return { cap = %d, reason = "for " .. app.id }
end }"""
EXPECTED_ERRORS = "the store failed: cannot write"  # by several faults in a row


def note(text):
    print(f"# {time.strftime('%X')} {text}", file=sys.stderr, flush=True)


def pools(spot=CAPACITY["spot"]):
    tables = [
        f'{pool} = {{ nodes = {{ ["{NODE_LABEL}"] = "{NODES[pool]}" }}, '
        f"capacity = {{ cpu = {cores} }}, price = {{ cpu = {PRICES[pool]} }} }}"
        for pool, cores in (CAPACITY | {"spot": spot}).items()
    ]
    return f"\npools = {{ {', '.join(tables)} }},\n"


class Crew:
    """Threads that each repeat one kind of work. The first failure of any ends the soak."""

    def __init__(self):
        self.done = Counter()
        self.is_ending = threading.Event()
        self._failures, self._threads, self._locks = [], [], []

    def _guard(self, work, *arguments):
        try:
            work(*arguments)
        except Exception:
            self._failures.append(traceback.format_exc())

    def check(self):
        assert not self._failures, self._failures[0]

    def wait(self, seconds):
        deadline = time.monotonic() + seconds
        wait_for("the time", lambda: self.check() or time.monotonic() > deadline, seconds + 60, 0.2)

    def follow(self, cluster, record, kubelet):
        """Shows them each change of a pod."""
        version = cluster.get("/api/v1/pods?limit=1")["metadata"]["resourceVersion"]

        def watch():
            with ThreadPoolExecutor(4) as pool:
                for pod in changes(cluster, version):
                    record.see(pod)
                    pool.submit(self._guard, kubelet.see, pod)

        threading.Thread(target=self._guard, args=[watch], daemon=True).start()

    def start(self, work):
        """It must return once `is_ending` is set."""
        self._threads.append(threading.Thread(target=self._guard, args=[work], daemon=True))
        self._threads[-1].start()

    def repeat(self, name, choose):
        """choose(id, dice) returns the next generator, whose steps are then taken."""
        lock, dice = threading.Lock(), random.Random(f"{SEED} {name}")

        def work():
            for number in itertools.count():
                steps = choose(f"{name}-{number}", dice)
                while True:
                    with lock:
                        if next(steps, "over") == "over":
                            break
                    time.sleep(STEP_SECONDS)
                self.done[steps.__name__] += 1
                if self.is_ending.is_set():
                    return

        self._locks.append(lock)
        self.start(work)

    @contextlib.contextmanager
    def paused(self):
        with contextlib.ExitStack() as stack:
            for lock in self._locks:
                stack.enter_context(lock)
            yield

    def end(self):
        self.is_ending.set()
        for thread in self._threads:
            thread.join()
        self.check()


class Soak(contextlib.ExitStack):
    def __init__(self, cluster):
        super().__init__()
        cluster.keeps_connections = True
        self.cluster, self.crew, self.record = cluster, Crew(), Record()
        self.kinds = {}  # of each job, by its app's id
        self.link = Link(random.Random(SEED), FAULT_RATE)
        self.site = site = Site(cluster, "gated", "executors", "controllers")
        self.tenants = {
            "etl": Tenant("etl", site),
            "ml": Tenant("ml", site.add_namespace()),
            "bad": Tenant("bad", *(site.add_namespace() for _ in range(4))),
        }

    def install(self):
        """Only one replica is behind the webhook, so while that is down pods get no gate."""
        site, hook = self.site, Webhook(self.site)
        self.proxy, kubeconfig = self.enter_context(proxied(site))
        self.blindness = Blindness(self.proxy)
        more = {"etl": "host_access = true", "ml": "", "bad": "limits = { apps = 15 }"}
        tenants = "".join(tenant.config(more[name]) for name, tenant in self.tenants.items())
        self.pair = Replicas(
            site,
            CONFIG + pools(),
            files=FILES | hook.files | {"cap.lua": POLICY % 4},
            tenants=f"tenants = {{ {tenants} }},",
            allocators=ALLOCATORS.format(webhook=hook.config),
            kubeconfig=kubeconfig,
            lease_duration="36s",
            request_timeout="5s",
            watch_timeout="15s",
        )
        self.servers = [self.pair.leader, self.pair.standby]
        self._edit(self.pair.standby, f"port = {hook.port}", f"port = {free_port()}")
        for server in self.servers:
            server.expect_error(EXPECTED_ERRORS)
        self.enter_context(self.pair)
        self.callback(self.proxy.mend)
        self.enter_context(hook.registered())
        self.admin = jobs.Service(self.servers, site.admin_token)
        self.crew.follow(self.cluster, self.record, Kubelet(self.cluster))

    @staticmethod
    def _edit(server, pattern, text):
        server.write("damper.lua", re.sub(pattern, text, server.config_file.read_text()))

    # ---- The work ----

    def start_work(self):
        if WITH_SPARK:
            self.crew.start(self.run_spark)
            wait_for("Spark", lambda: self.crew.check() or self.crew.done["spark_job"], 900, 1)
        neighbor = jobs.Neighbor(self.admin, self.tenants["etl"], self.tenants["bad"])
        neighbor.spoil_its_namespaces()
        neighbor.declare_objects_that_cannot_be_parsed()
        for name, count in JOBS_AT_ONCE.items():
            for number in range(count):
                self.crew.repeat(f"{name}-{number}", functools.partial(self._job, name))
        self.crew.repeat("operator", lambda _, dice: dice.choice(self.operators_acts())(dice))

    def operators_acts(self):
        return [self.reload, self.reload, self.hold, self.evict, self.set_price]

    def _job(self, name, id, dice):
        kind = self.kinds[id] = dice.choice(jobs.BAD if name == "bad" else jobs.GOOD)
        return kind(jobs.Job(self.tenants[name], self.admin, id, dice))

    def reload(self, dice):
        spot, cap = CAPACITY["spot"] - dice.choice([0, 0, 4]), dice.randrange(2, 7)
        for server in self.servers:
            self._edit(server, r"\npools = .*\n", pools(spot))
            server.write("cap.lua", POLICY % cap)
        self.admin.post("/v1/reload")
        yield

    def hold(self, dice):
        """The app may end meanwhile, and may be of a kind that cannot be held."""
        apps = self.admin.get(f"/v1/apps?state=running&queue={dice.choice(['etl', 'ml'])}")["apps"]
        for app in dice.sample(apps, min(1, len(apps))):
            for verb, body in ("hold", {"force": dice.random() < 0.5}), ("resume", {}):
                answer = self.admin.request("POST", f"/v1/apps/{app['id']}/{verb}", body)
                assert answer.status in (200, 404, 409, 422), answer
                yield from range(2)

    def evict(self, dice):
        namespace = Namespace(self.tenants[dice.choice(["etl", "ml"])].site)
        pods = self.cluster.pods(namespace.namespace, f"spark-role=executor,{QUEUE}!=spark")
        for pod in dice.sample(pods, min(1, len(pods))):
            self.cluster.request("DELETE", namespace.pod_path(pod))
        yield

    def set_price(self, dice):
        self.admin.put("/v1/facts/price", dice.randrange(7))
        yield

    def _submit(self):
        """A real driver with the connector. Its guarantee keeps its executor from being killed."""
        conf = DYNAMIC | HOLDABLE | {"spark.dynamicAllocation.maxExecutors": 1}
        conf |= {"spark.damper.queue": "spark", "spark.damper.pool": "steady"}
        conf[f"spark.damper.label.{TEAM}"] = "green"
        for role in ("driver", "executor"):
            for name, value in {QUEUE: "spark", POOL: "steady", TEAM: "green"}.items():
                conf[f"spark.kubernetes.{role}.label.{name}"] = value
        return SparkOnNode(self.cluster, self.site.namespace, self.servers[1].url, None, conf)

    def run_spark(self):
        """Each job must give the right answer and repeat no task. Every fifth is held."""
        with self._submit() as spark:
            spark.wait_for("the driver's pod", lambda: self.record.running)
            app = spark.id
            for number in itertools.count(1):
                job = spark.run(tasks=2)
                job.await_started(1)
                self.crew.done["spark_job"] += 1
                self.crew.is_ending.wait(ROUND_SECONDS / 2)
                if number % 5 == 0:
                    self.admin.hold(app)
                    job.release()
                    spark.await_app(self.admin, state="held")
                    self.admin.resume(app)
                job.finish()
                if self.crew.is_ending.is_set():
                    return

    # ---- The troubles ----

    def break_link(self, spared):
        self.proxy.on(lambda request: spared not in request.route, self.link)

    def mend_link(self):
        self.proxy.mend()
        self.link.await_late_requests()
        self.blindness.take_requests()

    def fail_over(self, way):
        old, began = self.pair.leader, time.time()
        {"stop": old.stop, "kill": old.kill, "pause": self.pair.pause_leader}[way]()
        self.pair.await_takeover()
        self.blindness.outages.append((began, time.time()))
        if way == "pause":
            self.pair.wake(old)
        old.start()

    # ---- The checks ----

    def pods(self):
        return self.cluster.get("/api/v1/pods")["items"]

    def check_ledger(self):
        return checks.check_ledger(self.admin, self.pods())

    def await_ledger(self):
        """The pause silences drivers. A lost app's launch stays charged and gets no pod until its
        driver is back, so this makes a long poll for it."""

        def check():
            time.sleep(0.5)  # each try reads all pods and apps
            for app in self.admin.get("/v1/apps?state=lost")["apps"]:
                if counts(app)["launching"]:
                    self.admin.request("GET", f"/v1/apps/{app['id']}?after=0")
            return self.check_ledger()

        return eventually(check)

    def check_usage(self, runs=None):
        runs = runs or self.record.runs
        return checks.check_usage(self.admin, runs, self.blindness.spans(), PRICES)

    def check_pools(self):
        most = self.record.most
        assert all(most[pool] <= CAPACITY[pool] for pool in most), f"pools had {most} cores at once"

    def sample(self, seconds):
        samples = []
        for _ in range(seconds // 2):
            self.crew.wait(2)
            samples.append(checks.measure(self.pair))
        return samples


# ---- The run ----


def run_calmly(soak):
    soak.crew.wait(CALM_SECONDS)
    with soak.crew.paused():
        soak.await_ledger()
        errors = checks.check_usage(soak.admin, soak.record.runs_until_now(), {}, PRICES)
    note(f"without faults, usage differs from the recount by {errors}")


def run_round(soak, spared, failover=None):
    """Its first half has the faulty link. Returns the samples."""
    soak.break_link(spared)
    samples = soak.sample(ROUND_SECONDS // 4)
    if failover:
        soak.fail_over(failover)
    samples += soak.sample(ROUND_SECONDS // 4)
    soak.mend_link()
    samples += soak.sample(ROUND_SECONDS // 2)
    with soak.crew.paused():
        pods = soak.await_ledger()
    assert pods, "the ledger was compared with no pods"
    levels = ", ".join(f"{name} {checks.level(samples, name):.0f}" for name in samples[0])
    note(f"{failover or 'same leader'}: the ledger equals {pods} pods; {levels}")
    return samples


def run_rounds(soak):
    """Returns samples of the last leader: from when it has warmed up, and from the end."""
    count = max(2, math.ceil(SECONDS / 5 / ROUND_SECONDS))
    lease, own = "/leases", f"/namespaces/{soak.site.own}/"
    for way in itertools.islice(itertools.cycle(["kill", "pause", "stop"]), max(3, count)):
        run_round(soak, lease, way)
    leader = soak.pair.leader
    process = leader.process
    for _ in range(count):
        run_round(soak, lease)
    failed = leader.metrics()["damper_store_errors_total"]
    rounds = [run_round(soak, own) for _ in range(3 * count)]
    assert soak.pair.leader.process is process and process.poll() is None
    equal(leader.metrics()["damper_store_errors_total"], failed)
    return sum(rounds[:count], []), sum(rounds[-count:], [])


def check_coverage(soak, metrics):
    """A run in which something never happened has shown nothing about it."""
    note(f"done: {dict(soak.crew.done)}; {len(soak.record.runs)} pods ran")
    note(f"faults: {dict(soak.link.injected)}")
    for kind in jobs.GOOD + jobs.BAD + soak.operators_acts():
        assert soak.crew.done[kind.__name__], f"no {kind.__name__} in so short a run"
    placed = [run.pod for run in soak.record.runs if placed_in(run.pod)]
    apps = {label(pod, APP) for pod in placed if label(pod, "spark-role") == "executor"}
    for kind in jobs.GOOD:
        assert kind in map(soak.kinds.get, apps), f"no job {kind.__name__} was given an executor"
    for kind in ("head", "hold", "drain", "reclaim", "taken", "lost"):
        assert metrics[f'damper_decisions_total{{kind="{kind}"}}'], f"no decision of kind {kind}"
    assert metrics['damper_reloads_total{result="ok"}']
    equal(len(soak.link.injected), 8)


def check_books(soak):
    pods, errors = soak.await_ledger(), soak.check_usage()
    soak.check_pools()
    note(f"the ledger equals {pods} pods; usage differs from the recount by {errors}")


# ---- Each check can fail ----


def must_fail(check, *arguments):
    try:
        check(*arguments)
    except AssertionError as error:
        note(f"as it should, for a planted fault: {str(error)[:100]}")
    else:
        raise AssertionError(f"{check.__name__}{str(arguments[-1:])[:40]} missed a planted fault")


def plant_a_charge_without_a_pod(soak):
    soak.admin.register("phantom", queue="etl", labels={TEAM: "red"})
    soak.admin.demand("phantom", 1)
    equal(soak.admin.report("phantom", [1])["profiles"]["0"]["live"], 1)
    must_fail(soak.check_ledger)
    soak.admin.release("phantom", [1])
    soak.await_ledger()


def plant_a_pod_that_damper_does_not_know(soak):
    """No adapter claims it. In two seconds it uses a tenth of what all others have."""
    used = sum((run.ended - run.started) * size(run.pod, "cpu") for run in soak.record.runs)
    labels, place = {QUEUE: "etl", TEAM: "red"}, {NODE_LABEL: NODES["spot"]}
    cores = max(math.ceil(used / 20), CAPACITY["spot"] + 1)
    namespace = Namespace(soak.site)
    pod = namespace.create(bare_pod("unknown", labels, str(cores), False, nodeSelector=place))
    wait_for("its start", lambda: soak.record.running)
    must_fail(soak.check_ledger)
    must_fail(soak.check_pools)
    soak.crew.wait(2)
    namespace.delete(pod, 1)
    wait_for("its end", lambda: not soak.record.running)
    must_fail(soak.check_usage)


def plant_growth(soak):
    """3 MB of facts, 300 ConfigMaps, and 2 MB of unfinished requests to each replica."""
    before, dice = soak.sample(6), random.Random(SEED)

    def add(number):
        soak.admin.put(f"/v1/facts/leak-{number}", dice.randbytes(5000).hex())
        path = f"/api/v1/namespaces/{soak.site.namespace}/configmaps"
        soak.cluster.create(path, {"metadata": {"name": f"leak-{number}"}})

    in_parallel(add, range(300))
    with contextlib.ExitStack() as stack:
        for server in soak.servers * 20:
            client = server.send("PUT", "/v1/facts/f", bytes(100_000), {"Content-Length": "100001"})
            stack.callback(client.close)
        after = soak.sample(6)
    for figure in checks.GROWTH_ALLOWED:
        must_fail(checks.check_flat, before, after, figure)


def plant_a_flood_of_writes(soak):
    """30 MB, all to one ConfigMap."""
    path = f"/api/v1/namespaces/{soak.site.namespace}/configmaps/leak-0"
    for number in range(40):
        soak.cluster.patch(path, {"data": {"text": f"{number:03}" * 250_000}})
    must_fail(checks.check_history, [checks.measure(soak.pair)])


@test
def after_everything_at_once_the_books_are_right_and_nothing_has_grown():
    with Soak(node() if WITH_SPARK else control_plane()) as soak:
        soak.install()
        soak.start_work()
        run_calmly(soak)
        early, late = run_rounds(soak)
        soak.crew.end()
        metrics = soak.pair.leader.metrics()
        for app in soak.admin.get("/v1/apps?queue=bad&state=running,lost")["apps"]:
            soak.admin.finish(app["id"])  # it was abandoned
        wait_for("the last pods to end", lambda: not soak.record.running, 180)
        for figure in checks.GROWTH_ALLOWED:
            before, after = checks.level(early, figure), checks.level(late, figure)
            note(f"{figure}: from {before:.0f} to {after:.0f}")
        check_books(soak)
        soak.fail_over("stop")  # the next leader has only what was stored
        check_books(soak)
        journal.await_no_garbage(soak.site)

        must_fail(soak.check_usage, soak.record.runs[len(soak.record.runs) // 5 :])
        plant_a_charge_without_a_pod(soak)
        plant_a_pod_that_damper_does_not_know(soak)
        plant_growth(soak)
        plant_a_flood_of_writes(soak)

        check_coverage(soak, metrics)
        for figure in checks.GROWTH_ALLOWED:
            checks.check_flat(early, late, figure)
        checks.check_history(late)


if WITH_SPARK:
    main_on_node()
else:
    use_own_control_plane()
    main()
