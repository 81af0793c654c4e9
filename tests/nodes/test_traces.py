"""Traces reach the OpenTelemetry Collector's own OTLP receiver, which otel-tui embeds."""

import subprocess

import pytest

from fakes.cluster.install import NAMESPACE
from fakes.cluster.nodes.plane import HOST
from fakes.waiting import until_passes
from tests.e2e.snapshot_cpu.builders import class_map, node_is
from tests.nodes.builders import deploy, kubectl, name_of

PORTS = {"grpc": 4317, "http/protobuf": 4318}


@pytest.fixture
def screen(plane, tmp_path):
    """Returns what otel-tui shows: a table with a row for each trace."""

    def tmux(*arguments):
        return subprocess.check_output(["tmux", "-S", tmp_path / "tmux", *arguments], text=True)

    receiver = ["otel-tui", f"--host={HOST}", "--disable-internal-metrics"]
    tmux("new-session", "-d", "-x", "300", "-y", "200", *receiver)
    yield lambda: tmux("capture-pane", "-p")
    tmux("kill-server")


async def test_spans_arrive_over_both_protocols(kube, node, screen):
    async def arrives(protocol, port):
        service = f"over-{port}"
        env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{HOST}:{port}",
            "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
            "OTEL_SERVICE_NAME": service,
        }
        pods = await deploy(kube, "snapshot-cpu", env=env)
        await kube.apply(class_map(node=service))
        await node_is(kube, node, service)

        def shown():
            rows = screen().splitlines()
            assert any(service in row and "reconcile snapshot" in row for row in rows), screen()

        await until_passes(shown)
        for pod in pods:
            log = await kubectl(kube, "logs", "-n", NAMESPACE, name_of(pod))
            assert '"warning"' not in log
            assert '"error"' not in log

    for protocol, port in PORTS.items():
        await arrives(protocol, port)
