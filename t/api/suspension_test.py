"""When something has gone from the config between two starts, the server starts, and only the apps
concerned are suspended."""

from support import Server, events, has

from lib.cli import Shell
from lib.server import FEATURES, PROFILE, counts
from lib.tap import contains, equal, main, test

ALLOCATOR = 'spare = { type = "external" },'
QUEUE = "research = {},"
TENANT = 'hub = { token_file = "hub.token", queues = { "*" }, allocators = { "*" } },'
CONFIG = f"""capacity = {{ cpu = 10 }},
    allocators = {{ external = {{}}, {ALLOCATOR} }},
    queues = {{ etl = {{}}, ml = {{ queues = {{ {QUEUE} serving = {{}} }} }} }},
    tenants = {{
      data = {{ token_file = "data.token", queues = {{ "*" }}, allocators = {{ "*" }} }}, {TENANT}
    }}"""


def check_gone(part, named, status):
    """`status` answers the driver that registers its suspended app again."""
    with Server(CONFIG) as server:
        data, hub = server.as_("data"), server.as_("hub")
        data.register("good", queue="etl")
        for app in ["a", "b"]:
            hub.register(app, queue="ml.research", allocator="spare")
            hub.demand(app, 2)
            hub.report(app, [1, 2])
        server.stop()
        server.edit_config(part, "")
        server.start()

        app = server.app("a")
        has(app, state="suspended")
        contains(app["reason"], named)
        contains([event["kind"] for _, event in events(server)], "suspended")
        has(server.metrics(), **{'damper_apps{state="suspended"}': 2})
        has(server.metrics(), **{'damper_queue_withheld{resource="cpu",queue="ml"}': 4})
        contains(Shell(server)("apps"), "suspended")
        has(counts(server.demand("a", 5)), running=2, granted=2)
        again = {"allocator": "spare", "queue": "ml.research", "features": FEATURES}
        equal(hub.request("PUT", "/v1/apps/a", again | {"profiles": {"0": PROFILE}}).status, status)
        has(server.app("a"), state="suspended")

        equal(counts(data.demand("good", 10))["granted"], 6)
        contains(Shell(server)("finish", "b", "--force"), "finished")
        server.wait_app("good", state="running", granted=8)

        server.stop()
        server.configure(CONFIG)
        server.start()
        has(server.app("a"), state="running", queue="ml.research")


@test
def a_queue_that_has_gone_suspends_only_its_apps():
    check_gone(QUEUE, "ml.research", 200)


@test
def a_tenant_that_has_gone_suspends_only_its_apps():
    check_gone(TENANT, "hub", 401)


@test
def an_allocator_that_has_gone_suspends_only_its_apps():
    check_gone(ALLOCATOR, "spare", 422)


@test
def an_allocator_that_cannot_be_made_suspends_its_apps_until_a_reload_makes_it():
    config = "capacity = {{ cpu = 10 }}, allocators = {{ external = {{}}, spare = {{ {} }} }}"
    with Server(config.format('type = "external"')) as server:
        server.expect_error("max_commands must be.*its apps are suspended until")
        server.register("a", allocator="spare")
        server.stop()
        server.configure(config.format('type = "pbs", max_commands = 0'))
        server.start()
        has(server.app("a"), state="suspended")
        contains(server.app("a")["reason"], "allocator spare could not start")
        server.register("good")
        equal(counts(server.demand("good", 10))["granted"], 10)
        server.write("qselect", "#!/bin/sh\n")  # a PBS that has no jobs
        (server.folder / "qselect").chmod(0o755)
        server.configure(config.format('type = "pbs", bin_dir = "."'))
        server.reload()
        server.wait_app("a", state="running", timeout=20)


main()
