"""What differs between the service's modes, as far as a story goes."""

from tests.e2e.hetzner.builders import condition
from tests.e2e.hetzner.stories import script
from tests.e2e.hetzner.stories.world import name_of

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


def _holding(story, type_):
    for pool in story.all("NodePool"):
        found = condition(pool, type_)
        current = found.get("observedGeneration") == pool["metadata"]["generation"]
        if name_of(pool) == story.pool and current and found["status"] == "True":
            return found
    return None
