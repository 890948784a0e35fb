"""Times `damper simulate`: t/exec t/bench/simulate.py [month] [growth]

`month` replays a seeded month of 20,000 apps. `growth` replays 1,000 jobs and then 10,000, and
fails if that takes over 15 times as long."""

import itertools
import json
import math
import random
import resource

from lib import bench
from lib.simulate import Scratch, swf_job

APPS, DAYS, SEED = 20_000, 30, 1
GROWTH_CORES, GROWTH_MAX = 256, 15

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


def timed_replay(scratch, jobs, *words):
    """The seconds of CPU that it took, and the run."""
    before = cpu_seconds()
    output = scratch.output("-o", "json", *words)
    seconds = cpu_seconds() - before
    (run,) = json.loads(output)["runs"]
    assert run["total"]["finished"] == jobs, run["notes"]
    return seconds, run


def measure_month(title, settings):
    with Scratch(settings) as scratch:
        trace = scratch.write("month.swf", "".join(month()))
        price = {"time": 1, "kind": "fact", "name": "price", "value": 0.1}
        facts = scratch.write("facts.jsonl", json.dumps(price) + "\n")
        seconds, run = timed_replay(scratch, APPS, trace, facts)
    total = run["total"]
    print(
        f"{title}: {seconds:.1f} s of CPU for {APPS} apps; cluster {total['cpu_utilisation']:.0%} "
        f"busy, {total['reclaimed']} reclaimed, {total['holds']} holds, tick {run['tick']} s"
    )


def steady_load(count, load):
    """Jobs that arrive at random, and bring that share of the work that the cluster can do."""
    chance = random.Random(SEED)
    jobs = [(round(chance.lognormvariate(6.5, 1)), 2 ** chance.randint(0, 6)) for _ in range(count)]
    span = sum(run * processors for run, processors in jobs) / GROWTH_CORES / load
    submits = sorted(round(chance.uniform(0, span)) for _ in jobs)
    for number, (submit, (run, processors)) in enumerate(zip(submits, jobs, strict=True), 1):
        yield swf_job(number, submit, run, processors, user=chance.randrange(50))


def measure_growth(load, policy, kind):
    """How many times as long ten times the jobs take."""
    policies = f'policies = {{ "{policy}" }}' if policy else ""
    words = ["--rigid"] if kind == "rigid" else []
    seconds, shown = [], []
    with Scratch(f"capacity = {{ cpu = {GROWTH_CORES} }}, {policies}") as scratch:
        for count in (1000, 10_000):
            trace = scratch.write("jobs.swf", "".join(steady_load(count, load)))
            taken, run = timed_replay(scratch, count, *words, trace)
            seconds.append(taken)
            shown.append(f"{count} in {taken:.2f} s" + f" (tick {run['tick']} s)" * bool(policy))
    ratio = seconds[1] / seconds[0]
    print(
        f"{load:.0%} load, {policy or 'no policy'}, {kind}: {', '.join(shown)}: {ratio:.1f} times"
    )
    return ratio


if __name__ == "__main__":
    parts = bench.chosen(["month", "growth"])
    if "month" in parts:
        measure_month("no policies", QUEUES)
        measure_month("shipped policies", QUEUES + POLICIES)
    if "growth" in parts:
        cases = itertools.product((0.7, 1.3), (None, "aging"), ("rigid", "elastic"))
        worst = max(itertools.starmap(measure_growth, cases))
        assert worst <= GROWTH_MAX, f"ten times the jobs took {worst:.1f} times as long"
