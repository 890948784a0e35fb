"""A real server for tests, and a client of its API.

    with Server("capacity = { cpu = 8 }, policies = { './cap.lua' }", {"cap.lua": text}) as server:
        server.register("a")
        equal(counts(server.demand("a", 20))["granted"], 8)

Leaving the block stops the server. It fails if the server ended badly, or logged an error that
expect_error() did not announce.
"""

import http.client
import importlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections import namedtuple
from pathlib import Path

from lib.cli import Shell
from lib.tap import DAMPER, contains, free_port, wait_for

Answer = namedtuple("Answer", "status body headers")

PROFILE = {"resources": {"cpu": 1, "memory": "1Gi"}}
FEATURES = {"decommission": True, "shuffle": "service"}
# A long poll that expires also answers 200. With this config, one with wait=5m outlasts the
# client's timeout, so only a change can answer it.
LONG_POLLS = 'driver_timeout = "1h",'
ERROR_LINE = re.compile(r'^\S+Z error |"level":"error"|Sanitizer|runtime error:|Assertion ')

STORE = os.environ.get("DAMPER_TEST_STORE", "sqlite")


def _other_store():
    """Its `config(server)` gives more config text."""
    return importlib.import_module(f"lib.{STORE}_store")


def counts(app, profile="0"):
    return app["profiles"][profile]


class Client:
    """Calls the API with one token. A body is JSON, or bytes to send as they are."""

    def __init__(self, port, token=None, tls=None):
        self.port, self.token, self.tls = port, token, tls
        self.on_answer = None

    def connect(self):
        if self.tls:
            return http.client.HTTPSConnection("127.0.0.1", self.port, timeout=90, context=self.tls)
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=90)

    def send(self, method, path, body=None, headers=None):
        """Returns the connection, for receive()."""
        if body is not None and not isinstance(body, bytes):
            body = json.dumps(body).encode()
        authorization = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        connection = self.connect()
        connection.request(method, path, body, authorization | (headers or {}))
        return connection

    @staticmethod
    def receive(connection):
        try:
            response = connection.getresponse()
            text = response.read().decode()
        finally:
            connection.close()
        is_json = "json" in response.headers.get("Content-Type", "") and text
        return Answer(response.status, json.loads(text) if is_json else text, response.headers)

    def request(self, method, path, body=None, headers=None):
        answer = self.receive(self.send(method, path, body, headers))
        if self.on_answer:
            self.on_answer(method, path, body, answer)
        return answer

    def call(self, method, path, body=None):
        """The body of an answer that must be a 200."""
        answer = self.request(method, path, body)
        assert answer.status == 200, f"{method} {path}: {answer.status} {answer.body}"
        return answer.body

    def refused(self, status, method, path, body=None, saying=""):
        """The message of an answer that must be this error."""
        answer = self.request(method, path, body)
        assert answer.status == status, f"{method} {path}: not {status} but {answer[:2]}"
        contains(answer.body["error"]["message"], saying)
        return answer.body["error"]["message"]

    def get(self, path):
        return self.call("GET", path)

    def put(self, path, body=None):
        return self.call("PUT", path, body)

    def post(self, path, body=None):
        return self.call("POST", path, body)

    def delete(self, path):
        return self.call("DELETE", path)

    def register(self, app, **fields):
        """By default an external app of 1-core executors that can be held."""
        usual = {"allocator": "external", "features": FEATURES, "profiles": {"0": PROFILE}}
        return self.put(f"/v1/apps/{app}", usual | fields)

    def demand(self, app, executors, source="inferred", **fields):
        executors = executors if isinstance(executors, dict) else {"0": executors}
        body = {"source": source, "executors": executors} | fields
        return self.put(f"/v1/apps/{app}/demand", body)

    def report(self, app, ids, state="running", **fields):
        reports = [{"id": str(id), "state": state} | fields for id in ids]
        return self.put(f"/v1/apps/{app}/executors", {"executors": reports})

    def run_app(self, app, executors, source="inferred", running=None, **fields):
        """Registers it, asks for executors, and reports all or `running` of them, from id 1."""
        self.register(app, **fields)
        self.demand(app, executors, source)
        return self.report(app, range(1, 1 + (executors if running is None else running)))

    def release(self, app, ids):
        return self.report(app, ids, "gone")

    def hold(self, app, **fields):
        return self.post(f"/v1/apps/{app}/hold", fields)

    def resume(self, app, **fields):
        return self.post(f"/v1/apps/{app}/resume", fields)

    def finish(self, app):
        return self.delete(f"/v1/apps/{app}")

    def app(self, app):
        return self.get(f"/v1/apps/{app}")

    def apps(self):
        return self.get("/v1/apps?limit=1000")["apps"]

    def executors(self, app):
        return self.get(f"/v1/apps/{app}/executors")["executors"]

    def wait_app(self, app, profile="0", timeout=60, **wanted):
        """Returns the app once it, or its profile, has these values. It is no driver contact."""
        seen = {}

        def matches():
            found = self.app(app)
            seen.update(found["profiles"].get(profile, {}) | found)
            return all(seen[key] == value for key, value in wanted.items()) and found

        try:
            return wait_for(f"{app} to have {wanted}", matches, timeout, interval=0.02)
        except AssertionError as error:
            raise AssertionError(f"{error}; last seen: {seen}") from None

    def check_taken(self, app, id, by, why):
        """Waits until the executor and one event say that `by` took it away, and why."""

        def taken():
            return [e for e in self.executors(app) if e["id"] == str(id) and e["taken_by"]]

        (executor,) = wait_for(f"executor {id} of {app} to be taken", taken)
        assert executor["taken_by"] == by and why in executor["reason"], executor
        lines = self.get(f"/v1/events?app={app}&after=0&follow=false")
        events = [json.loads(line[5:]) for line in lines.splitlines() if line.startswith("data:")]
        told = [e for e in events if e["kind"] == "taken" and e["executor"] == str(id)]
        assert [(e["by"], e["reason"]) for e in told] == [(by, executor["reason"])], events

    def metrics(self):
        """From 'name{label="value"}' to its number."""
        lines = [line for line in self.get("/metrics").splitlines() if not line.startswith("#")]
        return {name: float(value) for name, value in (line.rsplit(" ", 1) for line in lines)}

    def wait_metric(self, name, value):
        wait_for(f"{name} to be {value}", lambda: self.metrics()[name] == value)


