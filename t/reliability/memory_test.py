"""The Nth allocation of a request fails, in the server or in any of its libraries. The server must
live, tell the truth, and leak nothing (which the sanitized build checks as it stops).

The long run tries every N, twice: with that one failing, and with all from then on. The short run
tries a seeded sample.
"""

import itertools
import random
from http.client import HTTPException

from support import LONG, SEED, FaultyServer, note, wait_ready

from lib.server import FEATURES, PROFILE, counts
from lib.tap import contains, equal, eventually, main, test

ONE, ALL = 1, 1 << 40
SHORT_TRIES = 8

CONFIG = """
tick = "1h", max_ended_apps = 2, capacity = { cpu = 100 },
queues = { default = {}, ml = { per_user = { cpu = 50 }, queues = { research = {} } } },
viewers = { oncall = { token_file = "oncall.token" } },
"""
POLICIES = """
policies = {
  { "require_labels", labels = { "team" }, pattern = "^%l" },
  { "price", above = 1, cap = 4 },
  { "budget", cpu_hours = 1000, zone = "Europe/Paris" },
  "./mine.lua",
},
"""
FILES = {
    "oncall.token": "oncall-secret-token",
    "mine.lua": """
return {
  admit = function(app) return { queue = "ml.research" } end,
  rank = function(app, ctx) return { priority = #ctx.facts.table.rows } end,
  scale = function(app, profile, ctx)
    ctx.memo.seen = { id = app.id:upper(), used = ctx.queues[app.queue].used.cpu }
    return { cap = 3, reason = ("%s may have three"):format(app.labels.team) }
  end,
}
""",
}
LABELS = {"team": "a value that is long enough to make a parser grow its buffer, twice over"}
REGISTRATION = {
    "allocator": "external",
    "labels": LABELS,
    "features": FEATURES,
    "profiles": {"0": PROFILE, "big": {"resources": {"cpu": 2, "gpu": 1}, "max": 5}},
}
TABLE = {"rows": [1.5, "two", {"three": LABELS}]}
EXECUTOR = {"profile": "0", "state": "running", "host": "n1", "addresses": {"gpu": ["0", "1"]}}


def serve(policies=""):
    server = FaultyServer(CONFIG + policies, FILES)
    server.expect_error("memory")
    return server


def start_app(server, app):
    server.put("/v1/facts/table", TABLE)
    server.put(f"/v1/apps/{app}", REGISTRATION)
    server.demand(app, 2)
    server.put(f"/v1/apps/{app}/executors/1", EXECUTOR)


def try_request(server, method, path, body=None):
    """The answer, or None if the server could not give one and said so."""
    try:
        answer = server.request(method, path, body)
    except (OSError, HTTPException):
        return None  # with no memory for an answer it closes the connection
    if answer.status == 200:
        return answer
    assert answer.status in (429, 503), answer[:2]
    return None


def sweep(server, name, attempt):
    """attempt(faults) makes its request `with faults`, and checks what came of it."""

    def reaches(first, count):
        try:
            attempt(server.failing_allocations(first, count))
            wait_ready(server)
        except Exception as error:
            raise AssertionError(f"{name}, with {count} failing from allocation {first}") from error
        return server.faults.allocations >= first

    reaches(ALL, ONE)
    total = server.faults.allocations
    assert total > 0, "faults.c is not at work"
    if LONG:
        for count in (ONE, ALL):
            last = next(first for first in itertools.count(1) if not reaches(first, count))
        note(f"{name}: {last - 1} allocations")
    else:
        chance = random.Random(f"{SEED} {name}")
        for first in chance.sample(range(1, total + 1), min(total, SHORT_TRIES)):
            reaches(first, chance.choice([ONE, ONE, ALL]))


def timeless(value):
    """Without what differs between two apps that were treated alike."""
    if isinstance(value, list):
        return [timeless(item) for item in value]
    if not isinstance(value, dict):
        return value
    own = {"id", "name", "version", "created", "started", "ended", "deadline", "since", "updated"}
    return {k: timeless(v) for k, v in value.items() if k not in own and not k.endswith("_since")}


