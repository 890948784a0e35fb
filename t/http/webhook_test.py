"""The admission webhook, called directly. Its server has no cluster, and so is never ready."""

import contextlib
import json
import signal
import socket
import ssl
import time

from lib.certificate import make_certificate
from lib.kubeconfig import kubeconfig_text
from lib.server import Server
from lib.tap import contains, equal, free_port, main, test, wait_for
from lib.webhook import GATE, UID, Endpoint, patch_of, review, spark_pod

ADD_GATE = {"op": "add", "path": "/spec/schedulingGates", "value": [{"name": GATE}]}
EXECUTOR = spark_pod("executor")
SECRET = "hunter2"
ODD = """return { pod = function(pod)
  local odd = pod.metadata.labels.odd
  if odd == "fails" then error("no: " .. pod.spec.containers[1].env[2].value) end
  while odd == "spins" do end
end }"""


def config(allocator):
    return f"""log = {{ level = "debug" }},
        kubernetes = {{ kubeconfig = "kubeconfig", namespace = "damper",
                        namespaces = {{ "team", "noisy", "damper" }} }},
        allocators = {{ gated = {{ workloads = {{ "./odd.lua", "spark" }}, {allocator} }} }},"""


def server_for(hook, allocator=None):
    kubeconfig = kubeconfig_text(f"https://127.0.0.1:{free_port()}", {"token": "none"})
    files = hook.files | {"kubeconfig": kubeconfig, "odd.lua": ODD}
    return Server(config(hook.config if allocator is None else allocator), files)


@contextlib.contextmanager
def serving(hook, allocator=None):
    server = server_for(hook, allocator)
    with contextlib.ExitStack() as stack:
        stack.push(server)
        server.start(until="/healthz")
        yield server


def with_spec(pod, **spec):
    return pod | {"spec": pod["spec"] | spec}


def odd_pod(how):
    pod = spark_pod(env=[{"name": "PASSWORD", "value": SECRET}])
    pod["metadata"]["labels"]["odd"] = how
    return pod


def reviews(server, outcome):
    return server.metrics()[f'damper_webhook_reviews_total{{outcome="{outcome}"}}']


