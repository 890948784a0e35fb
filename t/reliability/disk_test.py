"""A full disk, a failing fsync and a damaged database: the server says 503 or refuses to start,
drops nothing silently, and recovers with the disk."""

import contextlib
import ctypes
import itertools
import mmap
import os
import random
import subprocess
import sys

from support import LONG, SEED, everything, note

from lib.executors import Site, profile
from lib.server import PROFILE, Server, counts
from lib.tap import BUILD, Skip, contains, equal, eventually, main, test, wait_for

OWN_MOUNTS = ["unshare", "--map-root-user", "--mount"]
PAGE_SIZE = 4096
DAMAGES = 300 if LONG else 12


class Faults(ctypes.Structure):
    """struct faults of faults.c."""

    _fields_ = [("syncs_fail", ctypes.c_int64), ("failed_syncs", ctypes.c_int64)]


class FaultyServer(Server):
    """The real program with faults.c preloaded, which `faults` steers while it runs."""

    def __init__(self, config="", files=None):
        super().__init__(config, files)
        path = self.write("faults", bytes(ctypes.sizeof(Faults)))
        with path.open("r+b") as file:
            self.faults = Faults.from_buffer(mmap.mmap(file.fileno(), 0))
        self.env = {
            "LD_PRELOAD": str(BUILD / "t/reliability/libfaults.so"),
            "FAULTS_FILE": str(path),
            "ASAN_OPTIONS": "verify_asan_link_order=0",
        }


def wait_ready(server):
    wait_for("readiness", lambda: server.request("GET", "/readyz").status == 200, interval=0.005)


@contextlib.contextmanager
def on_small_disk(server):
    """Runs the server with its state on a file system of 4 MiB."""
    if "HAS_OWN_MOUNTS" not in os.environ:
        raise Skip("the kernel gives no private mount namespace")
    server.state_dir.mkdir()
    subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=4m,mode=700", "-", server.state_dir], check=True
    )
    server.expect_error("the store failed|No space left")
    with contextlib.ExitStack() as stack:
        stack.enter_context(server)
        stack.callback(subprocess.run, ["umount", "--lazy", server.state_dir], check=True)
        yield server


def fill_disk(server):
    """Returns the file that takes the room."""
    ballast = server.state_dir / "ballast"
    with contextlib.suppress(OSError), ballast.open("ab", buffering=0) as file:
        while True:
            file.write(bytes(PAGE_SIZE))
    return ballast


def register_until_refused(server, prefix):
    """The ids that were taken, and the first refusal."""
    body = {"allocator": "external", "profiles": {"0": PROFILE}, "labels": {"k": "v" * 4000}}
    taken = []
    for number in range(2000):
        answer = server.request("PUT", f"/v1/apps/{prefix}-{number:04}", body)
        if answer.status != 200:
            equal(answer.status, 503)
            return taken, answer.body["error"]["message"]
        taken.append(answer.body["id"])
    raise AssertionError("the disk never filled")


def ids(server):
    return [app["id"] for app in server.apps()]


def check_reads(server, app):
    """Each kind of read shows the app as it is stored."""
    version = server.app(app)["version"]
    equal(server.get(f"/v1/apps/{app}?after={version - 1}")["version"], version)
    equal(server.get(f"/v1/apps/{app}?after={version}&wait=50ms")["version"], version)
    equal(server.get(f"/v1/apps/{app}/explain")["state"], "running")
    equal((ids(server), len(server.executors(app))), ([app], 2))
    # Unlike the other reads it does not wait for a load of the state, and leaves the apps out then.
    eventually(lambda: equal(server.metrics().get('damper_apps{state="running"}'), 1))
    assert server.get("/v1/queues")["queues"] and server.get("/v1/usage")["usage"]
    contains(server.get("/v1/events?after=0&follow=false"), "registered")


@test
def a_full_disk_refuses_writes_serves_reads_and_recovers():
    with on_small_disk(Server()) as server:
        server.register("a")
        ballast = fill_disk(server)
        taken, refusal = register_until_refused(server, "b")
        contains(refusal, "disk is full")
        equal(ids(server), ["a", *taken])
        equal(server.get("/healthz")["status"], "ok")
        ballast.unlink()
        more, _ = register_until_refused(server, "c")
        assert len(more) > 20, "it did not use the room that came back"
        server.restart(kill=True)
        equal(ids(server), ["a", *taken, *more])


