"""Real Dask for tests. The scheduler is in the test's own process, and Damper starts the workers.

with Server(f"allocators = {{ dask = {dask_allocator()} }}") as server, Dask(server) as dask:
    job = dask.run(tasks=4)  # its tasks start, and wait
    job.await_started(2)
    job.finish()             # lets them all end, checks the result, and that each ran once
"""

import logging
import os
import sys
import tempfile
import time
from pathlib import Path

from lib.lua import lua
from lib.python_client import SOURCE, damper
from lib.tap import CACHE, ROOT, equal, need, wait_for

VENV = CACHE / "venv-dask"
PATIENCE = 300  # seconds, for whatever starts a worker on a busy machine


def use_dask():
    """Lets this process import Dask."""
    found = list(VENV.glob("lib/python*/site-packages/distributed"))
    need(found, "run tools/setup/dask")
    if str(found[0].parent) not in sys.path:
        sys.path.insert(0, str(found[0].parent))


def dask_allocator(package=SOURCE, **options):
    """An allocator's table. Its workers find the tests' tasks in this module."""
    use_dask()
    env = {"PYTHONPATH": f"{package}:{ROOT / 't'}", "PYTHONDONTWRITEBYTECODE": "1"}
    command = [VENV / "bin/python", "-m", "damper.dask_worker"]
    return lua({"type": "process", "launcher": "plain", "command": command, "env": env} | options)


def square(index, folder):
    """Notes each start in a file of its own, and runs until it is released."""
    os.close(tempfile.mkstemp(prefix=f"started.{index}.", dir=folder)[0])
    while folder.exists() and not (folder / "release").exists():
        time.sleep(0.05)
    return index * index


class Dask(logging.Handler):
    """One cluster and its client, with what the cluster has logged."""

    def __init__(self, server, **arguments):
        super().__init__()
        use_dask()
        self.server, self.lines = server, []
        self.arguments = {"damper": damper.Client(server.url, token=server.token), **arguments}

    def __enter__(self):
        from damper.dask import DamperCluster

        logging.getLogger("damper").handlers = [self]
        self.cluster = DamperCluster(silence_logs=logging.CRITICAL, **self.arguments)
        self.client, self.id = self.cluster.get_client(), self.cluster.app_id
        return self

    def __exit__(self, *failure):
        if failure[0]:
            print(*(f"# dask: {line}\n" for line in self.lines), sep="", file=sys.stderr)
        self.client.close()
        self.cluster.__exit__(*failure)
        self.await_app(state="finished", live=0)

    def emit(self, record):
        self.lines.append(self.format(record))

    def await_log(self, text):
        wait_for(f"{text!r} in Dask's log", lambda: text in "\n".join(self.lines), PATIENCE)

    def await_app(self, **wanted):
        return self.server.wait_app(self.id, timeout=PATIENCE, **wanted)

    def live(self):
        return [each for each in self.server.executors(self.id) if each["state"] != "gone"]

    def await_pinned(self):
        def pinned():
            return [each["id"] for each in self.live() if each["pinned"]]

        return wait_for("a pinned worker", pinned, PATIENCE)

    def await_paused(self, count):
        """Until so many workers start no more tasks."""

        def paused(dask_scheduler):
            return len(dask_scheduler.workers) - len(dask_scheduler.running)

        wait_for(f"{count} paused", lambda: self.client.run_on_scheduler(paused) == count, PATIENCE)

    def run(self, tasks):
        return Job(self, tasks)


class Job:
    def __init__(self, dask, tasks):
        self.client, self.tasks = dask.client, tasks
        self.folder = Path(tempfile.mkdtemp(prefix="job-", dir=dask.server.folder))
        self.futures = self.client.map(square, range(tasks), folder=self.folder)

    def started(self):
        """The indexes of the tasks, once for each time that one started."""
        return sorted(int(path.name.split(".")[1]) for path in self.folder.glob("started.*"))

    def await_started(self, count):
        wait_for(f"{count} tasks to start", lambda: len(self.started()) >= count, PATIENCE)

    def release(self):
        (self.folder / "release").touch()

    def finish(self):
        self.release()
        total = self.client.submit(sum, self.futures).result(PATIENCE)
        equal(total, sum(index * index for index in range(self.tasks)))
        equal(self.started(), list(range(self.tasks)))

    def forget(self):
        """Lets go of the results."""
        self.client.cancel(self.futures)
