"""Allocators with names of their own, and the one that a registration gets by default."""

from support import Server as ExternalServer
from support import has

from lib.server import PROFILE, counts
from lib.tap import equal, main, test

PAIR = "east = { type = 'external' }, west = { type = 'external' }"
SCOPED = """
capacity = { cpu = 10 },
queues = { default = {}, eastern = { allocators = { 'east' } } },
viewers = { oncall = { token_file = 'oncall.token' } },
tenants = {
  data = { token_file = 'data.token', queues = { '*' }, allocators = { 'west' } },
  hub = { token_file = 'hub.token', queues = { '*' }, allocators = { '*' } },
},
"""


class Server(ExternalServer):
    def __init__(self, allocators, config="capacity = { cpu = 10 }"):
        self.allocators = allocators
        super().__init__(config)

    def config_text(self, config):
        return super(ExternalServer, self).config_text(
            f"allocators = {{ {self.allocators} }}, {config}"
        )


def app(**fields):
    return {"profiles": {"0": PROFILE}} | fields


@test
def two_of_one_type_share_the_ledger_also_after_a_restart():
    with Server(PAIR) as server:
        has(server.register("a", allocator="east"), allocator="east")
        has(server.register("b", allocator="west"), allocator="west")
        equal(counts(server.demand("a", 4))["granted"], 4)
        server.report("a", range(4))
        equal(counts(server.demand("b", 20))["granted"], 6)
        server.report("b", range(6))
        server.restart(kill=True)
        equal(server.get("/v1/queues")["queues"][0]["used"]["cpu"], 10)
        equal([found["allocator"] for found in server.apps()], ["east", "west"])
        server.refused(409, "PUT", "/v1/apps/b", app(allocator="east"), "a different allocator")
        server.refused(422, "PUT", "/v1/apps/c", app(allocator="external"), "has east, west")
        server.demand("a", 0)
        server.release("a", range(4))
        server.wait_app("b", granted=10)


@test
def queues_and_tenants_list_them_by_name():
    with Server(PAIR, SCOPED) as server:
        data = server.as_("data")
        data.refused(403, "PUT", "/v1/apps/a", app(allocator="east"), "may not use allocator east")
        has(data.register("a", allocator="west", queue="default"), state="running")
        western = app(allocator="west", queue="eastern")
        server.refused(403, "PUT", "/v1/apps/b", western, "does not take allocator west")
        has(server.register("b", allocator="east", queue="eastern"), state="running")

        both = {"east": "external", "west": "external"}
        callers = [server, server.as_("hub"), data, server.as_("oncall")]
        found = [caller.get("/v1/whoami")["allocators"] for caller in callers]
        equal(found, [both, both, {"west": "external"}, {}])

        server.edit_config("{ 'west' }", "{ 'east' }")
        server.reload()
        equal(data.get("/v1/whoami")["allocators"], {"east": "external"})
        has(data.register("c", allocator="east", queue="eastern"), state="running")


@test
def a_reload_may_change_options_but_neither_a_name_nor_a_type():
    local = ", here = { type = 'process' }"
    with Server(PAIR + local) as server:
        server.expect_error("the reload failed")
        for allocators, saying in {
            PAIR.replace("west", "north") + local: "removing allocator west needs a restart",
            PAIR + local + ", external = {}": "adding allocator external needs a restart",
            PAIR + ", here = { type = 'external' }": "changing allocators.here needs a restart",
        }.items():
            server.allocators = allocators
            server.configure("")
            server.refused(422, "POST", "/v1/reload", saying=saying)
        server.allocators = PAIR + ", here = { type = 'process', env = { A = 'b' } }"
        server.configure("")
        has(server.reload()["reload"], error=None)
        equal(server.get("/v1/whoami")["allocators"]["here"], "process")


@test
def the_default_is_the_only_one_or_the_one_that_launches_nothing():
    for allocators, default in {
        "east = { type = 'external' }": "east",
        "process = {}, external = {}": "external",
        "process = {}, west = { type = 'external' }": "west",
        PAIR + ", external = {}": "external",
    }.items():
        with Server(allocators) as server:
            has(server.put("/v1/apps/a", app()), allocator=default)
    with Server(PAIR) as server:
        server.refused(422, "PUT", "/v1/apps/a", app(), "no default, so name one of east, west")


main()
