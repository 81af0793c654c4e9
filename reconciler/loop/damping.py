"""Slows down writes that succeed and make no progress, and leaves all others alone.

Two patterns count. A *repeat* writes just what we last wrote to those fields, so somebody has
undone it; a user's edits give different values, however fast they come. *Churn* is an object with a
generated name that goes soon after we made it, and then its replacement too.
"""

import asyncio
import math
from collections.abc import Hashable, Iterator
from typing import Any, Generic, TypeVar

import attrs

from reconciler.kube.objects import JSON, Object
from reconciler.loop.findings import Effect
from reconciler.loop.steps import Delete, Step

T = TypeVar("T")

INTERVAL = 10.0
"""Seconds between two damped writes, so a fight that has ended is settled within two of these."""
_FREE_REPEATS = 8
_CHURN_ROUNDS = 2
# An object that lives longer than this was of some use, and a write this old is no longer repeated.
_MEMORY_SECONDS = 60
# Deep enough to tell one label or annotation from another.
_DEPTH = 3


class _Recent(Generic[T]):
    """A mapping that keeps an entry for one to two `_MEMORY_SECONDS` after it was last set."""

    def __init__(self) -> None:
        self._new: dict[Hashable, T] = {}
        self._old: dict[Hashable, T] = {}

    def get(self, key: Hashable) -> T | None:
        return self._new.get(key) or self._old.get(key)

    def set(self, key: Hashable, value: T) -> None:
        if not self._new and not self._old:
            asyncio.get_running_loop().call_later(_MEMORY_SECONDS, self._age)
        self._new[key] = value

    def _age(self) -> None:
        self._old, self._new = self._new, {}
        if self._old:
            asyncio.get_running_loop().call_later(_MEMORY_SECONDS, self._age)


@attrs.define
class _Written:
    """What we last wrote to one object."""

    values: dict[int, int] = attrs.field(factory=dict)
    """Hashes, of a field's path and of its value, so that no Secret and no large spec is kept."""
    paid_off_at: float = -math.inf
    """Each repeat is a debt of one `INTERVAL`. This is when the last of them has passed."""


@attrs.define
class _Churn:
    """What became of the objects that we made for one generation of one owner."""

    newest: Object | None = None
    created_at: float = -math.inf
    wasted_at: float = -math.inf
    rounds: int = 0
    round_began_at: float = -math.inf

    @property
    def looping(self) -> bool:
        return self.rounds >= _CHURN_ROUNDS

    def waste(self, created_at: float, now: float) -> None:
        """Record that one was deleted unused. Objects alive together count as one round."""
        self.wasted_at = now
        if created_at > self.round_began_at:
            self.rounds, self.round_began_at = self.rounds + 1, now


class Damper:
    """Remembers one feature's recent writes, by the `owner` of the plan that they were part of."""

    def __init__(self) -> None:
        self._written: _Recent[_Written] = _Recent()
        self._churn: _Recent[_Churn] = _Recent()
        self._created: _Recent[tuple[_Churn, float]] = _Recent()

    def delay(self, step: Step, owner: Object | None) -> float:
        """Seconds until the step may be taken; zero or less for now."""
        now = _clock()
        if step.generates_name:
            churn = self._churn.get(_generation(owner))
            return churn.created_at + INTERVAL - now if churn and churn.looping else 0
        written = self._written.get(_site(step, owner))
        wait = written.paid_off_at - _FREE_REPEATS * INTERVAL - now if written else 0
        return wait if written and wait > 0 and _repeats(_values(step), written) else 0

    def took(self, step: Step, owner: Object | None, stored: Object | None) -> None:
        """Record a step that has succeeded."""
        now = _clock()
        if step.generates_name:
            churn = self._churn.get(_generation(owner)) or _Churn()
            if churn.looping and churn.wasted_at < churn.created_at:
                churn.rounds = 0  # The one that we last let through has lasted.
            churn.newest, churn.created_at = stored, now
            self._churn.set(_generation(owner), churn)
            if stored:
                self._created.set(stored.uid, (churn, now))
            return
        if isinstance(step, Delete):
            self._gone(step.target, wasted=not step.served)
        if values := _values(step):
            written = self._written.get(site := _site(step, owner)) or _Written()
            if _repeats(values, written):
                written.paid_off_at = max(written.paid_off_at, now) + INTERVAL * step.repeat_cost
            written.values |= values
            self._written.set(site, written)

    def served(self, obj: Object, owner: Object | None) -> None:
        """Record that somebody deleted an object that did its job, so replacing it is progress."""
        self._gone(obj, wasted=False)
        if written := self._written.get(hash((owner and owner.uid, obj.ref, ""))):
            written.values.clear()

    def _gone(self, obj: Object, *, wasted: bool) -> None:
        if created := self._created.get(obj.uid):
            churn, created_at = created
            if churn.newest and churn.newest.uid == obj.uid:
                churn.newest = None
            if wasted and _clock() - created_at < _MEMORY_SECONDS:
                churn.waste(created_at, _clock())

    def newest_created(self, owner: Object | None) -> Object | None:
        """The last object that we made for `owner`, while its going would count as churn."""
        churn = self._churn.get(_generation(owner))
        return churn.newest if churn and _clock() - churn.created_at < 2 * INTERVAL else None

    def vanished(self, owner: Object | None) -> None:
        """Record that somebody has deleted `newest_created`, or changed it so it is not ours."""
        if churn := self._churn.get(_generation(owner)):
            churn.newest = None
            churn.waste(churn.created_at, _clock())


def _clock() -> float:
    return asyncio.get_running_loop().time()


def _generation(owner: Object | None) -> Hashable:
    """What churn is counted by. An edit may have mended the cause, so it starts afresh."""
    return owner and (owner.uid, owner.metadata.generation)


def _site(step: Step, owner: Object | None) -> int:
    # What is created or deleted again has a new uid each time, and is known by its name.
    same = (
        step.target.uid if isinstance(step.target, Object) and step.effect is Effect.UPDATE else ""
    )
    return hash((owner and owner.uid, step.ref, same))


def _repeats(values: dict[int, int], written: _Written) -> bool:
    return bool(values) and values.items() <= written.values.items()


def _values(step: Step) -> dict[int, int]:
    if (content := step.content()) is None:
        return {}
    if step.effect is not Effect.UPDATE:
        return {0: hash((step.effect, _frozen(content)))}
    return {hash(path): hash(_frozen(value)) for path, value in fields(content)}


def fields(content: JSON, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    for name, value in content.items():
        if isinstance(value, dict) and len(path) + 1 < _DEPTH:
            yield from fields(value, (*path, name))
        else:
            yield (*path, name), value


def _frozen(value: Any) -> Hashable:
    """A hashable copy, less a condition's timestamps, which make no repeat a different write."""
    if isinstance(value, dict):
        return tuple((k, _frozen(v)) for k, v in value.items() if k not in _TIMESTAMPS)
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else repr(value)


_TIMESTAMPS = ("lastTransitionTime", "lastProbeTime", "timeAdded")
