import subprocess
import sys
from pathlib import Path

import pytest

from reconciler import durations, features
from reconciler.settings import BadSettings, ServiceSettings, read, variables
from reconciler.telemetry.traces import TraceSettings
from reconciler.wiring import Configuration

ROOT = Path(__file__).parent.parent


def cli(*arguments, **env):
    command = [sys.executable, "-m", "reconciler", *arguments]
    env = {"KUBECONFIG": "/nonexistent", **env}
    return subprocess.run(command, env=env, cwd=ROOT, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("text", "seconds"), [("30s", 30), ("1h30m", 5400), ("1.5h", 5400), ("250ms", 0.25), ("0", 0)]
)
def test_durations_read_as_kubernetes_users_type_them(text, seconds):
    assert durations.seconds(text) == seconds


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("RECONCILER_DRY_RUN", "yes"),
        ("RECONCILER_HYPERVISORS", "on"),
        ("RECONCILER_HETZNER", "true"),
        ("RECONCILER_WORKERS", "0"),
        ("RECONCILER_WORKERS", "٣"),
        *(("RECONCILER_RESYNC", each) for each in ("30", "1d", "-1s", "0s", "9" * 30 + "h")),
        ("RECONCILER_LEASE_DURATION", "3.5s"),
        ("RECONCILER_HTTP_ADDRESS", "8080"),
        ("RECONCILER_HTTP_ADDRESS", ":70000"),
        ("RECONCILER_NAMESPACE", "a/b"),
        ("RECONCILER_HYPERVISORS_SELECTOR", "a in (b"),
        ("RECONCILER_HYPERVISORS_AGENT_NAMESPACES", "a,B"),
    ],
)
def test_a_wrong_value_names_its_variable_and_what_it_accepts(name, value):
    with pytest.raises(BadSettings) as raised:
        Configuration.read({"RECONCILER_HYPERVISORS": "true", name: value}, serving=True)
    (problem,) = raised.value.problems
    assert problem.startswith(name)
    assert ": expected " in problem


def test_case_is_ignored_and_empty_means_the_default():
    env = {"RECONCILER_DRY_RUN": "True", "RECONCILER_LOG_LEVEL": "DEBUG", "RECONCILER_RESYNC": ""}
    settings = read(ServiceSettings, env | {"RECONCILER_HTTP_ADDRESS": "[::1]:9"})
    assert (settings.dry_run, settings.log_level, settings.resync) == (True, "debug", 3600)
    assert settings.http_address == ("::1", 9)


@pytest.mark.parametrize(
    ("env", "enabled"),
    [
        ({}, True),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": ""}, False),
        ({"OTEL_TRACES_EXPORTER": "none"}, False),
        ({"OTEL_SDK_DISABLED": "true"}, False),
    ],
)
def test_tracing_needs_an_endpoint_and_can_be_switched_off(env, enabled):
    endpoint = {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:1"}
    assert read(TraceSettings, endpoint | env).enabled is enabled


@pytest.mark.parametrize(
    ("name", "value", "enabled"),
    [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json", True),
        ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "thrift", True),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "collector:4318", False),
        ("OTEL_TRACES_EXPORTER", "zipkin", True),
        ("OTEL_TRACES_EXPORTER", "otlp,console", True),
        ("OTEL_TRACES_EXPORTER", "console,none", False),
        ("OTEL_SDK_DISABLED", "0", True),
    ],
)
def test_an_unknown_opentelemetry_value_is_a_warning_and_counts_as_unset(name, value, enabled):
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:1", name: value}
    traces = Configuration.read(env, serving=True).traces
    (warning,) = traces.warnings()
    assert warning.startswith(name)
    assert (traces.enabled, traces.grpc) == (enabled, False)


def test_every_wrong_variable_gets_one_line_and_the_exit_code_is_2():
    result = cli("run", RECONCILER_WORKERS="many", RECONCILER_HYPERVISORS="\x1b[31m")
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.splitlines() == [
        "RECONCILER_WORKERS='many': expected a whole number from 1 to 1000",
        "RECONCILER_HYPERVISORS='\\x1b[31m': expected false or true",
    ]


def test_run_with_no_feature_lists_the_switches():
    result = cli("run")
    assert result.returncode == 2
    assert all(features.switch(name) in result.stderr for name in features.SWITCHES)


def test_what_is_not_used_is_not_imported():
    result = cli("run", RECONCILER_HYPERVISORS="true", PYTHONPROFILEIMPORTTIME="1")
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "reconciler.features.hypervisors.views" in imported
    unused = {"opentelemetry", "hcloud", "reconciler.features.sandboxes.settings"}
    assert unused & imported == set()


def test_every_variable_is_documented():
    docs = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    classes = [features.load(name).settings_class for name in features.SWITCHES]
    names = [
        name for each in (ServiceSettings, TraceSettings, *classes) for name in variables(each)
    ]
    names += map(features.switch, features.SWITCHES)
    assert [name for name in names if f"`{name}`" not in docs] == []
