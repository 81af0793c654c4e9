"""The steps of one replacement: begin it, and then go on, finish, or call it off."""

from collections.abc import Sequence
from datetime import datetime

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
from reconciler.features.hetzner.standalone.history import SOLD_OUT
from reconciler.features.hetzner.standalone.nodepool import gate, health, stranding
from reconciler.features.hetzner.standalone.nodepool.draft import (
    LOOK_AGAIN,
    Blocker,
    Draft,
    cannot_read,
)
from reconciler.features.hetzner.standalone.nodepool.snapshot import Member, Snapshot
from reconciler.features.hetzner.standalone.nodepool.stranding import Moves
from reconciler.features.hetzner.standalone.steps import set_conditions, taint
from reconciler.kube.conditions import Condition
from reconciler.kube.events import Event, warning
from reconciler.kube.objects import JSON
from reconciler.kube.taints import has_taint
from reconciler.loop.findings import State
from reconciler.loop.steps import Create, Delete, Step, Update
from reconciler.words import some


def begin(old: Member, successor: str, reason: str, body: JSON | None = None) -> list[Step]:
    """Taint the old node and name its successor; with `body`, create that in between."""
    steps = taint(old.node, "Replacing") if old.node else []
    if body:
        message = f"it is to replace {old.claim.name}"
        steps.append(Create(view=Claim, body=body, reason="Replacing", message=message, minor=True))
    # Last, so that a named successor that does not exist is one that failed.
    word = reason if reason in ("Expired", "Requested", "Unhealthy") else DRIFTED
    named = Condition(DISRUPTION, "True", word, marks.REPLACED_BY + successor)
    steps += set_conditions(old.claim, named)
    return _ending_with(steps, Event(old.claim, "Replacing", f"{reason}: launching {successor}"))


def _finish(old: Claim, successor: str) -> Step:
    message = f"{successor} is ready; draining"
    event = Event(old, "Replaced", message)
    return Delete(
        target=old, unchanged=True, reason="Replaced", message=message, minor=True, event=event
    )


def _call_off(old: Member, surge: Claim | None, why: str) -> list[Step]:
    reason = "ReplacementCalledOff"
    # First, or the new claim's deletion would look like a failure of its own.
    steps = set_conditions(old.claim, drop=[DISRUPTION])
    if surge:
        message = f"the replacement of {old.claim.name} is called off: {why}"
        steps.append(Delete(target=surge, reason=reason, message=message))
    if old.node and _is_tainted(old):
        changes, message = marks.untainted(old.node), "it goes back into service"
        steps.append(
            Update(target=old.node, changes=changes, reason=reason, message=message, minor=True)
        )
    return _ending_with(steps, warning(old.claim, reason, why))


def _ending_with(steps: Sequence[Step], event: Event) -> list[Step]:
    return [*steps[:-1], attrs.evolve(steps[-1], event=event)]


def is_under_way(old: Member, snapshot: Snapshot) -> bool:
    """Whether a replacement of it is under way, or has left something behind."""
    return old.claim.uid in snapshot.surges or old.claim.has(DISRUPTION) or _is_tainted(old)


def _is_tainted(old: Member) -> bool:
    return old.node is not None and has_taint(old.node.spec.taints, keys.DISRUPTED)


def advance(snapshot: Snapshot, draft: Draft, moves: Moves) -> None:
    class_paused = snapshot.node_class is not None and snapshot.node_class.paused
    for old in snapshot.regular:
        if not is_under_way(old, snapshot):
            continue
        surge = snapshot.surges.get(old.claim.uid)
        if class_paused or old.paused or (surge and surge.paused):
            draft.blockers[old.claim.name] = Blocker(
                State.PAUSED, "Paused", "its replacement is paused"
            )
        elif surge:
            _follow(old, surge, snapshot, draft, moves)
        elif name := marks.successor(old.claim):
            _lost(old, name, snapshot, draft)
        else:
            draft.steps += _call_off(old, None, "no replacement is under way")


