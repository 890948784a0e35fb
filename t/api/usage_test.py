"""Hours and cost by pool and label, over the API and the command line."""

import csv
import math

from support import TENANTS, Server, profile

from lib.cli import Shell
from lib.tap import contains, equal, main, test, wait_for

CORES = 100_000
CONFIG = (
    TENANTS.replace("cpu = 10", "cpu = 1e7")
    + """driver_timeout = "1h", reload = "manual",
pools = { spot = { capacity = { cpu = 1e6 }, price = { cpu = %s } },
          steady = { capacity = { cpu = 1e6 }, price = { cpu = 5 } } },
"""
)


def start(client, app, team, pool, queue="shared"):
    labels = {"team": team} if team else {}
    client.run_app(app, 1, queue=queue, pool=pool, labels=labels, profiles=profile(cpu=CORES))


def rows(client, query, *keys):
    found = client.get(f"/v1/usage?{query}")["usage"]
    return {" ".join(row[key] or "-" for key in keys): row for row in found}


def await_use(server, apps):
    def used():
        return [row for row in rows(server, "by=app", "app").values() if row["cpu_hours"] > 1]

    wait_for("some use", lambda: len(used()) == apps)


def close(found, expected):
    assert math.isclose(found, expected, rel_tol=1e-4), f"expected {expected}, got {found}"


@test
def cost_by_team_equals_the_executors_times_across_new_prices_and_a_kill():
    cost = {"ads": 0, "ml": 0}
    with Server(CONFIG % 1) as server:

        def run(price):
            """Runs an app of each team on spot."""
            for team in cost:
                start(server, f"{team}-{price}", team, "spot")
            wait_for("some use", lambda: f"ml-{price}" in rows(server, "by=app", "app"))
            for team in cost:
                server.finish(f"{team}-{price}")
                bill(f"{team}-{price}", team, price)

        def bill(app, team, price):
            (executor,) = server.executors(app)
            milliseconds = round(1000 * (executor["ended"] - executor["started"]))
            cost[team] += CORES * milliseconds / 3_600_000 * price

        start(server, "throughout", "ml", "steady")
        run(1)
        server.configure(CONFIG % 20)
        server.reload()
        run(20)
        server.kill()
        server.configure(CONFIG % 300)
        server.start()
        run(300)
        server.finish("throughout")
        bill("throughout", "ml", 5)
        server.restart(kill=True)

        teams = rows(server, "by=label:team", "label")
        equal(list(teams), ["ads", "ml"])
        for team, expected in cost.items():
            close(teams[team]["cost"], expected)
        for query in ("by=pool", "by=queue", "by=user", "by=app", "by=label:project"):
            found = server.get(f"/v1/usage?{query}")["usage"]
            close(sum(row["cost"] for row in found), sum(cost.values()))
        steady = rows(server, "by=pool", "pool")["steady"]
        close(steady["cost"], 5 * steady["cpu_hours"])
        equal(rows(server, "by=label:team&pool=steady", "label")["ml"]["cost"], steady["cost"])


@test
def a_tenant_sees_its_own_part_of_each_pool_and_label():
    with Server(CONFIG % 1) as server:
        data, hub = server.as_("data"), server.as_("hub")
        start(data, "a", "ml", "spot")
        start(data, "b", None, "steady", queue="etl")
        start(hub, "c", "ml", "spot")
        await_use(server, 3)
        for app in "abc":
            server.finish(app)
        apps = rows(server, "by=app", "app")

        everybody = ["- data", "ml data", "ml hub"]
        equal(list(rows(server, "by=label:team", "label", "tenant")), everybody)
        equal(list(rows(server.as_("oncall"), "by=label:team", "label", "tenant")), everybody)
        equal(list(rows(hub, "by=label:team", "label", "tenant")), ["ml hub"])
        equal(list(rows(data, "by=label:team&queue=etl", "label", "queue")), ["- etl"])
        equal(list(rows(data, "by=pool", "pool")), ["spot", "steady"])
        equal(list(rows(hub, "by=pool&queue=etl", "pool")), [])
        equal(list(rows(server, "by=app&pool=steady", "app")), ["b"])
        equal(list(rows(server, "by=app&pool=", "app")), [])
        close(rows(hub, "by=pool", "pool")["spot"]["cost"], apps["c"]["cost"])
        close(rows(server, "by=pool&user=data", "pool")["spot"]["cost"], apps["a"]["cost"])
        both = apps["a"]["cost"] + apps["c"]["cost"]
        close(rows(server, "by=pool", "pool")["spot"]["cost"], both)

        server.refused(400, "GET", "/v1/usage?by=label:owner", saying="add it to usage_labels")
        server.refused(400, "GET", "/v1/usage?by=label:", saying="is not one of")
        server.refused(400, "GET", "/v1/usage?by=label:team&user=data", saying="leave it out")
        server.configure(CONFIG % 1 + "usage_labels = {},")
        server.reload()
        equal(list(rows(server, "by=label:team", "label", "tenant")), everybody)


@test
def a_long_listing_has_each_value_once():
    with Server(CONFIG % 1) as server:
        teams = [f"{number:03}" + "x" * 250 for number in range(300)]
        for team in teams:
            server.register(team[:3], queue="etl", labels={"team": team}, profiles=profile(cpu=1))
            server.report(team[:3], [1], profile="0")
        wait_for("all teams", lambda: len(rows(server, "by=label:team", "label")) == len(teams))
        equal([row["label"] for row in server.get("/v1/usage?by=label:team")["usage"]], teams)


@test
def the_command_shows_cost_and_keeps_formulas_as_text():
    formulas = ["=1+1", "+1", "-1", "@SUM(1)", " =1", '=A1&",x"']
    with Server(CONFIG % 2) as server:
        damper = Shell(server)
        for number, team in enumerate([*formulas, "a\n=1", None]):
            start(server, f"app-{number}", team, "spot")
        await_use(server, len(formulas) + 2)
        for app in server.apps():
            server.finish(app["id"])

        lines = damper("usage", "--by", "label:team", "-o", "csv").splitlines()
        equal(lines[0], "team,cpu_hours,memory_gib_hours,gpu_hours,cost,tenant")
        records = {record["team"]: record for record in csv.DictReader(lines)}
        equal(len(lines), 1 + len(formulas) + 2)
        for team in [*("'" + formula for formula in formulas), ""]:
            close(float(records[team]["cost"]), 2 * float(records[team]["cpu_hours"]))

        (spot,) = damper.json("usage", "--by", "pool")["usage"]
        (shown,) = damper.rows("usage", "--by", "pool", "--pool", "spot")
        equal([shown[0], shown[-1]], ["spot", f"{spot['cost']:.2f}"])
        table = damper("usage", "--by=label:team")
        for part in ("TEAM", "COST", "(none)"):
            contains(table, part)
        contains(damper.fails(1, "usage", "--by", "label:owner"), "usage_labels")


main()
