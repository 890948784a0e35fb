"""Two replicas and a Lease: forwarding, and a leader that is stopped, killed, paused or cut off."""

import contextlib
import ssl

from lib.certificate import make_certificate
from lib.chart import Site
from lib.cluster import control_plane
from lib.kube_proxy import Gate, Proxy, Request
from lib.replicas import Churn, Replicas, lease_of
from lib.server import PROFILE, Client, counts
from lib.tap import contains, equal, main, test, wait_for


@contextlib.contextmanager
def proxied(site):
    """A proxy that can inject faults, and a kubeconfig that leads through it."""
    with contextlib.closing(Proxy(site.cluster)) as proxy:
        path = site.cluster.dir / f"{site.own}.proxied"
        yield proxy, site.cluster.write_kubeconfig(path, site.user, proxy.url)


def writes_status(app):
    """Matches a commit's write of the app."""
    return lambda request: (
        request.route.endswith(f"/{app}/status")
        and any(operation["path"] == "/status" for operation in request.json)
    )


@test
def a_standby_is_ready_and_forwards():
    site = Site(control_plane())
    with Replicas(site, "capacity = { cpu = 4 }") as pair:
        equal(pair.standby.get("/readyz")["status"], "standby")
        client = pair.client(pair.standby)
        client.register("a", labels={"é": "ü"})
        poll = client.send("GET", f"/v1/apps/a?after={pair.leader.app('a')['version']}&wait=60s")
        equal(counts(client.demand("a", 9))["granted"], 4)
        equal(counts(client.receive(poll).body)["granted"], 4)
        equal(client.app("a"), pair.leader.app("a"))
        equal(client.hold("a")["state"], "held")
        client.refused(404, "GET", "/v1/apps/b")
        client.refused(400, "PUT", "/v1/apps/b", b"{")
        pair.standby.client("wrong").refused(401, "GET", "/v1/apps")
        pair.standby.client(None).refused(401, "GET", "/v1/apps")

        with contextlib.closing(client.send("GET", "/v1/events")) as connection:
            events = connection.getresponse()
            equal(events.headers["Content-Type"], "text/event-stream")
            equal(client.finish("a")["state"], "finished")
            assert any(b'"finished"' in line for line in events)
        contains(client.get("/v1/events?after=0&follow=false"), '"registered"')


@test
def with_tls_a_standby_talks_only_to_the_key_in_the_lease():
    site = Site(control_plane())
    folder = site.cluster.dir
    config = f"tls = {{ cert_file = '{folder}/tls.crt', key_file = '{folder}/tls.key' }}"
    tls = ssl.create_default_context(cafile=site.cluster.ca_file)
    with Replicas(site, config, tls=tls, lease_duration="60s") as pair:
        client = Client(pair.standby.port, site.admin_token, tls)
        equal(client.register("a")["state"], "running")
        pair.pause_leader()
        wrong = {"damper.dev/key": "sha256//" + "A" * 43 + "=", "damper.dev/url": pair.standby.url}
        site.cluster.patch(lease_of(site), {"metadata": {"annotations": wrong}})
        wait_for("the standby to see it", lambda: f"at {pair.standby.url}" in pair.standby.log())
        client.refused(503, "GET", "/v1/apps/a", saying="pinned")
        pair.leader.kill()


@test
def a_standby_follows_the_leaders_renewed_key_while_a_policy_has_a_typo():
    site, old, new = Site(control_plane()), make_certificate(), make_certificate()
    config = "tls = { cert_file = 'tls.crt', key_file = 'tls.key' }, policies = { './p.lua' }"
    files = {"tls.crt": old.cert, "tls.key": old.key, "p.lua": "return {}"}
    with Replicas(site, config, files=files, tls=old.trust, lease_duration="1h") as pair:

        def published_key():
            return site.cluster.get(lease_of(site))["metadata"]["annotations"]["damper.dev/key"]

        before = published_key()
        pair.leader.expect_error("p.lua|tls.key")
        for name, text in {"p.lua": "retrun {}", "tls.crt": new.cert, "tls.key": new.key}.items():
            pair.leader.write(name, text)
        wait_for("the new key in the Lease", lambda: published_key() != before)
        Client(pair.leader.port, tls=new.trust).get("/healthz")
        wait_for("the standby", lambda: pair.standby.request("GET", "/v1/apps").status == 200)


@test
def a_leader_that_stops_hands_over_the_lease_and_the_memos():
    site = Site(control_plane())
    config = 'policies = { { "price", above = 1, cap = 2, cooldown = "1h" } }'
    with Replicas(site, config, lease_duration="10m") as pair:
        pair.leader.register("a")
        for price in 9, 0:
            pair.leader.put("/v1/facts/price", price)
        pair.leader.stop()
        pair.await_takeover()
        equal(pair.leader.app("a")["state"], "running")
        # Only the policy's memo says that the price was high.
        contains(counts(pair.leader.demand("a", 5))["reason"], "above 1 in the last 1h")


