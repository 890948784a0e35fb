"""What a change of demand costs on a full cluster, with ten times as many of something. With words
as arguments, it runs only the parts that have one of them in their name, such as `pools`.

Every app wants more than it has. Each change either drops an app's demand to nothing, so that its
room is shared out again, or brings it back, so that it takes that room from the others. For that
the apps that change have a higher priority: an unused grant is not taken for an equal app. Requests
go one at a time, so that each has a pass of the planner to itself.
"""

import contextlib
import functools
import itertools
import json
import statistics
from collections import namedtuple

from lib import bench
from lib.server import FEATURES, Server, counts
from lib.tenants import tenants_config, token, token_files

FEW, MANY = 1_000, 10_000
ENDS, CHANGES = 200, 400  # in a round
CHANGING, WANTED = 25, 2  # so many apps change, between none and so many executors

# With `busy`, the first half of the apps run two executors each, whose tasks never end.
Shape = namedtuple("Shape", "apps config register busy tenants reclaims", defaults=[False, 0, True])


def config(cores, queues):
    return f"""capacity = {{ cpu = {cores}, memory = "{8 * cores}Gi" }}, queues = {{ {queues} }},
        allocators = {{ external = {{}} }}, driver_timeout = "1h",
        decision_log = {{ enabled = false }},"""


def registration(queue="q", user="ann", cpu=1, mebibytes=1024):
    profiles = {"0": {"resources": {"cpu": cpu, "memory": f"{mebibytes}Mi"}}}
    return {"queue": queue, "user": user, "features": FEATURES, "profiles": profiles}


def users(count):
    queue = "q = { per_user = { apps = 5, cpu = 8 } }"
    return Shape(count, config(2 * count, queue), lambda n: registration(user=f"u{n}"))


def users_at_their_limit(count):
    """One user's apps do not reclaim from each other."""
    queue = f"q = {{ per_user = {{ cpu = {2 * MANY // count} }} }}"
    shape = Shape(MANY, config(3 * MANY, queue), lambda n: registration(user=f"u{n % count}"))
    return shape._replace(reclaims=False)


def sizes(count):
    def register(n):
        return registration(cpu=1 + n % count % 4 / 4, mebibytes=1024 + n % count)

    return Shape(MANY, config(2 * MANY, "q = {}"), register)


def queues(count):
    listed = ", ".join(
        f"q{n} = {{ weight = {1 + n % 3}, guaranteed = {{ cpu = {n % 2} }} }}" for n in range(count)
    )
    return Shape(MANY, config(4 * MANY, listed), lambda n: registration(queue=f"q{n % count}"))


def tenants(count):
    """Each calls with its own token."""
    listed = tenants_config(count, lambda _: "q")
    return Shape(
        MANY, config(2 * MANY, "q = {}") + listed, lambda _: registration(user=None), tenants=count
    )


def apps_waiting_for_room(count):
    return Shape(count, config(500, "q = {}"), lambda n: registration(cpu=1 + n % 3))


def apps_waiting_for_a_place(count):
    queue = "q = { per_user = { apps = 100 } }"
    return Shape(count, config(200, queue), lambda n: registration())


def apps_waiting_for_drains(count):
    """Half take their shares from the others. Those that change are in a queue apart."""
    queues = "q = {}, apart = { guaranteed = { cpu = 100 }, max = { cpu = 100 } }"

    def register(n):
        return registration(queue="apart" if count - n <= 50 else "q")

    return Shape(count, config(count + 100, queues), register, busy=True)


def in_pools(sizes, capacity):
    """A hundred queues, some with guarantees, whose apps are spread evenly over the pools."""
    listed = ", ".join(
        f"q{n} = {{ weight = {1 + n % 3}, guaranteed = {{ cpu = {n % 2 * 100} }} }}"
        for n in range(100)
    )
    each = ", ".join(f"p{n} = {{ capacity = {{ cpu = {cpu} }} }}" for n, cpu in enumerate(sizes))

    def register(n):
        return registration(queue=f"q{n % 100}") | {"pool": f"p{n // 100 % len(sizes)}"}

    return Shape(MANY, config(capacity, listed) + f"pools = {{ {each} }},", register)


# The cores of each pair of pools, if there are 20 pools; and those of the cluster.
POOL_CASES = {
    "the pools are full": ([2000, 2000], 40_000),
    "the cluster is full before its pools": ([2000, 2000], 30_000),
    "the cluster is full, and its pools nearly": ([2000, 2000], 39_800),
    "the cluster is full, and every other pool": ([500, 3500], 30_000),
}

