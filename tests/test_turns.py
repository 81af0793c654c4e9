import asyncio

import pytest

from reconciler import turns


async def beside_a_counter(work):
    """Its result, and how often another task ran meanwhile."""
    running, count = asyncio.create_task(work), -1
    while not running.done():
        count += 1
        await asyncio.sleep(0)
    return running.result(), count


async def listed(items):
    return [each async for each in turns.in_turns(items)]


@pytest.mark.parametrize(("seconds", "items", "expected"), [(-1, 50, 49), (-1, 1, 0), (60, 50, 1)])
async def test_other_tasks_run_between_items_once_a_turn_is_over(
    monkeypatch, seconds, items, expected
):
    monkeypatch.setattr(turns, "_TURN_SECONDS", seconds)
    monkeypatch.setattr(turns, "_turn_ends", 0)
    assert await beside_a_counter(listed(range(items))) == (list(range(items)), expected)


async def test_work_is_finished_in_turns_and_gives_its_result(monkeypatch):
    def work():
        yield
        yield
        return "done"

    monkeypatch.setattr(turns, "_TURN_SECONDS", -1)
    monkeypatch.setattr(turns, "_turn_ends", 0)
    assert await beside_a_counter(turns.finish(work())) == ("done", 2)
