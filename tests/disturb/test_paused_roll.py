"""A roll that an earlier release paused, over an image that did not join, stays paused."""

import json

import pytest

from tests.disturb import scenarios, states
from tests.disturb.run import staged
from tests.e2e.hetzner.builders import cloud_writes, condition, names, polls


@pytest.mark.parametrize("path", sorted(states.FOLDER.glob("paused/*")), ids=lambda p: p.stem)
async def test_an_upgrade_does_not_resume_a_paused_roll(plane, path):
    async with staged(plane, scenarios.ALL["hetzner_standalone"]) as run:
        fleet, kube = run.scenario.fleet, run.world.kube
        await states.restore(run, path.read_text())
        await run.add_replica()
        await polls(fleet)
        await run.rest()

        pool = await kube.get("NodePool", "workers")
        assert json.loads(pool["metadata"]["annotations"]["reconciler.internal/roll"])["paused"]
        assert condition(pool, "Stalled")["reason"] == "RollPaused"
        assert (names(await kube.list("NodeClaim")), cloud_writes(fleet)) == ({"a", "b"}, [])
