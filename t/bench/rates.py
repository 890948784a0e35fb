"""Decisions and durable demand changes a second, beside OPA on the same core."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

from lib import bench
from lib.server import Client, Server
from lib.tap import CACHE, free_port, wait_for

OPA = CACHE / "opa/bin/opa"
APPS, CONNECTIONS, SPOT_PRICE = 10_000, 32, 0.5


def answers(client):
    try:
        return client.request("GET", "/health").status == 200
    except OSError:
        return False


def measure_opa(folder):
    """An optimised bundle, no authentication, no log, and a collector that seldom runs."""
    (folder / "rules.rego").write_text((bench.INPUTS / "rules.rego").read_text())
    (folder / "data.json").write_text(json.dumps({"facts": {"spot_price": SPOT_PRICE}}))
    subprocess.run([OPA, "build", "-O=1", "-e", "damper/decision", "."], cwd=folder, check=True)
    port = free_port()
    command = ["taskset", "-c", str(bench.SERVER_CORE), OPA, "run", "--server"]
    command += [f"--addr=127.0.0.1:{port}", "--skip-version-check", "--log-level=error"]
    command += ["--optimize-store-for-read-speed", "--bundle", folder / "bundle.tar.gz"]
    with subprocess.Popen(command, env=os.environ | {"GOMAXPROCS": "1", "GOGC": "800"}) as opa:
        try:
            wait_for("OPA", lambda: answers(Client(port)))
            url = f"http://127.0.0.1:{port}"
            return bench.median_load(
                lambda: bench.wrk(opa.pid, url, "evaluate.lua", CONNECTIONS, "opa", "none")
            )
        finally:
            opa.terminate()


def measure_evaluate():
    config = f"""capacity = {{ cpu = 1000, gpu = 100 }}, allocators = {{ external = {{}} }},
        queues = {{ etl = {{}}, adhoc = {{}}, ml = {{}} }},
        policies = {{ "{bench.INPUTS / "rules.lua"}" }},"""
    with Server(config) as server:
        pid = server.process.pid
        server.put("/v1/facts/spot_price", SPOT_PRICE)
        bench.pin(pid)
        return bench.median_load(
            lambda: bench.wrk(pid, server.url, "evaluate.lua", CONNECTIONS, "damper", server.token)
        )


def measure_demand():
    with Server(bench.contended_config(APPS)) as server:
        bench.populate(server, APPS)
        bench.pin(server.process.pid)
        return bench.median_load(lambda: bench.change_demand(server, APPS))


def show(title, load):
    print(
        f"{title}: {load.rate:,.0f} a second, p99 {load.p99_ms:.2f} ms, "
        f"{load.cpu_us:.1f} µs of CPU each"
    )
    return load


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        peer = show("OPA", measure_opa(Path(scratch)))
    evaluate = show("POST /v1/evaluate", measure_evaluate())
    bench.verdict("its rate beside OPA's", evaluate.rate / peer.rate, at_least=8)
    bench.verdict("its p99 beside OPA's", evaluate.p99_ms / peer.p99_ms, at_most=0.2)
    demand = show(f"durable demand changes among {APPS:,} apps", measure_demand())
    bench.verdict("their rate beside OPA's", demand.rate / peer.rate, at_least=2)
