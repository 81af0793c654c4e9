"""Standalone mode takes a fleet over from the stand-in Karpenter, and hands it back."""

import pytest

from fakes.karpenter import PAPERCLIP
from fakes.waiting import eventually
from tests.e2e.hetzner.builders import (
    cloud_writes,
    filling,
    inherit,
    names,
    polls,
    reaches,
    reasons,
    settled,
)

pytestmark = pytest.mark.slow


async def test_it_waits_for_any_karpenter_and_then_finishes_its_replacement(
    fleet, start, kube, namespace, run_karpenter
):
    await fleet.add_class()
    await fleet.add_pool()
    await inherit(fleet, 1)
    await kube.create(filling(namespace, 1))

    async def is_placed():
        return [pod for pod in await kube.list("Pod") if "nodeName" in pod["spec"]]

    await eventually(is_placed)
    karpenter = await run_karpenter(PAPERCLIP)
    fleet.machines.boot_ready = False
    await fleet.edit_class(labels={"a": "b"})
    await eventually(lambda: len(fleet.machines.nodes) == 2)
    (successor,) = names(await kube.list("NodeClaim")) - {"n0"}

    env = {"RECONCILER_FINDINGS_PERIOD": "1s"}
    service = await start("standalone", RIVAL_LEASE="default/karpenter-provider-hetzner", env=env)
    await polls(fleet)
    assert "RivalActive" in {reason for _, reason in await reasons(service)}
    assert cloud_writes(fleet) == []

    await karpenter.stop()
    await eventually(lambda: kube.events(name="n0", reason="Replacing"))
    await fleet.kubelet.set_ready(f"karpenter-{successor}")
    assert names(await settled(fleet, 1)) == {successor}
    assert [request.method for request in cloud_writes(fleet)] == ["DELETE"]


async def test_a_nodes_own_lease_and_an_ignored_one_are_no_rivals(fleet, start, kube):
    for namespace, name in (("kube-node-lease", "karpenter-a"), ("default", "karpenter-aws")):
        lease = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease"}
        spec = {"holderIdentity": name, "leaseDurationSeconds": 3600}
        await kube.create(
            lease | {"metadata": {"namespace": namespace, "name": name}, "spec": spec}
        )
    await fleet.add_class()
    await fleet.add_pool(replicas=1)
    await start("standalone", IGNORE_LEASES="default/karpenter-aws")
    await settled(fleet, 1)


async def test_a_hand_back_names_what_differs_and_needs_force_for_an_endless_roll(
    fleet, start, kube, run_karpenter
):
    region = {"key": "topology.kubernetes.io/region", "operator": "In", "values": ["nbg1"]}
    await fleet.add_class()
    await fleet.add_pool(replicas=1, template={"requirements": [region]})
    service = await start("standalone")
    (claim,) = names(await settled(fleet, 1))
    await reaches(kube, "NodePool", "workers", "RolledOut", "RolledOut")
    await service.stop()
    (server,) = fleet.project.servers.values()
    assert PAPERCLIP.lists(server, "prod")

    before = await kube.get("NodePool", "workers")
    refused = await service.cli("release", "--feature", "hetzner")
    assert (refused.code, await kube.get("NodePool", "workers")) == (1, before)
    for topic in ("without end", "StaticCapacity", "one architecture", "720h", "--force"):
        assert topic in refused.stderr
    assert (await service.cli("release", "--feature", "hetzner", "--force")).code == 0

    # The warning is true: from its first replacement on, Karpenter does not come to rest.
    karpenter = await run_karpenter(PAPERCLIP)
    await kube.delete("NodeClaim", claim)
    await eventually(lambda: len(karpenter.replaced) >= 2)
