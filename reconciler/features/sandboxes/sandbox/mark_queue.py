"""Sends marks in the gaps between deliveries, which would otherwise queue behind them."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from reconciler.kube.objects import Key

_TICK_SECONDS = 0.01
_MOST_PER_TICK = 4
_LONGEST_WAIT_SECONDS = 15
_STALLED_SECONDS = 1
"""A delivery that takes longer waits for something else, such as one tenant's webhook. So do the
others in its namespace, however recently they began."""


class MarkQueue:
    def __init__(self, wake: Callable[[Key], None]) -> None:
        self._wake = wake
        self._began: dict[Key, float] = {}
        """The deliveries under way, by sandbox."""
        self._deadlines: OrderedDict[Key, float] = OrderedDict()
        """The marks that wait, by pod, the oldest first."""
        self._ticking = False

    @contextmanager
    def delivery(self, sandbox: Key) -> Iterator[None]:
        self._began[sandbox] = asyncio.get_running_loop().time()
        try:
            yield
        finally:
            del self._began[sandbox]

    def add(self, pod: Key) -> None:
        """Wake the pod's key once no delivery is under way, or once it has waited long enough."""
        self._deadlines.setdefault(pod, asyncio.get_running_loop().time() + _LONGEST_WAIT_SECONDS)
        if not self._ticking:
            self._tick(0)

    def _tick(self, quiet_ticks: int) -> None:
        self._ticking = bool(self._deadlines)
        if not self._ticking:
            return
        loop = asyncio.get_running_loop()
        clock = loop.time()
        stalled = {k.namespace for k, at in self._began.items() if clock - at >= _STALLED_SECONDS}
        busy = any(sandbox.namespace not in stalled for sandbox in self._began)
        quiet_ticks = 0 if busy else quiet_ticks + 1
        # Few at first, since the gap may be about to end.
        room = min(quiet_ticks, _MOST_PER_TICK)
        while self._deadlines and (room > 0 or next(iter(self._deadlines.values())) <= clock):
            self._wake(self._deadlines.popitem(last=False)[0])
            room -= 1
        loop.call_later(_TICK_SECONDS, self._tick, quiet_ticks)
