"""What the tests of policies share: a folder for the commands, and a server with one policy."""

import tempfile
from contextlib import contextmanager
from pathlib import Path

from lib.cli import Shell
from lib.server import FEATURES, PROFILE, Server

CONFIG = "capacity = { cpu = 1000 }, policies = { './mine.lua' },"


@contextmanager
def folder_of(files):
    """Yields a temporary folder that has these files."""
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_text(text)
        yield Path(folder)


def printed(folder, *words, status=0):
    """Runs damper in the folder, and returns its standard output and then its standard error."""
    return "".join(Shell(cwd=folder).run(*words, status=status))


def serve(policy, config=CONFIG):
    return Server(config, {"mine.lua": policy})


def replace(server, policy):
    server.write("mine.lua", policy)
    server.force_reload()


def scale(body):
    return f"return {{ scale = function(app, profile, ctx) {body} end }}"


def stats(server):
    return server.get("/v1/policies")["policies"][0]


def evaluate(server, executors=10, **fields):
    demand = {"source": "inferred", "executors": {"0": executors}}
    body = {"allocator": "external", "features": FEATURES, "profiles": {"0": PROFILE}}
    return server.post("/v1/evaluate", body | {"demand": demand} | fields)
