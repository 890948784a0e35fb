"""Two replicas and a Lease: forwarding, and a leader that is stopped, killed, paused or cut off."""

import contextlib
import ssl

from lib.chart import Site
from lib.cluster import control_plane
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
def a_leader_that_stops_hands_the_lease_over():
    site = Site(control_plane())
    with Replicas(site, lease_duration="10m") as pair:
        pair.leader.register("a")
        pair.leader.stop()
        pair.await_takeover()
        equal(pair.leader.app("a")["state"], "running")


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
    with Replicas(site, Churn.CONFIG) as pair, Churn(pair) as churn:
        pair.leader.register("still", namespace=site.namespace)
        stamp = site.get("still")["status"]["stamp"]
        churn.await_writes(40)
        sleeper = pair.pause_leader()
        late = sleeper.send("PUT", "/v1/apps/still/override", {"executors": {"0": 1}})
        pair.await_takeover()

        # This is the write that the old leader would have had in flight.
        patch = [
            {"op": "test", "path": "/status/stamp", "value": stamp},
            {"op": "add", "path": "/status/granted", "value": 5},
        ]
        path = f"{site.objects}/still/status"
        equal(site.cluster.request("PATCH", path, patch, "application/json-patch+json")[0], 422)

        churn.await_writes(20)
        pair.wake(sleeper)
        try:
            raise AssertionError(f"it answered: {sleeper.receive(late)}")
        except ConnectionError:
            equal(counts(pair.leader.app("still"))["override"], None)
        churn.await_writes(20)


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
