"""Seeded stories of a fleet's operations, each of which must lose nothing and get out.

STORIES=100 plays that many, and FIRST_STORY=37 STORIES=1 plays one again.
"""

import itertools
import os
import sys

import pytest

from tests.e2e.hetzner.stories import script
from tests.e2e.hetzner.stories.modes import Companion, Standalone
from tests.e2e.hetzner.stories.story import tell
from tests.e2e.hetzner.stories.world import World

pytestmark = [pytest.mark.slow, pytest.mark.min_kube("1.26"), pytest.mark.timeout(900)]
FIRST = int(os.environ.get("FIRST_STORY", "0"))
SEEDS = range(FIRST, FIRST + int(os.environ.get("STORIES", "6")))
AT_ONCE = 10


async def told(fleet, start, mode, scripts):
    async with World(fleet, mode).running(start) as world:
        return await tell(world, scripts)


@pytest.mark.parametrize("first", SEEDS[::AT_ONCE])
@pytest.mark.parametrize("mode", ["standalone", "companion"])
async def test_every_story_loses_nothing_and_gets_out(fleet, start, run_karpenter, mode, first):
    mode = Standalone() if mode == "standalone" else Companion(run_karpenter)
    seeds = range(first, min(first + AT_ONCE, SEEDS.stop))
    stories = await told(fleet, start, mode, [script.written(n, mode.weights) for n in seeds])
    for story in stories:
        print(story.name, "FAILED" if story.monitor.broken else "passed", story.told, story.advised)
    if failed := [story for story in stories if story.monitor.broken]:
        said = (line for story in failed for line in (story.script, *story.monitor.broken))
        pytest.fail("\n".join(map(str, said)), pytrace=False)


WITHOUT = """
from reconciler.features.hetzner.removal import health
from reconciler.features.hetzner.scheduling import storage
from reconciler.features.hetzner.standalone.nodeclaim import termination
from reconciler.loop import steps
{}
from reconciler.cli import main
main()
"""


@pytest.mark.parametrize(
    ("change", "event", "app", "caught"),
    [
        ("storage.Storage.local_data = lambda *_: {}", "good_image", "local", "lost"),
        ("health.shortfalls = lambda *_: iter(())", "bad_image", "spread-by-host", "harmed"),
        ("termination.is_drained = lambda _: True", "good_image", "web", "undrained"),
        ("steps.Evict.send = lambda s, api: api.delete(s.target)", "good_image", "web", "past a"),
    ],
    ids=["local data", "health gate", "drain", "eviction"],
)
async def test_the_stories_catch_a_service_that_lacks_a_safety_rule(
    fleet, start, change, event, app, caught
):
    scripts = map(script.written, itertools.count())
    apt = (
        s for s in scripts if s.events[0] == (event, 16) and app in s.apps and len(s.events) == 2
    )
    mode = Standalone([sys.executable, "-c", WITHOUT.format(change), "run"])
    stories = await told(fleet, start, mode, itertools.islice(apt, 2))
    assert any(why.startswith(caught) for story in stories for why in story.monitor.broken)
