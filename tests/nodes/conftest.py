"""Tests on real nodes: `python3 dev.py test -e nodes`. Each gets a cluster of its own."""

import pytest

from fakes.cluster.kube import Kube
from fakes.cluster.nodes import namespaces
from fakes.cluster.nodes.kubelets import Kubelets
from fakes.cluster.nodes.plane import NodesPlane
from tests.nodes.builders import missing_rights

namespaces.require_inside()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped:
        report.outcome, report.longrepr = "failed", f"a skip is a failure here: {report.longrepr}"
    fixtures = item.funcargs or {}
    if report.failed and report.when != "teardown" and "kubelets" in fixtures:
        kubectl = fixtures["plane"].kubectl
        state = kubectl("get", "nodes,pods", "-A", "-owide")
        state += kubectl("get", "events", "-A", "--field-selector=type=Warning")
        report.sections += [("The cluster", state), *fixtures["kubelets"].logs().items()]
    return report


@pytest.fixture
def plane():
    with NodesPlane() as plane:
        yield plane


@pytest.fixture
async def kube(plane, request):
    async with Kube(plane) as kube:
        yield kube
    if not request.node.get_closest_marker("expects_forbidden"):
        assert missing_rights(plane) == []


@pytest.fixture
async def kubelets(kube):
    async with Kubelets(kube) as kubelets:
        yield kubelets


@pytest.fixture
async def node(kubelets):
    """The name of a node that is booting. Pods wait for it by themselves."""
    await kubelets.add_node("node")
    return "node"
