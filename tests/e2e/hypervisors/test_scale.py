from collections import Counter

import pytest

from fakes.cluster.control_plane import ControlPlane
from fakes.cluster.fleet import AGGREGATES, compute_node, heartbeat, in_parallel, node_name
from fakes.cluster.install import NAMESPACE, create_namespace, install_crds
from fakes.cluster.kube import Kube
from fakes.cluster.service import Services
from tests.e2e.hypervisors.builders import annotate, synced

NODES = 5000


@pytest.fixture
def own_plane():
    """Discarding it is quicker than emptying it."""
    with ControlPlane(controllers=False) as plane:
        yield plane


@pytest.mark.slow
@pytest.mark.timeout(1200)
async def test_five_thousand_nodes_cost_two_writes_each_and_under_130_mib(own_plane):
    async with Kube(own_plane) as kube, Services(kube) as start_service:
        await create_namespace(kube, NAMESPACE)
        await install_crds(kube, "hypervisor")
        await in_parallel(kube.create(compute_node(number)) for number in range(NODES))
        service = await start_service("hypervisors")
        await service.idle(timeout=900)
        writes = Counter((w.verb, w.subresource, w.code) for w in service.writes())
        assert writes == {("create", "", 201): NODES, ("patch", "status", 200): NODES}

        before = await service.metric("controller_runtime_reconcile_total")
        await in_parallel(heartbeat(kube, number, 1) for number in range(500))
        await annotate(kube, node_name(0), {AGGREGATES: "last"})
        await synced(kube, node_name(0), aggregates=["last", "z0"])
        await service.idle()
        # The edit that follows the heartbeats on their stream.
        assert await service.metric("controller_runtime_reconcile_total") - before == 1
        peaks = [service.rss(peak=True)]

        mark = own_plane.audit.mark()
        await service.restart()
        await service.idle()
        assert await service.metric("controller_runtime_reconcile_total") == NODES
        assert service.writes(mark) == []
        peaks.append(service.rss(peak=True))
        print(f"peak MiB: {[peak >> 20 for peak in peaks]}")
        assert max(peaks) < 130 * 2**20