SHAPES = (
    users,
    users_at_their_limit,
    sizes,
    queues,
    tenants,
    apps_waiting_for_room,
    apps_waiting_for_a_place,
    apps_waiting_for_drains,
)


def token_of(server, shape, n):
    return token(n % shape.tenants) if shape.tenants else server.token


def changing(shape):
    return range(shape.apps - CHANGING, shape.apps) if shape.busy else range(CHANGING)


def populate(server, shape):
    """All are held until the last has its demand, so that they start with their shares."""
    demand = {"source": "inferred", "executors": {"0": 50}}
    owner = functools.partial(token_of, server, shape)

    def register(n):
        return [("", shape.register(n) | {"priority": 0 if n in changing(shape) else -1})]

    bench.for_each_app(server, shape.apps, register, token_of=owner)
    ids = [f"a{n}" for n in range(shape.apps)]
    if shape.busy:
        two = {"source": "inferred", "executors": {"0": 2}}
        running = {"executors": [{"id": id, "state": "running"} for id in "12"]}
        bench.for_each_app(
            server, shape.apps // 2, lambda n: [("/demand", two), ("/executors", running)]
        )
    bench.for_each_app(server, shape.apps, lambda n: [("/hold", {})], method="POST")
    bench.for_each_app(server, shape.apps, lambda n: [("/demand", demand)])
    for n in changing(shape):
        server.demand(f"a{n}", WANTED)
    apart = shape.apps - 50 * shape.busy  # they go first, or they would wait for the drains
    for some in filter(None, [ids[apart:], ids[:apart]]):
        server.post("/v1/resume", {"apps": some})
    server.register("ended", queue=shape.register(0)["queue"])  # as every real server has some
    server.finish("ended")


def change_demand(server, shape):
    with contextlib.closing(server.connect()) as connection:
        before, regained = bench.cpu_us(server.process.pid), 0
        for n in range(CHANGES):
            app, count = changing(shape)[n // 2 % CHANGING], n % 2 * WANTED
            body = json.dumps({"source": "inferred", "executors": {"0": count}}).encode()
            secret = token_of(server, shape, app)
            connection.request(
                "PUT", f"/v1/apps/a{app}/demand", body, {"Authorization": f"Bearer {secret}"}
            )
            profile = counts(json.load(connection.getresponse()))
            assert profile["inferred"] == count and profile["granted"] <= count, profile
            regained += profile["granted"] > 0
        assert regained or not shape.reclaims, "no app got room back"
        return bench.Load(0, 0, (bench.cpu_us(server.process.pid) - before) / CHANGES)


def finish_and_replace(server, numbers):
    """CPU for an app's end, which admits the first that waits, and for a new one at the back."""
    spent = 0
    for _ in range(ENDS // 100):
        running = server.get("/v1/apps?state=running")["apps"]
        assert len(running) == 100, len(running)
        before = bench.cpu_us(server.process.pid)
        for app in running:
            server.finish(app["id"])
            server.put(f"/v1/apps/b{next(numbers)}", registration())
        spent += bench.cpu_us(server.process.pid) - before
    return bench.Load(0, 0, spent / ENDS)


def compare(what, servers, measures):
    loads = bench.take_turns([(s.process.pid, m) for s, m in zip(servers, measures, strict=True)])
    few, many = (statistics.median(load.cpu_us for load in rounds) for rounds in loads)
    print(f"{what}: {few:.0f} µs of CPU, and {many:.0f} µs with ten times as many")
    bench.verdict(what, bench.median_ratio(loads[1], loads[0], "cpu_us"), at_most=2)


def measure(what, shapes):
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(Server(s.config, token_files(s.tenants))) for s in shapes]
        pairs = list(zip(servers, shapes, strict=True))
        for server, shape in pairs:
            populate(server, shape)
            bench.pin(server.process.pid)
        compare(what, servers, [functools.partial(change_demand, *pair) for pair in pairs])
        if what == "apps waiting for a place":
            ends = [functools.partial(finish_and_replace, s, itertools.count()) for s in servers]
            compare(f"{what}, an app's end", servers, ends)


def all_parts():
    for make_shape in SHAPES:
        yield make_shape.__name__.replace("_", " "), [make_shape(FEW), make_shape(MANY)]
    for what, (pair, capacity) in POOL_CASES.items():
        sizes = [[cores * 20 // count for cores in pair] * (count // 2) for count in (10, 100)]
        yield f"pools, where {what}", [in_pools(each, capacity) for each in sizes]


if __name__ == "__main__":
    parts = dict(all_parts())
    for what in bench.chosen(parts):
        measure(what, parts[what])
