"""Phases and spec fields that we do not implement, as a later OpenSandbox may write them.

To ignore one could run finished work again or lose files, so its object is left alone.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial

import msgspec

from reconciler.features.sandboxes.views import (
    Phase,
    Pool,
    Sandbox,
    SandboxSnapshot,
    SnapshotPhase,
)
from reconciler.kube.events import warning
from reconciler.kube.objects import Object, View, trimmed, view_of
from reconciler.loop.context import Context
from reconciler.loop.feature import Check
from reconciler.loop.findings import Finding, State
from reconciler.loop.plan import Plan
from reconciler.words import clipped, quoted, some

Subject = Pool | Sandbox | SandboxSnapshot

REASON = "Unsupported"
_ADVICE = "remove the field or delete the object, or keep OpenSandbox's controller for it"
_ONLY_FOR_PAUSES = {"spec.recreateContainersOnResume"}
_UNSET = (b"null", b"[]", b"{}", b'""')
_PHASES = {Sandbox: set(Phase), SandboxSnapshot: {"", *SnapshotPhase}}


class _RawSpec(Object, frozen=True):
    spec: msgspec.Raw = msgspec.Raw(b"{}")
    unknown: tuple[str, ...] = ()


@cache
def _fields(view: type[View]) -> dict[str, type[View] | None]:
    """By wire name, each with its view if we read inside it."""
    return {
        field.encode_name: type(field.default) if isinstance(field.default, View) else None
        for field in msgspec.structs.fields(view)
    }


def _unknown(raw: msgspec.Raw, view: type[View] | None, path: str) -> Iterator[str]:
    if view is None:
        return
    try:
        given = msgspec.json.decode(raw, type=dict[str, msgspec.Raw])
    except msgspec.ValidationError:
        return  # The object's own store reports it.
    for name, value in given.items():
        if name in (known := _fields(view)):
            yield from _unknown(value, known[name], f"{path}.{name}")
        elif value not in map(msgspec.Raw, _UNSET):
            yield clipped(f"{path}.{name}")


def _unknown_in(view: type[View], obj: _RawSpec) -> tuple[str, ...]:
    return tuple(_unknown(obj.spec, _fields(view)["spec"], "spec"))


def _only_unknown(view: type[View], obj: _RawSpec) -> _RawSpec:
    return type(obj)(trimmed(obj).metadata, unknown=_unknown_in(view, obj))


class Unsupported:
    """A view skips the fields that it does not declare, so each kind has a second store here."""

    def __init__(self, ctx: Context, namespaces: Sequence[str]) -> None:
        self._stores = {
            view.resource: ctx.watch(
                view_of(view.resource, _RawSpec),
                namespaces=namespaces,
                keep=lambda obj, view=view: bool(_unknown_in(view, obj)),  # type: ignore[misc]
                trim=partial(_only_unknown, view),
                optional=True,
            )
            for view in (Pool, Sandbox, SandboxSnapshot)
        }

    def _unknown(self, obj: Subject) -> tuple[str, ...]:
        found = self._stores[obj.resource].peek(obj.key)
        return found.unknown if isinstance(found, _RawSpec) else ()

    def problem(self, obj: Subject) -> str:
        """What in the object we do not implement; empty if we implement all of it."""
        named = list(self._unknown(obj))
        if not isinstance(obj, Pool):
            phase = obj.phase if isinstance(obj, Sandbox) else obj.status.phase
            if not (isinstance(phase, str) and phase in _PHASES[type(obj)]):
                named.append(f"the phase {quoted(clipped(str(phase)))}")
        return f"we do not implement {some(named)}" if named else ""

    def left_alone(self, obj: Subject) -> str:
        """The `problem`, unless it only concerns pauses and none is under way."""
        if (problem := self.problem(obj)) and isinstance(obj, Sandbox):
            at_rest = (Phase.NEW, Phase.PENDING, Phase.RUNNING, Phase.PAUSED, Phase.FAILED)
            if obj.phase in at_rest and _ONLY_FOR_PAUSES.issuperset(self._unknown(obj)):
                return ""
        return problem

    def preflight(self, objects: Iterable[Subject]) -> Check:
        """Names what would be left alone, or refused a pause, once we take over."""
        subject = "phases and spec fields"
        if not (found := [(obj, why) for obj in objects if (why := self.problem(obj))]):
            return Check(subject, "ok", "we implement all that are in use")
        message = some(f"{obj.ref} ({why})" for obj, why in found)
        grave = any(self.left_alone(obj) for obj, _ in found)
        return Check(subject, "failed" if grave else "warning", message, _ADVICE)


def leave_alone(obj: Subject, problem: str, meaning: str = "it is left alone") -> Plan:
    message = f"{problem}, so {meaning}"
    return Plan(
        subjects=[obj],
        findings=[Finding(obj.ref, State.REFUSED, REASON, message, advice=_ADVICE)],
        events=[warning(obj, REASON, message)],
    )
