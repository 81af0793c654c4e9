"""One namespace's slow admission webhook, with every feature on."""

import re
import time

import aiohttp
import pytest

from fakes import everything
from fakes.cluster.install import create_namespace
from fakes.hetzner import FakeHetzner
from fakes.waiting import eventually
from tests.e2e.isolation.interference import stalling_webhook
from tests.e2e.policy_hold.builders import FINALIZER, finalizers_are, policy
from tests.e2e.sandboxes.builders import Site


async def guaranteed_seats(kube):
    """What the service's priority level keeps, however much it has lent to the others."""
    metrics = await kube.request("GET", "/metrics")
    return int(re.search(r'lower_limit_seats\{priority_level="workload-low"\} (\d+)', metrics)[1])


@pytest.mark.slow
async def test_a_namespace_with_a_stalled_webhook_holds_up_no_other_namespace_or_feature(
    kube, namespace, crds, start_service
):
    await crds(*everything.CRDS)
    neighbour = Site(kube, await create_namespace(kube))
    async with FakeHetzner() as hetzner, stalling_webhook(kube, namespace) as held:
        service = await start_service(*everything.COMPONENTS, env=everything.environment(hetzner))
        await service.idle()
        for number in range(12):  # More than there are workers.
            await Site(kube, namespace).add_pool(f"p{number}", buffer=(300, 300), size=(0, 300))
        await eventually(lambda: len(held) >= 18)  # All the slots that one namespace can hold.

        await kube.create(policy("web", namespace))
        await neighbour.add_pool("p", buffer=(1, 1))
        await finalizers_are(kube, "web", namespace, FINALIZER)
        await eventually(neighbour.pods)
        assert time.monotonic() - held[0] < 30  # No call has timed out and freed its slot.
        assert await service.metric("leader_election_master_status") == 1
        assert len(held) < await guaranteed_seats(kube)
        service.kill()


async def test_the_local_server_applies_priority_and_fairness(plane):
    headers = {"Authorization": f"Bearer {plane.token}"}
    async with aiohttp.request(
        "GET", f"{plane.url}/api/v1/namespaces", headers=headers, ssl=plane.ssl_context()
    ) as response:
        assert "X-Kubernetes-PF-FlowSchema-UID" in response.headers
