"""Each alert, in Prometheus' own rule tester: it fires on its fault, and not on a near miss."""

import os
import shutil
import subprocess

import pytest
import yaml

from fakes.cluster.install import MANIFESTS

RULES = MANIFESTS / "monitoring" / "alerts.yaml"
PROMTOOL = os.environ.get("PROMTOOL") or shutil.which("promtool")
JOB = 'job="reconciler-metrics"'
ALWAYS, NEVER, BRIEFLY = "1x40", "0x40", "0x37 1x2"
RISING, ONCE = "0+1x40", "0x3 1x36"
LAG = "reconciler_event_loop_lag_seconds"
HELD, MOST = (f'reconciler_sandbox_pool_{n}_pods{{pool="a"}}' for n in ("held", "max"))


def one(series, bad=ALWAYS, *harmless):
    return [{series: bad}], [{series: each} for each in harmless or (NEVER, BRIEFLY)]


def either(*cases):
    return [[each for case in cases for each in case[side]] for side in (0, 1)]


def finding(reason):
    return f'reconciler_findings{{feature="hetzner", reason="{reason}"}}'


def answered(code):
    return f'reconciler_hetzner_requests_total{{code="{code}"}}'


# By alert: the samples, a minute apart, after which it fires, and those after which it does not.
CASES = {
    "ReconcilerHasNoLeader": either(
        one(f"leader_election_master_status{{{JOB}}}", NEVER, ALWAYS, "1x39 0"),
        one("reconciler_build_info", "1x10 stale", ALWAYS),
    ),
    "ReconcilerWorkIsStuck": either(
        one(f"workqueue_longest_running_processor_seconds{{{JOB}}}", "0+60x40", "30x40"),
        one(f"workqueue_depth{{{JOB}}}", ALWAYS, "9 0 " * 20),
        one("reconciler_controller_blocked"),
    ),
    "ReconcilerKeepsFailing": one(
        f"controller_runtime_reconcile_errors_total{{{JOB}}}", RISING, ONCE
    ),
    "ReconcilerWatchIsFailing": one("reconciler_watch_up", NEVER, ALWAYS, "1x37 0x2"),
    "ReconcilerEventLoopStalls": (
        [{f"{LAG}_count": "0+800x40", f'{LAG}_bucket{{le="0.25"}}': "0+799x40"}],
        [{f"{LAG}_count": "0+800x40", f'{LAG}_bucket{{le="0.25"}}': "0+800x40"}],
    ),
    "ReconcilerWriteLoop": one("reconciler_damped_reconciles_total", RISING, ONCE),
    "ReconcilerSandboxPoolIsExhausted": (
        [{HELD: "5x40", MOST: "5x40"}],
        [{HELD: "4x40", MOST: "5x40"}, {HELD: NEVER, MOST: NEVER}],
    ),
    "ReconcilerSandboxPoolIsFailing": one(
        'reconciler_sandbox_pool_failing_pods{pool="a"}', "1 0 " * 21
    ),
    "ReconcilerRollIsPaused": one(finding("RollPaused")),
    "ReconcilerRollIsStalled": one('reconciler_hetzner_pool_stalled{pool="a"}'),
    "ReconcilerNodeIsDown": one('reconciler_hetzner_pool_unhealthy_nodes{pool="a"}'),
    "ReconcilerPodsArePending": one(finding("PodsPending")),
    "ReconcilerHetznerTokenIsRefused": (
        [{answered(401): " ".join(f"{n}x4" for n in range(9))}, {answered(403): RISING}],
        [{answered(401): "0x20 1x20"}, {answered(503): RISING}],
    ),
    "ReconcilerHetznerAllowanceIsLow": one(
        "reconciler_hetzner_rate_limit_remaining", "100x40", "3000x40"
    ),
}


def test_every_alert_has_a_case():
    (group,) = yaml.safe_load(RULES.read_text())["groups"]
    assert {rule["alert"] for rule in group["rules"]} == CASES.keys()


def rule_test(alert, samples, *, fires):
    series = {"reconciler_build_info": ALWAYS} | samples
    query = {
        "expr": f'count(ALERTS{{alertname="{alert}", alertstate="firing"}})',
        "eval_time": "40m",
        "exp_samples": [{"labels": "{}", "value": 1}] * fires,
    }
    return {
        "interval": "1m",
        "input_series": [{"series": k, "values": v.strip()} for k, v in series.items()],
        "promql_expr_test": [query],
    }


@pytest.mark.slow
@pytest.mark.skipif(not PROMTOOL, reason="needs promtool, on the PATH or in PROMTOOL")
@pytest.mark.parametrize("alert", CASES)
def test_an_alert_fires_on_its_fault_alone(alert, tmp_path):
    faults, harmless = CASES[alert]
    tests = [rule_test(alert, each, fires=each in faults) for each in (*faults, *harmless)]
    (file := tmp_path / "tests.yaml").write_text(
        yaml.dump({"rule_files": [str(RULES)], "tests": tests})
    )
    done = subprocess.run([PROMTOOL, "test", "rules", file], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
