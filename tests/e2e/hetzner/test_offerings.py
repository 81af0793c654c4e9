"""What is ordered, and what its Node is then said to be."""

import pytest

from tests.e2e.hetzner.builders import cloud_writes, settled

pytestmark = pytest.mark.slow


async def test_a_roll_goes_round_a_retired_type_and_keeps_to_the_required_region(fleet, start):
    terms = [
        {"key": "topology.kubernetes.io/region", "operator": "In", "values": ["fsn1"]},
        {"key": "beta.kubernetes.io/instance-type", "operator": "In", "values": ["cx23", "cx33"]},
    ]
    fleet.project.server_types["cx23"].unavailable_after = {"fsn1": 1e9, "nbg1": 1e9}
    await fleet.add_class()
    await fleet.add_pool(template={"requirements": terms})
    await fleet.add_inherited("a", location="fsn1")
    service = await start("standalone", TYPE_CHECK_AGE="1ms")
    await service.idle()
    await settled(fleet, 1, lambda server: server.name == "karpenter-a")

    await fleet.edit_class(labels={"a": "b"})
    await settled(fleet, 1, lambda server: (server.type.name, server.location) == ("cx33", "fsn1"))
    assert [request.status for request in cloud_writes(fleet)] == [201, 200]
    (node,) = await fleet.kube.list("Node")
    labels = node["metadata"]["labels"]
    assert labels["topology.kubernetes.io/region"] == labels["csi.hetzner.cloud/location"] == "fsn1"
