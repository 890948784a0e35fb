"""Adds today's store to stores/, with the answers that it gives. Run it when the format changes:

t/exec t/reliability/keep_store.py

It replaces none. Only until a format is released may its files be deleted, and made again.
"""

import json
import sqlite3
import time
from contextlib import closing

from batch.stand_in import Pbs, submitter
from contents import ABOUT, CONFIG, FILES, add_external_apps_and_facts, run_external
from support import STORES, answers_to_keep

from lib.executors import profile
from lib.lua import config_of
from lib.server import Server

FOR_EVER = CONFIG % ("3650d", "external")


def run_batch_job(server):
    """Its app ends, so the store opens without a scheduler."""
    shared = server.folder / "shared"
    shared.mkdir(0o755)
    with Pbs() as scheduler:
        pbs = {"bin_dir": scheduler.bin, "shared_dir": shared, "run_as": submitter().pw_name}
        pbs |= {"poll_interval": "50ms"}
        pbs |= {"accounts": ["physics"], "command": ["/bin/sh", "-c", "exec sleep 600"]}
        server.configure(FOR_EVER + config_of(allocators={"pbs": pbs, "external": {}}))
        server.restart()
        terms = {"allocator": "pbs", "account": "physics", "walltime": "4h"}
        server.register("batch", profiles={"0": profile()}, **terms)
        server.demand("batch", 1)
        server.wait_app("batch", running=1)
        server.finish("batch")
        server.wait_app("batch", live=0)
        server.configure(CONFIG % ("500ms", "external"))
        server.restart()


def change_many_at_once(server):
    """That goes to the table app_log, and so does a later change of one of them."""
    for number in range(8):
        server.register(f"many-{number}", labels={"frozen_by": "frost"})
    server.put("/v1/facts/frost", True)
    server.wait_app("many-7", state="held")
    server.demand("many-0", 1)


def fill(server):
    run_batch_job(server)
    run_external(server, "lost", 1)
    server.wait_app("lost", state="lost")
    server.configure(FOR_EVER)
    server.reload()

    hub = server.client(FILES["hub.token"])
    run_external(hub, "running", 3, **ABOUT)
    hub.demand("running", 9, "explicit", seq=5, active_jobs=2)
    server.put("/v1/apps/running/override", {"executors": {"0": 4}})

    run_external(server, "draining", 2, queue="single")
    server.hold("draining", reason="maintenance", force=True)
    server.register("waiting", queue="single")
    server.register("held", allocator="process", profiles={"0": profile()}, labels={"frozen": "y"})
    server.hold("held", owner="driver", reason="idle")
    server.register("rejected", labels={"banned": "y"})
    run_external(server, "finished", 2)
    time.sleep(0.1)  # to be metered
    server.call("DELETE", "/v1/apps/finished", {"reason": "it is done"})
    add_external_apps_and_facts(server)
    change_many_at_once(server)


with Server(FOR_EVER, FILES) as server:
    fill(server)
    server.restart()
    kept = {"config": FOR_EVER, "files": FILES} | answers_to_keep(server)
    server.stop()
    with closing(sqlite3.connect(server.state_dir / "damper.db")) as store:
        marks = ("application_id", "user_version")
        marks = {name: store.execute(f"PRAGMA {name}").fetchone()[0] for name in marks}
        lines = [*(f"PRAGMA {name} = {value};" for name, value in marks.items()), *store.iterdump()]
    with (STORES / f"format-{marks['user_version']}.sql").open("x") as file:
        print(*lines, sep="\n", file=file)
    (STORES / f"format-{marks['user_version']}.json").write_text(json.dumps(kept, indent=1) + "\n")
