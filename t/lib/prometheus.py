"""A real Prometheus with the shipped alerts. It scrapes a server that has SCRAPER in its config
and SCRAPER_FILES beside it."""

import contextlib
import json
import subprocess
from urllib.parse import urlencode

from lib.server import Client
from lib.tap import CACHE, ROOT, free_port, need, wait_for

PROMETHEUS = CACHE / "promtool/usr/bin/prometheus"
PROMTOOL = CACHE / "promtool/usr/bin/promtool"
ALERTS = ROOT / "conf/monitoring/alerts.yaml"
SCRAPER = "viewers = { prometheus = { token_file = 'prometheus.token' } },"
SCRAPER_FILES = {"prometheus.token": "scraping\n"}


@contextlib.contextmanager
def prometheus_of(server):
    """Yields a function that asks its API."""
    need(PROMETHEUS.exists(), "run tools/setup/api")
    config = {
        "global": {"scrape_interval": "200ms", "evaluation_interval": "200ms"},
        "rule_files": [str(ALERTS)],
        "scrape_configs": [
            {
                "job_name": "damper",
                "authorization": {"credentials_file": str(server.folder / "prometheus.token")},
                "static_configs": [{"targets": [f"127.0.0.1:{server.port}"]}],
            }
        ],
    }
    client = Client(free_port())
    command = [
        PROMETHEUS,
        f"--config.file={server.write('prometheus.yaml', json.dumps(config))}",
        f"--web.listen-address=127.0.0.1:{client.port}",
        f"--storage.tsdb.path={server.folder}/data",
        "--log.level=error",
    ]
    with subprocess.Popen(command) as process:

        def is_ready():
            assert process.poll() is None, "Prometheus exited"
            with contextlib.suppress(OSError):
                return client.request("GET", "/-/ready").status == 200

        try:
            wait_for("Prometheus", is_ready)
            yield lambda path, **query: client.get(f"/api/v1/{path}?{urlencode(query)}")["data"]
        finally:
            process.kill()


def promtool(*words, text=None):
    """It must succeed. `text` is its standard input."""
    need(PROMTOOL.exists(), "run tools/setup/api")
    run = subprocess.run([PROMTOOL, *words], input=text, capture_output=True, text=True, timeout=60)
    assert run.returncode == 0, run.stdout + run.stderr


def raised_alerts(ask):
    return {alert["labels"]["alertname"] for alert in ask("alerts")["alerts"]}
