import asyncio

import pytest

from reconciler.features.sandboxes.sandbox.mark_queue import MarkQueue
from reconciler.kube.objects import Key
from tests.features.sandboxes.objects import pod, pool, sandbox, wired
from tests.loop.virtual import clock, on_virtual_time


class Marks:
    """Deliveries of one pod each, and what became of their marks."""

    def __init__(self):
        self.queue = MarkQueue(self._sent)
        self.waits = []
        self.during_a_delivery = 0
        self._added = {}
        self._under_way = 0

    def _sent(self, pod):
        self.waits.append(clock() - self._added.pop(pod))
        self.during_a_delivery += bool(self._under_way)

    def add(self, pod):
        self._added[pod] = clock()
        self.queue.add(pod)

    async def _deliver(self, number, takes):
        with self.queue.delivery(Key("app", str(number))):
            self._under_way += 1
            await asyncio.sleep(takes)
            self._under_way -= 1
        self.add(number)

    async def play(self, rate, seconds, takes):
        async with asyncio.TaskGroup() as tasks:
            for number in range(rate * seconds):
                tasks.create_task(self._deliver(number, takes))
                await asyncio.sleep(1 / rate)
        await asyncio.sleep(5)
        assert len(self.waits) == rate * seconds


@pytest.mark.parametrize(
    ("rate", "seconds", "takes", "longest"),
    [(10, 20, 0.03, 0), (50, 20, 0.005, 0), (50, 2, 0.03, 2)],
)
@on_virtual_time
async def test_a_mark_waits_for_a_gap_between_deliveries(rate, seconds, takes, longest):
    marks = Marks()
    await marks.play(rate, seconds, takes)
    assert marks.during_a_delivery == 0
    assert max(marks.waits) == pytest.approx(longest, abs=0.03)


@on_virtual_time
async def test_with_no_gap_each_mark_goes_after_15_seconds():
    marks = Marks()
    await marks.play(50, 60, 0.03)
    assert marks.waits[: 50 * 40] == pytest.approx([15] * 50 * 40, abs=0.02)
    assert max(marks.waits) == pytest.approx(15, abs=0.02)


@on_virtual_time
async def test_a_stalled_delivery_holds_marks_back_for_a_second_only():
    marks = Marks()
    with marks.queue.delivery(Key("app-2", "stalled")):
        await marks.play(10, 20, 0.03)
    assert max(marks.waits) == pytest.approx(1, abs=0.1)
    assert max(marks.waits[20:]) < 0.02


@on_virtual_time
async def test_a_tenant_whose_deliveries_keep_stalling_holds_back_no_marks():
    marks = Marks()

    async def hang(number):
        await asyncio.sleep(number / 2)
        with marks.queue.delivery(Key("hung", str(number))):
            await asyncio.sleep(10)

    await asyncio.gather(marks.play(10, 20, 0.03), *map(hang, range(40)))
    assert marks.during_a_delivery == 0
    assert max(marks.waits[20:]) < 0.02


@on_virtual_time
async def test_a_large_sandboxs_marks_give_way_to_the_next_delivery():
    marks = Marks()
    for number in range(1000):
        marks.add(number)
    await asyncio.sleep(0.505)
    with marks.queue.delivery(Key("app", "next")):
        before = len(marks.waits)
        await asyncio.sleep(0.5)
        assert 100 < before == len(marks.waits) < 300
    await asyncio.sleep(2.1)
    assert len(marks.waits) == 1000


@pytest.mark.parametrize(("warm", "held_back"), [([pod()], True), ([], False)])
@on_virtual_time
async def test_only_a_pass_that_delivers_a_pod_holds_marks_back(warm, held_back):
    woken = []
    _, controllers = wired(None, pool(), *warm, sandbox(), wake_pod=woken.append)
    sandboxes = controllers["BatchSandbox"]
    with sandboxes.reserve(sandbox().key):
        sandboxes._marks.add("earlier")
        await asyncio.sleep(0.5)
        assert woken == ([] if held_back else ["earlier"])
    await asyncio.sleep(0.02)
    assert woken == ["earlier"]
