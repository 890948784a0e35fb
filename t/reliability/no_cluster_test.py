"""A server with a gated allocator whose API server is out of reach."""

from lib.kubeconfig import kubeconfig_text
from lib.server import Server, counts
from lib.tap import equal, free_port, main, test

CONFIG = """kubernetes = { kubeconfig = "kubeconfig", namespace = "damper" },
    allocators = { gated = {}, external = {} },"""


def server_without_cluster():
    kubeconfig = kubeconfig_text(f"https://127.0.0.1:{free_port()}", {"token": "none"})
    return Server(CONFIG, {"kubeconfig": kubeconfig})


@test
def it_becomes_ready_and_serves_its_other_allocators():
    with server_without_cluster() as server:
        server.register("a")
        equal(counts(server.demand("a", 2))["granted"], 2)


@test
def what_it_stores_for_the_gate_is_none_of_the_operators_facts():
    with server_without_cluster() as server:
        server.put("/v1/facts/price", 1)
        equal([fact["name"] for fact in server.get("/v1/facts")["facts"]], ["price"])
        own = "/v1/facts/damper%2Fgated"
        server.refused(404, "GET", own)
        server.refused(404, "DELETE", own)
        server.refused(400, "PUT", own, 1)


main()
