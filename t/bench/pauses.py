"""The longest wait for /healthz, which the loop answers at once, during work on 10,000 apps."""

import multiprocessing
import time

from lib import bench
from lib.server import Server

APPS, SECONDS = 10_000, 10
POLICIES = """tick = "1s", policies = {
  { "require_labels", labels = { "team" } }, { "budget", cpu_hours = 1e9 },
  { "price", above = 0.4, cap = 5 }, "aging", "idle_hold", "freeze" },"""


def probe(server, stop, longest):
    connection = server.connect()
    while not stop.is_set():
        began = time.perf_counter()
        connection.request("GET", "/healthz")
        connection.getresponse().read()
        longest.value = max(longest.value, time.perf_counter() - began)


def longest_pause_ms(server, work):
    stop, longest = multiprocessing.Event(), multiprocessing.Value("d")
    prober = multiprocessing.get_context("fork").Process(target=probe, args=[server, stop, longest])
    prober.start()
    deadline = time.monotonic() + SECONDS
    while time.monotonic() < deadline:
        work(server)
        time.sleep(0.5)
    stop.set()
    prober.join()
    return longest.value * 1000


def list_all(server):
    page, count = {"next": ""}, 0
    while page["next"] is not None:
        page = server.get(f"/v1/apps?limit=1000&after={page['next']}")
        count += len(page["apps"])
    assert count == APPS


def flip_price(server):
    facts = server.get("/v1/facts")["facts"]
    server.put("/v1/facts/price", 0.1 if facts and facts[0]["value"] > 0.4 else 0.9)


def swap_weight(server):
    weights = ["q0 = { weight = 1 }", "q0 = { weight = 2 }"]
    text = server.config_file.read_text()
    old, new = weights if weights[0] in text else reversed(weights)
    server.config_file.write_text(text.replace(old, new))
    server.reload()


WORK = {
    "ticks of six policies": lambda _: None,
    "reloads of the policies": Server.reload,
    "reloads that change a queue": swap_weight,
    "listing every app": list_all,
    "metrics": Server.metrics,
    "a fact that caps every app": flip_price,
}

if __name__ == "__main__":
    with Server(bench.contended_config(APPS) + POLICIES) as running:
        running.put("/v1/facts/price", 0.1)
        bench.populate(running, APPS)
        for title, work in WORK.items():
            print(
                f"longest pause during {title}: {longest_pause_ms(running, work):.1f} ms",
                flush=True,
            )
