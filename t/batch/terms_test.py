"""Accounts, pools, walltimes, and jobs that are paused or cannot be deleted, on the stand-in."""

from pbs_site import cluster, wait_polls
from stand_in import Refusal

from lib.cli import Shell
from lib.executors import NO_RETRY, Site, profile
from lib.server import counts
from lib.tap import contains, equal, main, test, wait_for


def refused(site, status, saying, **fields):
    body = {"allocator": site.allocator, "profiles": {"0": profile()}, **fields}
    site.refused(status, "PUT", "/v1/apps/refused", body, saying)


def shown(site, *words):
    """What the command prints, with one space between words."""
    return " ".join(Shell(site)(*words).split())


def terms(job):
    return job.options["-A"], job.options.get("-q"), job.resources.get("walltime")


@test
def an_app_names_its_account_pool_and_a_shorter_walltime():
    options = {"accounts": ["physics", "chem*"], "account": "site", "walltime": "04:00:00"}
    options["submit_options"] = ["-q", "workq"]
    pools = {"a": {"capacity": {"cpu": 4}}, "gpus": {"queue": "gpuq", "capacity": {"cpu": 4}}}
    odd = "chem -q $(x); 'é'"
    with cluster(options, pools=pools, **NO_RETRY) as (site, pbs):
        site.run("usual", 1, pool="a")
        site.run("own", 1, account=odd, pool="gpus", walltime="01:30:00")
        equal(list(map(terms, pbs.live())), [("site", "workq", 4 * 3600), (odd, "gpuq", 5400)])
        contains(shown(site, "executors", "own"), "1 0 running 2.pbs1 R pbs1")
        contains(shown(site, "apps"), "default gpus running")
        for part in "Pool gpus", f"Account {odd}", "JOB STATE REASON 1 2.pbs1 R":
            contains(shown(site, "app", "own"), part)

        refused(site, 403, "allocators.pbs.accounts (now: physics, chem*)", account="arts")
        refused(site, 400, "control character", account="chem\n")
        refused(site, 400, "longer than the 4h", walltime="5h")
        refused(site, 400, "04:00:00", walltime="4:00")

        # A reload binds the later jobs, and costs no executor.
        site.set_options(walltime="1h")
        site.reload()
        site.ask_for("own", 2, account=odd, pool="gpus", walltime="90m")
        site.join("own", 2)
        equal(terms(pbs.live()[-1]), (odd, "gpuq", 3600))
        site.set_options(accounts=None)
        site.reload()
        site.demand("own", 3, "explicit")
        contains(site.wait_error("own"), "(now: none)")
        site.wait_app("own", running=2)

        site.call("DELETE", "/v1/apps/own", {"outcome": "failed"})
        site.wait_app("own", live=0)
        equal([site.executor("own", 1)[key] for key in ("job", "job_state")], ["2.pbs1", None])
        contains(shown(site, "apps", "--all"), "finished (failed)")
        contains(shown(site, "app", "own"), "Outcome failed")


@test
def a_plain_command_runs_as_a_job():
    shape = {"resources": {"cpu": 2, "memory": "1Gi"}, "launch": {"secret": "sesame"}}
    with cluster({"launcher": "plain"}) as (site, pbs):
        (executor,) = site.run("a", 1, shape)
        told = [executor.env[f"DAMPER_{name}"] for name in ("APP", "EXECUTOR_ID", "CPU", "SECRET")]
        equal(told, ["a", "1", "2", "sesame"])
        equal([executor.ask("echo $#"), executor.env["TMPDIR"]], ["0", executor.ask("pwd")])
        equal(pbs.live()[0].resources, {"ncpus": 2, "mem": 1 << 30})
        assert "sesame" not in str(pbs.calls)


@test
def a_policys_warning_is_shown():
    policy = 'return { hold = function() return { warn = "the budget is low" } end }'
    with Site("process", files={"low.lua": policy}, policies=["low.lua"]) as site:
        site.ask_for("a", 0)
        wait_for("the warning", lambda: site.app("a")["warnings"])
        contains(shown(site, "apps"), "warning: the budget is low")
        contains(shown(site, "app", "a"), "warning from low: the budget is low")


