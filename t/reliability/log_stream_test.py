"""The decision log on standard output or a pipe, whether anybody reads it or not."""

import json
import os
import socket

from lib.server import Server
from lib.tap import contains, equal, main, test, wait_for

LARGE = {str(n): "x" * 4000 for n in range(50)}  # as labels, more than a pipe holds
HOSTILE = "a\u202eb\u2066\u200f\u2028\u009b\x7fé"


def logging_to(file):
    return f'decision_log = {{ file = "{file}", max_size = 100 }}'


class Redirected(Server):
    """Its standard output goes where bash's `>TARGET` sends it, apart from its log."""

    def __init__(self, file, target):
        super().__init__(logging_to(file))
        self.target = target

    def command(self):
        return [
            "bash",
            "-c",
            'exec "$@" >"$0"',
            self.target.format(self.folder),
            *super().command(),
        ]


def open_pipe(server):
    os.mkfifo(server.folder / "pipe")
    reader = os.open(server.folder / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    os.set_blocking(reader, True)
    return os.fdopen(reader)


def next_kinds(lines, count):
    return [json.loads(lines.readline())["kind"] for _ in range(count)]


@test
def standard_output_gets_whole_lines_under_either_name():
    for name in "-", "/dev/stdout":
        server = Redirected(name, "{}/pipe")
        with open_pipe(server) as pipe, server:
            server.register("a", labels=LARGE)
            equal(json.loads(pipe.readline())["labels"], LARGE)
            server.finish("a")
            equal(next_kinds(pipe, 2), ["admitted", "finished"])
            assert not list(server.folder.glob("**/decisions*")) + list(server.folder.glob("-*"))


@test
def standard_output_that_is_a_file_is_not_rotated():
    with Redirected("/dev/stdout", "{}/out") as server:
        out = server.folder / "out"
        for number in range(1, 4):
            server.put("/v1/facts/n", number)
            wait_for("the line", lambda n=number: out.read_text().count("\n") == n)
        equal(list(server.folder.glob("out*")), [out])


@test
def standard_output_may_be_a_socket_as_under_systemd():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        target = f"/dev/tcp/127.0.0.1/{listener.getsockname()[1]}"
        with Redirected("/dev/stdout", target) as server, listener.accept()[0] as journal:
            server.register("a")
            equal(next_kinds(journal.makefile(), 2), ["registered", "admitted"])


@test
def output_that_nobody_reads_holds_up_no_request_and_no_stop():
    server = Redirected("-", "{}/pipe")
    with open_pipe(server) as pipe, server:
        for number in range(5):
            server.register(f"a{number}", labels=LARGE)
        equal(server.hold("a0")["state"], "held")
        equal(next_kinds(pipe, 11), ["registered", "admitted"] * 5 + ["hold"])
        server.register("b", labels=LARGE)
        server.stop()


@test
def a_named_pipe_stays_open_and_outlasts_its_reader():
    server = Server(logging_to("pipe"))
    server.expect_error("decisions are not being logged.*pipe")
    with open_pipe(server) as pipe, server:
        for number in range(2):
            server.put("/v1/facts/n", number)
            line = wait_for("a line", pipe.readline) if number == 0 else pipe.readline()
            equal(json.loads(line)["value"], number)
        pipe.close()
        server.put("/v1/facts/n", 2)
        server.wait_metric("damper_decisions_unlogged_total", 1)
        with open(os.open(server.folder / "pipe", os.O_RDWR)) as again:
            server.put("/v1/facts/n", 3)
            equal(json.loads(again.readline())["value"], 3)


@test
def no_character_that_reorders_or_hides_text_reaches_either_log():
    with Server() as server:
        server.register("a")
        server.hold("a", reason=HOSTILE)
        server.stop()
        decisions = (server.state_dir / "decisions.jsonl").read_text()
        for log in server.log(), decisions:
            contains(log, "a\\u202eb\\u2066\\u200f\\u2028\\u009b\\u007fé")
        equal(json.loads(decisions.splitlines()[2])["reason"], HOSTILE)


main()
