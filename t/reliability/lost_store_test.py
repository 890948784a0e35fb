"""A SQLite store that is gone or has a changed digit is refused, and each way out works."""

import shutil
import sqlite3
from contextlib import closing

from support import STORES

from lib.cli import Shell
from lib.executors import Site
from lib.server import Server
from lib.tap import contains, equal, main, test


def delete(server, *patterns):
    for pattern in patterns:
        for file in list(server.state_dir.glob(pattern)):
            file.unlink()


@test
def a_lost_store_ends_no_executor_until_the_operator_chooses():
    with Site("process") as site:
        (executor,) = site.run("a", 1)
        site.put("/v1/facts/freeze", True)
        path, copy = site.state_dir / "damper.db", site.folder / "copy.db"
        Shell()("backup", "--state-dir", site.state_dir, copy)
        contains(Shell().fails(1, "new-store", "--state-dir", site.state_dir), "another server")
        site.kill()
        contains(Shell().fails(1, "new-store", "--state-dir", site.state_dir), "move it away first")

        log = (site.state_dir / "damper.db-wal").read_bytes()
        path.write_bytes(b"")
        contains(site.fails_to_start(), "missing or empty")
        equal((site.state_dir / "damper.db-wal").read_bytes() == log, True)
        contains(
            Shell().fails(1, "backup", "--state-dir", site.state_dir, f"{copy}2"), "was emptied"
        )

        # Each sign is enough without those before it.
        for gone, sign in [
            ("damper.db", '"instance"'),
            ("instance", '"damper.db-wal"'),
            ("damper.db-*", '"decisions.jsonl"'),
            ("decisions.jsonl", "executors/a.1"),
        ]:
            delete(site, gone)
            message = site.fails_to_start()
            contains(message, sign)
            contains(message, "restore a backup")
        assert executor.is_running() and not path.exists()

        shutil.copy(copy, path)
        site.start()
        site.wait_app("a", running=1)
        equal([site.get("/v1/facts/freeze")["value"], executor.is_running()], [True, True])

        site.put("/v1/facts/in-the-log", True)
        site.kill()
        instance = (site.state_dir / "instance").read_text()
        path.unlink()
        site.take_the_way_out()
        equal([site.apps(), site.get("/v1/facts")["facts"]], [[], []])
        equal((site.state_dir / "instance").read_text(), instance)
        executor.wait_gone()


@test
def a_running_server_does_not_replace_a_store_that_is_gone():
    with Server() as server, closing(sqlite3.connect(server.state_dir / "damper.db")) as store:
        server.expect_error("the store failed")
        server.register("a")
        store.execute("ALTER TABLE facts RENAME TO elsewhere")
        delete(server, "damper.db*", "instance", "decisions.jsonl")
        server.refused(503, "PUT", "/v1/facts/f", 1)
        server.wait_log("missing or empty")
        equal(server.request("GET", "/readyz").status, 503)
        assert not (server.state_dir / "damper.db").exists()


@test
def a_first_start_that_failed_is_no_sign_of_a_store():
    server = Server(files={"var/damper.db.new": "cut short", "var/admin.token": "chosen"})
    with Server() as other:
        port, server.port = server.port, other.port
        contains(server.fails_to_start(), str(other.port))
    server.port = port
    with server:
        server.register("a")


CHANGES = {
    "instance": "name = 'other'",
    "launches": "count = count + 1",
    "registrations": "record = replace(record, '\"cpu\":1000', '\"cpu\":2000')",
    "apps": "record = replace(record, '\"inferred\":2', '\"inferred\":3')",
    "executors": "id = '7'",
    "facts": "expires_ms = 1",
    "series": "record = replace(record, '\"at_ms\":1', '\"at_ms\":2')",
    "marks": "cpu = cpu + 1",
}


@test
def a_changed_digit_in_any_table_is_refused_and_left_alone():
    with Server() as server:
        server.register("a")
        server.demand("a", 2)
        server.report("a", [1])
        server.put("/v1/facts/price", 1234567)
        server.stop()
        path = server.state_dir / "damper.db"
        sound = path.read_bytes()

        def refuses(table):
            damaged = path.read_bytes()
            assert damaged != sound, table
            copying = Shell().fails(
                1, "backup", "--state-dir", server.state_dir, server.folder / "copy"
            )
            for message in [server.fails_to_start(), copying]:
                contains(message, f"in the table {table} fails its checksum")
            equal(path.read_bytes() == damaged, True)
            path.write_bytes(sound)

        for table, change in CHANGES.items():
            with closing(sqlite3.connect(path, isolation_level=None)) as store:
                store.execute(f"UPDATE {table} SET {change}")
            refuses(table)
        path.write_bytes(sound.replace(b"1234567", b"1234568"))
        refuses("facts")
        path.write_bytes(sound.replace(b'"queue":"default"', b'"queue":"defaulu"'))
        refuses("apps")

        path.write_bytes(sound.replace(b"1234567", b"1234568"))
        contains(server.fails_to_start(), 'move it away and run "damper new-store"')
        path.rename(server.folder / "damaged.db")
        Shell()("new-store", "--state-dir", server.state_dir)
        server.start()
        equal(server.apps(), [])


@test
def a_store_of_format_1_that_does_not_load_is_not_upgraded():
    with Server() as server:
        server.stop()
        delete(server, "damper.db")
        with closing(sqlite3.connect(server.state_dir / "damper.db")) as store:
            store.executescript((STORES / "format-1.sql").read_text())
            store.executescript("UPDATE series SET record = '{'")
            contains(server.fails_to_start(), "is not JSON")
            equal(store.execute("PRAGMA user_version").fetchone(), (1,))
            equal(store.execute("SELECT * FROM instance").fetchall(), [("ef9f7fd37acb",)])


main()