def _follow(old: Member, surge: Member, snapshot: Snapshot, draft: Draft, moves: Moves) -> None:
    new, due = surge.claim, snapshot.due(old)
    deadline = (new.metadata.creation_timestamp or snapshot.now) + snapshot.timeout

    def fail(why: str, *, pause: bool = False) -> None:
        if snapshot.is_current(surge):
            draft.failures = draft.failures.after_failure(new.name, why, pause=pause)
        draft.steps += _call_off(old, new, f"{new.name}: {why}")

    def wait(blocker: Blocker, until: datetime | None = None) -> None:
        draft.blockers[old.claim.name] = blocker
        draft.moments.append(until)

    if due is None or old.pinned:
        draft.steps += _call_off(old, new, "it is no longer to be replaced")
    elif new.name in draft.failures.failed:
        draft.steps += _call_off(old, new, f"{new.name} has failed")
    elif surge.drift and surge.drift.confirmed:
        fail(f"{surge.drift.reason} from the start: {surge.drift.detail}", pause=True)
    elif surge.requested:
        fail(f"it has the annotation {keys.REPLACE} from the start", pause=True)
    elif not surge.serving and snapshot.now >= deadline:
        fail(f"not ready in {snapshot.timeout.total_seconds():g}s: {_holdup(new)}")
    elif marks.successor(old.claim) != new.name or (old.node and not _is_tainted(old)):
        draft.replacing = True
        draft.steps += begin(old, new.name, due.reason)
    elif not surge.serving:
        draft.replacing = True
        message = f"{new.name} is to replace it, and is not ready yet: {_holdup(new)}"
        wait(Blocker(State.WAITING, "Replacing", message), deadline)
    elif surge.drift or not (surge.seen_running and due.confirmed):
        message = f"{new.name} is ready, but Hetzner has yet to confirm both servers"
        wait(Blocker(State.WAITING, "Unconfirmed", message))
    elif why := snapshot.surroundings.unreadable:
        wait(cannot_read(why), snapshot.now + LOOK_AGAIN)
    elif draft.failures.paused:
        # Its drain would cost one more node's pods, and it has not run any yet.
        draft.steps += _call_off(old, new, "the roll is paused")
    elif blocker := _before_drain(old, surge, snapshot, moves):
        deadline = (new.since(INITIALIZED) or snapshot.now) + snapshot.timeout
        if snapshot.now >= deadline:
            fail(f"after {snapshot.timeout.total_seconds():g}s, {blocker.message}", pause=True)
        else:
            wait(blocker, min(deadline, snapshot.now + LOOK_AGAIN))
    else:
        allowed = stranding.is_allowed(old, snapshot)
        given_up = [each.pod for each in moves.check(old, surge.node).stranded] if allowed else []
        draft.failures, draft.replacing = draft.failures.after_success(), True
        # The gate comes first, so that no drain is ever without one.
        draft.steps.append(gate.write(new, health.opened(old, given_up, snapshot)))
        draft.steps.append(_finish(old.claim, new.name))


def _before_drain(old: Member, surge: Member, snapshot: Snapshot, moves: Moves) -> Blocker | None:
    if missing := health.missing_daemon_sets(old, surge, snapshot):
        message = f"{some(missing)} has no ready pod on {surge.claim.name}"
        return Blocker(State.WAITING, "WaitingForDaemonSets", message)
    if stranding.is_allowed(old, snapshot):
        return None
    # The real Node may lack a label that the imagined one had. Room is not checked again: pods of
    # other drains may have taken it, and then there is as much on their own new nodes.
    move = moves.check(old, surge.node)
    ruled_out = tuple(each for each in move.stranded if each.cause == "Constraint")
    if not ruled_out:
        return None
    blocker = stranding.blocker(attrs.evolve(move, stranded=ruled_out))
    # A CSI driver labels a Node some time after it is ready.
    return attrs.evolve(blocker, state=State.WAITING)


def _lost(old: Member, name: str, snapshot: Snapshot, draft: Draft) -> None:
    """The new claim was given up on, or somebody deleted it."""
    ending = next((each for each in snapshot.members if each.claim.name == name), None)
    cause = snapshot.launches.latest.get(name)
    why = f"it was deleted: {_holdup(ending.claim)}" if ending else "it was deleted"
    if cause and not cause.holds:
        why = str(cause)
    elif ending:
        cause = readiness.read(ending.claim.status.conditions, LAUNCHED)
    # A sell-out says nothing about the revision, and the next attempt orders something else.
    sold_out = cause is not None and cause.reason == SOLD_OUT
    if not sold_out and (ending is None or snapshot.is_current(ending)):
        draft.failures = draft.failures.after_failure(name, why)
    draft.steps += _call_off(old, None, f"{name}: {why}")


def _holdup(new: Claim) -> str:
    return str(readiness.first_unmet(new.status.conditions, STARTUP) or "its Node is not Ready")
