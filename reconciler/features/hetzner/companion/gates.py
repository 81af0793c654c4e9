"""Follows each removal's health gate, from Karpenter's first move to the workloads' recovery."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import attrs
from msgspec.structs import replace

from reconciler.features.hetzner.companion.record import Removal
from reconciler.features.hetzner.companion.snapshot import Snapshot, gate_note, is_taken, noted
from reconciler.features.hetzner.kinds import keys
from reconciler.features.hetzner.kinds.views import INITIALIZED, LAUNCHED
from reconciler.features.hetzner.removal import health, workloads
from reconciler.features.hetzner.removal.failures import RollFailures
from reconciler.features.hetzner.removal.gates import Gate, WriteGate
from reconciler.features.hetzner.removal.outcomes import Failure, Outcome, combined
from reconciler.features.hetzner.removal.snapshot import Member
from reconciler.features.hetzner.removal.workloads import Workload
from reconciler.features.hetzner.scheduling.fit import Move
from reconciler.kube.events import Event
from reconciler.loop.findings import Finding, State
from reconciler.words import some

_PROVED = gate_note(Gate("Passed", proved=True))


def with_gates(snapshot: Snapshot) -> Snapshot:
    """Open the gates whose drains have begun, and lay them over the new nodes.

    That is where standalone mode stores them, and so where `removal` looks for them.
    """
    begun = tuple(
        _once_draining(_undoubted(r, snapshot), snapshot) for r in snapshot.record.removals
    )
    record, current = replace(snapshot.record, removals=begun), snapshot.revision
    judged = [each for each in record.removals if each.gate.phase != "Waiting"]
    blamed = [each for each in judged if each.gate.phase == "Failed" or each.revision != current]

    def laid_over(member: Member) -> Member:
        if removal := next((each for each in blamed if _is_heir(member, each)), None):
            return noted(member, {keys.REVISION: removal.revision, **gate_note(removal.gate)})
        return noted(member, _PROVED) if member.revision == record.proved == current else member

    return attrs.evolve(snapshot, record=record, members=list(map(laid_over, snapshot.members)))


def _undoubted(removal: Removal, snapshot: Snapshot) -> Removal:
    """Once its revision has been edited away, no pod will ever be ready on a node of it."""
    if snapshot.unready or removal.revision == snapshot.revision:
        return removal
    cleared = tuple(replace(each, doubted=False) for each in removal.gate.workloads)
    return replace(removal, gate=replace(removal.gate, workloads=cleared))


def _once_draining(removal: Removal, snapshot: Snapshot) -> Removal:
    old = snapshot.by_name.get(removal.claim)
    if removal.gate.phase != "Waiting" or (old and not old.claim.deleting):
        return removal
    pods = len(old.pods) if old else 0
    gate = replace(removal.gate, phase="Draining", since=snapshot.now, pods_left=pods)
    return replace(removal, gate=gate, booting_since=None)


def _is_heir(member: Member, removal: Removal) -> bool:
    """Whether it is of the removal's revision, and was made for its pods or fails to run them."""
    if _is_newer(member, removal):
        return member.revision in ("", removal.revision)
    awaited = {each.uid for each in removal.gate.workloads}
    down = (pod for pod, _ in member.workload_pods if not pod.ready)
    fails = any(awaited.intersection(workloads.uids(pod)) for pod in down)
    return fails and member.revision == removal.revision


def _is_newer(member: Member, removal: Removal) -> bool:
    born, began = member.claim.metadata.creation_timestamp, removal.gate.began
    since = born and began and born >= began.replace(microsecond=0)
    return bool(since) and member.claim.name != removal.claim


def opened(old: Member, move: Move, snapshot: Snapshot) -> Removal:
    """What runs on a node that is about to be marked."""
    gate = replace(health.opened(old, move, snapshot), phase="Waiting")
    if old.gate:  # Or the replacement of a bad node would pass by being just as bad.
        owed = (replace(each, doubted=False) for each in old.gate.workloads)
        gate = replace(gate, workloads=_union(gate.workloads, owed))
    daemons = (pod.controller for pod in old.pods if pod.per_node and workloads.is_up(pod))
    uids = sorted({each.uid for each in daemons if each and each.kind == "DaemonSet"})
    return Removal(old.claim.name, snapshot.revision, gate, tuple(uids))


def _union(*lists: Iterable[Workload]) -> tuple[Workload, ...]:
    by_size = sorted((each for one in lists for each in one), key=lambda each: each.ready)
    return tuple(sorted({each.uid: each for each in by_size}.values(), key=lambda each: each.key))


class Followed(NamedTuple):
    removals: Sequence[Removal]
    """Those that are still to be kept."""
    proved: str
    outcome: Outcome
    events: Sequence[Event]


