"""A priority queue of keys: one entry per key, and no key handed out twice at once."""

import asyncio
import enum
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable
from typing import Generic, NamedTuple, TypeVar

import attrs

K = TypeVar("K", bound=Hashable)

_LOW_TURN = 10


class Priority(enum.IntEnum):
    LOW = -100
    """Found by a list, with no sign of a change."""
    NORMAL = 0


@attrs.define
class _Entry:
    priority: Priority
    due: float
    timer: asyncio.TimerHandle | None = None
    """Set until the entry is due."""


class Turn(NamedTuple, Generic[K]):
    key: K
    priority: Priority
    waited: float


class WorkQueue(Generic[K]):
    def __init__(self, on_due: Callable[[], object] = lambda: None) -> None:
        self._on_due = on_due
        self._entries: dict[K, _Entry] = {}
        self._ready: dict[Priority, OrderedDict[K, None]] = {p: OrderedDict() for p in Priority}
        self._out: set[K] = set()
        self._getters: deque[asyncio.Future[None]] = deque()
        self._passed_over = 0

    def __len__(self) -> int:
        """Every key that the queue knows: due, delayed or handed out."""
        return len(self._entries.keys() | self._out)

    def depth(self, priority: Priority) -> int:
        return len(self._ready[priority])

    def add(self, key: K, priority: Priority = Priority.NORMAL, delay: float = 0) -> None:
        """The earliest due time and the highest priority of all adds win."""
        loop = asyncio.get_running_loop()
        due = loop.time() + delay
        if (entry := self._entries.get(key)) is None:
            entry = self._entries[key] = _Entry(priority, due)
        else:
            if priority > entry.priority:
                if key in self._ready[entry.priority]:
                    del self._ready[entry.priority][key]
                    self._ready[priority][key] = None
                entry.priority = priority
            if entry.timer is None or (delay > 0 and due >= entry.due):
                return
            entry.timer.cancel()
            entry.due = due
        if delay > 0:
            entry.timer = loop.call_later(delay, self._fall_due, key, entry)
        else:
            self._fall_due(key, entry)

    def _fall_due(self, key: K, entry: _Entry) -> None:
        entry.timer = None
        self._on_due()
        if key not in self._out:
            self._offer(key, entry)

    def _offer(self, key: K, entry: _Entry) -> None:
        self._ready[entry.priority][key] = None
        self._wake_a_getter()

    def _wake_a_getter(self) -> None:
        while self._getters:
            if not (getter := self._getters.popleft()).done():
                getter.set_result(None)
                return

    async def get(self) -> Turn[K]:
        """The next due key. It is not handed out again before `done`."""
        loop = asyncio.get_running_loop()
        normal, low = self._ready[Priority.NORMAL], self._ready[Priority.LOW]
        while not (normal or low):
            self._getters.append(getter := loop.create_future())
            try:
                await getter
            except asyncio.CancelledError:
                self._wake_a_getter()  # The wake-up may have been meant for this one.
                raise
        # A steady stream of edits must not starve the start-up items for ever.
        self._passed_over = (self._passed_over + 1) % _LOW_TURN if normal and low else 0
        source = normal if normal and (self._passed_over or not low) else low
        key, _ = source.popitem(last=False)
        entry = self._entries.pop(key)
        self._out.add(key)
        return Turn(key, entry.priority, max(0, loop.time() - entry.due))

    def done(self, key: K) -> None:
        self._out.remove(key)
        if (entry := self._entries.get(key)) is not None and entry.timer is None:
            self._offer(key, entry)
