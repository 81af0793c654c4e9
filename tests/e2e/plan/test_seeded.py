"""What `plan` says of generated edits, against what kubectl and the service then do.

PLAN_EDITS=21 runs that many for each feature and style of apply, and PLAN_SEED chooses others.
Without it, each feature gets a few in one style. `-rP` prints the counts.
"""

import os

import pytest

from tests.e2e.plan.trial import KEPT_BY, STYLES, Trial
from tests.e2e.plan.worlds import WORLDS, PolicyHold

EDITS = int(os.environ.get("PLAN_EDITS", "0"))
CASES = [
    (world, style)
    for place, world in enumerate(WORLDS)
    for number, style in enumerate(STYLES)
    if EDITS or number == (place + 1) % len(STYLES) or (world is PolicyHold and style in KEPT_BY)
]


@pytest.mark.slow
@pytest.mark.min_kube("1.26")
@pytest.mark.timeout(3600)
@pytest.mark.parametrize(("kind", "style"), CASES)
async def test_what_plan_says_is_what_happens(
    kube, kubelet, crds, start_service, tmp_path, kind, style
):
    await crds(*kind.crds)
    world = kind(kube, kubelet, os.environ.get("PLAN_SEED", "0"))
    async with world.stack:
        await world.equip()
        service = await start_service(*world.components, env=world.env)
        trial = Trial(world, service, style, tmp_path)
        await trial.begin()
        for _ in range(EDITS or 6):
            await trial.step()
        if kind is PolicyHold:
            await trial.try_each_mark()
    print("tally", dict(trial.tally), "unknown:", dict(trial.unknowns))
    assert trial.not_compared < trial.tally["edits"] / 2
