"""Registering again: it may add profiles, and what was accepted once is accepted again."""

import copy
import json
import sqlite3
from contextlib import closing

from support import check_answer, only_sqlite

from lib.executors import DRIVER_URL, Site, profile
from lib.server import Server, counts
from lib.tap import ROOT, equal, main, test

PATH = "/v1/apps/a"
FIRST = {
    "allocator": "process",
    "driver": {"pid": 4242, "host": "elsewhere.invalid"},
    "profiles": {"0": profile(heap="512Mi", secret="sesame", env={"A": "1", "B": "2"})},
}


def process_site(**options):
    site = Site("process", **options)
    site.on_answer = check_answer
    return site


def changed(path, value, body=FIRST):
    """A copy with another value at the dotted path; None leaves it out."""
    body = table = copy.deepcopy(body)
    *parents, key = path.split(".")
    for parent in parents:
        table = table[parent]
    table[key] = value
    if value is None:
        del table[key]
    return body


def reordered(value):
    if not isinstance(value, dict):
        return value
    return {key: reordered(value[key]) for key in reversed(value)}


@test
def other_launch_values_or_another_driver_are_refused():
    with process_site() as site:
        before = site.put(PATH, FIRST)
        for restarted in (False, True):
            for path, value, saying in [
                ("profiles.0.launch.secret", "other", "profiles.0.launch cannot change"),
                ("profiles.0.launch.env.B", None, "profiles.0.launch cannot change"),
                ("profiles.0.launch.heap", None, "profiles.0.launch cannot change"),
                ("profiles.0.resources.gpu", 1, "profiles.0 is registered differently"),
                ("driver.pid", 4243, "driver cannot change"),
                ("driver", None, "driver cannot change"),
            ]:
                body = changed("profiles.1", profile(), changed(path, value))
                assert "sesame" not in site.refused(409, "PUT", PATH, body, saying), restarted
            with_template = changed("profiles.0.template", {"spec": {}})
            site.refused(400, "PUT", PATH, with_template, "template: is for Kubernetes")
            equal(site.app("a"), before)
            site.restart()


@test
def the_same_again_is_accepted_in_any_order_and_with_more_profiles():
    with process_site() as site:
        before = site.put(PATH, FIRST)
        for body in (FIRST, reordered(FIRST), changed("profiles.0.launch.heap", 512 << 20)):
            equal(site.put(PATH, body), before)
        more = changed("profiles.1", profile(secret="other"))
        equal(list(site.put(PATH, more)["profiles"]), ["0", "1"])
        equal(list(site.put(PATH, FIRST)["profiles"]), ["0", "1"])
        site.refused(409, "PUT", PATH, changed("profiles.1", profile(), more), "profiles.1.launch")


@test
def another_tenant_cannot_tell_a_right_guess_from_a_wrong_one():
    scope = {"queues": ["*"], "allocators": ["process"], "run_as": "nobody"}
    tenants = {name: {"token_file": name} | scope for name in ("owner", "stranger")}
    with process_site(files={name: f"{name}-token" for name in tenants}, tenants=tenants) as site:
        site.client("owner-token").put(PATH, FIRST)
        guesses = [FIRST, changed("profiles.0.launch.secret", "guess"), changed("driver.pid", 1)]
        answers = {site.client("stranger-token").refused(409, "PUT", PATH, g) for g in guesses}
        equal(answers, {"the id a is taken: choose another"})


@test
def stricter_options_apply_only_to_new_profiles():
    first = changed("profiles.0.launch.env.LD_LIBRARY_PATH", "/opt/lib")
    with process_site(options={"allow_env": ["LD_LIBRARY_PATH"]}) as site:
        before = site.put(PATH, first)
        site.set_options(allow_env=None, env={"A": "the operator's"})
        site.reload()
        equal(site.put(PATH, first), before)
        equal(list(site.put(PATH, changed("profiles.1", profile(), first))["profiles"]), ["0", "1"])

        site.refused(400, "PUT", "/v1/apps/b", first, "profiles.0.launch.env")
        for path, value in [
            ("profiles.2", first["profiles"]["0"]),
            ("profiles.0.launch.env.LD_LIBRARY_PATH", "/other"),
            ("profiles.0.launch.heap", "256Mi"),
            ("profiles.0.launch.secret", None),
            ("profiles.0.resources.cpu", 2),
        ]:
            site.refused(400, "PUT", PATH, changed(path, value, first), "launch.env")


@test
def a_driver_from_before_the_upgrade_is_accepted():
    """The first release charged no memory unless it was named, and let `cores` exceed `cpu`. Its
    kept store has an app of the process allocator, which is given each such profile in turn."""
    only_sqlite()
    dump = ROOT / "t/reliability/stores/format-1.sql"
    kept = json.loads(dump.with_suffix(".json").read_text())
    memory = ',"memory":1073741824'
    for resources, launch, edits in [
        ({"cpu": 1, "memory": "1Gi"}, {}, {}),
        ({"cpu": 1}, {"heap": "640Mi"}, {memory: ""}),
        ({"cpu": 1, "memory": "1Gi"}, {"cores": 4}, {'cores\\":1': 'cores\\":4'}),
    ]:
        server = Server(kept["config"], kept["files"])
        server.state_dir.mkdir(0o700)
        with closing(sqlite3.connect(server.state_dir / "damper.db")) as store:
            store.executescript(dump.read_text())
            for edit in edits.items():
                sql = "UPDATE registrations SET record = replace(record, ?, ?) WHERE app = 'held'"
                store.execute(sql, edit)
            store.commit()
        with server:
            before = counts(server.app("held"))["resources"]
            old = {"resources": resources, "launch": {"driver_url": DRIVER_URL} | launch}
            profiles = {"0": old, "1": profile()}
            app = server.register(
                "held", allocator="process", labels={"frozen": "y"}, profiles=profiles
            )
            equal((counts(app)["resources"], list(app["profiles"])), (before, ["0", "1"]))
            equal(list(before), list(resources))


main()
