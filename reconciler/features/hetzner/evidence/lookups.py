"""Hetzner's answers, shared: however many reconciles ask, each question is sent once a period."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Hashable
from typing import Any, Generic, TypeVar

import attrs

from reconciler.features.hetzner.cloud.errors import CloudError
from reconciler.loop.backoff import Backoff

T = TypeVar("T")
B = TypeVar("B")

_FIRST_RETRY = 2


@attrs.frozen
class Answer(Generic[T, B]):
    value: T | CloudError
    basis: B
    """What we knew of the cluster just before we asked."""
    expires: float


@attrs.define
class _Slot:
    lock: asyncio.Lock = attrs.field(factory=asyncio.Lock)
    answer: Answer[Any, Any] | None = None


class Lookups(Generic[B]):
    """A failure is an answer too, kept for a growing delay, so an outage is not hammered."""

    def __init__(self, period: float, basis: Callable[[], B]) -> None:
        self.period = period
        self._basis = basis
        self._backoff = Backoff(min(_FIRST_RETRY, period), period)
        self._slots: dict[Hashable, _Slot] = {}

    async def get(
        self,
        question: Hashable,
        ask: Callable[[], Awaitable[T]],
        *,
        keep_for: float | None = None,
        recent: Callable[[B], bool] = lambda _: True,
    ) -> Answer[T, B]:
        """The kept answer, unless it has expired or `recent` finds its basis too old."""
        clock = asyncio.get_running_loop().time
        if question not in self._slots:
            self._forget_unasked(clock())
        slot = self._slots.setdefault(question, _Slot())
        async with slot.lock:
            kept = slot.answer
            if kept and clock() < kept.expires and recent(kept.basis):
                return kept
            basis = self._basis()
            value: T | CloudError
            try:
                value, life = await ask(), self.period if keep_for is None else keep_for
                self._backoff.forget(question)
            except CloudError as error:
                value = error
                life = min(self._backoff.delay_after(question, error) or math.inf, self.period)
            slot.answer = Answer(value, basis, clock() + life)
            return slot.answer

    def _forget_unasked(self, now: float) -> None:
        for question, slot in list(self._slots.items()):
            expired = slot.answer is None or slot.answer.expires + self.period < now
            if expired and not slot.lock.locked():
                del self._slots[question]
                self._backoff.forget(question)
