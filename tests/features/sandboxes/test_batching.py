import asyncio

import pytest

from reconciler.features.sandboxes.sandbox.batching import MarkBatcher
from tests.loop.virtual import clock, on_virtual_time


@pytest.mark.parametrize(("rate", "seconds", "longest"), [(10, 20, 0), (50, 2, 2.3), (50, 20, 5.1)])
@on_virtual_time
async def test_a_mark_waits_only_in_a_rush_and_never_for_long(rate, seconds, longest):
    due, waits = {}, []
    batcher = MarkBatcher(lambda pod: waits.append(clock() - due.pop(pod)))
    for pod in range(rate * seconds):
        due[pod] = clock()
        batcher.delivered()
        batcher.mark(pod)
        await asyncio.sleep(1 / rate)
    await asyncio.sleep(1)
    assert due == {}
    assert max(waits) == pytest.approx(longest, abs=0.2)
