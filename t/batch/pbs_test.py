"""The pbs allocator, and so the batch layer, against the stand-in PBS."""

import json
import os
import shutil
import signal

from pbs_site import cluster, wait_polls
from stand_in import MASTER, RELEASE, submitter

from lib.executor_scenarios import check_private_files
from lib.executors import NO_RETRY, Executor, other_user, profile
from lib.server import counts
from lib.tap import contains, equal, main, test, wait_for

GIVE_UP_SOON = {"command_timeout": "1s"}


@test
def a_job_asks_for_the_profile_in_pbs_terms_and_holds_no_secret():
    options = {
        "queue": "workq",
        "gpu_queue": "gpuq",
        "account": "physics",
        "walltime": "2h",
        "resource_names": {"fpga": "nfpgas"},
        "extra_resources": {"scratch": "3"},
        "submit_options": ["-l", "place=pack"],
    }
    odd = 'it\'s "é", $(touch x) \\\n`y`'
    resources = {"cpu": "1500m", "memory": "1.5Gi", "nvidia.com/gpu": 2, "fpga": 1}
    with cluster(options, env={"CLOUD_KEY": "sesame"}) as (site, pbs):
        pbs.has |= {"ngpus": 2, "nfpgas": 1, "scratch": 9}
        (executor,) = site.run("a", 1, profile(resources, secret="sesame", env={"ODD": odd}))
        equal([executor.env["_SPARK_AUTH_SECRET"], executor.env["ODD"]], ["sesame", odd])
        equal(site.executor("a", 1)["host"], "pbs1")
        equal(counts(site.app("a"))["resources"]["cpu"], 2)  # as the job has
        site.ask_for("a", 1, profile(resources, secret="sesame", env={"ODD": odd}))

        (job,) = pbs.live()
        folder = job.log.parent
        equal(
            job.arguments,
            [
                *f"-f -N {job.name} -r n -m n -j oe -koed -o".split(),
                str(folder / "log"),
                *"-l select=1:ncpus=2:mem=1536mb:nfpgas=1:ngpus=2:scratch=3".split(),
                *"-A physics -q gpuq -l walltime=7200 -l place=pack -- /bin/sh".split(),
                str(folder / "launch.sh"),
            ],
        )
        assert "sesame" not in json.dumps([pbs.calls, job.variables, executor.arguments])
        for path in folder.iterdir():
            assert path.stat().st_mode & 0o077 == 0 or "sesame" not in path.read_text()

        site.run("b", 1)
        equal(pbs.named(".b.1")[0].options["-q"], "workq")
        site.finish("a")
        site.wait_app("a", live=0)
        assert not (folder / "launch.sh").exists() and not os.path.exists(executor.env["PWD"])


@test
def an_app_scales_up_and_down_is_held_and_resumes():
    for build in MASTER, RELEASE:
        with cluster(build=build) as (site, pbs):
            pbs.keeps_history = build == RELEASE
            site.run("a", 1)
            site.demand("a", 4, "explicit")
            executors = site.join("a", 4)
            equal(len(pbs.called("qstat")[-1]), len("qstat -E -f -F json".split()) + 4)

            site.demand("a", 2, "explicit")
            site.release("a", [3, 4])
            site.wait_app("a", live=2)
            equal([executor.is_running() for executor in executors], [True, True, False, False])

            equal(sorted(site.hold("a")["drain"]), ["1", "2"])
            wait_polls(pbs)
            for executor in executors[:2]:
                executor.order("exit 0")
            site.wait_app("a", state="held", last_error=None)
            equal(pbs.live(), [])
            site.resume("a")
            equal([executor.id for executor in site.join("a", 2)], ["5", "6"])


@test
def a_queued_job_shows_why_and_is_deleted_once_unwanted():
    with cluster() as (site, pbs):
        site.ask_for("huge", 1, profile({"cpu": 99}))
        site.wait_explained("huge", "pbs job 1.pbs1 waits: Can Never Run: Insufficient amount")
        site.finish("huge")

        site.ask_for("a", 4, profile({"cpu": 4}))
        executors = site.join("a", 2)
        site.wait_explained("a", "Not Running: Insufficient amount of resource: ncpus")
        site.demand("a", 3, "explicit")
        site.wait_app("a", live=3)
        site.hold("a")
        site.wait_app("a", live=2)
        equal([job.state for job in pbs.live()], ["R", "R"])
        assert all(executor.is_running() for executor in executors)


