"""Durability: kills, failing and stalled commits, stores that cannot be trusted, and backups."""

import itertools
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.client import HTTPException

from support import TENANTS, Server, events, has, only_sqlite

from lib.cli import Shell
from lib.server import LONG_POLLS, PROFILE, Client, counts
from lib.tap import DAMPER, contains, equal, free_port, main, test, wait_for

POLICY = """
return {
  rank = function() return { priority = 7, weight = 2.5 } end,
  scale = function() return { cap = 6, floor = 1, reason = "why not" } end,
}
"""
DEMAND = {"source": "inferred", "executors": {"0": 9}}


def everything(server):
    apps = server.apps()
    executors = [server.executors(app["id"]) for app in apps]
    return apps, executors, server.get("/v1/facts"), server.get("/v1/queues")


def fill(server):
    hub = server.as_("hub")
    profiles = {"z": PROFILE | {"min": 1, "max": 9, "max_memory": "2Gi"}, "0": PROFILE}
    hub.register("a", queue="ml.research", user="zoë", labels={"k": "é\n"}, profiles=profiles)
    hub.demand("a", {"0": 3, "z": 0}, seq=5, active_jobs=0)
    hub.report("a", [1, 2, 3], profile="0", host="n1", addresses={"gpu": ["0", "1"]})
    hub.release("a", [2])
    server.put("/v1/apps/a/override", {"executors": {"0": 1}})
    server.register("held", queue="etl")
    server.hold("held", reason="later", force=True)
    server.register("done", queue="etl")
    server.finish("done")
    server.put("/v1/facts/price?ttl=1h", {"usd": [0.25, None]})
    server.put("/v1/facts/gone", 1)
    server.delete("/v1/facts/gone")
    return everything(server)


@test
def everything_reads_the_same_after_a_kill():
    with Server(TENANTS + 'policies = { "./p.lua" }', {"p.lua": POLICY}) as server:
        before = fill(server)
        server.restart(kill=True)
        equal(everything(server), before)
        equal(counts(server.demand("a", 8, seq=5))["inferred"], 3)
        equal(server.metrics()["damper_commits_total"], 0)


CAP_BY_FACT = {  # the reason is stored with each profile, so the log fills sooner
    "p.lua": """return { scale = function(_, _, ctx)
        return { cap = ctx.facts.cap, reason = ("long "):rep(40) } end }"""
}


def logged_rows(server):
    with server.database() as store:
        return store.execute("SELECT count(*) FROM app_log").fetchone()[0]


@test
def states_that_went_to_the_log_read_the_same_before_and_after_its_merge():
    config = 'policies = { "./p.lua" }, ended_retention = "1ms"'
    wide = {str(number): PROFILE for number in range(64)}

    def survives_a_kill():
        before = everything(server)
        server.restart(kill=True)
        equal(everything(server), before)

    with Server(config, CAP_BY_FACT) as server:
        only_sqlite()
        for number in range(10):
            server.register(f"wide{number}", profiles=wide)
        for app in ["grows", "returns", "leaves"]:
            server.register(app)
        equal(logged_rows(server), 0)
        server.put("/v1/facts/cap", 1)  # this changes all apps in one commit
        assert logged_rows(server) >= 13
        survives_a_kill()

        # What is written past the log must win over the app's earlier rows in it.
        server.register("grows", profiles={"0": PROFILE, "1": PROFILE})
        for app in ["returns", "leaves"]:
            server.finish(app)
        wait_for("two apps to be forgotten", lambda: len(server.apps()) == 11)
        server.register("returns")
        survives_a_kill()

        sizes = []
        while sizes == sorted(sizes):
            assert len(sizes) < 200, "the log is never merged"
            for number in range(10):
                server.demand(f"wide{number}", len(sizes) + 1)
            sizes.append(logged_rows(server))
        survives_a_kill()


@test
def damage_to_the_log_is_found():
    with Server('policies = { "./p.lua" }', CAP_BY_FACT) as server:
        only_sqlite()
        for number in range(10):
            server.register(f"a{number}")
        server.put("/v1/facts/cap", 7)
        server.stop()
        with server.database() as store:
            store.execute("UPDATE app_log SET record = NULL WHERE app = 'a3'")
        contains(server.fails_to_start(), "a row of a3 in the table app_log fails its checksum")


