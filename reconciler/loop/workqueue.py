"""A priority queue of keys: one entry per key, and no key handed out twice at once.

Keys belong to groups, which for a controller are namespaces. A free worker goes to the group that
has fewest at work. That is no help while every worker is held by a slow key, so then a group with
none at work gets a spare worker. One group alone thus has all of `workers`, and never more.
"""

import asyncio
import enum
import sys
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Hashable
from itertools import islice
from typing import Generic, NamedTuple, TypeVar

import attrs

from reconciler.kube.fairness import count_down, least_busy

K = TypeVar("K", bound=Hashable)

_LOW_TURN = 10
# Far above a healthy reconcile, and short enough that a neighbour hardly notices the wait.
_SLOW_SECONDS = 0.25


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


class _Ready(Generic[K]):
    """The due keys of one priority: groups take turns, and a group's keys go in arrival order."""

    def __init__(self) -> None:
        self.groups: OrderedDict[Hashable, OrderedDict[K, None]] = OrderedDict()

    def __len__(self) -> int:
        return sum(map(len, self.groups.values()))

    def add(self, group: Hashable, key: K) -> None:
        self.groups.setdefault(group, OrderedDict())[key] = None

    def discard(self, group: Hashable, key: K) -> bool:
        """Take the key out. Returns whether it was there."""
        if key not in (keys := self.groups.get(group, OrderedDict())):
            return False
        del keys[key]
        if not keys:
            del self.groups[group]
        return True

    def pop(self, group: Hashable) -> K:
        keys = self.groups.pop(group)
        key, _ = keys.popitem(last=False)
        if keys:
            self.groups[group] = keys
        return key


class WorkQueue(Generic[K]):
    def __init__(
        self,
        on_due: Callable[[], object] = lambda: None,
        *,
        workers: int = sys.maxsize,
        group: Callable[[K], Hashable] = lambda _key: None,
    ) -> None:
        """Callers of `get` beyond `workers` are the spare ones."""
        self._on_due = on_due
        self._workers = workers
        self._group = group
        self._entries: dict[K, _Entry] = {}
        self._ready: dict[Priority, _Ready[K]] = {priority: _Ready() for priority in Priority}
        self._out: set[K] = set()
        self._working: dict[K, float] = {}
        """Those of `_out` that hold a worker, and since when, oldest first."""
        self._working_by_group: Counter[Hashable] = Counter()
        self._getters: deque[asyncio.Future[None]] = deque()
        self._spare_timer: asyncio.TimerHandle | None = None
        self._passed_over = 0

    def __len__(self) -> int:
        """Every key that the queue knows: due, delayed or handed out."""
        return len(self._entries.keys() | self._out)

    def depth(self, priority: Priority) -> int:
        return len(self._ready[priority])

    def add(self, key: K, priority: Priority = Priority.NORMAL, delay: float = 0) -> None:
        """Queue a key. Of several adds, the earliest due time and the highest priority win."""
        loop = asyncio.get_running_loop()
        due = loop.time() + delay
        if (entry := self._entries.get(key)) is None:
            entry = self._entries[key] = _Entry(priority, due)
        else:
            if priority > entry.priority:
                if self._ready[entry.priority].discard(self._group(key), key):
                    self._ready[priority].add(self._group(key), key)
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
        self._ready[entry.priority].add(self._group(key), key)
        self._wake_a_getter()

    def _wake_a_getter(self) -> None:
        if self._getters and self._next_groups():
            while self._getters:
                if not (getter := self._getters.popleft()).done():
                    getter.set_result(None)
                    return

    def _next_groups(self) -> dict[Priority, Hashable]:
        """For each priority, the group whose key may start now."""
        busy = self._working_by_group
        turns = {p: least_busy(due.groups, busy) for p, due in self._ready.items() if due.groups}
        if len(self._working) < self._workers:
            return turns
        turns = {priority: group for priority, group in turns.items() if group not in busy}
        return turns if turns and self._workers_are_stuck() else {}

    def _workers_are_stuck(self) -> bool:
        """Whether `workers` keys are slow. If they are not yet, we look again when they will be."""
        loop = asyncio.get_running_loop()
        youngest = next(islice(self._working.values(), self._workers - 1, None))
        wait = youngest + _SLOW_SECONDS - loop.time()
        if wait > 0 and self._spare_timer is None:
            # The loop's clock may count in whole milliseconds.
            self._spare_timer = loop.call_later(max(wait, 0.001), self._look_again)
        return wait <= 0

    def _look_again(self) -> None:
        self._spare_timer = None
        self._wake_a_getter()

    async def get(self) -> Turn[K]:
        """The next due key. It is not handed out again before `done`."""
        loop = asyncio.get_running_loop()
        while not (turns := self._next_groups()):
            self._getters.append(getter := loop.create_future())
            try:
                await getter
            except asyncio.CancelledError:
                self._wake_a_getter()  # The wake-up may have been meant for this one.
                raise
        # A steady stream of edits must not starve the start-up items for ever.
        self._passed_over = (self._passed_over + 1) % _LOW_TURN if len(turns) > 1 else 0
        priority = max(turns) if self._passed_over else min(turns)
        key = self._ready[priority].pop(turns[priority])
        entry = self._entries.pop(key)
        self._out.add(key)
        self._working[key] = loop.time()
        self._working_by_group[turns[priority]] += 1
        self._wake_a_getter()
        return Turn(key, entry.priority, max(0, loop.time() - entry.due))

    def free_worker(self, key: K) -> None:
        """Give the key's worker to another key, though this one is not `done`."""
        if self._working.pop(key, None) is not None:
            count_down(self._working_by_group, self._group(key))
            self._wake_a_getter()

    def done(self, key: K) -> None:
        self._out.remove(key)
        if (entry := self._entries.get(key)) is not None and entry.timer is None:
            self._offer(key, entry)
        self.free_worker(key)
