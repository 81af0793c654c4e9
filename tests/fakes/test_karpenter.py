"""The stand-in Karpenter by itself, with no service beside it."""

import pytest

from fakes.hetzner import Project
from fakes.hetzner.fleet import HASH, Fleet
from fakes.karpenter import ECHOHELLO, PAPERCLIP, Karpenter
from fakes.waiting import eventually
from tests.e2e.hetzner.builders import disrupted, filling, inherit, names, pdb, reaches, settled
from tests.e2e.hetzner.test_replacement import tracing


@pytest.mark.parametrize(
    ("provider", "family", "expected"),
    [
        (ECHOHELLO, "talos", None),
        (PAPERCLIP, "talos", [{"architecture": "x86", "imageID": 1003}]),
        (ECHOHELLO, "ubuntu", None),
        (PAPERCLIP, "ubuntu", [{"architecture": "x86", "imageID": 1004}]),
    ],
)
def test_each_provider_resolves_in_its_own_way(provider, family, expected):
    project = Project()
    network = project.add_network()
    project.add_image("Talos 1")
    project.add_image("Talos 10")
    project.add_image("Ubuntu 1", type="system")
    spec = {"networkID": network, "imageSelector": {"family": family, "version": "1"}}
    status = provider.class_status(project, {"metadata": {"generation": 1}, "spec": spec})
    assert status["resolvedImages"] == expected


@pytest.mark.slow
async def test_it_scales_for_pods_and_replaces_within_its_budgets(kube, kubelet, crds, namespace):
    await crds("hetzner")
    async with (
        Fleet(kube, kubelet) as fleet,
        Karpenter(kube, fleet.project, PAPERCLIP) as karpenter,
    ):
        await fleet.add_class()
        await fleet.add_pool(budgets=[{"nodes": "1"}])
        await inherit(fleet, 1)
        await kube.create(filling(namespace, 3))
        first = names(await settled(fleet, 3))

        await kube.create(pdb(namespace, 3))
        await kube.patch("NodeClaim", "n0", {"metadata": {"annotations": {HASH: "other"}}})
        await reaches(kube, "NodeClaim", "n0", "Drifted", "NodePoolDrifted")
        later = karpenter.rounds + 3
        await eventually(lambda: karpenter.rounds > later)
        assert names(await kube.list("NodeClaim")) == first

        with tracing(kube, "NodeClaim", disrupted) as counts:
            await fleet.edit_class(labels={"a": "b"})
            await kube.delete("PodDisruptionBudget", "web", namespace)
            await settled(fleet, 3, lambda server: "a" in server.labels)
        assert (max(counts), set(karpenter.replaced)) == (1, first)
