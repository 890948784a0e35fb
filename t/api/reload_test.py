"""Hot reload: each way to ask for one, and that it is all or nothing."""

import signal

from support import Server, has

from lib.server import counts
from lib.tap import contains, equal, main, test, wait_for

CONFIG = 'capacity = { cpu = 10 }, policies = { "./rules/cap.lua" },'


def cap(number):
    return f"return {{ scale = function() return {{ cap = {number} }} end }}\n"


class Capped(Server):
    def __init__(self):
        super().__init__(CONFIG, {"rules/cap.lua": cap(2)})

    def __enter__(self):
        super().__enter__()
        self.register("a")
        equal(counts(self.demand("a", 50))["granted"], 2)
        return self


@test
def the_route_a_signal_and_an_edit_each_reload():
    with Capped() as server:
        server.write("rules/cap.lua", cap(3))
        has(server.reload()["reload"], error=None)
        server.wait_app("a", granted=3)
        name = 'damper_reloads_total{result="ok"}'
        reloads = server.metrics()[name]
        server.process.send_signal(signal.SIGHUP)
        wait_for("another reload", lambda: server.metrics()[name] > reloads)
        (server.folder / "rules/cap.lua").write_text(cap(40))
        server.wait_app("a", granted=10)
        server.edit_config("cpu = 10", "cpu = 20")
        server.wait_app("a", granted=20)


@test
def a_swapped_symlink_reloads():
    server = Server(CONFIG, {"one/cap.lua": cap(2), "two/cap.lua": cap(5)})
    (server.folder / "rules").symlink_to("one")
    with server:
        server.register("a")
        equal(counts(server.demand("a", 50))["granted"], 2)
        (server.folder / "next").symlink_to("two")
        (server.folder / "next").replace(server.folder / "rules")
        server.wait_app("a", granted=5)


@test
def a_half_written_file_leaves_the_last_good_set_and_shows_everywhere():
    with Capped() as server:
        server.expect_error("the reload failed.*cap.lua:1")
        loaded = server.get("/v1/policies")["reload"]["loaded"]
        server.write("rules/cap.lua", cap(3)[:30])
        server.wait_log("the reload failed")
        reload = server.get("/v1/policies")["reload"]
        contains(reload["error"], "cap.lua:1")
        equal(reload["loaded"], loaded)
        equal(server.metrics()["damper_last_reload_ok"], 0)
        server.edit_config("cpu = 10", "cpu = 1")
        server.refused(422, "POST", "/v1/reload", saying="cap.lua:1")
        has(counts(server.demand("a", 49)), cap=2, granted=2)
        server.write("rules/cap.lua", cap(3))
        server.wait_app("a", cap=3, granted=1)
        equal(server.metrics()["damper_last_reload_ok"], 1)


@test
def a_policy_that_was_missing_is_loaded_once_it_is_there():
    with Capped() as server:
        server.expect_error("the reload failed.*new.lua")
        server.configure('policies = { "./new.lua" }, capacity = { cpu = 10 }')
        server.refused(422, "POST", "/v1/reload", saying="new.lua")
        server.write("new.lua", cap(7))
        server.wait_app("a", granted=7)


@test
def what_cannot_change_is_refused_with_the_reason():
    with Capped() as server:
        server.expect_error("the reload failed")
        server.write("rules/cap.lua", cap(2))
        for config, saying in {
            "queues = { other = {} }": "queue default still has apps",
            "max_pending_requests = 0": "must be above 0",
            "wieght = 1": "damper.lua:1",
            "allocators = { external = {}, process = {} }": "process needs a restart",
        }.items():
            server.configure(CONFIG + config)
            server.refused(422, "POST", "/v1/reload", saying=saying)
        has(server.register("b"), queue="default", state="running")


@test
def policies_show_their_calls_and_errors_across_a_reload():
    with Capped() as server:
        server.expect_error("oops")
        (before,) = server.get("/v1/policies")["policies"]
        has(before, name="cap", hooks=["scale"], errors=0, last_error=None)
        server.write("rules/cap.lua", 'return {\n  scale = function() error("oops") end }')
        server.force_reload()
        wait_for("an error", lambda: server.get("/v1/policies")["policies"][0]["errors"])
        (after,) = server.get("/v1/policies")["policies"]
        contains(after["last_error"], "cap.lua:2: oops")
        assert after["calls"] > before["calls"] > 0 and after["seconds"] > 0, after
        contains(server.get("/v1/apps/a/explain")["policies"][0]["error"], "oops")
        equal(counts(server.app("a"))["granted"], 2)


@test
def a_bad_config_stops_the_start_with_its_line():
    with Capped() as server:
        server.stop()
        server.write("rules/cap.lua", "return {\n scael = function() end }")
        contains(server.fails_to_start(), "cap.lua:2")


main()