def listens(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@test
def only_a_claimed_pod_in_a_watched_namespace_is_gated():
    hook = Endpoint()
    with serving(hook) as server:
        equal(server.request("GET", "/readyz").status, 503)
        equal(hook.patch(EXECUTOR), [ADD_GATE])
        equal(hook.patch(EXECUTOR, dryRun=True), [ADD_GATE])
        equal(hook.patch(EXECUTOR | {"metadata": {"name": "plain"}}), [])
        for other in [
            {"namespace": "unwatched"},
            {"namespace": "damper"},
            {"operation": "UPDATE"},
            {"kind": {"group": "example.com", "kind": "Pod"}},
        ]:
            equal(hook.patch(EXECUTOR, **other), [])
        equal([reviews(server, "gated"), reviews(server, "passed")], [2, 5])
        hook.refused(404, "GET", "/v1/apps", saying="admission webhook")


@test
def a_pod_that_looks_like_dampers_own_waits_behind_one_gate_or_the_other():
    hook = Endpoint()
    waiting = {"schedulingGates": [{"name": "damper.dev/executor-id"}]}
    marked = spark_pod("executor")
    marked["metadata"]["labels"] |= {"damper.dev/instance": "x", "damper.dev/allocator": "direct"}
    marked["metadata"]["annotations"] = {"damper.dev/probe": "true"}
    marked["metadata"]["ownerReferences"] = [{"kind": "ReplicaSet", "name": "x", "uid": "x"}]
    with serving(hook):
        for creator in ({"username": "ann"}, {"username": ""}, {}):
            equal(hook.patch(marked, userInfo=creator), [ADD_GATE])
        equal(hook.patch(with_spec(marked, **waiting)), [])
        (operation,) = hook.patch(with_spec(EXECUTOR, **waiting))
        equal(operation["value"], {"name": GATE})


@test
def a_gate_is_taken_back_when_a_later_webhook_has_chosen_the_node():
    hook = Endpoint()
    with serving(hook):
        pod = with_spec(EXECUTOR, schedulingGates=[{"name": GATE}], nodeName="a")
        equal(hook.patch(pod), [{"op": "remove", "path": "/spec/schedulingGates/0"}])


@test
def odd_reviews_are_allowed_and_leave_nothing_in_the_log():
    hook = Endpoint()
    with serving(hook) as server:
        for body in (b"", b"[]", b'{"request": 1}', b'{"request": {"uid": 1}}', b"{" * 100_000):
            equal(patch_of(hook.ask(body), uid=""), [])
        for pod in (None, [], "pod", {}, {"spec": 1}):
            equal(hook.patch(pod), [])

        def with_field(text):
            body = json.dumps(review(EXECUTOR | {"status": "FIELD"})).encode()
            return patch_of(hook.ask(body.replace(b'"FIELD"', text)))

        for refused_by_jansson in (b"9" * 30, b'{"\\u0000": 1}', b"[" * 3000 + b"]" * 3000):
            equal(with_field(refused_by_jansson), [ADD_GATE])
        for no_json in (b'"\xff"', SECRET.encode()):
            equal(with_field(no_json), [])
        equal(reviews(server, "unreadable"), 12)
        equal(with_field(b'"' + b"x" * 3_000_000 + b'"'), [ADD_GATE])

        for how in ("fails", "spins"):
            equal(hook.patch(odd_pod(how)), [ADD_GATE])
        equal(reviews(server, "adapter_failed"), 2)
        equal(patch_of(hook.ask(review(EXECUTOR, uid='"\n')), uid='"\n'), [ADD_GATE])
    assert SECRET not in server.log() and UID not in server.log(), server.log()


@test
def a_flood_waits_behind_other_namespaces_and_passes_when_its_time_is_up():
    hook = Endpoint()
    with serving(hook) as server:
        flood = [hook.connect() for _ in range(150)]
        for connection in flood:  # one that has sent nothing yet is soon closed
            connection.request("POST", "/mutate", json.dumps(review(EXECUTOR)))
            connection.getresponse().read()
        body = json.dumps(review(odd_pod("spins"), namespace="noisy"))
        with paused(server):
            for connection in flood:
                connection.request("POST", "/mutate", body)
        equal(hook.patch(EXECUTOR), [ADD_GATE])
        assert reviews(server, "adapter_failed") < len(flood), "it was served after the flood"
        with paused(server):
            time.sleep(1.1)  # longer than a review may wait
        patches = [patch_of(hook.receive(connection)) for connection in flood]
        equal(patches.count([]), reviews(server, "overloaded"))
        equal(patches.count([ADD_GATE]), reviews(server, "adapter_failed"))
        assert [] in patches
        equal(hook.patch(EXECUTOR, namespace="noisy"), [ADD_GATE])


@contextlib.contextmanager
def paused(server):
    server.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        server.process.send_signal(signal.SIGCONT)


@test
def a_renewed_certificate_is_taken_once_it_is_whole():
    hook, renewed = Endpoint(), make_certificate()
    with serving(hook) as server:
        server.write("webhook.crt", renewed.cert)
        server.wait_log("the webhook keeps its certificate: cannot use")
        equal(hook.patch(EXECUTOR), [ADD_GATE])
        server.write("webhook.key", renewed.key)
        hook.tls = renewed.trust

        def is_served():
            with contextlib.suppress(ssl.SSLError):
                return hook.patch(EXECUTOR)

        wait_for("the new certificate", is_served)


@test
def a_reload_brings_moves_and_ends_it():
    hook = Endpoint()
    moved = free_port()
    with serving(hook, allocator="") as server:
        assert not listens(hook.port)
        server.configure(config(hook.config))
        wait_for("the webhook", lambda: listens(hook.port))
        server.edit_config(f"port = {hook.port}", f"port = {moved}")
        wait_for("the move", lambda: listens(moved) and not listens(hook.port))
        hook.port = moved
        equal(hook.patch(EXECUTOR), [ADD_GATE])
        server.configure(config(""))
        wait_for("its end", lambda: not listens(moved))
        assert "webhook" not in server.get("/metrics")


@test
def it_serves_on_after_the_rest_has_stopped():
    hook = Endpoint(shutdown_delay="'1h'")
    with serving(hook) as server:
        server.process.send_signal(signal.SIGTERM)
        try:
            wait_for("the API to close", lambda: not listens(server.port))
            answer = hook.ask(review(EXECUTOR))
            equal([patch_of(answer), answer.headers["Connection"]], [[ADD_GATE], "close"])
        finally:
            server.kill()


@test
def the_server_exits_cleanly_once_the_shutdown_delay_is_over():
    with serving(Endpoint(shutdown_delay="'50ms'")) as server:
        server.process.send_signal(signal.SIGTERM)
        equal(server.wait(), 0)


@test
def a_start_names_what_is_wrong_with_the_port_or_the_certificate():
    def refusal(hook):
        with contextlib.ExitStack() as stack:
            return stack.push(server_for(hook)).fails_to_start()

    contains(refusal(Endpoint(key_file="'missing.key'")), "missing.key as the TLS key")
    contains(refusal(Endpoint(port=70000)), "from 1 to 65535")
    hook = Endpoint()
    with socket.create_server(("127.0.0.1", hook.port)):
        contains(refusal(hook), "address already in use; give it another `port`")


main()