class Server(Client):
    """`config` is the inside of the config's table; `files` are written beside it. The server is
    also the admin's client."""

    def __init__(self, config="", files=None, env=None, host="127.0.0.1", port=None, tls=None):
        super().__init__(port or free_port(), tls=tls)
        self.host, self.env = host, env or {}
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        self.folder = Path(tempfile.mkdtemp(prefix="damper-test-"))
        self.folder.chmod(0o755)
        self.state_dir = self.folder / "var"
        self.config_file = self.folder / "damper.lua"
        self.token_file = self.state_dir / "admin.token"
        self.process = None
        self._expected, self._lines, self._reader = [], [], None
        for name, text in (files or {}).items():
            self.write(name, text)
        self.configure(config)

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__(*sys.exc_info())
            raise
        return self

    def __exit__(self, kind, *_):
        try:
            if self.process:
                self.stop()
            if kind is None:
                self.check_log()
            else:
                print(*(f"# server: {line}" for line in self._lines[-30:]), sep="", file=sys.stderr)
        finally:
            shutil.rmtree(self.folder, ignore_errors=True)

    def write(self, name, text):
        """Replaces a file in one step, so that a reload never meets half of it."""
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(path.name + ".partial")
        partial.write_bytes(text if isinstance(text, bytes) else text.encode())
        partial.replace(path)
        return path

    def config_text(self, config):
        store = "" if STORE == "sqlite" else _other_store().config(self)
        return f"return {{ {store} {config}\n}}\n"

    def commits(self):
        """How many there have been, once those are over that follow a registration unasked."""
        if STORE != "sqlite":
            _other_store().await_own_commits(self)
        self.apps()  # a read waits for the commit under way
        return self.metrics()["damper_commits_total"]

    def configure(self, config):
        self.write("damper.lua", self.config_text(config))

    def edit_config(self, old, new):
        text = self.config_file.read_text()
        assert old in text, f"the config has no {old!r}"
        self.write("damper.lua", text.replace(old, new))

    def reload(self):
        return self.post("/v1/reload")

    def force_reload(self):
        """Loads hooks that fail. The server may have seen the files first, and refused them."""
        self.expect_error("the reload failed.*--force")
        return self.post("/v1/reload?force=true")

    def client(self, token):
        client = Client(self.port, token, self.tls)
        client.on_answer = self.on_answer
        return client

    def command(self):
        place = ["--listen", f"{self.host}:{self.port}", "--state-dir", self.state_dir]
        return [DAMPER, "serve", "--config", self.config_file, *place]

    def client_env(self):
        """What a client command or a driver needs to find this server as its admin."""
        return {"DAMPER_URL": self.url, "DAMPER_TOKEN_FILE": str(self.token_file)}

    def start(self, until="/readyz"):
        self.process = subprocess.Popen(
            self.command(),
            env=os.environ | self.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        self._reader = threading.Thread(target=self._read, args=[self.process.stdout], daemon=True)
        self._reader.start()
        wait_for(f"the server's {until}", lambda: self._answers(until), interval=0.01)
        self.token = self.token_file.read_text().strip()

    def _read(self, output):
        with output:
            for line in output:
                self._lines.append(line)

    def _answers(self, path):
        if self.process.poll() is not None:
            raise AssertionError(f"the server ended with {self.wait()}:\n{self.log()}")
        try:
            return self.receive(self.send("GET", path)).status == 200
        except (OSError, http.client.HTTPException):
            return False

    def wait(self):
        """For a server that is ending: its status."""
        process, self.process = self.process, None
        try:
            return process.wait(60)
        finally:
            process.kill()
            self._reader.join(5)

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        status = self.wait()
        assert status == 0, f"the server ended with {status}:\n{self.log()[-6000:]}"

    def kill(self):
        self.process.kill()
        self.wait()

    def restart(self, kill=False):
        self.kill() if kill else self.stop()
        self.start()

    def fails_to_start(self):
        """What a server prints that must refuse to start."""
        env = os.environ | self.env
        run = subprocess.run(self.command(), env=env, capture_output=True, text=True, timeout=60)
        assert run.returncode == 1 and "Sanitizer" not in run.stderr, run
        return run.stderr

    def make_store(self):
        words = [DAMPER, "new-store", "--state-dir", self.state_dir]
        subprocess.run(words, check=True, capture_output=True, timeout=60)

    def back_up(self):
        """Returns the copy's path."""
        copy = self.folder / "copy.db"
        Shell().run("backup", "--state-dir", self.state_dir, copy)
        return copy

    def restore(self, copy):
        """Starts a server that has stopped, with the copy in place of its store."""
        for file in self.state_dir.glob("damper.db*"):
            file.unlink()
        shutil.copy(copy, self.state_dir / "damper.db")
        self.start()

    def take_the_way_out(self):
        """Runs the command that the refusal to start on a lost store names, and starts."""
        words = re.search(r'run "damper (new-store .*?)"', self.fails_to_start())[1].split()
        subprocess.run([DAMPER, *words], check=True, capture_output=True, timeout=60)
        self.start()

    def log(self):
        return "".join(self._lines)

    def wait_log(self, part):
        wait_for(f"{part!r} in the log", lambda: part in self.log(), interval=0.02)

    def expect_error(self, pattern):
        """Allows errors in the log that match the regular expression."""
        self._expected.append(re.compile(pattern))

    def check_log(self):
        errors = [line for line in self._lines if ERROR_LINE.search(line)]
        errors = [line for line in errors if not any(p.search(line) for p in self._expected)]
        assert not errors, "unexpected errors in the server's log:\n" + "".join(errors)
        assert not self.token or self.token not in self.log(), "the admin's token is in the log"
