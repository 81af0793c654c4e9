"""Fixtures for tests on the real control plane. Each fake's module shows how it is used.

    @pytest.mark.min_kube("1.30")          # Skipped on older servers.
    @pytest.mark.expects_forbidden         # Otherwise a 403 for the service or a viewer fails it.
    async def test_something(plane, kube, namespace, kubelet, crds, start_service):
        await crds("hypervisor")
        await kubelet.add_node("a")
        service = await start_service("hypervisors")

Tests of one process share a plane, which is wiped after each but keeps what `crds` installed: a
test that needs a CRD to be absent calls `fakes.cluster.install.remove_crds`.
"""

import asyncio
import functools
import signal

import pytest

from fakes.cluster.control_plane import ControlPlane
from fakes.cluster.install import NAMESPACE, create_namespace, install_crds
from fakes.cluster.kube import Kube
from fakes.cluster.service import Services
from fakes.cluster.wipe import wipe
from fakes.kubelet import Kubelet
from tests.e2e.viewer import refused_to_viewer

collect_ignore = ["nodes"]  # They run only inside the namespaces of `tox -e nodes`.

SERVICES = pytest.StashKey[Services]()


def pytest_configure(config):
    # A shell's background job ignores SIGINT, and so would every process that a test interrupts.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for marker in (
        "cluster: uses the local control plane (set automatically)",
        "min_kube(version): skipped on an older Kubernetes",
        "expects_forbidden: the service or a viewer may be answered 403",
    ):
        config.addinivalue_line("markers", marker)


@pytest.hookimpl(tryfirst=True)  # Before `-m` selects.
def pytest_collection_modifyitems(items):
    for item in items:
        if "plane" in getattr(item, "fixturenames", ()):
            item.add_marker("cluster")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and SERVICES in item.stash:
        for number, service in enumerate(item.stash[SERVICES].started, 1):
            report.sections.append((f"Log of service {number}", service.tail()))
    return report


@pytest.fixture(autouse=True)
def _skip_on_older_kubernetes(request):
    marker = request.node.get_closest_marker("min_kube")
    if marker and not request.getfixturevalue("plane").at_least(*marker.args):
        pytest.skip(f"needs Kubernetes {marker.args[0]}")


@pytest.fixture(scope="session")
def plane():
    with ControlPlane() as plane:
        yield plane


@pytest.fixture
async def kube(plane):
    plane.require_running()
    async with Kube(plane) as kube:
        await create_namespace(kube, NAMESPACE)
        await create_namespace(kube, "default")
        yield kube
    await asyncio.to_thread(plane.start_apiserver)  # In case the test left it stopped.
    async with Kube(plane) as kube:
        await wipe(kube)


@pytest.fixture
async def namespace(kube):
    return await create_namespace(kube)


@pytest.fixture
async def kubelet(kube):
    async with Kubelet(kube) as kubelet:
        yield kubelet


@pytest.fixture
def crds(kube):
    return functools.partial(install_crds, kube)


@pytest.fixture
async def start_service(kube, request):
    mark = kube.plane.audit.mark()
    async with Services(kube) as services:
        request.node.stash[SERVICES] = services
        yield services
    if not request.node.get_closest_marker("expects_forbidden"):
        entries = [*services.forbidden(), *refused_to_viewer(kube.plane, mark)]
        if refused := sorted({f"{each.user}: {each.verb} {each.uri}" for each in entries}):
            pytest.fail("\n  ".join(["these were answered 403:", *refused]), pytrace=False)