def follow(snapshot: Snapshot, failures: RollFailures, *, reverting: bool) -> Followed:
    shared = health.follow(snapshot, failures.failed, reverting=reverting)
    writes = {step.target.name: step for step in shared.steps if isinstance(step, WriteGate)}
    outcomes = [attrs.evolve(shared, steps=(), findings=_on_pool(shared.findings, snapshot))]
    kept, events, proved = [], [], snapshot.record.proved
    for stored in snapshot.record.removals:
        write = writes.get(stored.claim)
        gate = write.gate if write and write.gate else stored.gate
        removal, outcome = replace(stored, gate=gate), Outcome()
        if gate.phase == "Waiting":
            removal, outcome = _before_drain(stored, snapshot)
        elif gate.phase == "Passed":
            removal, outcome = _after_daemon_sets(stored, gate, snapshot)
        outcomes.append(outcome)
        if write and write.event:
            events.append(attrs.evolve(write.event, object=snapshot.pool))
        if removal.gate.phase == "Passed":
            message = f"node {stored.gate.node} is gone, and its workloads have recovered"
            events.append(Event(snapshot.pool, "Replaced", message))
            proved = stored.revision if gate.proved else proved
        elif stored.gate.phase != "Failed" or failures.paused or _has_heirs(stored, snapshot):
            kept.append(removal)
    whole = combined(outcomes)
    return Followed(kept, "" if whole.failures else proved, whole, events)


def _on_pool(findings: Iterable[Finding], snapshot: Snapshot) -> list[Finding]:
    """The claims that they are about may be gone."""
    return [
        attrs.evolve(each, object=snapshot.pool.ref, message=f"after {each.object}: {each.message}")
        for each in findings
    ]


def _has_heirs(failed: Removal, snapshot: Snapshot) -> bool:
    """Whether a revert would still have nodes to take first."""
    redeemed = snapshot.record.proved == failed.revision
    return not redeemed and any(_is_heir(member, failed) for member in snapshot.members)


def _before_drain(removal: Removal, snapshot: Snapshot) -> tuple[Removal, Outcome]:
    old, gate, now = snapshot.by_name[removal.claim], removal.gate, snapshot.now
    # Karpenter may act hours after the mark. Nothing is taken off the record, since the pods'
    # store can show a drain before that of the claims does.
    known = {each.uid for each in gate.workloads}
    if not snapshot.may_lose(old) and any(w.uid not in known for _, w in old.workload_pods):
        arrived = health.opened(old, Move(gate.node), snapshot).workloads
        removal = replace(removal, gate=replace(gate, workloads=_union(gate.workloads, arrived)))
    booting = [
        member.claim.name
        for member in snapshot.alive
        if member.claim.has(LAUNCHED) and not member.claim.has(INITIALIZED)
        if _is_newer(member, removal)
    ]
    # With no server, Hetzner is sold out or down, which says nothing of the revision.
    if not (booting and (removal.booting_since or is_taken(old))):
        return removal, Outcome()
    removal = replace(removal, booting_since=removal.booting_since or now)
    deadline = (removal.booting_since or now) + snapshot.timeout
    if now < deadline or removal.revision != snapshot.revision:
        return removal, Outcome(moments=[deadline])
    why = f"{some(booting)} did not join in its place in {snapshot.timeout.total_seconds():g}s"
    return removal, Outcome(failures=[Failure(removal.claim, why, pauses=True)])


def _after_daemon_sets(
    stored: Removal, passed: Gate, snapshot: Snapshot
) -> tuple[Removal, Outcome]:
    """Karpenter drains without waiting for them, so here they are the last part of the gate."""
    down = sorted(
        f"pod {pod.key} on {member.claim.name}"
        for member in snapshot.up_to_date
        if _is_newer(member, stored) and stored.revision == snapshot.revision
        for pod in member.pods
        if pod.controller and pod.controller.uid in stored.daemon_sets and not workloads.is_up(pod)
    )
    if not down:
        return replace(stored, gate=passed), Outcome()
    gate, now, why = stored.gate, snapshot.now, f"a DaemonSet's {some(down)} is not ready"
    if gate.phase == "Draining":
        gate = replace(gate, phase="Recovering", since=now)
    if now < (deadline := (gate.since or now) + snapshot.timeout):
        waiting = Finding(snapshot.pool.ref, State.WAITING, "WaitingForDaemonSets", why)
        return replace(stored, gate=gate), Outcome(findings=[waiting], moments=[deadline])
    failure = Failure(stored.claim, why, pauses=True, of_gate=True)
    return replace(stored, gate=replace(gate, phase="Failed")), Outcome(failures=[failure])
