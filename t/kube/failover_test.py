"""Two replicas and a Lease: forwarding, and a leader that is stopped, killed, paused or cut off."""

import contextlib
import ssl

from lib.certificate import TLS, make_certificate
from lib.chart import Site
from lib.cluster import control_plane
from lib.journal import SMALL, deletes_chunk, writes_head
from lib.kube_proxy import Gate, Request, proxied
from lib.replicas import Churn, Replicas, lease_of
from lib.server import Client, counts
from lib.tap import contains, equal, main, test, wait_for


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
        refusal = pair.standby.client("wrong").request("GET", "/v1/apps")
        equal((refusal.status, refusal.headers["WWW-Authenticate"]), (401, "Bearer"))
        for path in ("/v1/apps", "/v1/apps/a", "/v1/events?follow=false"):
            passed, direct = (c.request("GET", path).headers for c in (client, pair.leader))
            for name in ("Content-Type", "Cache-Control", "X-Content-Type-Options"):
                equal(passed.get_all(name), direct.get_all(name))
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
    config = TLS + "policies = { './p.lua' }"
    files = old.files | {"p.lua": "return {}"}
    with Replicas(site, config, files=files, tls=old.trust, lease_duration="1h") as pair:

        def published_key():
            return site.cluster.get(lease_of(site))["metadata"]["annotations"]["damper.dev/key"]

        before = published_key()
        pair.leader.expect_error("p.lua|tls.key")
        for name, text in ({"p.lua": "retrun {}"} | new.files).items():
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
    with Replicas(site, Churn.CONFIG, **SMALL) as pair, Churn(pair) as churn:
        churn.await_writes(40)
        pair.leader.kill()
        pair.await_takeover()
        churn.await_writes(40)


@test
def a_paused_leader_exits_as_it_wakes_and_its_late_requests_do_no_harm():
    """It is paused with the deletion of a chunk and a commit on their way."""
    site = Site(control_plane())
    with (
        proxied(site) as (proxy, kubeconfig),
        Replicas(site, Churn.CONFIG, kubeconfig=kubeconfig, **SMALL) as pair,
        Churn(pair) as churn,
    ):
        site.register(pair.leader, "still")
        pair.leader.demand("still", 2)
        pods = {pod["metadata"]["uid"] for pod in site.await_pods(2)}
        deletion = proxy.on(deletes_chunk, Gate(Request.land), times=1)
        deletion.wait_held()
        commit = proxy.on(writes_head, Gate(Request.land), times=1)
        commit.wait_held()
        late = pair.leader.send("PUT", "/v1/apps/still/override", {"executors": {"0": 1}})
        sleeper = pair.pause_leader()
        pair.await_takeover()
        churn.await_writes(20)
        for gate in commit, deletion:
            gate.open()
            wait_for("the late request", lambda gate=gate: gate.held[0].status)
        equal(commit.held[0].status, 409)

        pair.wake(sleeper)
        try:
            raise AssertionError(f"it answered: {sleeper.receive(late)}")
        except ConnectionError:
            equal(counts(pair.leader.app("still"))["override"], None)
        churn.await_writes(20)
        alive = [pod for pod in site.pods() if "deletionTimestamp" not in pod["metadata"]]
        equal({pod["metadata"]["uid"] for pod in alive}, pods)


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
