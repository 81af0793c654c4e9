"""Lets a test wait for a condition on a fake's state, without polling."""

import asyncio
from collections.abc import Callable

PATIENCE = 60.0  # Seconds. Generous, because only a failing test ever waits this long.


class Changes:
    def __init__(self) -> None:
        self._event = asyncio.Event()

    def notify(self) -> None:
        self._event.set()
        self._event = asyncio.Event()

    async def next(self) -> None:
        await self._event.wait()

    async def until(
        self,
        condition: Callable[[], object],
        timeout: float | None = None,
        shortfall: Callable[[], str] = str,
    ) -> None:
        """Return once `condition` holds; past `timeout`, fail with what `shortfall` says."""
        try:
            async with asyncio.timeout(timeout):
                while not condition():
                    await self.next()
        except TimeoutError:
            raise TimeoutError(f"after {timeout} s: {shortfall()}") from None
