"""Long work on the event loop, done in turns, so that edits, probes and the Lease never wait."""

import asyncio
import time
from collections.abc import AsyncIterator, Generator, Iterable
from typing import TypeVar

T = TypeVar("T")

Work = Generator[None, None, T]
"""A computation that yields wherever it may be interrupted, and returns its result."""

# Short, since every worker may take a turn this long before the loop polls its sockets again.
_TURN_SECONDS = 0.002
_turn_ends = 0.0


async def give_way() -> None:
    """Let other tasks run, unless the turn has only just begun. Cheap enough for every item."""
    global _turn_ends
    if time.monotonic() > _turn_ends:
        await asyncio.sleep(0)
        _turn_ends = time.monotonic() + _TURN_SECONDS


async def in_turns(items: Iterable[T]) -> AsyncIterator[T]:
    """Iterate over a copy of the items, giving way between one and the next."""
    for position, item in enumerate(list(items)):
        if position:
            await give_way()
        yield item


def at_once(work: Work[T]) -> T:
    """Run it to its end without giving way."""
    try:
        while True:
            next(work)
    except StopIteration as end:
        result: T = end.value
        return result


async def finish(work: Work[T]) -> T:
    """Run it to its end, giving way wherever it yields."""
    try:
        while True:
            next(work)
            await give_way()
    except StopIteration as end:
        result: T = end.value
        return result
