"""The writes that `status` calls pending are those that follow, and at rest there are none.

Each scenario is played calmly, and then with each of its objects paused in turn: before the change,
or as soon as the object appears. By default one object of each scenario has its turn.
"""

import asyncio
import contextlib
import random
import time

import pytest

from fakes.cluster.kube import tolerating
from fakes.waiting import until_passes
from tests.disturb import scenarios
from tests.disturb.promises import Promises
from tests.disturb.run import staged
from tests.disturb.states import is_the_servers
from tests.disturb.test_disturb import WHOLE
from tests.e2e.outcomes import pause

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]

# A pause may keep the scenario from its end, so no end can be waited for. This outlasts the
# scenarios' timers; if it did not, a run would cover less, but it could not fail for that.
_STALLED_SECONDS = 6


class Objects:
    """Numbers the objects of each kind as they appear, since names can differ from run to run."""

    def __init__(self, run, promises, to_pause):
        self.seen = {}
        self.paused = None
        self._kube, self._promises, self._to_pause = run.world.kube, promises, to_pause

    async def look(self, kind):
        for obj in await self._kube.list(kind):
            await self._see(kind, obj)

    async def follow(self, kind):
        async for _, obj in self._kube.watch(kind):
            await self._see(kind, obj)

    async def _see(self, kind, obj):
        meta, seen = obj["metadata"], self.seen.setdefault(kind, [])
        if meta["uid"] in seen or is_the_servers(obj | {"kind": kind}):
            return
        seen.append(meta["uid"])
        if (kind, len(seen) - 1) == self._to_pause:
            async with self._promises.between_writes:
                await self._promises.ask_status()  # A write may be decided and on its way.
                with tolerating(404):
                    await pause(self._kube, kind, meta["name"], meta.get("namespace"))
                    self.paused = f"{kind} {meta['name']}"
                self._promises.owed.clear()  # A pause may rightly call them off.


async def at_rest(run, promises, playing=None):
    async def nothing_is_pending():
        if run.world.violations:
            raise RuntimeError(f"an invariant broke: {run.world.violations}")
        if playing and not playing.done():
            assert time.monotonic() - promises.last_write > _STALLED_SECONDS
        await run.rest()
        async with promises.between_writes:
            assert await promises.ask_status() == set(), "pending at rest"
            assert promises.owed == set(), "pending, and never written"

    await until_passes(nothing_is_pending, 180)


async def play(plane, name, to_pause=None, mutation=None):
    promises = Promises()
    async with staged(plane, scenarios.ALL[name], promises, mutation) as run:
        scenario, objects = run.scenario, Objects(run, promises, to_pause)
        promises.follow(run)
        await scenario.arrange()
        await run.add_replica(wait=False)
        await scenario.begin()
        await at_rest(run, promises)
        for kind in scenario.kinds:
            await objects.look(kind)
            run.world.monitor(objects.follow(kind))

        async def change():
            promises.act_as_the_user()
            await scenario.change()
            await scenario.finish()

        promises.last_write, before = time.monotonic(), len(promises.landed)
        playing = asyncio.create_task(change())
        try:
            if to_pause is None:
                await playing
                assert len(promises.landed) > before
            await at_rest(run, promises, playing)
        except Exception as error:
            # A monitor can report a write before `promises` has judged it.
            async with promises.between_writes:
                error.add_note(f"paused: {objects.paused}; violations: {run.world.violations}")
            raise
        finally:
            playing.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await playing
        return objects


@pytest.mark.parametrize("name", scenarios.ALL)
async def test_what_status_calls_pending_is_what_follows(plane, name, record_property):
    calm = await play(plane, name)
    every = [(kind, place) for kind, uids in calm.seen.items() for place in range(len(uids))]
    failures = []
    for each in every if WHOLE else random.Random(name).sample(every, 1):
        try:
            paused = (await play(plane, name, each)).paused
        except Exception as error:
            error.add_note(f"with {each} paused")
            failures.append(error)
        else:
            record_property("paused" if paused else "gone before it could be paused", each)
    if failures:
        raise ExceptionGroup(f"{len(failures)} runs went wrong", failures)


async def test_a_service_that_does_not_follow_the_plan_is_caught(plane):
    """Only the service is changed, so it releases a policy that `status` shows as held."""
    ((_, mutation, _),) = scenarios.ALL["policy_hold"].mutants
    with pytest.raises((AssertionError, RuntimeError), match="was not pending"):
        await play(plane, "policy_hold", mutation=mutation)
