"""Holds marks back during a rush of deliveries, which would each queue behind one."""

import asyncio
from collections import deque
from collections.abc import Callable

from reconciler.kube.objects import Key

_RUSH = 20
"""Deliveries in one second."""
_LONGEST_WAIT_SECONDS = 5
_POLL_SECONDS = 0.1


class MarkBatcher:
    def __init__(self, wake: Callable[[Key], None]) -> None:
        self._wake = wake
        self._deliveries: deque[float] = deque(maxlen=_RUSH)
        self._waiting: dict[Key, None] = {}

    def delivered(self) -> None:
        self._deliveries.append(asyncio.get_running_loop().time())

    def mark(self, pod: Key) -> None:
        """Wake the pod's key now or, in a rush, when that ends or the batch has waited enough."""
        first = not self._waiting
        self._waiting[pod] = None
        if first:
            self._flush(asyncio.get_running_loop().time() + _LONGEST_WAIT_SECONDS)

    def _flush(self, deadline: float) -> None:
        loop = asyncio.get_running_loop()
        rush = len(self._deliveries) == _RUSH and loop.time() - self._deliveries[0] < 1
        if rush and loop.time() < deadline:
            loop.call_later(_POLL_SECONDS, self._flush, deadline)
            return
        batch, self._waiting = self._waiting, {}
        for pod in batch:
            self._wake(pod)