@test
def no_answered_write_is_lost_to_a_kill_under_load():
    with Server() as server:
        client, answered = Client(server.port, server.token), {}

        def drive(app):
            with suppress(OSError, HTTPException):
                for number in itertools.count(1):
                    answered[app] = counts(client.demand(app, number))["inferred"]

        for app in "abcd":
            server.register(app)
        with ThreadPoolExecutor(4) as pool:
            drivers = [pool.submit(drive, app) for app in "abcd"]
            wait_for("some writes", lambda: len(answered) == 4 and min(answered.values()) > 10)
            server.kill()
        equal([driver.result() for driver in drivers], [None] * 4)
        server.start()
        for app, number in answered.items():
            contains([number, number + 1], counts(server.app(app))["inferred"])


@test
def a_failed_commit_answers_503_and_leaves_no_trace():
    with Server(LONG_POLLS + "capacity = { cpu = 10 }") as server, server.database() as store:
        server.expect_error("the store failed.*disk on fire")
        server.register("a")
        before = server.demand("a", 2)
        poll = server.send("GET", f"/v1/apps/a?after={before['version']}&wait=5m")
        server.wait_metric("damper_long_polls", 1)
        store.execute(
            "CREATE TRIGGER fault BEFORE INSERT ON apps"
            " BEGIN SELECT raise(ABORT, 'disk on fire'); END"
        )
        server.refused(503, "PUT", "/v1/apps/a/demand", DEMAND, "not stored")
        server.refused(503, "PUT", "/v1/apps/b", {"profiles": {"0": PROFILE}}, "disk on fire")
        equal(server.apps(), [before])
        equal(server.metrics()["damper_store_errors_total"], 2)
        store.execute("DROP TRIGGER fault")
        after = server.demand("a", 3)
        equal(server.receive(poll).body, after)
        equal([e["to"] for _, e in events(server) if e["kind"] == "demand"], [2, 3])
        equal(store.execute("SELECT app FROM registrations").fetchall(), [("a",)])


@test
def a_registration_is_not_written_again_with_each_change():
    with Server() as server, server.database() as store:
        server.register("a")
        store.execute(
            "CREATE TRIGGER fault BEFORE INSERT ON registrations"
            " BEGIN SELECT raise(ABORT, 'written again'); END"
        )
        server.register("a")
        server.demand("a", 2)
        server.report("a", [1])
        server.finish("a")


@test
def a_store_that_breaks_makes_the_server_unready_until_it_mends():
    with Server() as server, server.database() as store:
        server.expect_error("the store failed")
        before = server.register("a")
        store.execute("ALTER TABLE apps RENAME TO elsewhere")
        server.refused(503, "PUT", "/v1/apps/a/demand", DEMAND)
        server.refused(503, "GET", "/v1/apps/a", saying="the store is failing")
        server.refused(503, "GET", "/readyz")
        server.get("/healthz")
        equal(server.metrics()["damper_ready"], 0)
        store.execute("ALTER TABLE elsewhere RENAME TO apps")
        wait_for("readiness", lambda: server.request("GET", "/readyz").status == 200)
        equal(server.app("a"), before)


@test
def requests_wait_for_a_slow_commit_share_the_next_and_are_bounded():
    with Server("max_pending_requests = 4") as server, server.database() as store:
        for app in "abcde":
            server.register(app)
        commits = server.metrics()["damper_commits_total"]
        store.execute("BEGIN IMMEDIATE")
        waiting = []
        for app in "abcde":
            waiting.append(server.send("PUT", f"/v1/apps/{app}/demand", DEMAND))
            server.get("/healthz")  # by now the server has taken the write
        server.refused(429, "GET", "/v1/apps/a", saying="try again")
        equal([event for _, event in events(server) if event["kind"] == "demand"], [])
        store.execute("ROLLBACK")
        equal([server.receive(connection).status for connection in waiting], [200] * 5)
        equal(server.metrics()["damper_commits_total"], commits + 2)


