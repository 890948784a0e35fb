"""The admission webhook, called by a real API server through the chart's configuration."""

import signal

from lib.admission import Webhook
from lib.chart import Site
from lib.cluster import control_plane
from lib.gated import gates
from lib.prometheus import SCRAPER, SCRAPER_FILES, prometheus_of, raised_alerts
from lib.tap import contains, equal, main, test, wait_for
from lib.webhook import GATE, spark_pod

DEFAULT = "-Dspark.decommission.enabled=true"


def server_for(site, hook, config="", allocators=""):
    allocators += f"gated = {{ {hook.config} }}"
    return site.server(config, hook.files | SCRAPER_FILES, "tenants = {},", allocators=allocators)


def attempt(site, pod, query="?dryRun=All", namespace=None):
    """The status and the answer. By default no pod is stored, so nothing lifts its gate."""
    path = f"/api/v1/namespaces/{namespace or site.namespace}/pods{query}"
    return site.cluster.request("POST", path, pod)


def admitted(site, pod, **where):
    status, body = attempt(site, pod, **where)
    assert status == 201, body
    return body


def java_options(pod):
    return [item for item in pod["spec"]["containers"][0]["env"] if "JAVA" in item["name"]]


@test
def the_api_server_accepts_each_patch():
    site = Site(control_plane(), "gated")
    other = site.add_namespace()
    other.govern(False)
    hook = Webhook(site)
    with server_for(site, hook) as server, hook.registered():
        driver = admitted(site, spark_pod(env=[{"name": "JAVA_TOOL_OPTIONS", "value": "-Dmine"}]))
        (options,) = java_options(driver)
        assert DEFAULT in options["value"] and options["value"].endswith(" -Dmine"), options
        equal(gates(driver), [GATE])
        again = admitted(site, spark_pod() | {"spec": driver["spec"]})
        equal(again["spec"], driver["spec"])
        equal(server.apps(), [])

        source = {"secretKeyRef": {"name": "s", "key": "k"}}
        variable = {"name": "JAVA_TOOL_OPTIONS", "valueFrom": source}
        pod = admitted(site, spark_pod(env=[variable]))
        equal([gates(pod), java_options(pod)], [[GATE], [variable]])
        pod = admitted(site, spark_pod(envFrom=[{"configMapRef": {"name": "c"}}]))
        equal(gates(pod), [GATE])

        for spec, expected in [
            ({"nodeName": "chosen"}, []),
            ({"nodeName": "chosen", "schedulingGates": [{"name": GATE}]}, []),
            ({"schedulingGates": []}, [GATE]),
            ({"schedulingGates": [{"name": "example.com/other"}]}, ["example.com/other", GATE]),
        ]:
            pod = spark_pod("executor")
            pod["spec"] |= spec
            equal(gates(admitted(site, pod, query="")), expected)

        equal(gates(admitted(site, spark_pod() | {"metadata": {"name": "unclaimed"}})), [])
        equal(gates(admitted(site, spark_pod(), namespace=other.namespace)), [])


@test
def the_pods_of_dampers_own_allocators_pass():
    site = Site(control_plane(), "gated", "executors", "controllers")
    hook = Webhook(site)
    allocators = ("direct", "deployment", "statefulset")
    template = spark_pod("executor", resources={"requests": {"cpu": "1", "memory": "1Gi"}})
    del template["metadata"]["generateName"]
    server = server_for(site, hook, allocators="".join(f"{a} = {{}}, " for a in allocators))
    with server, hook.registered():
        for allocator in allocators:
            site.register(server, allocator, template, allocator=allocator)
            server.demand(allocator, 1)
        site.await_pods(3)
        counts = server.metrics()
        equal(counts['damper_webhook_reviews_total{outcome="gated"}'], 0)
        assert counts['damper_webhook_reviews_total{outcome="passed"}'] >= 3
        equal(gates(admitted(site, spark_pod("executor"))), [GATE])


@test
def pods_pass_a_silent_or_stopped_webhook_unless_drivers_fail_closed():
    site = Site(control_plane(), "gated")
    hook = Webhook(site)
    with server_for(site, hook) as server:
        with hook.registered():
            server.process.send_signal(signal.SIGSTOP)
            try:  # Spark gives a create ten seconds
                equal(gates(admitted(site, spark_pod(), query="?dryRun=All&timeout=9s")), [])
            finally:
                server.process.send_signal(signal.SIGCONT)
            equal(gates(admitted(site, spark_pod())), [GATE])
            server.stop()
            equal(gates(admitted(site, spark_pod())), [])
        server.start()
        wait_for("the configuration to go", lambda: not hook.is_reached())
        with hook.registered(failClosed=True):
            equal(gates(admitted(site, spark_pod())), [GATE])
            server.stop()
            contains(attempt(site, spark_pod())[1]["message"], "failed calling webhook")
            equal(gates(admitted(site, spark_pod("executor"))), [])


@test
def a_standby_serves_it_and_a_stopping_leader_hands_over_while_it_still_does():
    site = Site(control_plane(), "gated")
    first, second = Webhook(site, shutdown_delay="'1h'"), Webhook(site)
    with server_for(site, first) as leader, server_for(site, second) as standby:
        try:
            with second.registered():
                equal(gates(admitted(site, spark_pod())), [GATE])
                leader.wait_log("the API server reaches the webhook")
                assert "damper_webhook_reached" not in standby.metrics()
                leader.process.send_signal(signal.SIGTERM)
                standby.wait_log("this replica leads")
                assert first.patch(spark_pod(), namespace=site.namespace)
        finally:
            leader.kill()


@test
def the_leader_raises_an_alert_while_the_webhook_is_not_reached():
    site = Site(control_plane(), "gated")
    cluster = site.cluster
    quota = {"metadata": {"name": "none"}, "spec": {"hard": {"pods": "0"}}}
    hook = Webhook(site, probe_interval="'100ms'")
    with server_for(site, hook, SCRAPER) as server, prometheus_of(server) as ask:
        server.wait_log(f"a dry run in the namespace {site.namespace} did not reach the webhook")
        wait_for("the alert", lambda: "DamperWebhookNotReached" in raised_alerts(ask))
        cluster.create(f"/api/v1/namespaces/{site.namespace}/resourcequotas", quota)
        with hook.registered():
            server.wait_log("the API server reaches the webhook")
            wait_for("the alert's end", lambda: not raised_alerts(ask))
            equal(server.metrics()["damper_webhook_reached"], 1)
        equal(cluster.pods(site.namespace), [])
        equal(server.log().count("new pods may start without the gate"), 1)

        site.govern(False)
        wait_for("no verdict", lambda: "damper_webhook_reached" not in server.metrics())
        (rule,) = [r for r in ask("rules")["groups"][0]["rules"] if "WebhookOver" in r["name"]]
        assert ask("query", query=rule["query"].replace("> 0", "== 0"))["result"]


main()
