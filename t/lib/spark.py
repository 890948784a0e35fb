"""Real Spark for tests: a small application that a test steers, task by task.

    with Spark(server.url, server.token_file, {**DYNAMIC, **HOLDABLE}) as spark:
        job = spark.run(tasks=4)  # its tasks start, and wait
        job.await_started(2)
        job.finish()              # lets them all end, and checks the result

The server's config needs process_allocator(), or launch_options() for `pbs` and `slurm`.
"""

import itertools
import json
import os
import shutil
import signal
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from lib.lua import lua
from lib.tap import CACHE, ROOT, equal, need, wait_for

PATIENCE = 300  # seconds, for whatever starts a JVM on a busy machine
SMALL_JVM = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Xms32m"]

SMALL = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.memory": "512m",
    "spark.executor.memory": "512m",
    "spark.locality.wait": "0",
    "spark.task.maxFailures": "1",  # so a job fails if any task is blamed
    "spark.ui.enabled": "false",
}

DYNAMIC = {
    "spark.dynamicAllocation.enabled": "true",
    "spark.dynamicAllocation.schedulerBacklogTimeout": "1s",
    "spark.dynamicAllocation.executorIdleTimeout": "1h",
}

HOLDABLE = {"spark.storage.decommission.fallbackStorage.path": "file://{folder}/fallback/"}


@dataclass(frozen=True)
class Release:
    """An installed PySpark, and the connector that is built for it."""

    venv: Path
    scala: str

    @property
    def python(self):
        return self.venv / "bin/python"

    @property
    def home(self):
        homes = list(self.venv.glob("lib/python*/site-packages/pyspark"))
        need(homes and shutil.which("java"), "run tools/setup/spark")
        return homes[0]

    @property
    def connector(self):
        jar = ROOT / f"build/damper-spark_{self.scala}.jar"
        need(jar.exists(), f"run tools/connector {self.scala}")
        return jar


SPARK_4 = Release(CACHE / "venv", "2.13")
SPARK_3 = Release(CACHE / "venv-spark3", "2.12")


def launch_options(release=SPARK_4):
    """For an allocator that starts executors from this machine's files."""
    return {
        "spark_home": str(release.home),
        "java_options": SMALL_JVM,
        "env": {"SPARK_LOCAL_IP": "127.0.0.1"},
    }


def process_allocator(release=SPARK_4, name="process", **options):
    """A line of config."""
    return f"allocators = {lua({name: launch_options(release) | options})},"


