"""Times `damper simulate` on a seeded month of 20,000 apps: t/exec t/bench/simulate.py"""

import json
import math
import random
import resource

from lib.simulate import Scratch, swf_job

APPS, DAYS, SEED = 20_000, 30, 1

QUEUES = """
capacity = { cpu = 1000, memory = "4000Gi" },
queues = {
  etl = { guaranteed = { cpu = 400 }, weight = 2 },
  adhoc = { per_user = { cpu = 200 } },
  ml = { guaranteed = { cpu = 300 }, queues = { research = {}, serving = { weight = 3 } } },
},
"""

POLICIES = """
policies = {
  { "require_labels", labels = { "queue" } },
  { "budget", cpu_hours = 5000, zone = "Europe/Berlin", match = { queue = "ml.research" } },
  { "schedule", windows = { { from = "09:00", to = "17:00", cap = 128 } } },
  { "price", above = 0.4, cap = 20 },
  { "protect", max_age = "10m", match = { queue = "ml.serving" } },
  "idle_hold", "aging", "freeze",
},
"""


def month():
    """Arrivals peak in the afternoon; widths and run times have long tails."""
    chance = random.Random(SEED)
    by_hour = [1.5 + math.sin((hour - 8) * math.pi / 12) for hour in range(24)] * DAYS
    hours = chance.choices(range(24 * DAYS), by_hour, k=APPS)
    yield "; Queue: 1 etl\n; Queue: 2 adhoc\n; Queue: 3 ml.research\n; Queue: 4 ml.serving\n"
    for number, submit in enumerate(sorted(h * 3600 + chance.randrange(3600) for h in hours), 1):
        run = round(chance.lognormvariate(7.1, 1.2))
        processors = 2 ** chance.randint(0, 8) if chance.random() < 0.55 else chance.randint(1, 16)
        queue, user = chance.randint(1, 4), chance.randrange(100)
        yield swf_job(number, submit, run, processors, queue, user, kib=4 << 20)


def cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(title, settings):
    with Scratch(settings) as scratch:
        trace = scratch.write("month.swf", "".join(month()))
        price = {"time": 1, "kind": "fact", "name": "price", "value": 0.1}
        facts = scratch.write("facts.jsonl", json.dumps(price) + "\n")
        before = cpu_seconds()
        output = scratch.output("-o", "json", trace, facts)
        seconds = cpu_seconds() - before
    (run,) = json.loads(output)["runs"]
    total = run["total"]
    assert total["finished"] == APPS, run["notes"]
    print(
        f"{title}: {seconds:.1f} s of CPU for {APPS} apps; cluster {total['cpu_utilisation']:.0%} "
        f"busy, {total['reclaimed']} reclaimed, {total['holds']} holds, tick {run['tick']} s"
    )


if __name__ == "__main__":
    measure("no policies", QUEUES)
    measure("shipped policies", QUEUES + POLICIES)
