"""The docs' commands that need only a server, typed as they stand."""

import json
import sqlite3
from contextlib import closing, contextmanager

from support import Reader

from lib.pages import example
from lib.server import Client
from lib.tap import contains, equal, eventually, main, test, wait_for

NUMBER = r"\d+\.\d\d"
REVISION = r"\b[0-9a-f]{8}\b"
AGE = r"\b(\d+[ms])+\b"


@contextmanager
def site(config, files=()):
    """Yields a reader with a server, and that server's admin."""
    with Reader() as reader:
        for name, text in dict(files).items():
            reader.write(name, text)
        usual = 'reload = "manual", allocators = { external = {} }'
        reader.write("damper.lua", f"return {{ {usual}, {config} }}")
        reader.serve()
        yield reader, Client(reader.port, (reader.state_dir / "admin.token").read_text().strip())


@test
def a_new_user_starts_a_server():
    init, serve, apps = example("install.md", "sh", "damper init").splitlines()
    with Reader() as reader:
        reader.run(init)
        reader.serve(serve)
        reader.run(apps)


@test
def curl_takes_an_app_from_registration_to_its_end():
    with site("capacity = { cpu = 8 }") as (reader, admin):
        output = reader.run(example("api.md", "sh", "api PUT"))
        assert '"error":{' not in output, output
        contains(output, "the cluster is at its capacity of 8 cpu")
        equal(admin.app("nightly")["state"], "finished")


@test
def a_starved_app_is_found_and_explained():
    config = "capacity = { cpu = 40 }, queues = { etl = { weight = 2 }, ml = {} }"
    with site(config) as (reader, admin):
        admin.run_app("spark-9f8e7d", 13, queue="ml", name="train")
        admin.run_app("spark-1a2b3c", 100, running=6, queue="etl", name="nightly")
        reader.converse(example("operations.md", "console", "damper explain"), varying=AGE)


@test
def apps_are_held_and_resumed_by_queue_and_label():
    with site("queues = { ml = {} }") as (reader, admin):
        for tier in "dev", "prod":
            admin.register(tier, queue="ml", labels={"tier": tier})
        hold, *rest = example("cli.md", "sh", "damper hold").splitlines()
        reader.run(hold)
        equal([app["state"] for app in admin.apps()], ["held", "running"])
        contains(reader.run("\n".join(rest)), "cpu_hours")
        equal([app["state"] for app in admin.apps()], ["running", "running"])
        equal(admin.get("/v1/facts/spot_price")["value"], 0.42)


@test
def last_weeks_bill_has_a_row_for_each_team():
    tenants = """tenants = {
      data = { token_file = "data.token", queues = { "*" }, allocators = { "*" } },
      ml = { token_file = "ml.token", queues = { "*" }, allocators = { "*" } } }"""
    tokens = {"data.token": "of-data", "ml.token": "of-ml"}
    with site(example("usage.md", "lua", "price =") + tenants, tokens) as (reader, _):
        data, ml = (Client(reader.port, token) for token in tokens.values())
        data.run_app("a", 1)
        data.run_app("b", 1, labels={"team": "ads"})
        ml.run_app("c", 1, labels={"team": "vision"})
        bill = example("usage.md", "console", "damper usage")
        contains(reader.run(bill.splitlines()[0].removeprefix("$ ") + " 2>&1"), "00:00:00 UTC")
        so_far = bill.replace("last-week", "this-week")  # this server has no past
        eventually(lambda: reader.converse(so_far, varying=NUMBER))


CAP = """return {
  hold = function(app) if app.id == "adhoc" then return { reason = "over budget" } end end,
  scale = function(app) if app.id == "nightly" then return { cap = 1, reason = "daytime" } end end,
}"""


@test
def a_reload_is_previewed():
    config = 'capacity = { cpu = 20 }, policies = { "./cap.lua" }'
    with site(config, {"cap.lua": "return {}"}) as (reader, admin):
        admin.run_app("adhoc", 4)
        admin.run_app("nightly", 10)
        reader.write("cap.lua", CAP)
        reader.converse(example("reload.md", "console", "--dry-run"), varying=REVISION)


@test
def a_reload_with_a_hook_that_fails_is_refused():
    with site('policies = { "./mine.lua" }', {"mine.lua": "return {}"}) as (reader, admin):
        admin.register("nightly")
        reader.write("mine.lua", "return { admit = function(app)\n return app.lables\n end }")
        reader.converse(example("reload.md", "console", "lables"), status=1)


@test
def a_mistake_in_the_config_is_named_with_its_line():
    with Reader() as reader:
        config = example("config.md", "lua", "state_dir")
        reader.write("damper.lua", config.replace("weight", "wieght"))
        reader.converse(example("config.md", "console", "wieght"), status=1)


@test
def a_backup_has_the_apps_and_a_lost_store_is_made_anew():
    with site("") as (reader, admin):
        admin.register("kept")
        reader.run(example("backup.md", "sh", "damper backup").replace("/etc/damper/", ""))
        (backup,) = reader.folder.glob("damper-*.db")
        with closing(sqlite3.connect(backup)) as store:
            contains("".join(store.iterdump()), "kept")
        reader.run(example("backup.md", "sh", "new-store").replace("/var/lib/damper", "anew"))
        assert (reader.folder / "anew/damper.db").exists()


@test
def the_events_of_a_server_are_a_trace_to_replay():
    record, replay = example("observe.md", "sh", "damper simulate").splitlines()
    with site("capacity = { cpu = 8 }") as (reader, admin):
        reader.start(record)
        wait_for("the reader", lambda: admin.metrics()["damper_event_readers"])
        admin.run_app("nightly", 4)
        admin.finish("nightly")
        wait_for("the last event", lambda: '"finished"' in reader.run("cat week.jsonl"))
        reader.write("stricter.lua", "return { capacity = { cpu = 2 } }")
        contains(reader.run(replay), "stricter.lua")


@test
def a_workload_is_replayed_under_two_configs():
    with Reader() as reader:
        reader.save(example("simulate.md", "text", "jobs.swf"))
        reader.save(example("simulate.md", "lua", "damper.lua"))
        reader.save(example("simulate.md", "lua", "new.lua"))
        reader.converse(example("simulate.md", "console", "jobs.swf"))

        reader.write("facts.jsonl", example("simulate.md", "json", "spot_price"))
        report = json.loads(
            reader.run("damper simulate -c damper.lua -o json jobs.swf facts.jsonl")
        )
        equal((report["skipped"], report["runs"][0]["total"]["finished"]), ([], 2))


main()
