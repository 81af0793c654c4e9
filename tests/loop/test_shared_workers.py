"""A controller's workers, shared between namespaces. On virtual time."""

import asyncio
import contextlib
import uuid
from collections import Counter

import pytest

from reconciler.kube.objects import Key
from reconciler.loop.backoff import Backoff
from reconciler.loop.controller import Controller
from reconciler.loop.informers import Informers
from reconciler.loop.workqueue import WorkQueue
from tests.loop.virtual import clock, on_virtual_time


class Rig:
    def __init__(self, workers):
        self.started, self.seconds = {}, {}
        self.running, self.most = Counter(), 0
        self.controller = Controller(
            uuid.uuid4().hex,
            "T",
            self.reconcile,
            Informers(None, resync=1, watch_timeout=1),
            workers=workers,
            timeout=60,
            backoff=Backoff(1, 1),
        )

    async def reconcile(self, key):
        self.started[key] = clock()
        self.running[key.namespace] += 1
        self.most = max(self.most, self.running.total())
        await asyncio.sleep(self.seconds[key])
        self.running[key.namespace] -= 1

    def wake(self, namespace, count, seconds):
        keys = [Key(namespace, uuid.uuid4().hex) for _ in range(count)]
        for key in keys:
            self.seconds[key] = seconds
            self.controller.wake(key)
        return keys


@contextlib.asynccontextmanager
async def running(workers=8):
    rig = Rig(workers)
    task = asyncio.create_task(rig.controller.run())
    yield rig
    await asyncio.sleep(10_000)
    assert rig.started.keys() == rig.seconds.keys()
    rig.controller.stop()
    await task


@pytest.mark.parametrize(("workers", "slow_namespaces"), [(1, 1), (8, 1), (8, 5), (8, 8)])
@pytest.mark.parametrize("arrival", [0.001, 3, 8.01])
@on_virtual_time
async def test_slow_namespaces_keep_a_neighbour_waiting_half_a_second_at_most(
    workers, slow_namespaces, arrival
):
    async with running(workers) as rig:
        for number in range(slow_namespaces):
            rig.wake(f"slow{number}", 100, seconds=8)
            await asyncio.sleep(0.001)
        await asyncio.sleep(arrival)
        asked, (first, *_, last) = clock(), rig.wake("neighbour", 20, seconds=0.01)
    assert rig.started[first] - asked <= 0.5
    assert rig.started[last] - asked < 1
    assert rig.most <= 2 * workers


@pytest.mark.parametrize("workers", [1, 8])
@on_virtual_time
async def test_one_namespace_alone_has_every_worker_and_no_more(workers):
    async with running(workers) as rig:
        keys = rig.wake("only", 10 * workers, seconds=8)
    assert [rig.started[key] for key in keys] == [8 * (n // workers) for n in range(len(keys))]


@on_virtual_time
async def test_quick_reconciles_in_many_namespaces_use_no_spare_worker():
    async with running() as rig:
        for number in range(200):
            rig.wake(f"n{number}", 3, seconds=0.1)
    assert rig.most == 8


@on_virtual_time
async def test_busy_namespaces_end_up_with_equal_shares():
    async with running() as rig:
        rig.wake("first", 100, seconds=8)
        await asyncio.sleep(1)
        rig.wake("second", 100, seconds=8)
        await asyncio.sleep(19)
        assert rig.running == {"first": 4, "second": 4}


@on_virtual_time
async def test_a_key_that_waits_to_see_its_writes_holds_no_worker():
    queue = WorkQueue(workers=1)
    for key in "aba":
        queue.add(key)
    queue.free_worker((await queue.get()).key)
    queue.add("a")
    assert (await asyncio.wait_for(queue.get(), 1)).key == "b"
    queue.done("b")
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(queue.get(), 1)
