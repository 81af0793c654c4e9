"""Long computations, done in pieces so that the event loop serves others in between."""

import asyncio
import time
from collections.abc import Generator
from typing import TypeVar

T = TypeVar("T")

Work = Generator[None, None, T]
"""A pure computation that yields wherever it may be interrupted, and returns its result."""

# Short, since every worker may take a turn this long before the loop polls its sockets again.
_TURN_SECONDS = 0.002


def at_once(work: Work[T]) -> T:
    try:
        while True:
            next(work)
    except StopIteration as end:
        result: T = end.value
        return result


class Pacer:
    """Work that fits into one turn never suspends."""

    def __init__(self) -> None:
        self._turn_ends = time.monotonic() + _TURN_SECONDS

    async def checkpoint(self) -> None:
        if time.monotonic() > self._turn_ends:
            await asyncio.sleep(0)
            self._turn_ends = time.monotonic() + _TURN_SECONDS

    async def run(self, work: Work[T]) -> T:
        try:
            while True:
                next(work)
                await self.checkpoint()
        except StopIteration as end:
            result: T = end.value
            return result
