"""A server whose allocator starts a small shell script in place of Spark's executor.

with Site("process") as site:
    first, second = site.run("a", 2)
    first.order("exit 3")
"""

import json
import math
import os
import pwd
import shutil
import subprocess
import time
from pathlib import Path

from lib.server import Server, counts
from lib.tap import ROOT, contains, equal, need, wait_for

DRIVER_URL = "spark://CoarseGrainedScheduler@127.0.0.1:7077"
QUICK = {"launch_backoff": "20ms", "max_launch_backoff": "200ms"}
NO_RETRY = {"launch_backoff": "1h", "max_launch_backoff": "1h"}


def lua(value):
    if isinstance(value, dict):
        return "{ " + ", ".join(f"[{lua(k)}] = {lua(v)}" for k, v in value.items()) + " }"
    if isinstance(value, list):
        return "{ " + ", ".join(map(lua, value)) + " }"
    return json.dumps(str(value) if isinstance(value, Path) else value, ensure_ascii=False)


def config_of(**keys):
    """For Server(). A key whose value is None is left out."""
    return ", ".join(f"{key} = {lua(value)}" for key, value in keys.items() if value is not None)


def other_user():
    need(os.geteuid() == 0, "only root can start a process as another user")
    return pwd.getpwnam("nobody")


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def profile(resources=(), **launch):
    return {
        "resources": {"cpu": 1, "memory": "1Gi", **dict(resources)},
        "launch": {"driver_url": DRIVER_URL, **launch},
    }


class Executor:
    """What the script noted about itself. It waits for the script to start."""

    def __init__(self, site, app, id):
        self.id = str(id)
        self.file = lambda kind: site.records / f"{app}.{id}.{kind}"
        wait_for(f"executor {id} of {app}", self.file("orders").exists, interval=0.01)
        self.pid = self.pids()[0]
        self.arguments = self.file("arguments").read_text().split("\0")[:-1]
        lines = self.file("env").read_text().split("\0")[:-1]
        self.env = dict(line.split("=", 1) for line in lines)

    def pids(self):
        """One for each time that it was launched."""
        return [int(pid) for pid in self.file("pids").read_text().split()]

    def order(self, shell_text):
        self.file("orders").write_text(shell_text)

    def ask(self, shell_text):
        """What the text prints when the executor runs it."""
        answer = self.file("answer")
        answer.unlink(missing_ok=True)
        self.order(f'{{ {shell_text}\n}} >"$self.draft"; mv "$self.draft" "$self.answer"')
        wait_for("the executor's answer", answer.exists, interval=0.01)
        return answer.read_text().strip()

    def is_running(self):
        return is_running(self.pid)

    def wait_gone(self):
        wait_for(f"executor {self.id} to end", lambda: not self.is_running(), interval=0.01)


