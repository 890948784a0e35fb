"""damper submit, against the stand-in PBS and with a shell script in place of spark-submit."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from stand_in import Pbs, submitter

from lib.tap import DAMPER, contains, equal, main, test, wait_for

SPARK_SUBMIT = """#!/bin/sh
printf '[%s]' "$@"
echo " in $PWD with $MINE on $SPARK_DIST_CLASSPATH"
eval "$THEN"
"""


class Login:
    """A user's folder on a login node."""

    def __init__(self, folder, pbs):
        self.folder, self.pbs = folder, pbs
        (folder / "bin").mkdir()
        for name, text in {"spark-class": "", "spark-submit": SPARK_SUBMIT}.items():
            (folder / "bin" / name).write_text(text)
            (folder / "bin" / name).chmod(0o755)
        (folder / "damper-spark_2.13.jar").touch()
        self.damper = shutil.copy(DAMPER, folder)  # the user may not reach the build
        shutil.chown(folder, submitter().pw_uid)

    def start(self, *words, then=""):
        env = {"PATH": str(self.pbs.bin), "SPARK_HOME": str(self.folder), "MINE": "it's mine"}
        return subprocess.Popen(
            [self.damper, "submit", *words],
            env=env | {"THEN": then, "not a name": "x"},
            cwd=self.folder,
            user=submitter().pw_uid if os.geteuid() == 0 else None,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def submit(self, *words, then=""):
        return finish(self.start(*words, then=then))

    def folders(self):
        return list(self.folder.glob("damper-driver-*"))


def finish(process):
    output = process.communicate(timeout=60)[0]
    return process.returncode, output


@contextlib.contextmanager
def login():
    with Pbs() as pbs, tempfile.TemporaryDirectory(prefix="login-") as folder:
        yield Login(Path(folder), pbs), pbs


@test
def it_prints_the_job_and_its_log_and_wait_gives_the_status():
    arguments = ["--conf", "spark.authenticate.secret=sesame", "a b.py", "$(x) 'é'", "--wait", ""]
    with login() as (user, pbs):
        status, output = user.submit("--wait", *arguments, then="exit 42")
        (folder,) = user.folders()
        equal([status, output], [42, f"job: 1.pbs1\nlog: {folder}/log\n"])
        words = "".join(
            f"[{word}]" for word in ["--conf", "spark.damper.allocator=pbs", *arguments]
        )
        jar = user.folder / "damper-spark_2.13.jar"
        equal((folder / "log").read_text(), f"{words} in {user.folder} with it's mine on {jar}\n")
        equal(sorted(path.name for path in folder.iterdir()), ["exit", "log"])
        assert "sesame" not in str(pbs.calls) and "mine" not in str(pbs.jobs["1.pbs1"].variables)


@test
def the_job_is_sized_from_sparks_arguments():
    own = "--job-queue gpuq --account physics --walltime 90m --job-option -h".split()
    with login() as (user, pbs):
        for arguments, select in [
            ("app.py --driver-memory 9g", "ncpus=1:mem=1408mb"),
            ("--verbose --driver-memory 10G --driver-cores=2 app.py", "ncpus=2:mem=11264mb"),
            (
                "-c spark.driver.memory=512m --conf spark.driver.memoryOverhead=100 app.py",
                "ncpus=1:mem=612mb",
            ),
        ]:
            equal(user.submit(*own, *arguments.split())[0], 0)
            words = " ".join(pbs.called("qsub")[-1])
            contains(words, f"-q gpuq -l select=1:{select} -l walltime=5400 -h -- /bin/sh")
            contains(words, "-A physics")


@test
def mistakes_and_refusals_are_named_and_leave_nothing():
    with login() as (user, _):
        for words, status, saying in [
            ("--driver-memory 1.5g app.py", 2, '"1.5g" is not a size'),
            ("--walltime 60 app.py", 2, "--walltime"),
            ("--scheduler slurm app.py", 1, "sbatch was not found"),
            ("--log-dir /no/such app.py", 1, "cannot make a folder in /no/such"),
            ("--job-queue nosuch app.py", 1, "qsub: Unknown queue"),
        ]:
            got, output = user.submit(*words.split())
            contains(output, saying)
            equal([got, user.folders()], [status, []])


@test
def wait_outlasts_a_server_that_is_down_and_tells_of_a_killed_job():
    with login() as (user, pbs):
        waiting = user.start("--wait", "app.py", then="/bin/sleep 300")
        wait_for("the job to run", lambda: [job for job in pbs.live() if job.state == "R"])
        pbs.is_down = True
        before = len(pbs.calls)
        wait_for("two failed listings", lambda: len(pbs.calls) >= before + 2)
        equal(waiting.poll(), None)
        pbs.is_down = False
        pbs.jobs["1.pbs1"].signal(signal.SIGKILL)
        status, output = finish(waiting)
        equal(status, 1)
        contains(output, "job 1.pbs1 ended with no exit status")


@test
def a_qsub_that_timed_out_is_found_by_its_name():
    with login() as (user, pbs):
        pbs.frozen = {"qsub"}
        submitting = user.start("--command-timeout", "2s", "app.py", then="/bin/sleep 300")
        wait_for("the search", lambda: pbs.called("qselect"))
        pbs.frozen = set()
        status, output = finish(submitting)
        assert status == 0 and re.match("job: 1.pbs1\n", output), output


main()
