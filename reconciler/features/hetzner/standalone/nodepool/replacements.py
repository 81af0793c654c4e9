"""The replacements that are under way: each goes on, drains its old node, or is called off."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

import attrs

from reconciler.features.hetzner.kinds import keys, marks, readiness
from reconciler.features.hetzner.kinds.views import (
    DISRUPTION,
    DRIFTED,
    INITIALIZED,
    LAUNCHED,
    STARTUP,
    Claim,
)
from reconciler.features.hetzner.removal import gates, health, verdicts
from reconciler.features.hetzner.removal.failures import RollFailures
from reconciler.features.hetzner.removal.gates import Gate
from reconciler.features.hetzner.removal.holds import Holds
from reconciler.features.hetzner.removal.outcomes import (
    LOOK_AGAIN,
    Blocker,
    Failure,
    Outcome,
    cannot_read,
    combined,
)
from reconciler.features.hetzner.removal.places import Places
from reconciler.features.hetzner.removal.snapshot import Member
from reconciler.features.hetzner.scheduling.nodes import node_info
from reconciler.features.hetzner.standalone.history import NOT_THE_SPECS_FAULT
from reconciler.features.hetzner.standalone.nodepool.snapshot import Snapshot
from reconciler.features.hetzner.standalone.steps import set_conditions, taint
from reconciler.kube.conditions import Condition
from reconciler.kube.events import Event, warning
from reconciler.loop.findings import State
from reconciler.loop.steps import Create, Delete, Step, Update
from reconciler.words import some


class Wait(NamedTuple):
    blocker: Blocker
    until: datetime | None = None


class CallOff(NamedTuple):
    why: str
    failure: Failure | None = None


class Resume(NamedTuple):
    """Its first steps were cut short."""

    reason: str


Next = Wait | CallOff | Resume | Gate
"""A gate says that the drain may begin."""


class Advanced(NamedTuple):
    outcome: Outcome
    failures: RollFailures


def advance(snapshot: Snapshot, holds: Holds, failures: RollFailures) -> Advanced:
    """All are judged before any drains, since one's failure may pause the roll."""
    places, under_way = Places(snapshot), filter(snapshot.is_under_way, snapshot.regular)
    judged = [(old, _judge(old, snapshot, holds, places, failures)) for old in under_way]
    if any(isinstance(each, Gate) for _, each in judged):
        failures = failures.after_success()
    called_off = (each for _, each in judged if isinstance(each, CallOff))
    failures = failures.after(each.failure for each in called_off if each.failure)
    outcomes = (_carry_out(old, each, snapshot, failures) for old, each in judged)
    return Advanced(combined(outcomes), failures)


def _judge(
    old: Member, snapshot: Snapshot, holds: Holds, places: Places, failures: RollFailures
) -> Next:
    surge, due = snapshot.surges.get(old.claim.uid), snapshot.due(old)
    if old.paused or any(each and each.paused for each in (surge, snapshot.node_class)):
        return Wait(Blocker(State.PAUSED, "Paused", "its replacement is paused"))
    if surge is None:
        name = marks.successor(old.claim)
        return _lost(name, snapshot) if name else CallOff("no replacement is under way")
    new = surge.claim
    if due is None:
        return CallOff("it is no longer to be replaced")
    if new.name in failures.failed:
        return CallOff(f"{new.name} has failed")
    if surge.drift and surge.drift.confirmed:
        why = f"{surge.drift.reason} from the start: {surge.drift.detail}"
        return _failed(surge, Failure(new.name, why, pauses=True), snapshot)
    if surge.requested:
        why = f"it has the annotation {keys.REPLACE} from the start"
        return _failed(surge, Failure(new.name, why, pauses=True), snapshot)
    # These were asked at the start, and a drain that began now would hang on them.
    protected = (each for each in holds.on_draining(old) if each.reason == "DoNotDisrupt")
    if hold := next(protected, None) or verdicts.account(old, snapshot).hold:
        return CallOff(hold.message)
    deadline = (new.metadata.creation_timestamp or snapshot.now) + snapshot.timeout
    if not surge.serving and snapshot.now >= deadline:
        why = f"not ready in {snapshot.timeout.total_seconds():g}s: {_why_not_ready(new)}"
        return _failed(surge, Failure(new.name, why), snapshot)
    if marks.successor(old.claim) != new.name or (old.node and not old.tainted):
        return Resume(due.reason)
    if not surge.serving:
        message = f"{new.name} is to replace it, and is not ready yet: {_why_not_ready(new)}"
        return Wait(Blocker(State.WAITING, "Replacing", message), deadline)
    if surge.drift or not (surge.seen_running and due.confirmed):
        message = f"{new.name} is ready, but Hetzner has yet to confirm both servers"
        return Wait(Blocker(State.WAITING, "Unconfirmed", message))
    if why := snapshot.surroundings.unreadable:
        return Wait(cannot_read(why), snapshot.now + LOOK_AGAIN)
    if failures.holds(repair=snapshot.is_repair(old)):
        return _PAUSED
    return _before_drain(old, surge, snapshot, holds, places)


# Its drain would cost one more node's pods, and the new node has not run any yet.
_PAUSED = CallOff("the roll is paused")


