"""Condition lists, kept as the JSON that we read so that other owners' entries go back whole."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime

from reconciler.kube.objects import JSON, timestamp

Conditions = tuple[JSON, ...]

_MAX_MESSAGE = 32768


def find(conditions: Sequence[JSON], type_: str) -> JSON | None:
    return next((entry for entry in conditions if entry.get("type") == type_), None)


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


def without(conditions: Sequence[JSON], *types: str) -> Conditions:
    return tuple(entry for entry in conditions if entry.get("type") not in types)
