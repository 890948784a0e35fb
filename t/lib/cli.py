"""Runs `damper` as a user does: through a pipe, or on a terminal."""

import fcntl
import json
import os
import pty
import struct
import subprocess
import termios
import threading
from collections import namedtuple
from contextlib import contextmanager

from lib.tap import DAMPER

Result = namedtuple("Result", "out err")


class Shell:
    """Has none of the caller's settings. With a server, it acts as that server's admin."""

    def __init__(self, server=None, cwd=None, **env):
        kept = {k: v for k, v in os.environ.items() if k == "PATH" or k.endswith("SAN_OPTIONS")}
        found = server.client_env() if server else {}
        given = {**kept, "HOME": "/nonexistent", "TZ": "UTC", **found, **env}
        self.env = {name: str(value) for name, value in given.items() if value is not None}
        self.cwd = cwd

    def start(self, *words, **streams):
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams}
        command = [DAMPER, *map(str, words)]
        return subprocess.Popen(command, env=self.env, cwd=self.cwd, text=True, **streams)

    @contextmanager
    def running(self, *words, **streams):
        """Yields the process. It is killed when the block ends, or after a minute, so that a read
        of its output cannot hang."""
        with self.start(*words, **streams) as process:
            deadline = threading.Timer(60, process.kill)
            deadline.start()
            try:
                yield process
            finally:
                deadline.cancel()
                process.kill()

    def run(self, *words, status=0):
        with self.start(*words) as process:
            try:
                out, err = process.communicate(timeout=60)
            finally:
                process.kill()
        is_clean = "Sanitizer" not in err and "runtime error:" not in err
        assert process.returncode == status and is_clean, (
            f"damper {words} gave {process.returncode}, not {status}:\n{out}{err}"
        )
        return Result(out, err)

    def __call__(self, *words):
        return self.run(*words).out

    def json(self, *words):
        return json.loads(self(*words, "-o", "json"))

    def rows(self, *words):
        """The words of each line of a table, below its headings."""
        return [line.split() for line in self(*words).splitlines()[1:]]

    def fails(self, status, *words):
        """What it says on standard error."""
        return self.run(*words, status=status).err

    def on_terminal(self, *words, columns=200):
        master, slave = pty.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("HHHH", 24, columns, 0, 0))
        shown = b""
        with self.running(*words, stdout=slave, stderr=slave):
            os.close(slave)
            try:
                while piece := os.read(master, 65536):
                    shown += piece
            except OSError:  # how Linux says that the other end has closed
                pass
        os.close(master)
        return shown.decode().replace("\r\n", "\n")