def _before_drain(
    old: Member, surge: Member, snapshot: Snapshot, holds: Holds, places: Places
) -> Next:
    assert surge.node
    move = places.check(old, node_info(surge.node))
    # The real Node may lack a label that the imagined one had. Room is not checked again: pods of
    # other drains may have taken it, and then there is as much on their own new nodes.
    ruled_out = tuple(
        each for each in holds.at_risk(old, move).stranded if each.cause == "Constraint"
    )
    if missing := health.missing_daemon_sets(old, surge, snapshot):
        message = f"{some(missing)} has no ready pod on {surge.claim.name}"
        blocker = Blocker(State.WAITING, "WaitingForDaemonSets", message)
    elif hold := verdicts.account(old, snapshot, attrs.evolve(move, stranded=ruled_out)).hold:
        # A CSI driver labels a Node some time after it is ready.
        blocker = attrs.evolve(hold, state=State.WAITING)
    else:
        return health.opened(old, move, snapshot)
    deadline = (surge.claim.since(INITIALIZED) or snapshot.now) + snapshot.timeout
    if snapshot.now < deadline:
        return Wait(blocker, min(deadline, snapshot.now + LOOK_AGAIN))
    why = f"after {snapshot.timeout.total_seconds():g}s, {blocker.message}"
    return _failed(surge, Failure(surge.claim.name, why, pauses=True, of_gate=True), snapshot)


def _failed(surge: Member, failure: Failure, snapshot: Snapshot) -> CallOff:
    cause = readiness.read(surge.claim.status.conditions, LAUNCHED).reason
    counts = snapshot.is_current(surge) and cause not in NOT_THE_SPECS_FAULT
    return CallOff(f"{failure.claim}: {failure.why}", failure if counts else None)


def _lost(name: str, snapshot: Snapshot) -> CallOff:
    """The new claim was given up on, or somebody deleted it."""
    ending = next((each for each in snapshot.members if each.claim.name == name), None)
    why = f"it was deleted: {_why_not_ready(ending.claim)}" if ending else "it was deleted"
    if (cause := snapshot.launches.latest.get(name)) and not cause.holds:
        why = str(cause)
        if cause.reason in NOT_THE_SPECS_FAULT:
            return CallOff(f"{name}: {why}")
    failure = Failure(name, why)
    return _failed(ending, failure, snapshot) if ending else CallOff(f"{name}: {why}", failure)


def _why_not_ready(new: Claim) -> str:
    return str(readiness.first_unmet(new.status.conditions, STARTUP) or "its Node is not Ready")


def _carry_out(old: Member, judged: Next, snapshot: Snapshot, failures: RollFailures) -> Outcome:
    surge = snapshot.surges.get(old.claim.uid)
    if isinstance(judged, Gate) and failures.holds(repair=snapshot.is_repair(old)):
        judged = _PAUSED
    if isinstance(judged, Wait):
        blocker, booting = judged.blocker, judged.blocker.reason == "Replacing"
        return Outcome(blockers={old.claim.name: blocker}, moments=[judged.until], moving=booting)
    if isinstance(judged, CallOff):
        return Outcome(steps=_call_off(old, surge, judged.why))
    assert surge
    if isinstance(judged, Resume):
        return Outcome(steps=begin(old, surge.claim.name, judged.reason), moving=True)
    message = f"{surge.claim.name} is ready; draining"
    event = Event(old.claim, "Replaced", message)
    delete = Delete(
        target=old.claim,
        unchanged=True,
        reason="Replaced",
        message=message,
        minor=True,
        event=event,
    )
    # The gate comes first, so that no drain is ever without one.
    return Outcome(steps=[gates.write(surge.claim, keys.GATE, judged), delete], moving=True)


def begin(old: Member, successor: str, reason: str, create: Create | None = None) -> list[Step]:
    """Taint the old node, create its successor unless that exists, and name it."""
    steps = [*(taint(old.node, "Replacing") if old.node else ()), *filter(None, [create])]
    # Last, so that a named successor that does not exist is one that failed.
    word = reason if reason in ("Expired", "Requested", "Unhealthy") else DRIFTED
    named = Condition(DISRUPTION, "True", word, marks.REPLACED_BY + successor)
    steps += set_conditions(old.claim, named)
    return _ending_with(steps, Event(old.claim, "Replacing", f"{reason}: launching {successor}"))


def _call_off(old: Member, surge: Member | None, why: str) -> list[Step]:
    reason = "ReplacementCalledOff"
    # First, or the new claim's deletion would look like a failure of its own.
    steps = set_conditions(old.claim, drop=[DISRUPTION])
    if surge:
        message = f"the replacement of {old.claim.name} is called off: {why}"
        # Pods and data may have come to the new node, so it leaves as in a scale-down.
        steps.append(gates.write(surge.claim, keys.REMOVAL, Gate("Waiting")))
        steps.append(Delete(target=surge.claim, reason=reason, message=message))
    if old.node and old.tainted:
        changes, message = marks.untainted(old.node), "it goes back into service"
        steps.append(
            Update(target=old.node, changes=changes, reason=reason, message=message, minor=True)
        )
    return _ending_with(steps, warning(old.claim, reason, why))


def _ending_with(steps: Sequence[Step], event: Event) -> list[Step]:
    return [*steps[:-1], attrs.evolve(steps[-1], event=event)]