@test
def a_job_that_started_unseen_is_not_cancelled():
    with cluster() as (site, pbs):
        pbs.frozen = {"qselect"}
        site.ask_for("a", 1)
        executor = Executor(site, "a", 1)
        site.demand("a", 0, "explicit")
        pbs.frozen = set()
        wait_for("its start to be seen", lambda: site.executor("a", 1)["host"])
        wait_polls(pbs)
        assert executor.is_running()
        equal(pbs.called("qdel"), [])


@test
def a_refusal_is_the_last_error():
    with cluster(**NO_RETRY) as (site, pbs):
        for app, options, resources, saying in [
            ("a", {"queue": "nosuch"}, {}, "qsub exited with status 170: qsub: Unknown queue"),
            ("b", {"queue": "small"}, {"cpu": 4}, "status 188: qsub: Job violates queue"),
            ("c", {"queue": None}, {"gpu": 1}, "status 187: qsub: Unknown resource: ngpus"),
        ]:
            site.set_options(**options)
            site.reload()
            site.ask_for(app, 1, profile(resources))
            contains(site.wait_error(app), saying)
        equal([pbs.jobs, list(site.options["shared_dir"].glob("*/*"))], [{}, []])


@test
def root_and_an_unreachable_folder_are_named():
    other_user()
    with cluster(**NO_RETRY) as (site, _):
        site.options["shared_dir"].chmod(0o700)
        site.ask_for("a", 1)
        contains(site.wait_error("a"), "set shared_dir to a folder that this user may enter")
        site.set_options(run_as=None)
        site.reload()
        site.ask_for("b", 1)
        contains(site.wait_error("b"), "Bad UID for job execution")


@test
def too_many_queued_jobs_is_waited_out():
    with cluster({"queue": "small"}, **NO_RETRY) as (site, pbs):
        site.ask_for("a", 3)
        first, _ = site.join("a", 2)
        site.wait_explained("a", "would exceed queue generic's per-user limit")
        site.demand("a", 2, "explicit")
        site.wait_app("a", live=2)

        site.ask_for("b", 1)
        site.wait_explained("b", "per-user limit")
        site.demand("a", 1, "explicit")
        first.order("exit 0")
        equal(site.join("b", 1)[0].id, "1")
        equal([counts(site.app(app))["last_error"] for app in "ab"], [None, None])


@test
def a_failed_job_gives_its_status_and_cause_with_history_off():
    with cluster(**NO_RETRY) as (site, pbs):
        site.at_start("echo 'ERROR no route to the driver'; exit 3")
        site.ask_for("a", 1)
        equal(
            site.wait_error("a"), "executor 1: exited with status 3: ERROR no route to the driver"
        )
        crashed = site.executor("a", 1)
        equal((crashed["taken_by"], crashed["outcome"]), (None, "failed"))
        assert crashed["started"]

        site.at_start("")
        (executor,) = site.run("b", 1)
        executor.ask("echo '=>> PBS: job killed: mem 2097152kb exceeded limit 1048576kb' >&2")
        pbs.named(".b.1")[0].signal(signal.SIGTERM)
        contains(site.wait_error("b"), "exited with status 143")
        equal(site.executor("b", 1)["taken_by"], None)


@test
def a_job_that_pbs_takes_away_is_no_failure():
    with cluster(**NO_RETRY) as (site, pbs):
        executors = site.run("a", 4, features={})
        site.demand("a", 0, "explicit")
        deleted, killed, expired, suspended = (pbs.named(f".a.{id}")[0] for id in (1, 2, 3, 4))
        executors[0].ask("trap '' TERM")
        pbs.run(submitter(), "qdel", deleted.id)
        killed.signal(signal.SIGKILL)
        executors[2].ask("echo '=>> PBS: job killed: walltime 61 exceeded limit 60' >&2")
        expired.signal(signal.SIGTERM)
        suspended.state = "S"
        for id, why in enumerate(["SIGTERM", "no exit status", "its walltime", "suspended"], 1):
            site.check_taken("a", id, "pbs", why)
        site.wait_app("a", live=1, drain=["4"], last_error=None)
        suspended.state = "R"
        assert not os.path.exists(executors[0].env["SPARK_LOCAL_DIRS"])
        shutil.rmtree(executors[1].env["SPARK_LOCAL_DIRS"])  # a real PBS removes the job's TMPDIR


