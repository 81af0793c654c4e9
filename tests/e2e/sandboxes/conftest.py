import pytest

from fakes.sandboxes.executor import TaskExecutors
from fakes.sandboxes.job_runner import JobRunner
from tests.e2e.sandboxes.builders import REGISTRY, Site


@pytest.fixture
async def site(kube, namespace, kubelet, crds):
    await crds("opensandbox")
    await kubelet.add_node("a")
    return Site(kube, namespace)


@pytest.fixture
async def executors(kubelet):
    async with TaskExecutors(kubelet) as executors:
        yield executors


@pytest.fixture
async def runner(kube, kubelet):
    async with JobRunner(kube, kubelet, REGISTRY) as runner:
        yield runner
