"""etcd is restored from a snapshot under the running service, with every feature on."""

import asyncio
import os
import time

import pytest

from fakes import everything
from fakes.cluster.control_plane import ControlPlane
from fakes.hetzner import FakeHetzner
from fakes.proxy import FaultProxy
from tests.e2e.hypervisors.builders import node, synced

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif("KUBEBUILDER_ASSETS" in os.environ, reason="envtest has no etcdctl"),
]

# Long enough to outlast the restore on a busy machine. A process that lost it would start afresh.
LEASE = {"RECONCILER_LEASE_DURATION": "60s"}
NO_LEASE = {"RECONCILER_LEADER_ELECTION": "false"}


@pytest.fixture(scope="module")
def plane():
    with ControlPlane(controllers=False) as plane:
        yield plane


async def advance(kube, beyond):
    """Write until the server's revision has passed `beyond`, and return it."""
    while True:
        metadata = {"name": "counter", "namespace": "default"}
        body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}
        stored = await kube.apply(body | {"data": {"now": str(time.monotonic())}})
        if (revision := int(stored["metadata"]["resourceVersion"])) > beyond:
            return revision


@pytest.mark.parametrize(
    ("env", "watches", "overtaken"),
    [
        pytest.param(LEASE, "break", False, id="plain"),
        pytest.param(NO_LEASE, "break", True, id="only the outage tells"),
        pytest.param(LEASE, "stay open", True, id="only the Lease tells"),
    ],
)
async def test_the_service_acts_on_the_restored_cluster_within_30_seconds(
    plane, kube, crds, start_service, env, watches, overtaken
):
    await crds(*everything.CRDS)
    async with FakeHetzner() as hetzner, FaultProxy(plane) as proxy:
        env = {**everything.environment(hetzner), **env, "RECONCILER_WATCH_TIMEOUT": "10m"}
        service = await start_service(*everything.COMPONENTS, env=env, server=proxy.url)
        await service.idle()
        snapshot = await asyncio.to_thread(plane.save_snapshot)
        await advance(kube, await advance(kube, 0) + 200)
        await kube.create(node("lost"))
        await synced(kube, "lost")
        await service.idle()
        renewals = proxy.on(method="PUT", resource="leases")
        if env.get("RECONCILER_LEADER_ELECTION") != "false":
            # Any real backup is older than the last renewal. Without one, a restore that is over
            # before a watch has reconnected would leave no sign at all.
            await renewals.seen(len(renewals.requests) + 1)
        if watches == "stay open":  # As behind a load balancer that does not pass the close on.
            streams = proxy.on(watch=True)
            count = len(streams.open_watches)
            await streams.go_silent(times=count).wait()
        ours = await advance(kube, 0)

        held = proxy.on(resource="leases").hold(times=None) if overtaken else None
        if overtaken and watches == "break":
            await proxy.down()
        await asyncio.to_thread(plane.restore_snapshot, snapshot)
        created = await kube.create(node("new"))
        assert int(created["metadata"]["resourceVersion"]) < ours - 50
        if overtaken:
            await advance(kube, ours + 50)
            held.release()
            if watches == "break":
                await proxy.up()

        began = time.monotonic()
        await synced(kube, "new")
        assert time.monotonic() - began < 30
        await service.idle()
        assert await kube.get("Hypervisor", "lost") is None
