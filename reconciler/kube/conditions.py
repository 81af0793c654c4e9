"""Condition lists, kept as the JSON that we read so that other owners' entries go back whole."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from reconciler.kube.objects import JSON, timestamp

Conditions = tuple[JSON, ...]

_MAX_MESSAGE = 32768


class Condition(NamedTuple):
    """What a condition says, without its timestamps."""

    type: str
    status: str
    reason: str = ""
    message: str = ""

    @property
    def holds(self) -> bool:
        return self.status == "True"

    def __str__(self) -> str:
        return f"{self.reason}: {self.message}" if self.message else self.reason


def find(conditions: Sequence[JSON], type_: str) -> JSON | None:
    return next((entry for entry in conditions if entry.get("type") == type_), None)


def read(conditions: Sequence[JSON], type_: str) -> Condition | None:
    entry = find(conditions, type_)
    return Condition(*(str(entry.get(part, "")) for part in Condition._fields)) if entry else None


def status_of(conditions: Sequence[JSON], type_: str) -> str | None:
    return (find(conditions, type_) or {}).get("status")


def is_true(conditions: Sequence[JSON], type_: str) -> bool:
    return status_of(conditions, type_) == "True"


def since(conditions: Sequence[JSON], type_: str) -> datetime | None:
    """When the condition's status last changed, if it says."""
    with suppress(KeyError, TypeError, ValueError):
        text = (find(conditions, type_) or {})["lastTransitionTime"]
        return datetime.fromisoformat(text).astimezone(UTC)
    return None


def with_condition(
    conditions: Sequence[JSON],
    type_: str,
    status: str,
    reason: str,
    message: str,
    now: datetime,
    *,
    generation: int | None = None,
) -> Conditions:
    """The list with one condition of this type; equal to `conditions` if nothing changed."""
    old = find(conditions, type_) or {}
    new = {**old, "type": type_, "status": status, "reason": reason}
    # Built-in kinds drop an empty message, which must not look like a change.
    if message or old.get("message") or not old:
        new["message"] = message[:_MAX_MESSAGE]
    if generation is not None:
        new["observedGeneration"] = generation
    if old.get("status") != status or not old.get("lastTransitionTime"):
        new["lastTransitionTime"] = timestamp(now)
    if not old:
        return (*conditions, new)
    return tuple(
        new if entry is old else entry
        for entry in conditions
        if entry is old or entry.get("type") != type_
    )


def updated(
    conditions: Sequence[JSON],
    *changes: Condition,
    now: datetime,
    generation: int | None = None,
    touch: str = "",
) -> Conditions:
    """The list with these conditions; equal to `conditions` if nothing changed.

    `touch` names a timestamp that moves with any change of a condition, not only of its status.
    """
    result = tuple(conditions)
    for change in changes:
        before, result = result, with_condition(result, *change, now, generation=generation)
        if touch and result != before:
            stamp = {touch: timestamp(now)}
            result = tuple(e | stamp if e.get("type") == change.type else e for e in result)
    return result


def without(conditions: Sequence[JSON], *types: str) -> Conditions:
    return tuple(entry for entry in conditions if entry.get("type") not in types)