class Site(Server):
    """`options` are the allocator's, and `settings` the rest of the config."""

    def __init__(self, allocator, options=(), files=None, env=None, **settings):
        super().__init__(files=files, env=env)
        self.allocator = allocator
        self.records = self.make_folder("records", 0o777)
        command = shutil.copy(ROOT / "t/lib/executor", self.folder)
        self.options = {"command": [command], **dict(options)}
        self.options["env"] = {"RECORDS": self.records, **self.options.get("env", {})}
        self.other_allocators = {}
        self.settings = {"capacity": {"cpu": 1000}, **QUICK, **settings}
        self.set_options()

    def __exit__(self, *failure):
        try:
            if not self.process:
                self.start()
            for app in self.apps():
                self.finish(app["id"])
            for app in self.apps():
                for profile in app["profiles"]:
                    self.wait_app(app["id"], profile, live=0)
        finally:
            super().__exit__(*failure)

    def make_folder(self, name, mode=0o755):
        (self.folder / name).mkdir()
        (self.folder / name).chmod(mode)
        return self.folder / name

    def set_options(self, **changes):
        """None takes an option away."""
        self.options = {k: v for k, v in (self.options | changes).items() if v is not None}
        allocators = {self.allocator: self.options} | self.other_allocators
        self.configure(config_of(allocators=allocators, **self.settings))

    def add_allocator(self, name, **changes):
        """Restarts with another of the same type, for run(..., allocator=name)."""
        self.other_allocators[name] = self.options | changes | {"type": self.allocator}
        self.set_options()
        self.restart()

    def at_start(self, shell_text):
        """Each executor from now on runs this first."""
        self.write("records/at-start", shell_text)

    def ask_for(self, app, count, shape=None, client=None, **fields):
        client = client or self
        fields.setdefault("allocator", self.allocator)
        client.register(app, profiles={"0": shape or profile()}, **fields)
        return client.demand(app, count, "explicit")

    def join(self, app, count):
        """Waits for that many to run, and reports them as their driver would."""
        self.wait_app(app, running=count)
        ids = [found["id"] for found in self.executors(app) if found["state"] == "running"]
        executors = [Executor(self, app, id) for id in ids]
        self.report(app, ids)
        return executors

    def run(self, app, count, shape=None, client=None, **fields):
        self.ask_for(app, count, shape, client, **fields)
        return self.join(app, count)

    def wait_error(self, app):
        return wait_for("last_error", lambda: counts(self.app(app))["last_error"], interval=0.02)

    def wait_explained(self, app, text):
        path = f"/v1/apps/{app}/explain"
        wait_for(f"{text!r} in {path}", lambda: text in json.dumps(self.get(path)))

    def executor(self, app, id):
        return next(found for found in self.executors(app) if found["id"] == str(id))

    def check_private_files(self):
        """With umask 022, only the executors' user can read what they write as shuffle files."""
        os.umask(0o022)
        self.restart()
        public = self.make_folder("public", 0o1777)
        (usual,) = self.run("usual", 1, profile(secret="sesame"), features={})
        (served,) = self.run("served", 1, features={"shuffle": "service"})
        self.set_options(env=self.options["env"] | {"SPARK_LOCAL_DIRS": public})
        self.reload()
        (placed,) = self.run("placed", 1, features={})
        assert usual.env["SPARK_LOCAL_DIRS"] == usual.ask("pwd") and usual.ask("umask") == "0022"
        assert "SPARK_LOCAL_DIRS" not in served.env  # its files must outlive it
        assert placed.env["SPARK_LOCAL_DIRS"] == str(public)

        write = (
            f"d=${{SPARK_LOCAL_DIRS:-{public}}}/blockmgr-$$; mkdir $d; echo rows >$d/a; echo $d/a"
        )
        files = [Path(executor.ask(write)) for executor in (usual, served, placed)]
        root = self.options.get("shared_dir", self.state_dir)
        files += [path for path in root.glob("*/usual.1/*") if path.name in ("log", "launch.sh")]
        assert len(files) > 3
        other_user()
        for path in [self.folder / "executor", *files]:
            reading = subprocess.run(
                ["cat", path], user="daemon", group="daemon", capture_output=True
            )
            assert path.exists() and (reading.returncode == 0) == (path not in files), path

    def file_time(self):
        """Now, by the clock and in the milliseconds that an executor's start and end are noted in.
        That is the file system's clock, which runs up to a tick behind time.time()."""
        return self.write("now", "").stat().st_mtime_ns // 1_000_000 / 1000

    def check_billed_for_its_run(self, executor):
        """For the only executor that the site has had, of one core."""
        (row,) = self.get("/v1/usage?by=app")["usage"]
        billed, ran = row["cpu_hours"] * 3600, executor["ended"] - executor["started"]
        assert ran > 0 and math.isclose(billed, ran, abs_tol=0.005), (row, executor)

    def check_true_end(self, has_ended):
        """An executor that ends while the server is away is not billed for the time after that."""
        (executor,) = self.run("a", 1)
        self.demand("a", 0, "explicit")
        self.kill()
        before_end = self.file_time()
        executor.order("sleep 0.05; exit 0")
        wait_for("its end to be recorded", has_ended)
        after_end = time.time()
        self.start()
        self.wait_app("a", live=0)
        found = self.executor("a", 1)
        assert before_end <= found["ended"] <= after_end, (before_end, found, after_end)
        self.check_billed_for_its_run(found)

    def check_unreadable_folder(self, root):
        """It suspends its own app, whose executor is neither given up nor launched again."""
        (executor,) = self.run("a", 1)
        self.run("b", 1)
        self.stop()
        (record,) = root.glob("*/a.1/record.json")
        text = record.read_text()
        record.write_text("{")
        self.start()
        contains(self.wait_app("a", state="suspended", running=1)["reason"], "a.1/record.json")
        self.demand("b", 2, "explicit")
        self.wait_app("b", state="running", running=2)
        record.write_text(text)
        self.wait_app("a", state="running", running=1)
        equal(self.launched("a"), 1)
        self.finish("a")
        executor.wait_gone()

    def launched(self, app):
        """How many times the script was started for the app."""
        return sum(len(path.read_text().split()) for path in self.records.glob(f"{app}.*.pids"))