@test
def a_server_that_starts_on_a_full_disk_says_so_and_waits_for_room():
    with on_small_disk(Server()) as server:
        before = server.register("a")
        server.stop()
        ballast = fill_disk(server)
        server.start(until="/healthz")
        eventually(lambda: server.refused(503, "GET", "/readyz", saying="No space left"))
        ballast.unlink()
        wait_ready(server)
        equal(server.app("a"), before)


@test
def executors_run_on_through_a_full_disk_and_none_starts_unrecorded():
    site = Site("process")
    with on_small_disk(site):
        first, second = site.run("a", 2)
        ballast = fill_disk(site)
        site.refused(503, "PUT", "/v1/apps/b", {"profiles": {"0": profile()}})
        wait_ready(site)
        fill_disk(site)  # opening the store again has emptied its write-ahead log
        site.refused(503, "PUT", "/v1/apps/a/demand", {"source": "explicit", "executors": {"0": 5}})
        second.order("exit 1")
        second.wait_gone()
        errors = site.metrics()["damper_store_errors_total"]
        wait_for(
            "a try to store that", lambda: site.metrics()["damper_store_errors_total"] > errors
        )
        equal((first.is_running(), site.launched("a")), (True, 2))
        errors = site.metrics()["damper_store_errors_total"]

        def has_failed_twice_more():
            check_reads(site, "a")
            return site.metrics()["damper_store_errors_total"] >= errors + 2

        wait_for("two more tries, with reads between them", has_failed_twice_more, interval=0)
        ballast.unlink()
        eventually(lambda: equal((site.launched("a"), counts(site.app("a"))["live"]), (3, 2)))
        site.finish("a")
        site.wait_app("a", live=0)


@test
def no_write_is_answered_without_its_fsync():
    with FaultyServer() as server:
        server.expect_error("the store failed")
        server.register("a")
        numbers = itertools.count(1)
        for kill in [False, True] * (50 if LONG else 2):
            answered, refused = next(numbers), next(numbers)
            server.demand("a", answered)
            server.faults.syncs_fail, server.faults.failed_syncs = 1, 0
            demand = {"source": "inferred", "executors": {"0": refused}}
            server.refused(503, "PUT", "/v1/apps/a/demand", demand, "not stored")
            assert server.faults.failed_syncs, "something else failed"
            equal(server.get("/healthz")["status"], "ok")
            if kill:
                server.kill()
            server.faults.syncs_fail = 0
            if kill:
                server.start()
            # The refused write may have reached the disk all the same. Then it must stay.
            shown = counts(server.app("a"))["inferred"]
            contains([answered, refused], shown)
            server.restart(kill=True)
            equal(counts(server.app("a"))["inferred"], shown)


def damage(sound, chance):
    """What disks and copies do to a file."""
    at = chance.randrange(len(sound) // PAGE_SIZE) * PAGE_SIZE
    page = chance.choice([bytes(PAGE_SIZE), chance.randbytes(PAGE_SIZE)])
    overwritten = sound[:at] + page + sound[at + PAGE_SIZE :]
    cut_short = sound[: chance.randrange(1, len(sound))]
    return chance.choice([overwritten, overwritten, cut_short])


def starts(server):
    try:
        server.start()
    except AssertionError as error:
        contains(str(error), "the server ended with 1")
        return False
    return True


@test
def a_damaged_database_is_refused_and_left_alone_or_lacks_nothing():
    chance, refused = random.Random(SEED), 0
    with Server() as server:
        server.expect_error("is damaged")
        for app in (f"app-{number}" for number in range(12)):
            server.register(app, labels={"k": "v" * chance.randrange(4000)})
            server.demand(app, 0)
            server.put(f"/v1/facts/{app}", "f" * chance.randrange(9000))
        before, path = everything(server), server.state_dir / "damper.db"
        server.stop()
        sound = path.read_bytes()
        for _ in range(DAMAGES):
            damaged = damage(sound, chance)
            path.write_bytes(damaged)
            if starts(server):
                equal(everything(server), before)
                server.stop()
            else:
                contains(server.log().splitlines()[-1], "restore a backup")
                assert path.read_bytes() == damaged, "the evidence was changed"
                refused += 1
        note(f"{DAMAGES} damaged files: {refused} refused, the others read in full")
        assert refused, "no damage was found, so no refusal was checked"


if "HAS_OWN_MOUNTS" not in os.environ and subprocess.call([*OWN_MOUNTS, "true"]) == 0:
    os.execvpe(
        "unshare", [*OWN_MOUNTS, sys.executable, __file__], os.environ | {"HAS_OWN_MOUNTS": "1"}
    )
main()
