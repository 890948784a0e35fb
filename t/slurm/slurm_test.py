"""The slurm allocator and damper submit on a real one-host Slurm, also with real PySpark."""

import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from one_host import enter_slurm, need_slurm

from lib.executor_scenarios import check_private_files
from lib.executors import NO_RETRY, Site, other_user, profile
from lib.lua import config_of
from lib.server import Server, counts
from lib.spark import DYNAMIC, HOLDABLE, PATIENCE, Spark, launch_options
from lib.tap import CACHE, DAMPER, ROOT, contains, equal, main, test, wait_for

HERE = Path("/run/slurm")
QUICK_POLLS = {"poll_interval": "200ms"}


def slurm(*words):
    return subprocess.run(words, check=True, capture_output=True, text=True).stdout.strip()


def queue(columns="%T"):
    return slurm("squeue", "--noheader", "--sort=i", f"--format={columns}").splitlines()


def site_on_slurm(options=(), **settings):
    need_slurm()
    site = Site("slurm", QUICK_POLLS | dict(options), **settings)
    site.set_options(shared_dir=site.make_folder("100%j 'shared'"))
    return site


@test
def a_job_asks_for_the_profile_in_slurms_terms_and_holds_no_secret():
    options = {"queue": "main", "account": "physics", "walltime": "30m"}
    shape = profile({"cpu": 2, "memory": "1.5Gi", "nvidia.com/gpu": 1}, secret="sesame")
    with site_on_slurm(options | {"submit_options": ["--comment=extra"]}) as site:
        executors = site.run("a", 2, shape)
        equal(queue("%P %a %l %C %m %k"), ["main physics 30:00 2 1.50G extra"] * 2)
        equal(site.executor("a", 1)["host"], "node1")
        equal(executors[0].env["_SPARK_AUTH_SECRET"], "sesame")
        found = [json.loads(e.ask(f"{ROOT}/conf/discover-gpus.sh"))["addresses"] for e in executors]
        equal(sorted(found), [["0"], ["1"]])

        kept = [path for path in HERE.glob("s[tp]*/**/*") if path.is_file()]
        contains([path.name for path in kept], "environment")
        assert not any(b"sesame" in path.read_bytes() for path in kept)

        site.restart(kill=True)
        executors[0].ask("trap 'echo told to stop; exit 143' TERM")
        site.finish("a")
        site.wait_app("a", live=0)
        equal([queue(), site.launched("a")], [[], 2])
        (log,) = site.options["shared_dir"].glob("*/a.1/log")
        contains(log.read_text(), "told to stop")


@test
def a_running_job_shows_a_store_that_was_lost_with_all_its_folders():
    with site_on_slurm() as site:
        site.run("a", 1)
        site.stop()
        for folder in [site.state_dir, *site.options["shared_dir"].iterdir()]:
            shutil.rmtree(folder)
        contains(site.fails_to_start(), f"the slurm job {queue('%i')[0]}")
        equal(queue(), ["RUNNING"])
        site.take_the_way_out()
        wait_for("an empty queue", lambda: not queue())


@test
def a_waiting_job_shows_slurms_reason_and_is_cancelled_once_unwanted():
    with site_on_slurm({"walltime": "2h", "run_as": "nobody"}) as site:
        site.ask_for("a", 2)
        site.wait_explained("a", "waits: PartitionTimeLimit")
        assert site.executor("a", 1)["deadline"], "it can never run, and must time out"
        slurm("sdiag", "--reset")
        site.hold("a")
        site.wait_app("a", state="held", last_error=None)
        requests = slurm("sdiag").split()
        assert "REQUEST_KILL_JOB" in requests
        assert "REQUEST_JOB_INFO" not in requests, "it loaded all the jobs of the cluster"
        equal(queue(), [])