@test
def a_stop_finishes_the_writes_that_it_has_taken():
    with Server() as server, server.database() as store:
        server.register("a")
        store.execute("BEGIN IMMEDIATE")
        write = server.send("PUT", "/v1/apps/a/demand", DEMAND)
        server.get("/healthz")
        server.process.terminate()
        server.wait_log("stopping")
        store.execute("ROLLBACK")
        equal(server.receive(write).status, 200)
        equal(server.wait(), 0)
        server.start()
        has(counts(server.app("a")), inferred=9)


@test
def with_no_config_it_shares_this_machine_from_the_default_state_dir():
    only_sqlite()
    server = Server()
    server.env = {"XDG_STATE_HOME": str(server.folder)}
    server.token_file = server.folder / "damper/admin.token"
    server.command = lambda: [DAMPER, "serve", "--listen", f"127.0.0.1:{server.port}"]
    with server:
        server.register("a", profiles={"0": {"resources": {"cpu": 1}}})
        cores = server.get("/v1/queues")["queues"][0]["max"]["cpu"]
        assert 1 <= counts(server.demand("a", 9999))["granted"] == int(cores) <= os.cpu_count()
        server.reload()


@test
def a_second_server_refuses_the_same_state_dir_or_port():
    with Server() as server, Server() as other:
        other.stop()
        other.port = server.port
        contains(other.fails_to_start(), str(server.port))
        other.port, other.state_dir = free_port(), server.state_dir
        contains(other.fails_to_start(), f"another server (process {server.process.pid})")
        server.register("a")


@test
def a_store_that_cannot_be_trusted_is_refused_and_left_alone():
    with Server() as server:
        only_sqlite()
        server.register("a")
        server.stop()
        path = server.state_dir / "damper.db"
        equal(path.stat().st_mode & 0o777, 0o600)
        sound = path.read_bytes()

        def refuses(saying):
            before = path.read_bytes()
            contains(server.fails_to_start(), saying)
            equal(path.read_bytes() == before, True)
            path.write_bytes(sound)

        for sql, saying in {
            "PRAGMA user_version = 99": "has format 99",
            "PRAGMA application_id = 1": "not Damper's",
            "UPDATE apps SET record = '{'": "the record of a is not JSON",
            """UPDATE apps SET record = '{"phase": "odd"}'""": "app a: state.phase",
            "DELETE FROM registrations": "is damaged",
        }.items():
            with server.database() as store:
                store.execute(sql)
            refuses(saying)
        for damaged in [b"not a database" * 99, sound[:8192], sound[:8192] + b"\xff" * 9999]:
            path.write_bytes(damaged)
            refuses("restore a backup")


def backup(state_dir, copy, status=0):
    """What it says on standard error."""
    return Shell().run("backup", "--state-dir", state_dir, copy, status=status).err


@test
def a_backup_of_a_running_server_restores():
    with Server(TENANTS) as server:
        only_sqlite()
        before = fill(server)
        copy = server.folder / "copy's.db"
        backup(server.state_dir, copy)
        equal(copy.stat().st_mode & 0o777, 0o600)
        contains(backup(server.state_dir, copy, status=1), "exists already")
        contains(backup(server.folder, f"{copy}2", status=1), "cannot read")
        contains(backup(server.state_dir, copy / "x", status=1), "cannot write")
        server.finish("a")
        server.register("later", queue="etl")
        server.kill()
        server.restore(copy)
        equal(everything(server), before)


@test
def a_backup_removes_what_a_killed_one_left():
    with Server() as server:
        only_sqlite()
        for number in range(20):
            server.put(f"/v1/facts/f{number}", "x" * 60000)
        folder = server.folder / "backups"
        folder.mkdir()

        # SIGXFSZ ends it when its draft has reached that size.
        command = [DAMPER, "backup", "--state-dir", server.state_dir, folder / "monday.db"]
        killed = subprocess.run(["prlimit", "--fsize=100000", "--core=0", *command], timeout=60)
        equal(killed.returncode, -signal.SIGXFSZ)
        assert list(folder.glob("*.partial"))

        names = ["friday.db", "thursday.db", "tuesday.db"]
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda name: backup(server.state_dir, folder / name), names))
        equal(sorted(file.name for file in folder.iterdir()), names)


main()
