"""Conditions as Karpenter writes them: dependents, and a `Ready` that sums them up."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from reconciler.features.hetzner.kinds.views import READY
from reconciler.kube import conditions
from reconciler.kube.conditions import Condition, Conditions


def true(type_: str, reason: str = "") -> Condition:
    return Condition(type_, "True", reason or type_)


def false(type_: str, reason: str, message: str) -> Condition:
    return Condition(type_, "False", reason, message)


def unknown(type_: str, reason: str, message: str = "") -> Condition:
    return Condition(type_, "Unknown", reason, message)


def awaiting(type_: str) -> Condition:
    return unknown(type_, "AwaitingReconciliation")


def read(stored: Conditions, type_: str) -> Condition:
    return conditions.read(stored, type_) or awaiting(type_)


def first_unmet(stored: Conditions, types: Sequence[str]) -> Condition | None:
    return next((each for type_ in types if not (each := read(stored, type_)).holds), None)


def updated(
    stored: Conditions,
    changes: Iterable[Condition],
    generation: int,
    now: datetime,
    dependents: Sequence[str] = (),
) -> Conditions:
    """The list with these changes; with `dependents`, also `Ready` unless the changes set it."""
    changed = {each.type: each for each in changes}
    parts = [changed.get(type_) or read(stored, type_) for type_ in dependents]
    absent = {type_: awaiting(type_) for type_ in dependents if not conditions.find(stored, type_)}
    summary = {READY: _ready(parts)} if dependents else {}
    wanted = (absent | summary | changed).values()
    return conditions.updated(stored, *wanted, now=now, generation=generation)


def _ready(parts: Sequence[Condition]) -> Condition:
    unmet = [part for part in parts if not part.holds]
    message = ", ".join(f"{part.type}={part.status}" for part in unmet)
    if any(part.status == "False" for part in unmet):
        return false(READY, "UnhealthyDependents", message)
    return unknown(READY, "ReconcilingDependents", message) if unmet else true(READY)