@test
def an_allocator_that_submits_no_jobs_refuses_an_account_and_a_walltime():
    with Site("process") as site:
        refused(site, 422, "account: is for PBS and Slurm jobs", account="physics")
        refused(site, 422, "walltime: is for PBS and Slurm jobs", walltime="1h")


@test
def a_lost_answer_is_made_up_for_under_any_account_and_at_any_server():
    options = {"accounts": ["*"], "queue": "workq@far", "memory": "none"}
    with cluster(options, **NO_RETRY) as (site, pbs):
        pbs.frozen = {"qsub"}
        site.ask_for("a", 1, account="physics")
        wait_for("qsub to hang", lambda: "qsub" in pbs.under_way)
        site.restart(kill=True)
        pbs.frozen = set()
        site.wait_app("a", running=1, last_error=None)
        equal([job.resources for job in pbs.live()], [{"ncpus": 1}])


@test
def an_account_in_submit_options_is_given_once_and_its_jobs_are_found():
    with cluster({"submit_options": ["-A", "physics"]}, **NO_RETRY) as (site, pbs):
        pbs.frozen = {"qsub"}
        site.ask_for("a", 1)
        wait_for("qsub to hang", lambda: "qsub" in pbs.under_way)
        site.restart(kill=True)
        pbs.frozen = set()
        site.wait_app("a", running=1, last_error=None)
        (job,) = pbs.live()
        equal([job.arguments.count("-A"), job.options["-A"]], [1, "physics"])


@test
def a_full_account_is_waited_out_and_holds_up_no_other():
    with cluster({"accounts": ["*"], "max_commands": 1}, **NO_RETRY) as (site, pbs):
        pbs.full_accounts = {"a": Refusal(39, "over a limit"), "b": Refusal(198, "queue is full")}
        for app in "ab":
            site.ask_for(app, 2, account=app)
            site.wait_explained(app, pbs.full_accounts[app].args[1])
        site.run("c", 1, account="c")
        pbs.full_accounts = {}
        for app in "ab":
            site.wait_app(app, running=2, last_error=None)


@test
def a_suspended_job_is_charged_says_why_and_is_not_metered():
    def hours():
        return sum(row["cpu_hours"] for row in site.get("/v1/usage?by=app")["usage"])

    with cluster(capacity={"cpu": 1}) as (site, pbs):
        site.run("a", 1)
        (job,) = pbs.live()
        job.comment, job.state = "Not Running: an express job needs its node", "S"
        site.check_taken("a", 1, "pbs", "was suspended: Not Running: an express job")
        equal(site.executor("a", 1)["job_state"], "S")
        site.restart()
        before = hours()
        wait_polls(pbs, 4)
        equal([hours(), counts(site.app("a"))["live"], len(pbs.jobs)], [before, 1, 1])
        job.state = "R"
        wait_for("the meter to go on", lambda: hours() > before)


@test
def a_requeued_job_is_deleted_and_replaced():
    with cluster(**NO_RETRY) as (site, pbs):
        site.run("a", 1)
        (job,) = pbs.live()
        job.comment, job.state = "", "H"
        site.check_taken("a", 1, "pbs", "was requeued: the job is held")
        equal(site.join("a", 1)[0].id, "2")
        site.wait_app("a", live=1, last_error=None)
        equal(len(job.deletions), 1)


@test
def a_job_that_cannot_be_deleted_is_logged_once_and_named():
    with cluster() as (site, pbs):
        site.run("a", 1)
        pbs.node_is_down = True
        site.finish("a")
        wait_for("several tries", lambda: len(pbs.called("qdel")) >= 4)
        equal(site.log().count("cannot cancel"), 1)
        site.set_options(command_timeout="1s")
        site.reload()
        site.wait_explained("a", "pbs job 1.pbs1 cannot be cancelled: qdel exited with status 222")
        pbs.node_is_down = False
        site.wait_app("a", live=0)


main()
