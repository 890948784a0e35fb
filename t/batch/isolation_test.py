"""Trouble with one tenant, user or folder of a batch allocator stays there."""

import time

from pbs_site import cluster

from lib.executor_scenarios import (
    check_billed_for_its_run,
    check_true_end,
    check_unreadable_folder,
    file_time,
)
from lib.executor_tenants import TenantSite
from lib.executors import Executor
from lib.tap import contains, equal, main, test, wait_for


@test
def a_user_that_is_gone_suspends_only_its_tenant_and_its_jobs_still_end():
    with cluster(kind=TenantSite) as (site, pbs):
        pbs.has["ncpus"] = 16
        site.check_a_user_that_is_gone()
        equal({job.user.pw_name for job in pbs.jobs.values() if ".bad." in job.name}, {"daemon"})


@test
def one_users_hanging_or_refused_commands_hold_up_nobody_else():
    with cluster({"command_timeout": "1h"}, kind=TenantSite) as (site, pbs):
        pbs.frozen_users = {"daemon"}
        site.ask_for("bad", 4, client=site.client("bad-token"))
        wait_for("all four of its commands to hang", lambda: len(pbs.under_way) >= 4)
        site.run_as("good", 2)
        site.client("good-token").release("good", [1])
        site.wait_app("good", draining=0)
        pbs.frozen_users = set()
        site.join("bad", 4)

        pbs.refused_users = {"daemon"}
        site.check_only_bad_is_suspended("Unauthorized Request")
        pbs.refused_users = set()
        site.wait_app("bad", state="running", running=4)


@test
def tenants_launches_take_turns():
    with cluster({"max_commands": 1}, kind=TenantSite) as (site, pbs):
        pbs.has["ncpus"] = 0
        site.ask_for("good", 1, client=site.client("good-token"))
        wait_for("its first job", lambda: pbs.jobs and "qsub" not in pbs.under_way)
        pbs.frozen = {"qsub"}
        site.ask_for("bad", 8, client=site.client("bad-token"))
        wait_for("a qsub to hang", lambda: "qsub" in pbs.under_way)
        site.client("good-token").demand("good", 2, "explicit")
        pbs.frozen = set()
        wait_for("all the jobs", lambda: len(pbs.jobs) == 10)
        order = [job.name.split(".")[1] for job in pbs.jobs.values()][1:]
        assert order.index("good") <= 5, order  # its own polls take turns too


@test
def a_scheduler_that_is_down_or_missing_at_a_start_suspends_only_its_apps():
    with cluster() as (site, pbs):
        site.other_allocators["process"] = {key: site.options[key] for key in ("command", "env")}
        site.set_options()
        site.restart()
        site.run("a", 1)
        for app, bin_dir, saying in [
            ("b", pbs.bin, "cannot connect to server"),
            ("c", "/no/such", "qselect was not found"),
        ]:
            site.stop()
            pbs.is_down = True
            site.set_options(bin_dir=bin_dir)
            site.start()
            contains(site.wait_app("a", state="suspended", running=1)["reason"], saying)
            site.run(app, 1, allocator="process")
        pbs.is_down = False
        site.set_options(bin_dir=pbs.bin)
        site.wait_app("a", state="running", running=1)
        assert Executor(site, "a", 1).is_running()


@test
def an_unreadable_folder_suspends_only_its_app():
    with cluster() as (site, _):
        check_unreadable_folder(site, site.options["shared_dir"])


@test
def a_job_that_ended_while_the_server_was_away_is_billed_to_its_end():
    with cluster() as (site, pbs):
        check_true_end(site, lambda: not pbs.live())


@test
def a_job_that_also_started_while_the_server_was_away_is_billed_for_its_run():
    with cluster() as (site, pbs):
        cores, pbs.has["ncpus"] = pbs.has["ncpus"], 0
        site.ask_for("a", 1)
        site.wait_explained("a", "ncpus")
        site.kill()
        before_start, pbs.has["ncpus"] = file_time(site), cores
        executor = Executor(site, "a", 1)
        after_start = time.time()
        executor.ask("sleep 0.05")  # so that the run has a length
        before_end = file_time(site)
        executor.order("exit 0")
        wait_for("its end", lambda: not pbs.live())
        after_end, pbs.has["ncpus"] = time.time(), 0
        site.start()
        wait_for("the end to be seen", lambda: site.executor("a", 1)["state"] == "gone")
        found = site.executor("a", 1)
        times = [before_start, found["started"], after_start, before_end, found["ended"], after_end]
        equal(times, sorted(times))
        check_billed_for_its_run(site, found)


main()
