"""The process allocator: how executors start, fail, drain, stop and outlive the server."""

import os
import signal
import socket
import subprocess
from pathlib import Path

from lib.executor_scenarios import check_private_files
from lib.executors import NO_RETRY, Site, is_running, other_user, profile
from lib.server import counts
from lib.tap import contains, equal, main, test, wait_for


def parent_of(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()[1])


@test
def an_executor_has_its_own_session_folder_and_log():
    with Site("process") as site:
        first, second = site.run("a", 2)
        equal([os.getsid(first.pid), os.getsid(second.pid)], [first.pid, second.pid])
        equal(site.executor("a", 1)["host"], socket.gethostname())
        folder = Path(first.ask("echo to the log >&2; pwd"))
        assert folder.is_dir() and str(folder) != second.ask("pwd")

        site.release("a", [1])
        site.wait_app("a", draining=0)
        assert not first.is_running() and not folder.exists() and second.is_running()
        contains((site.state_dir / "executors/a.1/log").read_text(), "to the log")
        equal(counts(site.app("a"))["last_error"], None)


@test
def a_failure_gives_its_status_and_root_cause_and_backs_off():
    trace = (
        "INFO starting\n"
        'Exception in thread "main" java.lang.reflect.UndeclaredThrowableException\n'
        "\tat org.apache.Main.main(Main.java:1)\n"
        "Caused by: java.net.ConnectException: refused for $_SPARK_AUTH_SECRET and $DB\n"
        "\t... 4 more\n"
        "INFO shutdown hook called\n"
    )
    with Site("process", **NO_RETRY) as site:
        site.at_start(f"cat <<END\n{trace}END\nexit 3")
        site.ask_for("a", 1, profile(secret="s3", env={"DB": "user:hunter2@db"}))
        equal(
            site.wait_error("a"),
            "executor 1: exited with status 3: "
            "Caused by: java.net.ConnectException: refused for ** and ***************",
        )
        site.restart()
        equal(counts(site.demand("a", 1, "explicit"))["live"], 0)
        equal(site.launched("a"), 1)


@test
def only_the_owner_and_an_admin_see_text_from_a_log():
    files = {
        "ana.token": "ana-" + "x" * 20,
        "eye.token": "eye-" + "x" * 20,
        "echo.lua": "return { scale = function(app, profile) print(profile.last_error) end }",
    }
    ana = {"token_file": "ana.token", "queues": ["*"], "allocators": ["process"]}
    with Site(
        "process",
        files=files,
        tenants={"ana": ana | {"run_as": other_user().pw_name}},
        viewers={"eye": {"token_file": "eye.token"}},
        policies=["./echo.lua"],
        decision_log={"file": "decisions.jsonl"},
        log={"level": "debug"},
        **NO_RETRY,
    ) as site:
        owner, viewer = site.client(files["ana.token"]), site.client(files["eye.token"])
        site.at_start("echo 'ERROR jdbc:postgresql://db/x?password=hunter2'; exit 3")
        site.ask_for("a", 1, client=owner)
        site.wait_error("a")
        owner.demand("a", 2, "explicit")
        for path in ["/v1/apps", "/v1/apps/a", "/v1/apps/a/executors", "/v1/apps/a/explain"]:
            for client in [site, owner]:
                contains(str(client.get(path)), "status 3: ERROR jdbc:postgresql://db/x?password")
            contains(str(viewer.get(path)), "exited with status 3")
            assert "hunter2" not in str(viewer.get(path)), path

        events, metrics = viewer.get("/v1/events?after=0&follow=false"), viewer.get("/metrics")
        site.stop()
        decisions = (site.folder / "decisions.jsonl").read_text()
        stored = (site.state_dir / "damper.db").read_text(errors="replace")
        for text in [str(events), decisions, site.log(), stored]:
            contains(text, "exited with status 3")
            assert "hunter2" not in text + metrics, text


@test
def launches_recover_once_the_fault_is_mended():
    with Site("process") as site:
        site.at_start("printf 'one\\ntwo\\nthree\\nf\\377ur'; exit 1")
        site.ask_for("a", 1)
        contains(site.wait_error("a"), "exited with status 1: two; three; f?ur")
        wait_for("a second try", lambda: site.launched("a") >= 2)
        site.at_start("")
        wait_for("one that stays", lambda: list(site.records.glob("a.*.orders")))
        site.wait_app("a", running=1)


@test
def leaving_before_joining_the_driver_is_a_failure():
    with Site("process", **NO_RETRY) as site:
        site.at_start("exit 0")
        site.ask_for("a", 1)
        contains(site.wait_error("a"), "status 0 before it joined its driver")