@test
def an_app_names_its_terms_and_memory_is_asked_for_as_the_site_wants():
    options = {"accounts": ["chem*"], "walltime": "00:50:00", "memory": "per_cpu"}
    options["submit_options"] = ["--partition=main", "--account=site"]
    pools = {"fast": {"queue": "urgent", "capacity": {"cpu": 8}}}
    with site_on_slurm(options, pools=pools) as site:
        shape = profile({"cpu": 2})
        site.run("a", 1, shape, account="chem $(x)", pool="fast", walltime="00:20:00")
        equal(queue("%P|%a|%l"), ["urgent|chem $(x)|20:00"])
        contains(slurm("scontrol", "show", "job", job_of("a.1")), "MinMemoryCPU=512M")
        executor = site.executor("a", 1)
        equal([executor["job"], executor["job_state"]], [job_of("a.1"), "RUNNING"])
        site.set_options(memory="none")  # and so the site's DefMemPerCPU applies
        site.reload()
        site.run("b", 1, shape)
        contains(slurm("scontrol", "show", "job", job_of("b.1")), "MinMemoryCPU=256M")


@test
def a_requeued_job_does_not_run_again():
    with site_on_slurm({"submit_options": ["--requeue"]}, **NO_RETRY) as site:
        site.run("a", 1)
        slurm("scontrol", "requeuehold", job_of("a.1"))
        site.check_taken("a", 1, "slurm", "was requeued")
        equal(site.join("a", 1)[0].id, "2")
        site.wait_app("a", live=1, last_error=None)
        equal(queue(), ["RUNNING"])


# Slurm finds another cluster in its accounting database, which this one lacks. So this wrapper has
# the real commands play the cluster "north", beside a local one that has no jobs.
NORTH = """#!/bin/bash
words=() program=${0##*/}
for word; do
    case $word in --clusters=north | -Mnorth) is_north=yes ;; *) words+=("$word") ;; esac
done
[ -n "$is_north" ] || exit 0
[ $program = sbatch ] || exec /usr/bin/$program "${words[@]}"
id=$(/usr/bin/sbatch "${words[@]}") && echo "$id;north"
"""


@test
def jobs_on_another_cluster_are_followed_and_cancelled_there():
    site = site_on_slurm({"cluster": "north"}, **NO_RETRY)
    site.set_options(bin_dir=site.make_folder("bin"))
    for program in "sbatch", "squeue", "scancel":
        site.write(f"bin/{program}", NORTH)
        (site.folder / "bin" / program).chmod(0o755)
    with site:
        site.run("a", 1)
        equal(site.executor("a", 1)["job"], job_of("a.1") + ";north")
        site.set_options(cluster=None, submit_options=["-Mnorth"])
        site.reload()
        site.run("b", 1)
        site.set_options(submit_options=["--clusters", "north,south"])
        site.reload()
        body = {"allocator": "slurm", "profiles": {"0": profile()}}
        site.refused(422, "PUT", "/v1/apps/c", body, "must name one cluster")

        site.set_options(submit_options=None)
        site.restart()
        site.finish("a")
        site.wait_app("a", live=0)
        site.wait_app("b", running=1, last_error=None)
        equal(queue(), ["RUNNING"])


@test
def refusals_and_failures_are_named():
    with site_on_slurm(**NO_RETRY) as site:
        site.ask_for("refused", 1, profile({"gpu": 9}))
        contains(site.wait_error("refused"), "Requested node configuration is not available")

        site.at_start("echo 'ERROR no route to the driver'; exit 3")
        site.ask_for("failed", 1)
        contains(site.wait_error("failed"), "exited with status 3: ERROR no route to the driver")


def submit(*options):
    return slurm("sbatch", "--parsable", "--output=/dev/null", *options, "--wrap=sleep 300")


def job_of(name):
    (id,) = [line.split()[0] for line in queue("%i %j") if line.endswith(f".{name}")]
    return id


