import asyncio

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reconciler.loop.workqueue import Priority, WorkQueue
from tests.loop.virtual import clock, on_virtual_time

LOW, NORMAL = Priority.LOW, Priority.NORMAL


async def drain(queue):
    keys = []
    while queue.depth(LOW) + queue.depth(NORMAL):
        keys.append((await queue.get()).key)
        queue.done(keys[-1])
    return keys


@on_virtual_time
async def test_a_thousand_adds_give_one_turn():
    queue = WorkQueue()
    for _ in range(1000):
        queue.add("a")
    assert await drain(queue) == ["a"]
    assert len(queue) == 0


@on_virtual_time
async def test_adds_during_a_turn_give_exactly_one_more_while_other_keys_proceed():
    queue = WorkQueue()
    queue.add("a")
    await queue.get()
    for key in "aaab":
        queue.add(key)
    assert await drain(queue) == ["b"]
    queue.done("a")
    assert await drain(queue) == ["a"]


@on_virtual_time
async def test_the_earliest_time_and_the_highest_priority_win():
    queue = WorkQueue()
    queue.add("a", NORMAL, delay=30)
    queue.add("a", LOW, delay=10)
    queue.add("a", LOW, delay=20)
    assert await queue.get() == ("a", NORMAL, 0)
    assert clock() == 10
    queue.done("a")
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(queue.get(), 100)


@on_virtual_time
async def test_an_edit_behind_ten_thousand_startup_items_runs_next():
    queue = WorkQueue()
    for key in range(10_000):
        queue.add(key, LOW)
    queue.add(9000)
    assert await drain(queue) == [9000, *range(9000), *range(9001, 10_000)]


@on_virtual_time
async def test_low_items_get_one_turn_in_ten():
    queue = WorkQueue()
    for number in range(30):
        queue.add(f"low{number}", LOW)
        queue.add(f"edit{number}")
    order = await drain(queue)
    assert [place for place, key in enumerate(order[:30]) if "low" in key] == [9, 19, 29]


@on_virtual_time
async def test_a_cancelled_getter_does_not_swallow_a_key():
    queue = WorkQueue()
    first, second = (asyncio.create_task(queue.get()) for _ in range(2))
    await asyncio.sleep(1)
    queue.add("a")
    first.cancel()
    assert (await asyncio.wait_for(second, 1)).key == "a"


moments = st.integers(0, 6)
adds = st.tuples(moments, st.sampled_from("abcd"), st.sampled_from(Priority), moments)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(adds, max_size=30), st.integers(1, 3), moments)
@on_virtual_time
async def test_no_key_runs_twice_at_once_and_no_add_is_lost(script, workers, duration):
    queue, running, starts, added = WorkQueue(), set(), [], []

    async def work():
        while True:
            key = (await queue.get()).key
            assert key not in running
            running.add(key)
            starts.append((key, len(added)))
            await asyncio.sleep(duration)
            running.remove(key)
            queue.done(key)

    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(work()) for _ in range(workers)]
        for pause, key, priority, delay in script:
            await asyncio.sleep(pause)
            queue.add(key, priority, delay)
            added.append(key)
        await asyncio.sleep(1000)
        for task in tasks:
            task.cancel()

    for place, key in enumerate(added):
        assert any(ran == key and seen > place for ran, seen in starts)
    assert all([key for key, _ in starts].count(key) <= added.count(key) for key in "abcd")
    assert len(queue) == 0