@test
def executors_are_adopted_after_sigterm_and_after_kill_9():
    with Site("process") as site:
        executors = site.run("a", 3)
        for kill in (False, True):
            site.restart(kill)
            equal(counts(site.app("a"))["running"], 3)
            assert all(executor.is_running() for executor in executors)
        site.finish("a")
        site.wait_app("a", live=0)
        assert not any(executor.is_running() for executor in executors)
        equal(site.launched("a"), 3)


@test
def an_end_while_the_server_is_away_keeps_its_status():
    with Site("process", **NO_RETRY) as site:
        first, second = site.run("a", 2)
        supervisor = parent_of(first.pid)
        site.kill()
        first.order("echo out of disk; exit 7")
        wait_for("the supervisor to end", lambda: not is_running(supervisor))
        site.start()
        equal(site.wait_error("a"), "executor 1: exited with status 7: out of disk")
        equal(counts(site.app("a"))["running"], 1)
        assert second.is_running()


@test
def a_kill_9_among_launches_starts_none_twice():
    with Site("process") as site:
        site.ask_for("a", 12)
        site.restart(kill=True)
        site.wait_app("a", running=12)
        site.join("a", 12)
        records = [path.read_text().split() for path in site.records.glob("a.*.pids")]
        equal([len(pids) for pids in records], [1] * 12)


@test
def of_signals_from_outside_only_sigkill_is_a_failure_and_none_leaves_files():
    with Site("process", **NO_RETRY) as site:
        executors = site.run("a", 4, features={})
        site.demand("a", 0, "explicit")
        for executor in executors:
            executor.ask('mkdir "$SPARK_LOCAL_DIRS/blockmgr"')
        termed, supervised, orphaned, killed = executors
        termed.ask("trap 'exit 143' TERM")  # as a JVM does
        os.kill(termed.pid, signal.SIGTERM)
        os.kill(parent_of(supervised.pid), signal.SIGINT)
        orphaned.order("exec sleep 300")
        os.kill(parent_of(orphaned.pid), signal.SIGKILL)
        site.wait_app("a", live=1, last_error=None)
        orphaned.wait_gone()
        for id, why in enumerate(["SIGTERM", "SIGINT", "lost with its supervisor"], 1):
            site.check_taken("a", id, "signal", why)

        os.kill(killed.pid, signal.SIGKILL)  # as earlyoom or -XX:OnOutOfMemoryError does
        contains(site.wait_error("a"), "exited with status 137 (killed, perhaps for its memory)")
        equal(site.executor("a", 4)["outcome"], "failed")
        site.restart()
        equal([each["taken_by"] for each in site.executors("a")], ["signal"] * 3 + [None])
        equal([e.id for e in executors if os.path.exists(e.env["SPARK_LOCAL_DIRS"])], [])


@test
def no_other_user_can_read_shuffle_files():
    with Site("process") as site:
        check_private_files(site)


@test
def an_executor_that_no_app_owns_is_removed():
    with Site("process") as site:
        (executor,) = site.run("a", 1)
        site.stop()
        for database in site.state_dir.glob("*.db*"):
            database.unlink()
        site.take_the_way_out()
        wait_for("its end to be seen", (site.state_dir / "executors/a.1/ended").exists)
        assert not executor.is_running()
        site.restart()
        executor.file("orders").unlink()
        executor.file("pids").unlink()
        (again,) = site.run("a", 1)
        assert again.is_running()


@test
def two_allocators_keep_their_executors_apart():
    with Site("process") as site:
        site.add_allocator("big", env=site.options["env"] | {"SIZE": "big"})
        (usual,) = site.run("a", 1)
        (big,) = site.run("b", 1, allocator="big")
        equal([usual.env.get("SIZE"), big.env["SIZE"]], [None, "big"])
        folders = [str(path.relative_to(site.state_dir)) for path in site.state_dir.glob("exec*/*")]
        equal(sorted(folders), ["executors.big/b.1", "executors/a.1"])

        site.restart(kill=True)
        equal([counts(site.app(app))["running"] for app in "ab"], [1, 1])
        site.finish("a")
        site.wait_app("a", live=0)
        equal([usual.is_running(), big.ask("echo alive"), site.launched("b")], [False, "alive", 1])

        site.stop()
        for path in site.state_dir.iterdir():
            if path.is_file() and path != site.token_file:
                path.unlink()
        contains(site.fails_to_start(), f"the executor folder {site.state_dir}/executors.big/b.1")
        site.take_the_way_out()
        big.wait_gone()


