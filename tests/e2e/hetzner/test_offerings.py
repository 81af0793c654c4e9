"""What is ordered, and what its Node is then said to be."""

import pytest

from fakes.hetzner.fleet import condition
from fakes.waiting import eventually
from tests.e2e.hetzner.builders import cloud_writes, polls, reaches, reasons, settled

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
    assert labels["topology.kubernetes.io/zone"] == "fsn1-dc14"


@pytest.mark.parametrize("size", [{"replicas": 1}, {}], ids=["static", "adopted"])
async def test_a_large_snapshot_gets_a_type_that_holds_it(fleet, start, size):
    large = fleet.project.add_image("Talos v1.10.0", disk_size=80)
    await fleet.add_class(imageSelector={"family": "talos", "version": "v1.10"})
    await fleet.add_pool(**size)
    await fleet.add_inherited("a")
    await start("standalone")
    await settled(fleet, 1, lambda server: (server.image, server.type.name) == (large.id, "cx33"))
    assert [request.status for request in cloud_writes(fleet)] == [201, 200]


async def test_nodes_on_hetzners_own_ubuntu_stay_on_it_beside_a_backup(fleet, start, kube):
    system = fleet.project.add_image("Ubuntu 24.04", type="system")
    fleet.project.add_image("backup of an Ubuntu 24.04 mail server")
    await fleet.add_class(imageSelector={"family": "ubuntu", "version": "24.04"})
    await fleet.add_pool(replicas=2)
    await fleet.add_inherited("a", image=system.id)
    await start("standalone")
    await settled(fleet, 2, lambda server: server.image == system.id)
    assert len(cloud_writes(fleet)) == 1


@pytest.mark.parametrize("between", ["v1.9.10", "talos"])
async def test_an_image_that_matched_in_part_stays_until_the_selector_is_edited(
    fleet, start, kube, between
):
    async def validated():
        found = await kube.get("HCloudNodeClass", "default")
        seen = {each["observedGeneration"] for each in found["status"]["conditions"]}
        return seen == {found["metadata"]["generation"]}

    wanted = fleet.project.add_image("Talos v1.9.1")
    longer = fleet.project.add_image("Talos v1.9.10")
    await fleet.add_class(imageSelector={"family": "talos", "version": "v1.9.1"})
    status = {  # As 0.2.0 left it.
        "conditions": [condition("ImagesReady"), condition("Ready")],
        "resolvedImages": [{"architecture": "amd64", "imageID": longer.id}],
    }
    await kube.patch("HCloudNodeClass", "default", {"status": status}, None, "status")
    await fleet.add_pool(replicas=1)
    await fleet.add_inherited("a", image=longer.id)
    await fleet.edit_class(sshKeyIDs=[fleet.project.add_ssh_key()])  # Along with the upgrade.
    service = await start("standalone")
    await reaches(kube, "NodePool", "workers", "RolledOut", "RolledOut")
    await fleet.edit_class(sshKeyIDs=[fleet.project.add_ssh_key()])
    await polls(fleet)
    assert ("default", "VersionMismatch") in await reasons(service)
    assert cloud_writes(fleet) == []

    await fleet.edit_class(imageSelector={"version": between})
    await eventually(validated)
    await fleet.edit_class(imageSelector={"version": "v1.9.1"})
    await settled(fleet, 1, lambda server: server.image == wanted.id)
