"""Pools on a real API server, with the direct allocator. No pod runs: a test plays the driver."""

import math

from lib.chart import Site
from lib.cluster import control_plane, runnable
from lib.kube_proxy import tries_pod
from lib.kube_site import Site as ProxiedSite
from lib.tap import contains, equal, main, test, wait_for

SPOT = {"key": "spot", "operator": "Exists"}
OWN = {"key": "own", "operator": "Exists"}
TEAMS = """return { admit = function(app)
  return { pool = app.labels.team == "web" and "steady" or "spot" }
end }"""
CORES = 100  # of an executor, so that a millisecond costs something


def pools(spot_price=1, kind="spot"):
    return f"""pools = {{
        spot = {{ nodes = {{ kind = "{kind}" }}, capacity = {{ cpu = {4 * CORES} }},
                  tolerations = {{ {{ key = "spot", operator = "Exists" }} }},
                  price = {{ cpu = {spot_price} }} }},
        steady = {{ nodes = {{ kind = "steady" }}, capacity = {{ cpu = {3 * CORES} }},
                    price = {{ cpu = 70 }} }} }},"""


def template(**spec):
    pod = runnable(cpu=str(CORES))
    pod["spec"] |= spec
    return pod


def requiring(*terms):
    """Each term is a list of (key, operator, values...)."""
    terms = [
        {"matchExpressions": [{"key": k, "operator": op, "values": v} for k, op, *v in term]}
        for term in terms
    ]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    return template(affinity={"nodeAffinity": required})


def placement(pod):
    """Without the tolerations that Kubernetes gives to every pod."""
    tolerations = [t for t in pod["spec"]["tolerations"] if "kubernetes.io" not in t["key"]]
    return pod["spec"]["nodeSelector"], tolerations


def staying(pods):
    return [pod["metadata"]["uid"] for pod in pods if "deletionTimestamp" not in pod["metadata"]]


@test
def two_teams_are_placed_bounded_reclaimed_from_and_billed_in_their_own_pools():
    site = Site(control_plane())
    owed = f"ml = {{ pools = {{ spot = {{ guaranteed = {{ cpu = {3 * CORES} }} }} }} }}"
    rest = f"""queues = {{ etl = {{}}, {owed} }}, policies = {{ "./teams.lua" }},
        reload = "manual", driver_timeout = "1h", drain_timeout = "1h","""
    teams = {"batch": "data", "train": "data", "shop": "web"}

    def submit(app, queue):
        pod = template(nodeSelector={"disk": "ssd"}, tolerations=[OWN])
        site.register(server, app, pod, queue=queue, labels={"team": teams[app]})
        server.demand(app, 10)

    def run(app, count):
        pods = site.await_pods(count, app)
        server.report(app, [pod["metadata"]["labels"]["damper.dev/executor"] for pod in pods])
        server.wait_app(app, granted=count, running=count)
        return pods

    def billed():
        """Up to now, and that time."""
        answer = server.get("/v1/usage?by=label:team")
        return {row["label"]: row["cost"] for row in answer["usage"]}, answer["until"]

    def summed(team, price, since=0, until=math.inf):
        ran = [e for app in teams if teams[app] == team for e in server.executors(app)]
        seconds = [min(e["ended"], until) - max(e["started"], since) for e in ran if e["started"]]
        return sum(max(each, 0) for each in seconds) / 3600 * CORES * price

    def check(actual, expected):
        assert expected > 0 and math.isclose(actual, expected, rel_tol=1e-4), (actual, expected)

    with site.server(pools(20) + rest, files={"teams.lua": TEAMS}) as server:
        submit("batch", "etl")
        submit("shop", "etl")
        for pod in run("batch", 4):
            equal(placement(pod), ({"disk": "ssd", "kind": "spot"}, [OWN, SPOT]))
        shop = run("shop", 3)
        for pod in shop:
            equal(placement(pod), ({"disk": "ssd", "kind": "steady"}, [OWN]))

        submit("train", "ml")
        drain = server.wait_app("batch", draining=3)["drain"]
        equal(server.app("shop")["drain"], [])
        server.release("batch", drain)
        for pod in run("train", 3):
            equal(placement(pod), ({"disk": "ssd", "kind": "spot"}, [OWN, SPOT]))

        server.edit_config(pools(20), pools(500))
        billed_before, before = billed()
        server.reload()
        server.demand("shop", 11)  # a write, so that the reload has been stored
        billed_after, after = billed()
        server.restart()
        server.wait_app("shop", state="running", running=3, draining=0)
        equal(staying(site.pods("shop")), staying(shop))
        for app in teams:
            server.finish(app)
        for app in teams:
            server.wait_app(app, live=0)

        total, _ = billed()
        equal(list(total), ["data", "web"])
        check(total["web"], summed("web", 70))
        old, new = summed("data", 20, until=before), summed("data", 500, since=after)
        check(billed_before["data"], old)
        check(total["data"] - billed_after["data"], new)
        least, most = (old + new + summed("data", price, before, after) for price in (20, 500))
        assert least * 0.9999 <= total["data"] <= most * 1.0001, (least, total, most)


@test
def a_templates_selector_affinity_or_label_picks_its_pool_and_may_not_contradict_it():
    labelled = template()
    labelled["metadata"]["labels"] = {"damper.dev/pool": "steady"}
    either = requiring([("kind", "In", "old")], [("kind", "In", "steady"), ("gpu", "Exists")])
    with ProxiedSite(control_plane(), pools()) as site:
        for app, pod in {
            "a": labelled,
            "b": either,
            "c": requiring([("kind", "NotIn", "spot")]),
        }.items():
            site.launch(app, 1, pod)
            equal(placement(site.wait_pods(app, 1)["1"]), ({"kind": "steady"}, []))
        asked = [request.json for request in site.proxy.seen(tries_pod)]
        equal({pod["spec"]["nodeSelector"]["kind"] for pod in asked}, {"steady"})

        for pod, saying in (
            (template(nodeSelector={"kind": "steady"}), "nodeSelector of profile 0 asks for"),
            (either, 'affinity of profile 0 requires "kind In old | kind In steady & gpu Exists"'),
        ):
            site.refused(422, "PUT", "/v1/apps/torn", site.registration(pod, pool="spot"), saying)


@test
def a_reload_that_changes_or_removes_a_pool_costs_no_pod():
    with ProxiedSite(control_plane(), pools()) as site:
        site.launch("plain", 1, template())
        site.launch("choosy", 1, template(nodeSelector={"kind": "spot"}))
        before = {app: site.wait_pods(app, 1)["1"] for app in ("plain", "choosy")}
        for app in before:
            site.report(app, [1])
        site.configure(pools(kind="cheap"))
        site.reload()
        site.demand("plain", 2)
        equal(placement(site.wait_pods("plain", 2)["2"]), ({"kind": "cheap"}, [SPOT]))
        reason = site.wait_app("choosy", state="suspended", running=1)["reason"]
        contains(reason, "pool spot has the nodes with kind=cheap")

        site.expect_error("pool spot still has apps")
        site.configure("")
        site.refused(422, "POST", "/v1/reload", saying="pool spot still has apps")
        equal(staying(site.pods(app)["1"] for app in before), staying(before.values()))


@test
def an_executor_scaling_names_its_pool():
    site = Site(control_plane())
    with site.server(pools()):
        site.declare("a", 1, pool="steady")
        equal(placement(site.await_pods(1)[0]), ({"kind": "steady"}, []))
        site.declare("typo", 1, pool="stedy")
        wait_for("the reason", lambda: "name one of these: spot, steady" in str(site.get("typo")))


main()
