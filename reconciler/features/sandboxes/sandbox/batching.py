"""Holds marks back during a rush of deliveries, which would each queue behind one."""

import asyncio
from collections.abc import Callable

from reconciler.kube.objects import Key
from reconciler.kube.rush import POLL_SECONDS, Rush

_LONGEST_WAIT_SECONDS = 5


class MarkBatcher:
    def __init__(self, wake: Callable[[Key], None]) -> None:
        self._wake = wake
        self._rush = Rush()
        self._waiting: dict[Key, None] = {}

    def delivered(self) -> None:
        self._rush.count()

    def mark(self, pod: Key) -> None:
        """Wake the pod's key now or, in a rush, when that ends or the batch has waited enough."""
        first = not self._waiting
        self._waiting[pod] = None
        if first:
            self._flush(asyncio.get_running_loop().time() + _LONGEST_WAIT_SECONDS)

    def _flush(self, deadline: float) -> None:
        loop = asyncio.get_running_loop()
        if self._rush.is_on() and loop.time() < deadline:
            loop.call_later(POLL_SECONDS, self._flush, deadline)
            return
        batch, self._waiting = self._waiting, {}
        for pod in batch:
            self._wake(pod)
