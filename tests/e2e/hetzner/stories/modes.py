"""What differs between the service's modes, as far as a story goes."""

import json

from fakes.karpenter import PAPERCLIP
from reconciler.kube.objects import only
from tests.e2e.hetzner.builders import condition, is_ready
from tests.e2e.hetzner.stories import script
from tests.e2e.hetzner.stories.world import name_of

OURS = "reconciler.internal/"
QUICKER = {
    "POLL": "3s",
    "REPLACEMENT_TIMEOUT": "12s",
    "REGISTRATION_TIMEOUT": "8s",
    "LAUNCH_TIMEOUT": "5s",
    "LAUNCH_RETRY": "1s",
    "SOLD_OUT_PERIOD": "2s",
    "STUCK_POD_AGE": "2s",
    "JOB_WAIT": "3s",
}


class Standalone:
    weights = script.WEIGHTS

    def __init__(self, command=None):
        self._command = command

    async def start(self, world, start):
        service = await start("standalone", start=False, **QUICKER)
        service.command = self._command or service.command
        await service.start()
        return service

    async def has_rolled_out(self, story):
        return _holding(story, "RolledOut") is not None

    async def stall(self, story):
        """Why the pool is stalled, with the advice. None if it is not."""
        return (found := _holding(story, "Stalled")) and found["message"]


class Companion:
    """Beside the stand-in Karpenter. It plays none of the events that Karpenter acts on ungated."""

    weights = only(
        script.WEIGHTS,
        (
            *("good_image", "bad_image", "image_that_never_joins", "revert", "scale_up"),
            *("request", "freeze", "sell_out", "outage", "kill"),
        ),
    )

    def __init__(self, run_karpenter):
        self._run_karpenter = run_karpenter

    async def start(self, world, start):
        (await self._run_karpenter(PAPERCLIP)).registration_timeout = 20
        return await start("companion", **QUICKER)

    async def has_rolled_out(self, story):
        claims = story.all("NodeClaim")
        notes = [each["metadata"].get("annotations", {}) for each in (*claims, *story.all("Node"))]
        due = any(f"{OURS}drift" in each or f"{OURS}replace" in each for each in notes)
        gated = any(each["gate"]["phase"] != "Failed" for each in removals(story))
        known = sum(f"{OURS}revision" in each for each in notes) == len(claims)
        return known and all(map(is_ready, claims)) and not (due or gated)

    async def stall(self, story):
        """The pool has no conditions of ours, so `status` tells."""
        own = {story.pool, *map(name_of, story.all("NodeClaim"))}
        advised = [f for f in await story.world.findings() if f["name"] in own and f["advice"]]
        stuck = [f for f in advised if f["state"] != "waiting" or f["reason"] == "Draining"]
        return stuck and "{message} {advice}".format(**story.dice.choice(stuck))


def removals(story):
    """Those that companion mode has on record."""
    notes = (pool["metadata"].get("annotations", {}) for pool in story.all("NodePool"))
    records = (json.loads(each.get(f"{OURS}marks", "{}")) for each in notes)
    return [removal for record in records for removal in record.get("removals", ())]


def _holding(story, type_):
    for pool in story.all("NodePool"):
        found = condition(pool, type_)
        current = found.get("observedGeneration") == pool["metadata"]["generation"]
        if name_of(pool) == story.pool and current and found["status"] == "True":
            return found
    return None