@test
def no_other_user_can_read_shuffle_files():
    with cluster() as (site, _):
        check_private_files(site)


@test
def only_a_job_that_can_never_run_has_a_deadline_unless_launch_timeout_is_set():
    with cluster() as (site, pbs):
        site.run("full", 1, profile({"cpu": 8}))
        site.ask_for("huge", 1, profile({"cpu": 99}))
        site.ask_for("a", 1)
        for _ in "before", "after a restart":
            site.wait_explained("huge", "Can Never Run")
            site.wait_explained("a", "Not Running")
            equal([bool(site.executor(app, 1)["deadline"]) for app in ("a", "huge")], [False, True])
            site.restart()
        site.settings["launch_timeout"] = "1s"
        site.set_options()
        site.restart()
        contains(site.wait_error("a"), "did not start within launch_timeout")


@test
def lost_timeout_spares_an_app_whose_drivers_job_runs():
    with cluster(driver_timeout="200ms", lost_timeout="2s") as (site, pbs):
        job = pbs.run(submitter(), *"qsub -- /bin/sleep 300".split()).stdout.strip()
        wait_for("the driver's job", lambda: pbs.jobs[job].state == "R")
        site.ask_for("alive", 0, driver={"pid": 1, "host": "node", "job": job})
        site.ask_for("unknown", 0, driver={"pid": 1, "host": "node", "job": "99.pbs1"})
        site.ask_for("odd", 0, driver={"pid": 1, "host": "node", "job": "-x"})
        for app in "unknown", "odd":
            contains(site.wait_app(app, state="finished")["reason"], "lost_timeout")
        equal(site.app("alive")["state"], "lost")
        pbs.run(submitter(), "qdel", job)
        contains(site.wait_app("alive", state="finished")["reason"], "driver's pbs job 1 has ended")


@test
def a_server_that_is_down_or_frozen_makes_no_executor_look_dead():
    with cluster() as (site, pbs):
        first, second = site.run("a", 2)
        pbs.is_down = True
        site.demand("a", 3, "explicit")
        site.wait_explained("a", "cannot connect to server pbs1")
        site.restart(kill=True)
        site.release("a", [1])
        wait_polls(pbs)

        site.set_options(**GIVE_UP_SOON)
        site.reload()
        pbs.frozen, pbs.is_down = {"qsub", "qselect", "qstat", "qdel"}, False
        site.wait_explained("a", "gave no answer within 1s")
        site.wait_app("a", running=1, draining=1, last_error=None)
        assert first.is_running()

        site.set_options(command_timeout=None)
        site.reload()
        pbs.frozen = set()
        site.wait_app("a", running=3, draining=0)
        assert second.is_running() and not first.is_running()


@test
def a_qsub_that_timed_out_is_found_by_its_name():
    with cluster({"command_timeout": "2s"}) as (site, pbs):
        pbs.frozen = {"qsub"}
        site.ask_for("a", 1)
        site.wait_explained("a", "qsub gave no answer")
        pbs.frozen = set()
        equal(site.join("a", 1)[0].id, "1")
        equal([len(pbs.called("qsub")), counts(site.app("a"))["last_error"]], [1, None])


@test
def a_job_that_appears_after_it_was_given_up_is_deleted():
    with cluster(GIVE_UP_SOON, **NO_RETRY) as (site, pbs):
        pbs.frozen, pbs.has["ncpus"] = {"qsub"}, 0
        site.ask_for("a", 1)
        contains(site.wait_error("a"), "its job never appeared: qsub gave no answer within 1s")
        pbs.frozen = set()
        wait_for("its deletion", lambda: [job for job in pbs.named(".a.1") if job.deletions])


@test
def a_restart_adopts_every_job_and_submits_none_twice():
    with cluster() as (site, pbs):
        site.ask_for("a", 3, profile({"cpu": 4}))
        site.join("a", 2)
        wait_for("the third job", lambda: len(pbs.jobs) == 3)
        for app, kill in ("b", False), ("c", True):
            pbs.frozen = {"qsub"}
            site.ask_for(app, 1)
            wait_for("qsub to hang", lambda: "qsub" in pbs.under_way)
            site.restart(kill)
            pbs.frozen = set()
            site.wait_explained(app, "Not Running")
        site.wait_app("a", running=2, launching=1, last_error=None)
        equal(len(pbs.jobs), 5)
        site.finish("a")
        equal([site.join(app, 1)[0].id for app in "bc"], ["1", "1"])