@test
def removal_is_term_to_the_group_and_the_room_is_charged_meanwhile():
    with Site("process", {"stop_timeout": "1h"}) as site:
        (executor,) = site.run("a", 1)
        child = executor.ask("""trap ': >"$self.termed"' TERM; sleep 300 & echo $!""")
        wait_for("the child to start", lambda: Path(f"/proc/{child}/comm").read_text() == "sleep\n")
        site.finish("a")
        wait_for("SIGTERM", lambda: executor.file("termed").exists() and not is_running(child))
        equal([executor.is_running(), counts(site.app("a"))["live"]], [True, 1])
        os.killpg(executor.pid, signal.SIGKILL)


@test
def then_comes_kill_which_spares_no_descendant():
    with Site("process", {"stop_timeout": "100ms"}) as site:
        (executor,) = site.run("a", 1)
        pids = executor.ask("trap '' TERM; sleep 300 & echo $!; setsid sleep 300 & echo $!").split()
        site.finish("a")
        site.wait_app("a", live=0)
        equal([pid for pid in [executor.pid, *pids] if is_running(pid)], [])


@test
def a_drain_waits_for_the_executor_to_leave():
    with Site("process") as site:
        executors = site.run("a", 2)
        equal(sorted(site.hold("a")["drain"]), ["1", "2"])
        equal([executor.ask("echo alive") for executor in executors], ["alive"] * 2)
        for executor in executors:
            executor.order("exit 0")
        equal(counts(site.wait_app("a", state="held"))["last_error"], None)


@test
def a_forced_drain_that_runs_out_removes_the_executor():
    with Site("process", drain_timeout="100ms") as site:
        (executor,) = site.run("a", 1)
        site.hold("a", force=True)
        site.wait_app("a", state="held")
        assert not executor.is_running()


@test
def a_request_during_a_hold_survives_kill_9():
    with Site("process") as site:
        first, second = site.run("a", 2)
        site.hold("a")
        first.order("exit 0")
        site.wait_app("a", live=1)
        site.demand("a", 3, "explicit")
        site.restart(kill=True)
        equal(site.app("a")["drain"], ["2"])
        second.order("exit 0")
        site.wait_app("a", state="held", explicit=3, last_error=None)
        site.resume("a")
        equal([executor.id for executor in site.join("a", 3)], ["3", "4", "5"])


@test
def logs_are_bounded_in_size_and_number():
    with Site("process", {"kept_logs": 2, "max_log_size": "64Ki"}) as site:
        executors = site.run("a", 4)
        site.demand("a", 0, "explicit")
        executors[3].ask("yes | head -c 1000000 >&2; echo the end >&2")
        for left, executor in zip((3, 2, 1, 0), executors, strict=True):
            executor.order("exit 0")
            site.wait_app("a", live=left)
        root = site.state_dir / "executors"
        equal(sorted(path.name for path in root.iterdir()), ["a.3", "a.4"])
        assert sum(path.stat().st_size for path in root.glob("a.4/log*")) <= 2 * (64 + 16) << 10
        assert (root / "a.4/log").read_text().endswith("the end\n")


def driver_at(process, host=None):
    return {"pid": process.pid, "host": host or socket.gethostname()}


@test
def the_death_of_a_local_driver_finishes_its_app():
    with Site("process") as site, subprocess.Popen(["cat"], stdin=subprocess.PIPE) as driver:
        (executor,) = site.run("local", 1, driver=driver_at(driver))
        site.run("remote", 1, driver=driver_at(driver, "elsewhere"))
        site.restart()
        driver.stdin.close()
        contains(site.wait_app("local", state="finished", live=0)["reason"], "driver's process")
        assert not executor.is_running()
        equal(site.app("remote")["state"], "running")


@test
def lost_timeout_spares_an_app_whose_driver_runs():
    timing = {"driver_timeout": "200ms", "lost_timeout": "1s"}
    with (
        Site("process", **timing) as site,
        subprocess.Popen(["cat"], stdin=subprocess.PIPE) as driver,
    ):
        site.ask_for("alive", 0, driver=driver_at(driver))
        site.hold("alive")
        site.wait_app("alive", state="lost")
        for app, named in [
            ("remote", driver_at(driver, "elsewhere")),
            ("container", {"pid": 1, "host": socket.gethostname()}),
        ]:
            site.ask_for(app, 0, driver=named)
            contains(site.wait_app(app, state="finished")["reason"], "lost_timeout")
            equal(site.app("alive")["state"], "lost")
            site.restart()
        driver.stdin.close()
        contains(site.wait_app("alive", state="finished")["reason"], "driver's process")


@test
def a_pid_that_was_never_seen_counts_once_the_driver_is_silent():
    with subprocess.Popen(["true"]) as driver:
        pass
    with Site("process") as site:
        site.run("a", 1, driver=driver_at(driver))
        equal(site.app("a")["state"], "running")
        site.settings["driver_timeout"] = "100ms"
        site.set_options()
        site.restart()
        contains(site.wait_app("a", state="finished")["reason"], "driver's process")


main()
