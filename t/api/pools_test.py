"""Pools over the API: a policy sends teams to them, and people see how full each is."""

import tempfile

from support import Server, has

from lib.cli import Shell
from lib.tap import equal, main, test

POOLS = """pools = {
    spot = { nodes = { kind = "spot" }, capacity = { cpu = 4 }, price = { cpu = 0.01 } },
    steady = { capacity = { cpu = 6 }, tolerations = { { key = "steady", operator = "Exists" } } },
},"""
QUEUES = """queues = { etl = {}, ml = { pools = { spot = { guaranteed = { cpu = 3 } } } } },"""
CONFIG = POOLS + QUEUES + 'policies = { "./teams.lua" },'
POLICY = """return {
    admit = function(app)
        return { pool = app.labels.team == "web" and "steady" or "spot" }
    end,
}"""


def fill(server, app, queue, team):
    profiles = {"0": {"resources": {"cpu": 1}}}
    server.register(app, queue=queue, labels={"team": team}, profiles=profiles)
    granted = server.demand(app, 10)["profiles"]["0"]["granted"]
    if granted:
        server.report(app, range(1, granted + 1))
    return granted


@test
def each_team_is_bounded_by_its_pool_and_reclaim_stays_there():
    with Server(CONFIG, files={"teams.lua": POLICY}) as server:
        equal(fill(server, "batch", "etl", "data"), 4)
        equal(fill(server, "site", "etl", "web"), 6)
        fill(server, "train", "ml", "data")
        server.restart()
        equal(server.app("site")["drain"], [])
        drain = server.app("batch")["drain"]
        equal(len(drain), 3)
        server.release("batch", drain)
        server.wait_app("train", granted=3, pool="spot")

        root, etl, ml = sorted(server.get("/v1/queues")["queues"], key=lambda queue: queue["name"])
        has(root["pools"]["spot"], max={"cpu": 4}, guaranteed={"cpu": 3})
        equal(
            {pool: use["used"]["cpu"] for pool, use in etl["pools"].items()},
            {"spot": 1, "steady": 6},
        )
        equal(list(ml["pools"]), ["spot"])
        metrics = server.metrics()
        equal(metrics['damper_pool_capacity{resource="cpu",pool="steady"}'], 6)
        equal(metrics['damper_pool_queue_used{resource="cpu",pool="spot",queue="ml"}'], 3)
        rows = [line.split() for line in Shell(server)("queues").splitlines()]
        assert ["(pool", "spot)", "cpu", "4", "8", "3", "4"] in [row[:7] for row in rows], rows
        assert "pool steady is at its capacity of 6 cpu" in Shell(server)("explain", "site")


@test
def an_unknown_pool_and_the_removal_of_one_in_use_are_refused():
    with Server(POOLS) as server:
        server.register("a", pool="steady")
        server.demand("a", 2)
        server.report("a", [1, 2])
        body = {"pool": "stedy", "profiles": {"0": {"resources": {"cpu": 1}}}}
        server.refused(400, "PUT", "/v1/apps/b", body, "name one of these: spot, steady")
        server.configure("")
        server.expect_error("pool steady still has apps")
        server.refused(422, "POST", "/v1/reload", saying="pool steady still has apps, such as a")
        has(server.app("a"), state="running", drain=[])


@test
def a_capacity_that_could_not_keep_a_guarantee_in_a_pool_is_refused():
    with Server(POOLS + QUEUES + "capacity = { cpu = 10, gpu = 2 }") as server:
        server.expect_error("guaranteed in a pool")
        for capacity, saying in (
            ("cpu = 9", "its 9 cpu is less than the pools' 10 together, so queue ml might not"),
            ("memory = '1Ti'", "add memory to the capacity of pool spot"),
        ):
            server.configure(POOLS + QUEUES + f"capacity = {{ {capacity} }}")
            server.refused(422, "POST", "/v1/reload", saying=saying)


@test
def check_names_a_pool_in_which_a_queue_has_no_room_for_a_driver():
    queues = QUEUES.replace("cpu = 3", "cpu = 4")
    with tempfile.NamedTemporaryFile("w", suffix=".lua") as config:
        print(
            f"return {{ allocators = {{ gated = {{}} }}, {POOLS} {queues} }}",
            file=config,
            flush=True,
        )
        said = Shell()("check", "--offline", config.name)
    (warning,) = [line for line in said.splitlines() if line.startswith("warning")]
    assert "leave queue etl no room for a driver in pool spot" in warning, warning


main()