@test
def commands_are_bounded_and_the_server_answers_meanwhile():
    with cluster({"max_commands": 2}) as (site, pbs):
        pbs.frozen = {"qsub"}
        site.ask_for("a", 6)
        wait_for("two to hang", lambda: pbs.under_way.count("qsub") == 2)
        site.wait_app("a", launching=6)
        pbs.frozen = set()
        site.join("a", 6)
        equal(pbs.most_at_once, 2)


@test
def a_deleted_job_stays_charged_while_it_is_listed():
    with cluster() as (site, pbs):
        (executor,) = site.run("a", 1)
        executor.ask("trap 'echo told to stop; exit 143' TERM")
        pbs.lingers = True
        site.finish("a")
        executor.wait_gone()
        wait_polls(pbs, 3)
        equal([counts(site.app("a"))["live"], len(pbs.called("qdel"))], [1, 1])
        pbs.lingers = False
        site.wait_app("a", live=0)
        contains(pbs.jobs["1.pbs1"].log.read_text(), "told to stop")


@test
def a_job_that_is_stuck_exiting_is_deleted_by_force():
    with cluster(GIVE_UP_SOON, **NO_RETRY) as (site, pbs):
        (executor,) = site.run("a", 1)
        (job,) = pbs.live()
        job.options["-o"] = "/nosuch/dir/log"
        executor.order("exit 5")
        contains(site.wait_error("a"), "exited with status 5")
        equal(job.deletions, [["-W", "force", job.id]])


@test
def a_job_that_spoils_the_json_hides_no_other():
    with cluster({"account": "shared"}, RELEASE) as (site, pbs):
        pbs.run(submitter(), *"qsub -h -A shared -v V=nan -- /bin/true".split())
        pbs.run(submitter(), *"qsub -h -A shared -N 005 -- /bin/true".split())
        site.run("a", 2)
        site.finish("a")
        site.wait_app("a", live=0)
        equal([job.id for job in pbs.live()], ["1.pbs1", "2.pbs1"])


@test
def a_job_whose_account_was_rewritten_is_still_followed():
    with cluster() as (site, pbs):
        pbs.forced_account = "by-the-hook"
        (executor,) = site.run("a", 1)
        site.restart()
        wait_polls(pbs)
        site.wait_app("a", running=1, last_error=None)
        site.finish("a")
        executor.wait_gone()


@test
def another_job_under_a_reused_id_is_left_alone():
    with cluster(**NO_RETRY) as (site, pbs):
        (executor,) = site.run("a", 1)
        site.stop()
        executor.order("exit 4")
        wait_for("the job to end", lambda: not pbs.live())
        pbs.next_number = 1
        pbs.run(submitter(), *"qsub -h -N thesis -- /bin/true".split())
        site.start()
        contains(site.wait_error("a"), "exited with status 4")
        site.finish("a")
        equal([(job.id, job.name) for job in pbs.live()], [("1.pbs1", "thesis")])


@test
def an_executor_drains_ahead_of_its_walltime_and_is_replaced():
    with cluster({"walltime": "1h", "drain_before": "5m"}) as (site, pbs):
        (executor,) = site.run("a", 1)
        (job,) = pbs.live()
        job.started -= 50 * 60
        wait_polls(pbs)
        equal(site.app("a")["drain"], [])
        job.started -= 6 * 60
        site.wait_app("a", drain=["1"])
        contains(site.executor("a", 1)["reason"], "nears its walltime of 1h")
        equal(site.executor("a", 1)["taken_by"], "pbs")
        equal(site.join("a", 1)[0].id, "2")
        executor.order("exit 0")
        site.wait_app("a", live=1, last_error=None)
        equal(job.deletions, [])


@test
def too_few_addresses_remove_the_job():
    with cluster(**NO_RETRY) as (site, pbs):
        pbs.has["ngpus"] = 2
        (executor,) = site.run("a", 1, profile({"gpu": 2}))
        site.report("a", [1], addresses={"gpu": ["0"]})
        contains(site.wait_error("a"), "too few gpu addresses")
        executor.wait_gone()


