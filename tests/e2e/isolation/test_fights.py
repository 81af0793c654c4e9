"""Another controller undoes our writes. A sleep here is how long the fight lasts."""

import asyncio

import pytest

from fakes.waiting import eventually
from tests.e2e.hypervisors.builders import TRAITS, annotate, node, synced
from tests.e2e.isolation.interference import reverting
from tests.e2e.outcomes import findings, gist
from tests.e2e.policy_hold.builders import FINALIZER, OPT_IN, finalizers_are, policy
from tests.e2e.viewer import viewer_token

pytestmark = pytest.mark.slow


async def test_a_fight_is_slowed_down_reported_and_settled_once_it_ends(plane, kube, service):
    viewer = await viewer_token(kube)
    stripped = {"metadata": {"finalizers": None}}
    theirs = {"spec": {"customTraits": ["B"]}}
    async with (
        reverting(kube, "NetworkPolicy", lambda o: o["metadata"].get("finalizers"), stripped),
        reverting(kube, "Hypervisor", lambda o: o["spec"]["customTraits"] != ["B"], theirs),
    ):
        mark = plane.audit.mark()
        await kube.create(policy("p", "default"))
        await kube.create(node("a", annotations={TRAITS: "A"}))
        counts = []
        for _ in range(2):
            await asyncio.sleep(20)
            counts.append(len(service.writes(mark)))
            mark = plane.audit.mark()
        # Both fights together, with their Events.
        assert counts[0] <= 40
        assert 0 < counts[1] <= 8

        async def reported():
            found = await findings(service, token=viewer)
            assert gist(found) == {
                ("p", "held", "WriteLoop"),
                ("p", "waiting", "OptedIn"),
                ("a", "held", "WriteLoop"),
                ("a", "waiting", "OutOfSync"),
            }
            return {each["name"]: each["message"] for each in found if each["state"] == "held"}

        messages = await eventually(reported)
        assert "the field manager gitops keeps undoing" in messages["a"]
        events = await kube.events(reason="WriteLoop")
        assert {(e["type"], e["message"]) for e in events} == {
            ("Warning", message) for message in messages.values()
        }
        for controller in ("policy_hold", "hypervisors"):
            assert await service.metric("reconciler_damped_reconciles_total", controller=controller)

    async with asyncio.timeout(60):
        await finalizers_are(kube, "p", "default", FINALIZER)
        await synced(kube, "a", customTraits=["A"])
    assert await findings(service, token=viewer) == []


async def test_a_users_own_rapid_edits_are_not_slowed(kube, service):
    await kube.create(policy("p", "default", opted_in=False))
    await kube.create(node("a"))
    for number in range(40):
        on = number % 2 == 0
        labels = {"metadata": {"labels": {OPT_IN: "true" if on else None}}}
        await kube.patch("NetworkPolicy", "p", labels, "default")
        await annotate(kube, "a", {TRAITS: str(on)})
        await finalizers_are(kube, "p", "default", *[FINALIZER] * on)
        await synced(kube, "a", customTraits=[str(on)])
    assert await service.metric("reconciler_damped_reconciles_total") == 0
