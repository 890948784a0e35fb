"""The stand-in PBS answers as the two real builds did: the transcripts in pbs/ are replayed."""

import json
import re
import shlex
from collections import namedtuple
from pathlib import Path

from stand_in import MASTER, RELEASE, Pbs, submitter

from lib.tap import equal, main, test, wait_for

Record = namedtuple("Record", "words script output errors status")
RECORD = re.compile(
    r"^\$ (?P<command>[^\n]*?)(?: <<'EOF'\n(?P<script>.*?)EOF)?\n--- user: \w+\n"
    r"--- stdout\n(?P<output>.*?)--- stderr\n(?P<errors>.*?)--- exit: (?P<status>\d+)",
    re.MULTILINE | re.DOTALL,
)


def records(build, number, pattern):
    (path,) = Path(__file__).parent.glob(f"pbs/{build}/{number}-*.txt")
    return [
        Record(shlex.split(m["command"]), m["script"], m["output"], m["errors"], int(m["status"]))
        for m in RECORD.finditer(path.read_text())
        if re.fullmatch(pattern, m["command"])
    ]


def jobs_in(output):
    listing = json.loads(output.partition("--- (no final")[0]) if output.startswith("{") else {}
    return {id: job["job_state"] for id, job in listing.get("Jobs", {}).items()}


def replay(pbs, found, count):
    """Compares the status, the first line of errors and the jobs that are listed."""
    equal(len(found), count)
    for record in found:
        run = pbs.run(submitter(), *record.words, input=record.script or "")
        got = [run.returncode, run.stderr.split("\n")[0], jobs_in(run.stdout)]
        real = [record.status, record.errors.split("\n")[0], jobs_in(record.output)]
        equal([record.words, *got], [record.words, *real])


def put_job(pbs, number, state):
    """Makes a job of the transcripts' server, under its number."""
    pbs.next_number = number
    hold = ["-h"] if state == "H" else []
    command = ["/bin/true"] if state == "F" else ["/bin/sleep", "300"]
    job = pbs.jobs[pbs.run(submitter(), "qsub", *hold, "--", *command).stdout.strip()]
    wait_for(f"state {state}", lambda: job.state == state, interval=0.01)


@test
def qsub_refuses_what_the_real_one_did():
    for build in MASTER, RELEASE:
        with Pbs(build) as pbs:
            replay(pbs, records(build, "02", r"qsub (?!--bogus).*"), 20)


@test
def qstat_lists_what_the_real_one_did():
    listing = r"qstat( -[xE])* -f -F json( \d+\.pbs1)+"
    for build in MASTER, RELEASE:
        with Pbs(build) as pbs:
            for number, state in {2: "R", 26: "H", 123: "H", 30: "F", 124: "F"}.items():
                put_job(pbs, number, state)
            replay(pbs, records(build, "07", listing), 7)
            replay(pbs, records(build, "12", f"{listing}|qdel .*"), 4)
            pbs.keeps_history = True
            replay(pbs, records(build, "29", listing), 4)
            put_job(pbs, 31, "F")
            replay(pbs, records(build, "13", listing), 6)


@test
def a_server_that_is_down_answers_as_the_real_one_did():
    for build in MASTER, RELEASE:
        with Pbs(build) as pbs:
            pbs.is_down = True
            replay(pbs, records(build, "22", r"(qsub|qstat -f|qselect|qdel 2).*"), 6)


@test
def a_job_whose_log_folder_is_missing_sticks_as_the_real_one_did():
    with Pbs() as pbs:
        pbs.next_number = 104
        pbs.run(submitter(), "qsub", "-o", "/nosuch/dir/x", "--", "/bin/true")
        job = pbs.jobs["104.pbs1"]
        wait_for("state E", lambda: job.state == "E", interval=0.01)
        replay(pbs, records(MASTER, "23", r"(qstat -f -F json|qdel.*) 104.pbs1"), 3)
        equal(job.state, "F")


main()
