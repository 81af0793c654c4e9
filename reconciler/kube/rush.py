"""Detects a rush of work, in which writes that can wait leave the API server to the others."""

import asyncio
from collections import deque

POLL_SECONDS = 0.1
_PER_SECOND = 20


class Rush:
    def __init__(self) -> None:
        self._times: deque[float] = deque(maxlen=_PER_SECOND)

    def count(self) -> None:
        self._times.append(asyncio.get_running_loop().time())

    def is_on(self) -> bool:
        clock = asyncio.get_running_loop().time()
        return len(self._times) == _PER_SECOND and clock - self._times[0] < 1

    def end(self) -> None:
        self._times.clear()
