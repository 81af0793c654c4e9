"""The three CRDs are deleted one after another, while their objects have our finalizers."""

from itertools import permutations

import pytest

from fakes.sandboxes.executor import TaskExecutors
from fakes.waiting import eventually
from tests.e2e.outcomes import findings
from tests.e2e.sandboxes.builders import API, Site, task, template

pytestmark = pytest.mark.slow

CRD = "CustomResourceDefinition"


async def remove_crd(site, service, plural):
    name = f"{plural}.sandbox.opensandbox.io"
    await site.remove(name, CRD)
    await eventually(lambda: service.logs(resource=name, reason="absent"))


@pytest.fixture
async def site(kube, kubelet, namespace, service):
    await kubelet.add_node("a")
    site = Site(kube, namespace)
    async with TaskExecutors(kubelet):
        await site.add_pool("p", buffer=(1, 1))
        await site.add("pooled", "p", taskTemplate=task())
        await site.add("own", template=template(), taskTemplate=task())
        for name in ("pooled", "own"):
            await site.running(name)
        yield site


@pytest.mark.parametrize(
    "order", list(permutations(["pools", "batchsandboxes", "sandboxsnapshots"])), ids="-".join
)
async def test_deletion_completes_in_any_order(kube, site, service, order):
    metadata = {"name": "saved", "namespace": site.namespace}
    snapshot = {"apiVersion": API, "kind": "SandboxSnapshot", "metadata": metadata}
    await kube.create(snapshot | {"spec": {"sandboxName": "own"}})
    await site.until("saved", lambda each: each["metadata"]["finalizers"], "SandboxSnapshot")
    for plural in order:
        await remove_crd(site, service, plural)


async def test_an_absent_pool_crd_is_no_reason_to_delete_a_pod_that_was_not_given_back(
    plane, site, service
):
    (held,) = await site.marked("pooled")
    await site.warm("p", 1, 1)
    await service.stop()
    with plane.controllers_stopped():  # No garbage collector takes the Pool's pods.
        await site.remove("pools.sandbox.opensandbox.io", CRD)
        pods, mark = (await site.pods()).keys(), plane.audit.mark()
        await service.restart(wait=False)
        await site.remove("own")
        assert "CannotRead" in {each["reason"] for each in await findings(service)}
        assert [each for each in service.writes(mark) if each.resource == "pods"] == []
        await site.remove("pooled")
        assert (await site.pods()).keys() == pods - {held}
