"""A limit on concurrent calls that no one caller can use up. It knows nothing of Kubernetes.

    limiter = FairLimiter(24)
    async with limiter.slot("sandboxes", "team-a"):
        await call()

A call belongs to a group, and to a member of that group: here a feature and a namespace. A slot
that comes free goes to the group that holds fewest, and in it to the member that holds fewest.

That alone would leave a newcomer waiting for a slow call to end, so some slots are kept back: the
last quarter for members that hold none, and of those the last eighth for groups that hold none.
With 24 slots, one member can hold 18, and one group 21.
"""

import asyncio
from collections import Counter, OrderedDict, deque
from collections.abc import AsyncIterator, Hashable, Iterable
from contextlib import asynccontextmanager
from typing import TypeVar

H = TypeVar("H", bound=Hashable)


def least_busy(candidates: Iterable[H], busy: Counter[H]) -> H:
    """The first of those with the lowest count. A long line is read only up to an idle one."""
    seen = []
    for candidate in candidates:
        if candidate not in busy:
            return candidate
        seen.append(candidate)
    return min(seen, key=busy.__getitem__)


def count_down(counter: Counter[H], key: H) -> None:
    """Lower a count, and drop it at zero, so that names that come and go take no memory."""
    counter[key] -= 1
    if not counter[key]:
        del counter[key]


class _Group:
    def __init__(self) -> None:
        self.held: Counter[Hashable] = Counter()
        self.waiting: OrderedDict[Hashable, deque[asyncio.Future[None]]] = OrderedDict()
        """By member, in the order of their turns."""


class FairLimiter:
    def __init__(self, slots: int) -> None:
        self._slots = self._free = slots
        self._groups: dict[Hashable, _Group] = {}
        """Those that hold a slot or wait for one, in the order of their turns."""

    @asynccontextmanager
    async def slot(self, group: Hashable, member: Hashable = None) -> AsyncIterator[None]:
        state = self._groups.get(group) or self._groups.setdefault(group, _Group())
        if self._has_room(state, member):
            self._take(state, member)
        else:
            await self._wait(group, member)
        try:
            yield
        finally:
            self._release(group, member)

    def _has_room(self, state: _Group, member: Hashable) -> bool:
        if member in state.held:
            return self._free > self._slots // 4
        return self._free > (self._slots // 8 if state.held else 0)

    def _take(self, state: _Group, member: Hashable) -> None:
        self._free -= 1
        state.held[member] += 1

    async def _wait(self, group: Hashable, member: Hashable) -> None:
        granted = asyncio.get_running_loop().create_future()
        self._groups[group].waiting.setdefault(member, deque()).append(granted)
        try:
            await granted
        except asyncio.CancelledError:
            if not granted.cancelled():  # The slot came just before the cancellation.
                self._release(group, member)
            raise

    def _release(self, group: Hashable, member: Hashable) -> None:
        self._free += 1
        count_down(self._groups[group].held, member)
        self._send_to_back(group)
        while turn := self._next_turn():
            self._grant(*turn)

    def _next_turn(self) -> tuple[Hashable, Hashable] | None:
        turns = []
        for group, state in self._groups.items():
            if state.waiting:
                member = least_busy(state.waiting, state.held)
                if self._has_room(state, member):
                    turns.append((group, member))
        return min(turns, key=lambda turn: self._groups[turn[0]].held.total(), default=None)

    def _grant(self, group: Hashable, member: Hashable) -> None:
        state = self._groups[group]
        line = state.waiting.pop(member)
        if not (granted := line.popleft()).cancelled():
            self._take(state, member)
            granted.set_result(None)
        if line:
            state.waiting[member] = line
        self._send_to_back(group)

    def _send_to_back(self, group: Hashable) -> None:
        state = self._groups.pop(group)
        if state.held or state.waiting:
            self._groups[group] = state
