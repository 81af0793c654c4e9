"""What can stop a controller from running: a store that has not synced, or a rival."""

import asyncio
from collections.abc import Iterable
from typing import Protocol


class Prerequisite(Protocol):
    @property
    def blocker(self) -> str | None:
        """Why no reconcile may start, or None."""


def first_blocker(prerequisites: Iterable[Prerequisite]) -> str | None:
    for each in prerequisites:
        if blocker := each.blocker:
            return blocker
    return None


class Signal:
    """Wakes everybody who is waiting at the moment; they then look for themselves."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def fire(self) -> None:
        self._event.set()
        self._event.clear()

    async def wait(self) -> None:
        await self._event.wait()