@test
def a_tenants_jobs_are_its_users():
    user = other_user()
    tenant = {"token_file": "data.token", "queues": ["*"], "allocators": ["pbs"]}
    tenants = {"data": tenant | {"run_as": user.pw_name}}
    files = {"data.token": "data-" + "0" * 32}
    with cluster({"run_as": "daemon"}, files=files, tenants=tenants) as (site, pbs):
        (theirs,) = site.run("a", 1, client=site.client(files["data.token"]))
        site.run("b", 1, profile(secret="sesame"))
        equal([job.user.pw_name for job in pbs.live()], [user.pw_name, "daemon"])
        launcher = pbs.live()[1].command[-1]
        equal(theirs.ask(f'test -r "{launcher}" || echo unreadable'), "unreadable")
        site.restart()
        site.finish("a")
        site.wait_app("a", live=0)
        site.wait_app("b", running=1)


@test
def a_missing_or_public_shared_dir_suspends_the_allocators_apps():
    with cluster() as (site, pbs):
        site.expect_error("cannot list the executors")
        site.run("a", 1)
        shared = site.options["shared_dir"]
        site.stop()
        shared.rename(site.folder / "unmounted")
        site.start()
        site.wait_log(f"shared_dir {shared}: No such file")
        site.wait_app("a", state="suspended", running=1)
        site.demand("a", 2, "explicit")
        (site.folder / "unmounted").rename(shared)
        site.wait_app("a", state="running", running=2)

        faults = [(0o1777, "every user")]
        if os.geteuid() == 0:
            shutil.chown(shared, group="daemon")
            faults.append((0o2775, "its group"))
        for mode, who in faults:
            shared.chmod(mode)
            site.restart()
            site.wait_log(f"{who} may write in it")
            equal(site.app("a")["state"], "suspended")
        shared.chmod(0o755)
        site.wait_app("a", state="running", running=2)
        equal(len(pbs.jobs), 2)


@test
def job_folders_and_jobs_show_a_store_that_was_lost():
    with cluster() as (site, pbs):
        (executor,) = site.run("a", 1)
        site.stop()
        shutil.rmtree(site.state_dir)
        (root,) = site.options["shared_dir"].iterdir()
        contains(site.fails_to_start(), f"the job folder {root}/a.1")
        shutil.rmtree(root)
        contains(site.fails_to_start(), f"the pbs job {pbs.live()[0].id}")
        assert executor.is_running()
        site.take_the_way_out()
        executor.wait_gone()


@test
def two_allocators_keep_their_jobs_apart():
    """With one account, each lists the other's jobs. One app has the second allocator's name."""
    with cluster({"account": "physics"}) as (site, pbs):
        site.add_allocator("big", queue="gpuq")
        (usual,) = site.run("big", 1)
        big, _ = site.run("b", 2, allocator="big")
        instance = (site.state_dir / "instance").read_text().strip()
        names = [f"damper-{instance}.{name}" for name in ("big.1", "big.b.1", "big.b.2")]
        equal(sorted(job.name for job in pbs.live()), names)
        equal([pbs.named(end)[0].options.get("-q") for end in (".big.1", ".b.1")], [None, "gpuq"])
        roots = sorted(site.options["shared_dir"].iterdir())
        equal([root.name for root in roots], [f"pbs-{instance}", f"pbs-{instance}.big"])

        site.restart(kill=True)
        wait_polls(pbs, 6)
        equal([len(pbs.live()), len(pbs.called("qsub")), pbs.called("qdel")], [3, 3, []])
        site.demand("b", 1, "explicit")
        (taken,) = pbs.named(".b.2")
        pbs.run(submitter(), "qdel", taken.id)
        site.check_taken("b", 2, "pbs", f"big job {taken.id} was ended")
        site.finish("big")
        site.wait_app("big", live=0)
        assert big.is_running() and not usual.is_running()

        site.stop()
        shutil.rmtree(site.state_dir)
        contains(site.fails_to_start(), f"the job folder {roots[1]}/b.1")
        shutil.rmtree(roots[1])
        contains(site.fails_to_start(), f"the big job {pbs.live()[0].id}")
        site.take_the_way_out()
        big.wait_gone()


@test
def a_log_that_passes_its_bound_is_cut_at_the_next_listing():
    with cluster({"max_log_size": "64Ki"}, **NO_RETRY) as (site, pbs):
        (executor,) = site.run("a", 1)
        log = pbs.live()[0].log
        executor.ask("yes | head -c 1000000 >&2")
        wait_polls(pbs)
        assert log.stat().st_size <= 64 << 10
        equal(log.with_name("log.1").stat().st_size, 64 << 10)
        executor.order("echo ERROR at the end; exit 3")
        contains(site.wait_error("a"), "exited with status 3: ERROR at the end")


main()
