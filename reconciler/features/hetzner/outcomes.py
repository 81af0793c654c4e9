"""Conditions as Karpenter writes them: dependents, and a `Ready` that sums them up."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from reconciler.features.hetzner.views import READY
from reconciler.kube import conditions
from reconciler.kube.conditions import Conditions


class Outcome(NamedTuple):
    status: str
    reason: str = ""
    """Empty for the condition's own type."""
    message: str = ""

    @property
    def holds(self) -> bool:
        return self.status == "True"

    def __str__(self) -> str:
        return f"{self.reason}: {self.message}" if self.message else self.reason


TRUE = Outcome("True")
AWAITING = Outcome("Unknown", "AwaitingReconciliation")


def false(reason: str, message: str) -> Outcome:
    return Outcome("False", reason, message)


def unknown(reason: str, message: str) -> Outcome:
    return Outcome("Unknown", reason, message)


def read(stored: Conditions, type_: str) -> Outcome:
    if (found := conditions.find(stored, type_)) is None:
        return AWAITING
    return Outcome(*(str(found.get(part, "")) for part in Outcome._fields))


def first_unmet(stored: Conditions, types: Sequence[str]) -> Outcome | None:
    return next((each for type_ in types if not (each := read(stored, type_)).holds), None)


def record(
    stored: Conditions,
    changes: Mapping[str, Outcome],
    generation: int,
    now: datetime,
    dependents: Sequence[str] = (),
) -> Conditions:
    """The list with these changes; with `dependents`, also `Ready` unless the changes set it."""
    parts = {type_: changes.get(type_) or read(stored, type_) for type_ in dependents}
    absent = {type_: AWAITING for type_ in dependents if not conditions.find(stored, type_)}
    summary = {READY: _ready(parts)} if dependents else {}
    for type_, (status, reason, message) in {**absent, **summary, **changes}.items():
        stored = conditions.with_condition(
            stored, type_, status, reason or type_, message, now, generation=generation
        )
    return stored


def _ready(parts: Mapping[str, Outcome]) -> Outcome:
    unmet = {type_: part.status for type_, part in parts.items() if not part.holds}
    message = ", ".join(f"{type_}={status}" for type_, status in unmet.items())
    if "False" in unmet.values():
        return false("UnhealthyDependents", message)
    return unknown("ReconcilingDependents", message) if unmet else TRUE