@test
def a_job_that_slurm_or_an_admin_takes_away_is_no_failure():
    with site_on_slurm(**NO_RETRY) as site:
        (stubborn,) = site.run("a", 1, features={})
        stubborn.ask("""trap '' TERM; mkdir "$SPARK_LOCAL_DIRS/blockmgr" """)
        urgent = submit("--partition=urgent", "--cpus-per-task=8")
        site.check_taken("a", 1, "slurm", "was preempted")
        assert not os.path.exists(stubborn.env["SPARK_LOCAL_DIRS"])

        site.wait_explained("a", "waits: ")
        equal(site.executor("a", 2)["deadline"], None)
        slurm("scancel", urgent)
        site.join("a", 1)
        slurm("scancel", job_of("a.2"))
        site.check_taken("a", 2, "slurm", "cancelled by somebody other than Damper")

        site.join("a", 1)
        slurm("scontrol", "suspend", job_of("a.3"))
        site.check_taken("a", 3, "slurm", "was suspended")
        slurm("scontrol", "resume", job_of("a.3"))

        site.join("a", 1)
        slurm("scontrol", "update", "NodeName=node1", "State=DOWN", "Reason=test")
        try:
            site.check_taken("a", 4, "slurm", "was lost with its node")
        finally:  # this fails if the node has already come back by itself
            subprocess.run(
                ["scontrol", "update", "NodeName=node1", "State=RESUME"], capture_output=True
            )
        site.join("a", 1)
        equal(counts(site.app("a"))["last_error"], None)


@test
def no_other_user_can_read_shuffle_files():
    with site_on_slurm() as site:
        check_private_files(site)


@test
def lost_timeout_spares_an_app_whose_drivers_job_runs():
    with site_on_slurm(driver_timeout="200ms", lost_timeout="2s") as site:
        job = submit()
        wait_for("the driver's job", lambda: queue() == ["RUNNING"])
        for app, named in ("alive", job), ("unknown", "9999"):
            site.ask_for(app, 0, driver={"pid": 1, "host": "node2", "job": named})
        contains(site.wait_app("unknown", state="finished")["reason"], "lost_timeout")
        equal(site.app("alive")["state"], "lost")
        slurm("scancel", job)
        contains(site.wait_app("alive", state="finished")["reason"], f"slurm job {job} has ended")


@test
def an_executor_drains_when_its_time_limit_draws_near():
    with site_on_slurm({"walltime": "1h", "drain_before": "10m"}) as site:
        (executor,) = site.run("a", 1)
        slurm("scontrol", "update", f"JobId={queue('%i')[0]}", "TimeLimit=1")
        site.wait_app("a", drain=["1"], timeout=120)
        executor.order("exit 0")
        site.wait_app("a", draining=0, running=1, last_error=None)


@test
def a_controller_that_is_frozen_or_down_makes_no_executor_look_dead():
    with site_on_slurm({"command_timeout": "3s"}) as site:
        (executor,) = site.run("a", 1)
        controller = int((HERE / "slurmctld.pid").read_text())
        os.kill(controller, signal.SIGSTOP)
        try:
            site.demand("a", 2, "explicit")
            site.wait_log("squeue gave no answer")
            site.wait_app("a", running=1, launching=1)
        finally:
            os.kill(controller, signal.SIGCONT)
        site.join("a", 2)

        os.kill(controller, signal.SIGTERM)
        wait_for("the controller to stop", lambda: not Path(f"/proc/{controller}").exists())
        try:
            site.restart()
            wait_for("a failed listing", lambda: site.log().count("cannot list the jobs") >= 2)
            site.wait_app("a", running=2)
        finally:
            slurm("slurmctld")
        site.demand("a", 3, "explicit")
        site.join("a", 3)
        assert executor.is_running()
        equal(queue(), ["RUNNING"] * 3)


@test
def a_tenants_job_is_its_users():
    tenant = {"token_file": "data.token", "queues": ["*"], "allocators": ["slurm"]}
    tenants = {"data": tenant | {"run_as": other_user().pw_name}}
    files = {"data.token": "data-" + "0" * 32}
    with site_on_slurm(files=files, tenants=tenants) as site:
        (executor,) = site.run("a", 1, client=site.client(files["data.token"]))
        equal([queue("%u"), executor.ask("id -un")], [["nobody"], "nobody"])


