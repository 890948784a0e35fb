"""What the benchmarks share: wrk, readings from /proc, pauses, a populated server, the report."""

import http.client
import json
import multiprocessing
import os
import signal
import statistics
import subprocess
import sys
import time
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from lib.server import FEATURES
from lib.tap import ROOT

INPUTS = ROOT / "t/bench/inputs"
SECONDS = int(os.environ.get("BENCH_SECONDS", "3"))
ROUNDS = 9
CORES = sorted(os.sched_getaffinity(0))
SERVER_CORE, CLIENT_CORE = CORES[0], CORES[-1]
QUEUES = 100
PAUSE_TARGET_MS = 50

Load = namedtuple("Load", "rate p99_ms cpu_us")


def chosen(names):
    """The names that contain a word of the command line, or all if it has none. Exits if a word is
    in no name."""
    words = sys.argv[1:]
    for word in words:
        if not any(word in name for name in names):
            listed = "".join(f"\n  {name}" for name in names)
            sys.exit(f'error: no part of {sys.argv[0]} has "{word}" in its name. It has:{listed}')
    return [name for name in names if not words or any(word in name for word in words)]


def pin(pid, core=SERVER_CORE):
    for thread in Path(f"/proc/{pid}/task").iterdir():
        os.sched_setaffinity(int(thread.name), {core})


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def cpu_us(pid):
    """Finer than cpu_seconds(), for rounds that are short. It leaves out threads that ended."""
    threads = Path(f"/proc/{pid}/task").iterdir()
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1000


def resident_mb(pid):
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6


def wrk(pid, url, script, connections, *arguments, seconds=SECONDS):
    """Loads the process from another core. The script checks every answer."""
    before = cpu_seconds(pid)
    command = ["taskset", "-c", CLIENT_CORE, "wrk", "-t1", f"-c{connections}", f"-d{seconds}s"]
    command += ["--timeout", "30s", "-s", script, url, "--", *arguments]
    output = subprocess.check_output(list(map(str, command)), cwd=INPUTS, text=True)
    result = json.loads(output.splitlines()[-1])
    assert result["checked"] and not result["wrong"] and not result["errors"], output
    cpu_us = (cpu_seconds(pid) - before) * 1e6 / result["requests"]
    return Load(result["requests"] / result["seconds"], result["p99_ms"], cpu_us)


def _alone(pid, measure, pids):
    others = [other for other in pids if other != pid]
    try:
        for other in others:
            os.kill(other, signal.SIGSTOP)
        return measure()
    finally:
        for other in others:
            os.kill(other, signal.SIGCONT)


def take_turns(contenders):
    """Gives the results of each (pid, measure), round by round, after one round to warm up.

    A machine's speed drifts, so only figures of one round are compared. Each contender has the
    core to itself, for the others are stopped meanwhile.
    """
    pids = [pid for pid, _ in contenders]
    rounds = [[_alone(*one, pids) for one in contenders] for _ in range(1 + ROUNDS)]
    return list(zip(*rounds[1:], strict=True))


def median_ratio(ours, theirs, figure):
    pairs = zip(ours, theirs, strict=True)
    return statistics.median(getattr(a, figure) / getattr(b, figure) for a, b in pairs)


def _loop_seconds(pid):
    """The processor time of the server's first thread."""
    return int(Path(f"/proc/{pid}/task/{pid}/schedstat").read_text().split()[0]) / 1e9


def _probe(server, stop, longest):
    connection, pid = server.connect(), server.process.pid
    while not stop.is_set():
        began, worked = time.perf_counter(), _loop_seconds(pid)
        connection.request("GET", "/healthz")
        answer = connection.getresponse()
        text = answer.read()
        assert answer.status == 200, (answer.status, text)
        longest[0] = max(longest[0], time.perf_counter() - began)
        longest[1] = max(longest[1], _loop_seconds(pid) - worked)
        time.sleep(0.001)


