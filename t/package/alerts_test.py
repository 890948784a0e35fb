"""The table of failures in docs/operations.md, held against the alerts, which promtool runs."""

import json
import re
import subprocess
import tempfile

from lib.prometheus import ALERTS, PROMTOOL
from lib.tap import ROOT, contains, equal, main, need, test

MINUTES = 60

# Each series has a sample a minute, in promtool's notation. "3+1x60" starts at 3 and rises by 1.
ZERO, ONE, RISING = "0x60", "1x60", "0+1x60"
WELL = {
    "damper_ready": ONE,
    "damper_standby": ZERO,
    "damper_kubernetes_outage_seconds": "0x55 30 0x4",
    'damper_batch_listings_failing{allocator="slurm"}': "0x58 1 1",
    "damper_store_errors_total": "0 1x59",
    "damper_last_reload_ok": ONE,
    "damper_unusable_credentials": ZERO,
    "damper_decisions_unlogged_total": ZERO,
    'damper_decisions_total{kind="failure"}': "0x50 1x9",
    'damper_decisions_total{kind="churn"}': "0x50 1x9",
    'damper_policy_failing_apps{policy="cap"}': ZERO,
    'damper_policy_errors_total{policy="cap"}': "0 1x59",
    'damper_queue_used{queue="etl"}': "8x60",
    'damper_queue_wanted{queue="etl"}': "20x60",
    'damper_queue_guaranteed{queue="etl"}': "8x60",
    'damper_queue_withheld{queue="etl"}': ZERO,
    'damper_apps{state="lost"}': ZERO,
    'damper_apps{state="suspended"}': ZERO,
    'damper_tenant_refusals_total{tenant="a"}': ZERO,
    "damper_webhook_reached": ONE,
    'damper_webhook_reviews_total{outcome="overloaded"}': ZERO,
    "damper_pass_seconds_total": RISING,
    "damper_busy_refusals_total": ZERO,
}
FAULTS = [
    ("DamperDown", "damper_ready", "1x40"),
    ("DamperDown", "damper_ready", ZERO),
    ("DamperFailover", "damper_standby", "1x55 0x4"),
    ("DamperKubernetesUnreachable", "damper_kubernetes_outage_seconds", "0+60x60"),
    ("DamperSchedulerUnreachable", 'damper_batch_listings_failing{allocator="slurm"}', ONE),
    ("DamperStoreFailing", "damper_store_errors_total", RISING),
    ("DamperReloadFailed", "damper_last_reload_ok", ZERO),
    ("DamperCredentialUnusable", "damper_unusable_credentials", ONE),
    ("DamperDecisionsUnlogged", "damper_decisions_unlogged_total", RISING),
    ("DamperLaunchesFailing", 'damper_decisions_total{kind="failure"}', RISING),
    ("DamperChurn", 'damper_decisions_total{kind="churn"}', RISING),
    ("DamperPolicyFailing", 'damper_policy_failing_apps{policy="cap"}', ONE),
    ("DamperPolicyFailing", 'damper_policy_errors_total{policy="cap"}', RISING),
    ("DamperQueueBelowGuarantee", 'damper_queue_used{queue="etl"}', ONE),
    ("DamperRoomWithheld", 'damper_queue_withheld{queue="etl"}', ONE),
    ("DamperAppsLost", 'damper_apps{state="lost"}', ONE),
    ("DamperAppsSuspended", 'damper_apps{state="suspended"}', ONE),
    ("DamperTenantAtLimit", 'damper_tenant_refusals_total{tenant="a"}', RISING),
    ("DamperWebhookNotReached", "damper_webhook_reached", ZERO),
    ("DamperWebhookOverloaded", 'damper_webhook_reviews_total{outcome="overloaded"}', RISING),
    ("DamperOverloaded", "damper_pass_seconds_total", "0+59x60"),
    ("DamperOverloaded", "damper_busy_refusals_total", RISING),
]


def rules():
    """The text of each alert, by its name."""
    return dict(part.split("\n", 1) for part in ALERTS.read_text().split("- alert: ")[1:])


def scenario(series, firing):
    def with_job(name):
        return name.replace("{", '{job="damper",') if "{" in name else name + '{job="damper"}'

    samples = [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in firing]
    query = 'count by (alertname) (ALERTS{alertstate="firing"})'
    return {
        "interval": "1m",
        "input_series": [{"series": with_job(k), "values": v} for k, v in series.items()],
        "promql_expr_test": [{"expr": query, "eval_time": f"{MINUTES}m", "exp_samples": samples}],
    }


@test
def every_failure_has_a_metric_and_an_alert_that_reads_it():
    page = (ROOT / "docs/operations.md").read_text()
    table = page.partition("| Failure | Metric | Alert |")[2].partition("\n\n")[0]
    rows = [line.split(" | ") for line in table.splitlines()[2:]]
    reference = (ROOT / "docs/monitoring.md").read_text()
    sources = "".join(path.read_text() for path in (ROOT / "core").rglob("*.c"))
    for _, metric, alert, *_ in rows:
        contains(rules()[alert.strip("`")], metric.strip("`") + "{")
    equal({row[2].strip("`") for row in rows}, set(rules()))
    for metric in set(re.findall(r"(damper_\w+){", ALERTS.read_text())):
        if not metric.startswith("damper_queue_"):  # those names are put together from two parts
            contains(sources, f'"{metric}"')
            assert metric in reference or f"`{metric.removeprefix('damper_policy')}`" in reference


@test
def each_fault_raises_its_alert_alone_and_a_hiccup_none():
    need(PROMTOOL.exists(), "run tools/setup/api")
    equal({alert for alert, *_ in FAULTS}, set(rules()))
    cases = [scenario(WELL | {series: values}, [alert]) for alert, series, values in FAULTS]
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
        json.dump({"rule_files": [str(ALERTS)], "tests": [scenario(WELL, []), *cases]}, file)
        file.flush()
        words = [PROMTOOL, "test", "rules", file.name]
        done = subprocess.run(words, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0 and "SUCCESS" in done.stdout, done.stdout + done.stderr


main()