@test
def a_killed_leader_loses_nothing_under_churn():
    site = Site(control_plane())
    with Replicas(site, Churn.CONFIG) as pair, Churn(pair) as churn:
        churn.await_writes(40)
        pair.leader.kill()
        pair.await_takeover()
        churn.await_writes(40)


@test
def a_paused_leader_exits_as_it_wakes_and_its_late_write_fails():
    site = Site(control_plane())
    with (
        proxied(site) as (proxy, kubeconfig),
        Replicas(site, Churn.CONFIG, kubeconfig=kubeconfig) as pair,
        Churn(pair) as churn,
    ):
        pair.leader.register("still", namespace=site.namespace)
        churn.await_writes(40)
        gate = proxy.on(writes_status("still"), Gate(Request.land), times=1)
        late = pair.leader.send("PUT", "/v1/apps/still/override", {"executors": {"0": 1}})
        gate.wait_held()
        sleeper = pair.pause_leader()
        pair.await_takeover()
        gate.open()
        equal(wait_for("the late write", lambda: gate.held[0].status), 422)

        churn.await_writes(20)
        pair.wake(sleeper)
        try:
            raise AssertionError(f"it answered: {sleeper.receive(late)}")
        except ConnectionError:
            equal(counts(pair.leader.app("still"))["override"], None)
        churn.await_writes(20)


@test
def a_commit_that_is_cut_has_stored_the_decrease_and_not_the_increase():
    site = Site(control_plane())
    with (
        proxied(site) as (proxy, kubeconfig),
        site.server("capacity = { cpu = 4 }", kubeconfig=kubeconfig) as server,
    ):
        for app in ("z-giver", "a-taker"):
            server.register(app, namespace=site.namespace)
            server.demand(app, 4, "explicit")
        giving = proxy.on(writes_status("z-giver"), Gate(), times=1)
        taking = proxy.on(writes_status("a-taker"), Gate(Request.cut), times=1)
        server.send("PUT", "/v1/apps/z-giver/override", {"executors": {"0": 0}})
        giving.wait_held()
        equal((site.get("z-giver")["status"]["granted"], taking.held), (4, []))
        giving.open()
        taking.wait_held()
        server.kill()
        equal([site.get(app)["status"]["granted"] for app in ("z-giver", "a-taker")], [0, 0])
        server.start()
        equal(counts(server.app("a-taker"))["granted"], 4)


@test
def a_write_whose_answer_is_lost_is_not_acknowledged_and_can_be_repeated():
    site = Site(control_plane())
    with proxied(site) as (proxy, kubeconfig), site.server(kubeconfig=kubeconfig) as server:
        server.expect_error("the store failed")
        body = {"allocator": "external", "namespace": site.namespace, "profiles": {"0": PROFILE}}
        proxy.on(lambda r: r.command == "POST" and r.route == site.objects, Request.land, times=1)
        server.refused(503, "PUT", "/v1/apps/a", body, saying="not stored")
        server.put("/v1/apps/a", body)
        equal(site.get("a")["status"]["state"], "running")

        proxy.on(writes_status("a"), lambda request: request.answer(429), times=1)
        equal(counts(server.demand("a", 2, "explicit"))["granted"], 2)
        proxy.on(writes_status("a"), lambda request: request.answer(404, b"no route"), times=1)
        server.refused(503, "DELETE", "/v1/apps/a", saying="not stored")
        equal(server.app("a")["state"], "running")
        proxy.on(writes_status("a"), Request.land, times=1)
        server.refused(503, "PUT", "/v1/apps/a/override", {"executors": {"0": 1}})
        equal(counts(server.app("a"))["granted"], site.get("a")["status"]["granted"])


@test
def a_load_that_is_told_to_come_back_later_has_not_failed():
    """An API server answers so while it fills its cache of a new CRD."""
    site = Site(control_plane())
    with proxied(site) as (proxy, kubeconfig):

        def lists_objects(request):
            return request.route.endswith("/executorscalings") and "limit" in request.query

        proxy.on(lists_objects, lambda request: request.answer(429), times=2)
        with site.server(kubeconfig=kubeconfig) as server:
            server.register("a", namespace=site.namespace)
            equal([request.status for request in proxy.seen(lists_objects)[:2]], [429, 429])
            assert "the store failed" not in server.log()


@test
def a_leader_that_cannot_renew_exits_before_the_lease_runs_out():
    site = Site(control_plane())
    with Replicas(site) as pair:
        old = pair.leader
        old.expect_error("lost the Lease")
        holder = site.cluster.get(lease_of(site))["spec"]["holderIdentity"]
        site.cluster.kubectl("-n", site.own, "delete", "rolebinding", "damper")
        equal(old.process.wait(120), 1)
        old.kill()
        contains(old.log(), "was not renewed in time")
        contains(old.log(), "forbidden")
        equal(site.cluster.get(lease_of(site))["spec"]["holderIdentity"], holder)
        pair.client(pair.standby).refused(503, "GET", "/v1/apps", saying="stands by")


main()