def measure_pause(server, title, work, times=3, target_ms=PAUSE_TARGET_MS):
    """Prints the longest wait for /healthz during work(). A wait far above the loop's own work
    means that something else had the core."""
    stop, longest = multiprocessing.Event(), multiprocessing.Array("d", 2)
    forking = multiprocessing.get_context("fork")
    prober = forking.Process(target=_probe, args=[server, stop, longest])
    prober.start()
    try:
        for _ in range(times):
            time.sleep(0.1)
            work()
    finally:
        stop.set()
        prober.join()
    assert prober.exitcode == 0, f"the prober ended with {prober.exitcode} during {title}"
    assert longest[0] > 0, f"the prober got no answer during {title}"
    ms, work_ms = (seconds * 1000 for seconds in longest)
    missed = f" (target at most {target_ms}: MISSED)" if ms > target_ms else ""
    print(f"longest pause during {title}: {ms:.1f} ms, work {work_ms:.1f} ms{missed}", flush=True)


def contended_config(apps, allocators="allocators = { external = {} },"):
    """100 queues, with room for about a quarter of what so many apps ask for."""
    queues = ", ".join(f"q{n} = {{ weight = {1 + n % 3} }}" for n in range(QUEUES))
    return f"""capacity = {{ cpu = {5 * apps}, memory = "{20 * apps}Gi" }}, queues = {{ {queues} }},
        {allocators} driver_timeout = "1h","""


def for_each_app(server, apps, requests, threads=32, method="PUT", token_of=None):
    """Sends requests(n), a list of (path, body), for each app, on kept connections. Returns the
    text of each app's last answer."""
    last = [None] * apps

    def send_share(first):
        connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=120)
        for n in range(first, apps, threads):
            headers = {"Authorization": f"Bearer {token_of(n) if token_of else server.token}"}
            for path, body in requests(n):
                connection.request(
                    method, f"/v1/apps/a{n}{path}", json.dumps(body).encode(), headers
                )
                answer = connection.getresponse()
                last[n] = answer.read()
                assert answer.status == 200, last[n]
        connection.close()

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(send_share, range(threads)))
    return last


def all_pages(client, path, key):
    """Yields the items under `key` of each page of a listing. The path must have a query."""
    after = ""
    while after is not None:
        page = client.get(f"{path}&after={after}")
        yield from page[key]
        after = page["next"]


def registration(n):
    resources = {"cpu": 1 + n // QUEUES % 3, "memory": "4Gi"}
    profiles = {"0": {"resources": resources}}
    labels = {"team": f"team-{n % 50}"}
    return {"queue": f"q{n % QUEUES}", "labels": labels, "features": FEATURES, "profiles": profiles}


def populate(server, apps):
    """Apps a0, a1, ... of three sizes, each asking for up to 20 executors."""

    def requests(n):
        demand = {"source": "inferred", "executors": {"0": n * 7 % 21}}
        return [("", registration(n)), ("/demand", demand)]

    for_each_app(server, apps, requests)
    server.write("demands", "".join(f"a{n} {n * 7 % 21}\n" for n in range(apps)))


def change_demand(server, apps, seconds=SECONDS):
    """One round of durable changes of demand to populate()'s apps, on 64 connections."""
    arguments = server.token, apps, server.folder / "demands"
    load = wrk(server.process.pid, server.url, "demand.lua", 64, *arguments, seconds=seconds)
    root = server.get("/v1/queues")["queues"][0]
    assert root["wanted"]["cpu"] > root["max"]["cpu"] >= root["used"]["cpu"], root
    return load


def verdict(what, ratio, at_least=None, at_most=None):
    met = ratio >= at_least if at_least else ratio <= at_most
    target = f"at least {at_least}" if at_least else f"at most {at_most}"
    print(
        f"  {what}: {ratio:.2f} times (target {target}: {'met' if met else 'MISSED'})", flush=True
    )