class Spark:
    """One application. In `conf`, {folder} stands for its own folder and None unsets a property."""

    program = ROOT / "t/lib/spark_driver.py"

    def __init__(self, url, token_file, conf=(), release=SPARK_4, env=()):
        self.release = release
        self.conf = {
            **SMALL,
            "spark.master": f"spark+damper://{url.removeprefix('http://')}",
            "spark.jars": release.connector,
            "spark.damper.tokenFile": token_file,
            "spark.pyspark.python": release.python,
            "spark.local.dir": "{folder}/local",
            **dict(conf),
        }
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("DAMPER", "SPARK"))}
        self.folder = Path(tempfile.mkdtemp(prefix="spark-"))
        self.env = {
            **inherited,
            "SPARK_HOME": str(release.home),
            "SPARK_LOCAL_IP": "127.0.0.1",
            "SPARK_SUBMIT_OPTS": " ".join([*SMALL_JVM, f"-Djava.io.tmpdir={self.folder}"]),
            **dict(env),
        }
        self.flags = []
        self.process = None
        self._numbers = itertools.count()

    def arguments(self):
        """Those of spark-submit."""
        conf = {name: value for name, value in self.conf.items() if value is not None}
        pairs = [f"{k}={v}".replace("{folder}", str(self.folder)) for k, v in conf.items()]
        options = [word for pair in pairs for word in ("--conf", pair)]
        return [*self.flags, *options, str(self.program), str(self.folder)]

    def command(self):
        return [self.release.home / "bin/spark-submit", *self.arguments()]

    def __enter__(self):
        with open(self.folder / "log", "a") as log:
            self.process = subprocess.Popen(
                self.command(),
                env=self.env,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        return self

    def __exit__(self, failure, *_):
        try:
            if failure:
                print("\n".join(f"# {line[:300]}" for line in self.log().splitlines()[-40:]))
            elif self.process.poll() is None:
                self.stop()
        finally:
            if self.process.poll() is None:
                os.killpg(self.process.pid, signal.SIGKILL)
                self.process.wait()
            shutil.rmtree(self.folder, ignore_errors=True)

    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def wait_for(self, what, condition):
        """As tap.wait_for, but it gives up as soon as the driver has exited."""

        def check():
            exited = self.process.poll() is not None
            result = condition()
            assert result or not exited, f"the driver exited before {what}"
            return result

        return wait_for(what, check, timeout=PATIENCE, interval=0.1)

    def await_log(self, text):
        self.wait_for(f"{text!r} in the driver's log", lambda: text in self.log())

    def await_exit(self):
        return self.process.wait(PATIENCE)

    def read(self, name):
        self.wait_for(f"the driver's {name}", (self.folder / name).exists)
        return json.loads((self.folder / name).read_text())

    @property
    def id(self):
        """Known once the app is admitted and its context is built."""
        return self.read("id")

    def await_app(self, server, profile="0", **wanted):
        """As server.wait_app(), with the patience that JVMs need."""
        return server.wait_app(self.id, profile, PATIENCE, **wanted)

    def order(self, *words):
        """Returns the name of the file that will hold the answer."""
        number = next(self._numbers)
        draft = self.folder / "draft"
        draft.write_text(json.dumps(words))
        draft.rename(self.folder / f"{number}.order")
        return f"{number}.answer"

    def call(self, *words):
        answer = self.read(self.order(*words))
        assert "error" not in answer, answer["error"]
        return answer["result"]

    def executors(self):
        """The ids of those that are registered with the driver."""
        return self.call("executors")

    def await_executors(self, count):
        self.wait_for(f"{count} executors", lambda: len(self.executors()) == count)
        return self.executors()

    def run(self, tasks, cores=None, cache=False):
        """Starts a job. With `cores` it asks for executors of a resource profile of its own."""
        return Job(self, tasks, cores, cache)

    def stop(self):
        (self.folder / "stop").touch()
        equal(self.await_exit(), 0)


def attempt(server, attempts, conf=(), env=(), flags=()):
    """Makes and stops a context for each set of properties, all in one JVM and with no executor.

    Returns the `id` or the `error` of each under its name, and the log.
    """
    spark = Spark(server.url, server.token_file, DYNAMIC | dict(conf), env=env)
    spark.program = ROOT / "t/lib/spark_attempts.py"
    spark.flags = list(flags)
    (spark.folder / "attempts").write_text(json.dumps(attempts))
    with spark:
        equal(spark.await_exit(), 0)
        return spark.read("outcomes"), spark.log()


class Job:
    """A shuffle whose first stage has `tasks` tasks. Each runs until it is released."""

    def __init__(self, spark, tasks, cores, cache):
        self.spark = spark
        self.tasks = tasks
        self.folder = Path(tempfile.mkdtemp(prefix="job-", dir=spark.folder))
        self._answer = spark.order("shuffle", self.folder.name, tasks, cores, cache)

    def _records(self, event):
        return [json.loads(path.read_text()) for path in self.folder.glob(f"{event}.*")]

    def started(self):
        """The indexes of the tasks, once for each time that one started."""
        return sorted(record["index"] for record in self._records("started"))

    def finished(self):
        return sorted(record["index"] for record in self._records("finished"))

    def running(self):
        """For each task: `index`, `gpus`, `visible` devices, and `pids` of its worker and JVM."""
        finished = self.finished()
        return [record for record in self._records("started") if record["index"] not in finished]

    def await_started(self, count):
        self.spark.wait_for(f"{count} tasks to start", lambda: len(self.started()) >= count)
        return self.started()

    def release(self, *indexes):
        """Lets those tasks end; with no index, all of them."""
        for name in [f"release.{index}" for index in indexes] or ["release"]:
            (self.folder / name).touch()

    def error(self):
        return self.spark.read(self._answer)["error"]

    def finish(self, killed=(), recomputed=()):
        """Runs it to the end. The result must be right, and only those tasks ran again."""
        self.release()
        answer = self.spark.read(self._answer)
        assert "error" not in answer, answer["error"]
        equal(answer["result"]["sums"], answer["result"]["expected"])
        equal(answer["result"]["failed_tasks"], len(killed) + len(recomputed))
        equal(self.started(), sorted([*range(self.tasks), *killed, *recomputed]))
