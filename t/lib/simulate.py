"""Runs `damper simulate` on traces and configs that a test writes into a scratch folder."""

import json
import subprocess
import tempfile
from pathlib import Path

from lib.tap import DAMPER, contains, equal

TWO_QUEUES = """
capacity = { cpu = 10 },
queues = { etl = {}, ml = { guaranteed = { cpu = 5 } } },
"""


def swf_job(number, submit, run, processors, queue=-1, user=-1, status=1, kib=-1):
    fields = [number, submit, -1, run, processors, -1, -1, -1, -1, kib, status, user, -1, -1, queue]
    return " ".join(map(str, [*fields, -1, -1, -1])) + "\n"


def json_lines(values):
    return "".join(json.dumps(value, separators=(",", ":")) + "\n" for value in values)


def times(run):
    """The wait and run time of each app, by id."""
    return {app["id"]: (app["wait"], app["run"]) for app in run["apps"]}


def notes(part):
    return "\n".join(f"{note['count']} x {note['text']}" for note in part["notes"])


class Scratch:
    """A folder with a damper.lua made of the given settings."""

    def __init__(self, settings="capacity = { cpu = 10 }"):
        self._folder = tempfile.TemporaryDirectory()
        self.path = Path(self._folder.name)
        self.config("damper.lua", settings)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._folder.cleanup()

    def write(self, name, content):
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return name

    def config(self, name, settings):
        return self.write(name, f"return {{ {settings} }}\n")

    def run(self, *words, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        command = [DAMPER, "simulate", "--config", "damper.lua", *words]
        return subprocess.run(command, cwd=self.path, text=True, timeout=300, **options)

    def output(self, *words, **options):
        done = self.run(*words, **options)
        equal((done.returncode, done.stderr), (0, ""))
        return done.stdout

    def report(self, *words, **options):
        return json.loads(self.output("-o", "json", *words, **options))

    def replay(self, *words, **options):
        """The first config's run, with executors that start at once unless the words say not."""
        return self.report("--launch-time", "0s", *words, **options)["runs"][0]

    def refuses(self, message, *words, status=1):
        done = self.run(*words)
        contains(done.stderr, message)
        equal((done.returncode, done.stdout), (status, ""))
