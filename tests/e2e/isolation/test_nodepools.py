"""A slip in a NodePool's `replicas` costs few servers or none."""

import pytest

from fakes.waiting import eventually
from tests.e2e.hetzner.builders import names, reaches
from tests.e2e.outcomes import findings

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
async def three_nodes(kube, fleet, service):
    await fleet.add_class(placementGroupStrategy="none")
    for name in "abc":
        await fleet.add_inherited(name)
    await fleet.add_pool(replicas=3)
    await reaches(kube, "NodePool", "workers", "Ready", "Ready")


async def test_specs_past_their_limits_are_invalid_and_keep_their_nodes(kube, fleet, service):
    async def invalid():
        found = await findings(service, token=kube.plane.token)
        return {(each["name"], each["reason"]) for each in found if each["state"] == "invalid"}

    before = service.rss()
    await fleet.edit_pool(replicas=1_000_000)
    message = await reaches(kube, "NodePool", "workers", "ValidationSucceeded", "InvalidSpec")
    assert message == "replicas is 1000000, past the limit of 5000"
    assert await invalid() == {("workers", "InvalidSpec")}

    await fleet.edit_pool(replicas=3)
    await fleet.edit_class(firewallIDs=list(range(1, 100_000)))
    assert await invalid() == {("default", "InvalidSpec")}
    await service.idle()
    assert names(await kube.list("NodeClaim")) == set("abc")
    assert fleet.api.sent("POST|DELETE|/firewalls") == []
    assert service.rss() - before < 50 * 2**20


async def test_a_correction_with_a_pause_stops_a_scale_up_within_ten_claims(kube, fleet, service):
    await fleet.edit_pool(replicas=500)
    seen = set()
    async for _, claim in kube.watch("NodeClaim"):
        seen.add(claim["metadata"]["name"])
        if len(seen) == 12:
            break
    paused = {"annotations": {"reconciler.internal/paused": "true"}}
    await kube.patch("NodePool", "workers", {"metadata": paused, "spec": {"replicas": 3}})
    at_pause = len(await kube.list("NodeClaim"))
    await service.idle()
    assert len(await kube.list("NodeClaim")) <= at_pause + 10 < 100

    await kube.patch("NodePool", "workers", {"metadata": {"annotations": None}})

    async def is_back_at_three():
        return len(await kube.list("NodeClaim")) == len(fleet.project.servers) == 3

    await eventually(is_back_at_three, 120)
