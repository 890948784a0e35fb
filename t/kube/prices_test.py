"""Cost in the Kubernetes store, when the next leader has another price."""

import math

from lib.chart import Site
from lib.cluster import control_plane
from lib.replicas import Replicas
from lib.tap import equal, main, test, wait_for

CONFIG = """driver_timeout = "1h", reload = "manual",
pools = { spot = { capacity = { cpu = 1e6 }, price = { cpu = %d } } },"""


def run(server, app):
    profiles = {"0": {"resources": {"cpu": 100_000}}}
    server.register(app, pool="spot", labels={"team": app}, profiles=profiles)
    server.demand(app, 1)
    server.report(app, [1])
    wait_for("some use", lambda: teams(server).get(app, {}).get("cpu_hours", 0) > 1)


def teams(server, period=""):
    return {row["label"]: row for row in server.get(f"/v1/usage?by=label:team&{period}")["usage"]}


def check_price(row, price):
    assert math.isclose(row["cost"], price * row["cpu_hours"], rel_tol=1e-4), (row, price)


@test
def a_failover_to_another_price_leaves_the_past_as_it_was():
    with Replicas(Site(control_plane()), CONFIG % 2, lease_duration="10m") as pair:
        run(pair.leader, "ended")
        pair.leader.finish("ended")
        run(pair.leader, "running")
        before = pair.leader.get("/v1/usage?by=label:team")
        pair.standby.stop()
        pair.standby.edit_config(CONFIG % 2, CONFIG % 30)
        pair.standby.start()
        pair.leader.stop()
        pair.await_takeover()
        run(pair.leader, "new")
        (executor,) = pair.leader.executors("new")
        pair.leader.restart()

        past = teams(pair.leader, f"until={before['until']}")
        equal(list(past), ["ended", "running"])
        for row in before["usage"]:
            check_price(past[row["label"]], 2)
            assert math.isclose(past[row["label"]]["cost"], row["cost"], rel_tol=1e-4), row
        since = teams(pair.leader, f"since={executor['started']}")
        equal(list(since), ["new", "running"])
        for row in since.values():
            check_price(row, 30)


main()
