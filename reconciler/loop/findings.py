"""What a feature has to say about an object. `status`, `plan` and a dry run all show these."""

import enum
from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal

import attrs

from reconciler.kube.objects import JSON, PAUSED, Object, Ref


class State(enum.StrEnum):
    PENDING = "pending"
    """We will write, and nothing stands in the way."""
    DRIFTED = "drifted"
    """A running thing no longer matches its spec."""
    WAITING = "waiting"
    """The next step waits for something that normally comes by itself."""
    HELD = "held"
    """We keep something back on purpose."""
    REFUSED = "refused"
    """An edit or a request is not carried out."""
    PAUSED = "paused"
    INVALID = "invalid"
    WARNING = "warning"
    """A standing notice: nothing waits, but something is less safe than it could be."""
    UNKNOWN = "unknown"
    """The evidence is missing."""

    @property
    def blocks(self) -> bool:
        """Whether it stands in the way of an effect, which `waiting` only delays."""
        return self in (State.HELD, State.PAUSED, State.INVALID, State.REFUSED)


class Effect(enum.StrEnum):
    """What we will do to the finding's object, now or once its blocker is gone."""

    CREATE = "create"
    UPDATE = "update"
    DELETE = "delete"
    REPLACE = "replace"
    """A node gives way to a new one; `plan --max-replacements` counts these."""


@attrs.frozen
class Finding:
    object: Ref | None
    """None for the feature as a whole."""
    state: State
    reason: str
    """CamelCase, from a fixed set: it is a metric label."""
    message: str
    """With no clock in it, since `plan` compares findings before and after an edit."""
    effect: Effect | None = None
    advice: str = attrs.field(default="", eq=False)
    """What a person can do about it."""
    since: datetime | None = attrs.field(default=None, eq=False)
    count: int = attrs.field(default=1, kw_only=True)
    """How many objects it stands for, when their names are yet to be generated."""
    minor: bool = attrs.field(default=False, kw_only=True)
    """It only records what we saw, or another finding tells of it, so `plan` leaves it out."""
    stuck: bool = attrs.field(default=False, kw_only=True)
    """A change cannot finish until somebody acts. An edit that brings this fails `plan`'s gate."""
    reverts: bool = attrs.field(default=False, kw_only=True)
    """Its effect returns to the last proven revision, so `plan`'s limits do not count it."""
    subject: Object | None = attrs.field(default=None, eq=False, repr=False, kw_only=True)
    """Of a write to come: the object whose plan it is part of."""
    progress: "Progress | None" = attrs.field(default=None, eq=False, kw_only=True)
    """For the bar that `status` draws."""
    gist: str = attrs.field(default="", eq=False, kw_only=True)
    """The message without what sets it apart from its like. `plan` folds its rows by this."""
    detail: Any = attrs.field(default=None, eq=False, repr=False, kw_only=True)
    """For the feature's own `summaries`."""


def paused(obj: Object) -> Finding:
    advice = f"remove the annotation {PAUSED} to go on"
    return Finding(obj.ref, State.PAUSED, "Paused", "we change nothing for it", advice=advice)


@attrs.frozen
class Progress:
    """How far a roll has come."""

    object: Ref
    done: int
    total: int


@attrs.frozen(kw_only=True)
class Comparison:
    """One feature's findings before and after an edit."""

    brought: Sequence[Finding]
    ended: Sequence[Finding]
    after: Sequence[Finding]
    """All that hold afterwards, new or not."""


@attrs.frozen
class Summary:
    """What an edit means for one object and its parts. `plan` leads with these."""

    object: Ref
    lines: Sequence[str]
    facts: JSON
    """The same, for `-o json`."""


@attrs.frozen
class RolloutState:
    """Whether the service has finished with an object as it is now. `status --wait` asks."""

    object: Ref
    state: Literal["done", "going", "stalled"]
    message: str = ""


@attrs.frozen
class Past:
    """Something that was done for an object, and is over."""

    object: Ref
    at: datetime
    reason: str
    message: str
