"""What must hold at the end of the soak. A check that fails gives its figures."""

import re
import statistics
from collections import Counter
from pathlib import Path

from pods import TEAM, is_charged, label, placed_in, pool_of, queue_of, size

from lib import journal
from lib.gated import name_of
from lib.tap import equal

GIB = 1 << 30

# ---- The ledger ----


def check_ledger(admin, pods):
    """Each queue's charge in each pool is the size of its pods, and each executor is one pod."""
    pods, real, charged = list(filter(is_charged, pods)), Counter(), Counter()
    for pod in pods:
        for resource in ("cpu", "memory"):
            real[queue_of(pod), pool_of(pod), resource] += round(1000 * size(pod, resource))
    _, *queues = admin.get("/v1/queues")["queues"]
    for queue in queues:
        for pool, part in queue["pools"].items():
            for resource, used in part["used"].items():
                charged[queue["name"], pool, resource] += round(1000 * used)
    apps = admin.apps()
    live = {app["id"]: sum(each["live"] for each in app["profiles"].values()) for app in apps}
    live = {id: count for id, count in live.items() if count}
    assert charged == real, (
        f"charged without pods: {dict(charged - real)}; not charged: {dict(real - charged)}; "
        f"executors: {live}; pods: {sorted((label(p, 'soak/app', ''), name_of(p)) for p in pods)}"
    )
    equal(sum(live.values()), sum(label(pod, "spark-role") != "driver" for pod in pods))
    return len(pods)


# ---- Usage ----

GROUPINGS = {
    "queue": queue_of,
    "pool": pool_of,
    f"label:{TEAM}": lambda pod: label(pod, TEAM),
}
USAGE_ERROR = 0.02
VANISHED_MAX = 1.1  # the most that the pods which vanished may explain


def _recount(runs, group_of, prices):
    rows = Counter()
    for pod, started, ended in runs:
        hours, group = (ended - started) / 3600, group_of(pod)
        rows[group, "cpu_hours"] += hours * size(pod, "cpu")
        rows[group, "memory_gib_hours"] += hours * size(pod, "memory") / GIB
        rows[group, "cost"] += hours * size(pod, "cpu") * prices[pool_of(pod)]
    return rows


def _when_found(pod, at, blind):
    """When Damper saw what had happened to the pod at that time. `blind` is Blindness.spans()."""
    spans = blind.get(pod["metadata"]["namespace"], [])
    return max([at, *(to for since, to in spans if since <= at < to)])


def _as_long_as_it_may_seem(run, blind):
    """A pod that vanished is metered until Damper finds it gone."""
    return run._replace(ended=_when_found(run.pod, run.ended, blind))


def _as_short_as_it_may_seem(run, blind):
    """One that got past the gate without a grant is metered from when Damper finds it."""
    found = _when_found(run.pod, run.started, blind)
    return run if placed_in(run.pod) else run._replace(started=min(found, run.ended))


def check_usage(admin, runs, blind, prices):
    """Returns by how much each row's core-hours differ from the plain recount."""
    shortest = [_as_short_as_it_may_seem(run, blind) for run in runs]
    longest = [_as_long_as_it_may_seem(run, blind) for run in runs]
    errors, wrong = {}, {}
    for by, group_of in GROUPINGS.items():
        billed = Counter()
        for row in admin.get(f"/v1/usage?by={by}&since=1")["usage"]:
            for measure in ("cpu_hours", "memory_gib_hours", "cost"):
                billed[row[by.partition(":")[0]], measure] += row[measure]
        least, real, most = (_recount(each, group_of, prices) for each in (shortest, runs, longest))
        equal(set(billed), set(real))
        for key, amount in billed.items():
            low = least[key] * (1 - USAGE_ERROR)
            high = min(most[key] * (1 + USAGE_ERROR), real[key] * VANISHED_MAX)
            if not low <= amount <= high:
                wrong[key] = f"{amount:.4f}, not {low:.4f} to {high:.4f}"
            if key[1] == "cpu_hours":
                errors[key[0]] = f"{amount / real[key] - 1:+.1%}"
    assert not wrong, f"usage differs from the recount: {wrong}; {errors}"
    return errors


# ---- What must be flat ----

# How much each figure may rise. The work is random, so what describes it varies more than memory.
GROWTH_ALLOWED = {
    "leader's memory": 1.05,
    "standby's memory": 1.05,
    "leader's files": 1.25,
    "store's rows": 1.25,
    "store's bytes": 1.25,
    "etcd's keys": 1.1,
    "etcd's bytes": 1.25,
}

# etcd also keeps each write until the second compaction after it, which is for 15 s on average.
ETCD_HISTORY_MAX = 15 * (512 << 10)


def _heap(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(r"RssAnon:\s*(\d+) kB", status)[1]) << 10


def measure(pair):
    """The rows leave out usage's total for each quarter hour, which is kept for a month. etcd's
    keys and bytes leave out Events, which come in bursts and which the API server expires."""
    cluster = pair.site.cluster
    in_use = float(cluster.etcd_metrics()["etcd_mvcc_db_total_size_in_use_in_bytes"])
    contents = cluster.etcd_contents()
    lasting = [size for key, size in contents.items() if not key.startswith("/registry/events/")]
    secrets = {name_of(item): item for item in cluster.get(journal.secrets_of(pair.site))["items"]}
    stored = [journal.data(secret, key) for secret in secrets.values() for key in secret["data"]]
    rows = journal.rows(secrets["damper-head"], secrets)
    return {
        "leader's memory": _heap(pair.leader),
        "standby's memory": _heap(pair.standby),
        "leader's files": len(list(Path(f"/proc/{pair.leader.process.pid}/fd").iterdir())),
        "store's rows": sum("/mark/" not in key for key in rows),
        "store's bytes": sum(map(len, stored)),
        "etcd's keys": len(lasting),
        "etcd's bytes": sum(lasting),
        "etcd's history": in_use - sum(contents.values()),
    }


def level(samples, figure):
    return statistics.median(sample[figure] for sample in samples)


def check_history(samples):
    """It stays within the half MiB a second that docs/performance.md allows."""
    history = level(samples, "etcd's history")
    assert history <= ETCD_HISTORY_MAX, f"etcd has {history:.0f} bytes of history"


def check_flat(early, late, figure):
    before, after = level(early, figure), level(late, figure)
    assert after <= GROWTH_ALLOWED[figure] * before, f"{figure}: from {before:.0f} to {after:.0f}"
