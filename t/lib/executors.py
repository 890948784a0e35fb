"""A server whose allocator starts a small shell script in place of Spark's executor.

with Site("process") as site:
    first, second = site.run("a", 2)
    first.order("exit 3")
"""

import json
import os
import pwd
import shutil
from pathlib import Path

from lib.lua import config_of
from lib.server import Server, counts
from lib.tap import ROOT, need, wait_for

DRIVER_URL = "spark://CoarseGrainedScheduler@127.0.0.1:7077"
QUICK = {"launch_backoff": "20ms", "max_launch_backoff": "200ms"}
NO_RETRY = {"launch_backoff": "1h", "max_launch_backoff": "1h"}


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

    def launched(self, app):
        """How many times the script was started for the app."""
        return sum(len(path.read_text().split()) for path in self.records.glob(f"{app}.*.pids"))
