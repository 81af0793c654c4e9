"""A slip in `replicas` that is corrected in time buys no servers."""

import pytest

from fakes.hetzner import Fault
from fakes.waiting import eventually
from reconciler.kube.objects import PAUSED
from tests.e2e.hetzner.builders import condition, names, settled
from tests.e2e.outcomes import findings

pytestmark = pytest.mark.slow


async def reasons(kube, service):
    found = await findings(service, token=kube.plane.token)
    return {(each["name"], each["reason"]) for each in found}


async def test_no_server_is_launched_for_a_surplus_claim(kube, fleet, service):
    await fleet.add_class()
    for name in "abc":
        await fleet.add_inherited(name)
    await fleet.add_pool(replicas=3)
    await service.idle()

    # The first launches are under way, but have ordered nothing, when the correction comes.
    lookups = fleet.api.inject(Fault("GET /servers.*nodeclaim", hold=True))
    await fleet.edit_pool(replicas=500)
    seen = set()
    async for _, claim in kube.watch("NodeClaim"):
        seen.add(claim["metadata"]["name"])
        if len(seen) == 12:
            break
    correction = {"metadata": {"annotations": {PAUSED: "true"}}, "spec": {"replicas": 3}}
    await kube.patch("NodePool", "workers", correction)
    assert ("workers", "Paused") in await reasons(kube, service)
    lookups.lift()

    async def all_wait():
        extra = [c for c in await kube.list("NodeClaim") if c["metadata"]["name"] not in set("abc")]
        assert {condition(each, "Launched").get("reason") for each in extra} == {"AboveReplicas"}
        return names(extra)

    await service.idle()
    waiting = await eventually(all_wait)
    assert {(name, "AboveReplicas") for name in waiting} <= await reasons(kube, service)
    assert fleet.api.sent("^POST") == []

    # One is needed for a higher count, and then one more for a claim that is deleted.
    await fleet.edit_pool(replicas=4)
    await eventually(lambda: fleet.api.sent("POST /servers"))
    await kube.delete("NodeClaim", "a")
    await eventually(lambda: len(fleet.api.sent("POST /servers")) == 2)
    await kube.patch("NodePool", "workers", {"metadata": {"annotations": {PAUSED: None}}})
    await settled(fleet, 4)
    assert len(fleet.api.sent("POST /servers")) == 2