class SubmittedSpark(Spark):
    """Its driver is a job too, and finds the connector and the allocator by itself."""

    def command(self):
        self.conf["spark.jars"] = None
        options = ["--wait", "--walltime", "30m", "--job-queue", "urgent"]  # never preempted
        return [DAMPER, "submit", *options, *self.arguments()]

    def log(self):
        logs = self.folder.glob("damper-driver-*/log")
        return super().log() + "".join(path.read_text(errors="replace") for path in logs)


@test
def a_pyspark_job_scales_up_is_held_resumes_and_finishes():
    need_slurm()
    config = config_of(allocators={"slurm": launch_options() | QUICK_POLLS})
    conf = {**DYNAMIC, **HOLDABLE, "spark.dynamicAllocation.maxExecutors": 2}
    with Server(config) as server, SubmittedSpark(server.url, server.token_file, conf) as spark:
        app = spark.id
        assert re.match(r"job: \d+\nlog: /", spark.log())
        equal([server.app(app)["allocator"], queue("%m")], ["slurm", ["896M"]])

        job = spark.run(tasks=3)
        started = job.await_started(2)
        equal(queue(), ["RUNNING"] * 3)

        server.wait_app(app, running=2)
        equal(server.hold(app)["drain"], ["1", "2"])
        for id in "12":
            spark.await_log(f"Damper drains executor {id}")
        job.release(*started)
        server.wait_app(app, state="held", timeout=PATIENCE)
        equal([job.finished(), job.started(), len(queue())], [started, started, 1])

        server.resume(app)
        job.finish()

        # The tests allow a task one failure, so a single loss that it is blamed for ends the job.
        job = spark.run(tasks=1)
        job.await_started(1)
        folder = Path(f"/proc/{job.running()[0]['pids'][1]}/cwd").resolve()
        contains(Path(f"/proc/{job.running()[0]['pids'][1]}/environ").read_text(), "_AUTH_SECRET=")
        assert list(folder.glob("blockmgr-*")) and folder.stat().st_mode & 0o077 == 0
        urgent = submit("--partition=urgent", "--cpus-per-task=7")
        spark.await_log("was preempted")
        assert not folder.exists()
        slurm("scancel", urgent)
        job.await_started(2)
        job.finish(killed=[0])
        spark.await_log("taken by slurm")
        stored = b"".join(path.read_bytes() for path in server.state_dir.glob("damper.db*"))
        assert f'"job":"{queue("%i")[0]}"'.encode() in stored.replace(b"\\", b"")
        spark.stop()
        server.wait_app(app, state="finished", live=0, last_error=None)
        wait_for("an empty queue", lambda: not queue())


@test
def submit_heeds_sbatchs_variables_and_returns_the_status_of_a_driver_that_fails():
    need_slurm()
    with tempfile.TemporaryDirectory() as folder:
        names = "SLURM_JOB_ACCOUNT", "SLURM_ARRAY_TASK_ID"
        script = f"import os; print('giving up', *map(os.getenv, {names})); raise SystemExit(7)"
        Path(folder, "app.py").write_text(script)
        env = os.environ | {"PATH": f"{CACHE}/venv/bin:{os.environ['PATH']}", "SPARK_HOME": ""}
        env |= {"SBATCH_ACCOUNT": "mine", "SBATCH_ARRAY_INX": "1-2"}
        command = [DAMPER, "submit", "--wait", "--master", "local", "app.py"]
        run = subprocess.run(command, cwd=folder, env=env, capture_output=True, timeout=PATIENCE)
        equal(run.returncode, 7)
        contains(Path(run.stdout.decode().split()[-1]).read_text(), "giving up mine None")


enter_slurm()
main()