@test
def a_read_is_whole_or_refused():
    with serve(POLICIES) as server:
        start_app(server, "a")
        steady = ["apps/a", "apps?label=team&search=A", "apps/a/executors", "apps/a/history"]
        steady += ["queues", "facts", "whoami", "events?after=0&follow=false"]
        for path in steady:
            whole = server.get(f"/v1/{path}")

            def read(faults, path=path, whole=whole):
                with faults:
                    answer = try_request(server, "GET", f"/v1/{path}")
                assert not answer or answer.body == whole, (answer.body, whole)

            sweep(server, path, read)
        for path in ["/v1/usage?by=app", "/v1/policies", "/metrics"]:
            lines = str(server.get(path)).count(",")

            def read(faults, path=path, lines=lines):
                with faults:
                    answer = try_request(server, "GET", path)
                assert not answer or str(answer.body).count(",") == lines, answer.body

            sweep(server, path, read)


WRITES = {
    "register": ("PUT", "/v1/apps/{}", REGISTRATION),
    "demand": (
        "PUT",
        "/v1/apps/{}/demand",
        {"source": "explicit", "executors": {"0": 5, "big": 1}},
    ),
    "report": ("PUT", "/v1/apps/{}/executors", {"executors": [{"id": "2"} | EXECUTOR]}),
    "release": ("DELETE", "/v1/apps/{}/executors/1", None),
    "override": ("PUT", "/v1/apps/{}/override", {"executors": {"0": 1}}),
    "hold": ("POST", "/v1/apps/{}/hold", {"reason": LABELS["team"]}),
    "finish": ("DELETE", "/v1/apps/{}", {"reason": LABELS["team"]}),
    "fact": ("PUT", "/v1/facts/price", TABLE),
}


def asked_for(server, app):
    """What requests decide. Words of explanation are left out: the engine may skip one."""
    found = timeless(server.app(app))
    for part in [found, *found["profiles"].values()]:
        del part["reason"]
    executors = [found | {"reason": ""} for found in timeless(server.executors(app))]
    return found, executors, timeless(server.get("/v1/facts"))


@test
def a_write_is_done_whole_or_can_be_repeated():
    with serve() as server:
        ids = (f"app-{number:06}" for number in itertools.count())
        for name, (method, path, body) in WRITES.items():
            outcomes = []

            def write(faults, name=name, method=method, path=path, body=body, outcomes=outcomes):
                app = next(ids)
                if name != "register":
                    start_app(server, app)
                server.put("/v1/facts/price", 0)
                with faults:
                    answer = try_request(server, method, path.format(app), body)
                if not answer:
                    server.call(method, path.format(app), body)
                outcomes.append(asked_for(server, app))
                equal(outcomes[-1], outcomes[0])
                server.finish(app)

            sweep(server, name, write)


@test
def policies_that_run_out_of_memory_grant_nothing_that_they_forbid():
    with serve(POLICIES) as server:
        server.put("/v1/facts/table", TABLE)
        start_app(server, "a")
        nine = {"source": "inferred", "executors": {"0": 9}}
        trial = REGISTRATION | {"demand": nine}

        def decide(method, path, body=None):
            def attempt(faults):
                server.reload()  # lifts any suspension, and starts from a new heap
                server.demand("a", 1)  # a commit, which ends the store's back-off
                server.demand("a", 2)
                with faults:
                    answer = try_request(server, method, path, body)
                if answer and body:
                    assert counts(answer.body)["granted"] <= 3, answer.body

            sweep(server, path, attempt)

        decide("POST", "/v1/evaluate", trial)
        decide("PUT", "/v1/apps/a/demand", nine)
        decide("GET", "/v1/apps/a/explain")
        server.reload()
        eventually(lambda: equal(counts(server.demand("a", 9))["granted"], 3))
        equal(counts(server.post("/v1/evaluate", trial))["granted"], 3)


@test
def a_reload_is_whole_or_leaves_the_old_set():
    with serve(POLICIES) as server:
        server.expect_error("reload")
        start_app(server, "a")
        server.demand("a", 9)

        def in_force():
            policies = [(p["name"], p["hooks"]) for p in server.get("/v1/policies")["policies"]]
            viewer = server.client(FILES["oncall.token"])
            assert counts(viewer.app("a"))["granted"] <= 3
            return policies, [
                (q["name"], q["max"], q["per_user"]) for q in viewer.get("/v1/queues")["queues"]
            ]

        before, tries = in_force(), itertools.count()

        def reload(faults):
            server.put("/v1/facts/tries", next(tries))  # a commit ends the store's back-off
            with faults:
                try:
                    status = server.request("POST", "/v1/reload").status
                except (OSError, HTTPException):
                    status = 503
            contains([200, 422, 429, 503], status)
            equal(in_force(), before)

        sweep(server, "reload", reload)


main()
