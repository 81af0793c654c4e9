"""The health gates of a removal: DaemonSets before the drain, and workloads after it."""

from collections import Counter
from collections.abc import Collection, Iterator
from datetime import timedelta
from typing import NamedTuple

from msgspec.structs import replace

from reconciler.features.hetzner.kinds import keys
from reconciler.features.hetzner.kinds.views import TERMINATING
from reconciler.features.hetzner.removal import canary, gates, verdicts, workloads
from reconciler.features.hetzner.removal.gates import Gate
from reconciler.features.hetzner.removal.outcomes import (
    LOOK_AGAIN,
    Blocker,
    Failure,
    Outcome,
    cannot_read,
    combined,
)
from reconciler.features.hetzner.removal.snapshot import Member, Snapshot
from reconciler.features.hetzner.removal.workloads import Replicas, Workload, is_up
from reconciler.features.hetzner.scheduling.constraints import daemon_sets_on
from reconciler.features.hetzner.scheduling.fit import Move
from reconciler.features.hetzner.scheduling.nodes import node_info
from reconciler.features.hetzner.scheduling.views import Pod
from reconciler.kube.events import Event, warning
from reconciler.loop.findings import State
from reconciler.words import some

_SUCCESSOR_WAIT = timedelta(minutes=1)
"""How long a controller that we do not know has to make a pod in place of an evicted one."""


def missing_daemon_sets(old: Member, new: Member, snapshot: Snapshot) -> list[str]:
    """Those that are ready on the old node and belong on the new one, but are not ready there."""
    assert new.node
    before, after = (
        {pod.controller.uid for pod in each.pods if pod.controller and is_up(pod)}
        for each in (old, new)
    )
    lacking = [each for each in snapshot.surroundings.daemon_sets if each.uid in before - after]
    return sorted(str(each.ref) for each in daemon_sets_on(node_info(new.node), lacking))


def opened(old: Member, move: Move, snapshot: Snapshot) -> Gate:
    """The gate for a drain that begins now. It does not wait for pods that the user lets strand."""
    given_up = (each.pod for each in move.stranded if is_up(each.pod))
    lost = Counter(uid for pod in given_up for uid in set(workloads.uids(pod)))
    found = {}
    for _, each in old.workload_pods:
        ready = sum(map(is_up, snapshot.replicas.get(each.uid, Replicas()).pods))
        found[each.uid] = replace(each, ready=ready - lost[each.uid])
    # Or the replacement of a bad node would pass by being just as bad.
    for each in old.gate.workloads if old.gate and old.claim.uid in snapshot.surges else ():
        if each.uid not in found or found[each.uid].ready < each.ready:
            found[each.uid] = replace(each, doubted=False)
    return Gate(
        "Draining",
        tuple(sorted((each for each in found.values() if each.ready > 0), key=lambda w: w.key)),
        old.node.name if old.node else "",
        pods_left=len(old.pods),
        since=snapshot.now,
        began=snapshot.now,
        alone=bool(verdicts.why_alone(old)),
    )


class Shortfall(NamedTuple):
    workload: Workload
    detail: str

    def __str__(self) -> str:
        return f"{self.workload} ({self.detail})"


def shortfalls(gate: Gate, snapshot: Snapshot) -> Iterator[Shortfall]:
    for each in gate.workloads:
        now = snapshot.replicas.get(each.uid, Replicas())
        ready = _ready(gate, now)
        needed = each.ready if now.wanted is None else min(each.ready, now.wanted)
        recovering = not each.by_pod or now.unreadable or not all(map(_works, _made(gate, now)))
        if ready < needed and recovering:
            yield Shortfall(each, f"{ready} of {needed} ready")
        elif each.doubted:
            yield Shortfall(each, "it was unready on a new node, and has not been ready on one")


def _ready(gate: Gate, now: Replicas) -> int:
    # The store may still show the pods of a node that has gone.
    gone = "" if gate.phase == "Draining" else gate.node
    return sum(is_up(pod) and pod.spec.node_name != gone for pod in now.pods)


def _made(gate: Gate, now: Replicas) -> list[Pod]:
    """The pods that a controller has made since the drain began, but for those on the old node."""
    began = gate.began and gate.began.replace(microsecond=0)
    return [
        pod
        for pod in now.listed
        if began and (pod.metadata.creation_timestamp or began) >= began
        if pod.spec.node_name != gate.node and not pod.deleting
    ]


def _works(pod: Pod) -> bool:
    return is_up(pod) or pod.status.phase == "Succeeded"


def _silent(gate: Gate, snapshot: Snapshot) -> Iterator[Workload]:
    """The controllers that have made fewer pods than they lost."""
    for each in gate.workloads:
        now = snapshot.replicas.get(each.uid, Replicas())
        done = sum(pod.finished for pod in _made(gate, now))
        if each.by_pod and _ready(gate, now) + done < each.ready:
            yield each


def _on_new_nodes(workload: Workload, new: Member, snapshot: Snapshot) -> list[Pod]:
    members = (new, *snapshot.up_to_date) if snapshot.is_current(new) else (new,)
    nodes = {member.node.name for member in members if member.node}
    now = snapshot.replicas.get(workload.uid, Replicas())
    pods = (*now.pods, *(pod for pod in now.listed if pod.finished))
    return [pod for pod in pods if pod.spec.node_name in nodes and not pod.deleting]


def _with_doubts(gate: Gate, new: Member, snapshot: Snapshot) -> Gate:
    """A restart or a scale-down can remove the pods that fail, so their failure is remembered."""

    def judged(workload: Workload) -> Workload:
        there = _on_new_nodes(workload, new, snapshot)
        return replace(workload, doubted=not any(map(_works, there))) if there else workload

    return replace(gate, workloads=tuple(map(judged, gate.workloads)))


def follow(snapshot: Snapshot, failed: Collection[str], *, reverting: bool) -> Outcome:
    """Move each open gate on. While `reverting`, a shortfall may be the bad nodes' doing."""
    draining = {m.claim.uid: m for m in snapshot.members if not m.claim.has(TERMINATING)}
    unproven = not canary.has_passed(snapshot)
    outcomes = []
    for new, stored in snapshot.gated:
        gate = _with_doubts(stored, new, snapshot) if unproven else stored
        if new.claim.name in failed:
            progress = _Progress(replace(gate, phase="Failed"))
        else:
            progress = _advance(gate, new, draining.get(new.replaces), snapshot, reverting)
        outcomes.append(_of_replacement(new, progress, snapshot))
    for old, gate in snapshot.departing:
        left = old if old.node and old.claim.uid in draining else None
        outcomes.append(_of_departure(old, _advance(gate, old, left, snapshot, False), snapshot))
    return combined([*outcomes, Outcome(failures=list(_deleted_canaries(snapshot)))])


class _Progress(NamedTuple):
    gate: Gate
    blocker: Blocker | None = None
    wait: timedelta | None = None
    overdue: str = ""
    """Why it has timed out, if it has."""


def _advance(
    gate: Gate, host: Member, old: Member | None, snapshot: Snapshot, reverting: bool
) -> _Progress:
    """`host` stores the gate, and `old` is the node that goes, until it is drained."""
    now = snapshot.now
    superseded = old is not host and not host.claim.deleting and snapshot.is_superseded(host)
    soak = timedelta() if superseded else snapshot.policy.soak or timedelta()
    if gate.phase == "Draining" and old is None:
        gate = replace(gate, phase="Recovering", since=now)
    if not (short := list(shortfalls(gate, snapshot))):
        return _towards_passing(gate, soak, snapshot)
    if gate.phase == "Soaking":
        gate = replace(gate, phase="Recovering")
    states = (snapshot.replicas.get(each.workload.uid, Replicas()) for each in short)
    if why := next((each.unreadable for each in states if each.unreadable), None):
        return _Progress(gate, cannot_read(why), LOOK_AGAIN)
    listed = some(map(str, short))
    # A workload that came back gets the length of the soak on top, to come back again.
    left = (gate.since or now) + snapshot.timeout + soak * bool(gate.soaking_since) - now
    if left > timedelta():
        return _Progress(gate, _waiting(f"it waits for {listed}"), min(left, LOOK_AGAIN))
    if reverting or (old and len(old.pods) < gate.pods_left):
        gate = replace(gate, since=now, pods_left=len(old.pods) if old else 0)
        return _Progress(gate, _waiting(f"it waits for {listed}"), LOOK_AGAIN)
    overdue = f"{listed} did not recover in {snapshot.timeout.total_seconds():g}s"
    return _Progress(gate, None, LOOK_AGAIN, overdue)


def _towards_passing(gate: Gate, soak: timedelta, snapshot: Snapshot) -> _Progress:
    now = snapshot.now
    if gate.phase == "Draining":
        return _Progress(gate, _waiting(f"{gate.node} is being drained"))
    left = (gate.since or now) + _SUCCESSOR_WAIT - now
    if left > timedelta() and (silent := some(map(str, _silent(gate, snapshot)))):
        return _Progress(gate, _waiting(f"it waits for pods of {silent}"), min(left, LOOK_AGAIN))
    if gate.phase == "Recovering":
        gate = replace(gate, phase="Soaking", soaking_since=now)
    left = (gate.soaking_since or now) + soak - now
    if left > timedelta() or snapshot.policy.soak is None:
        blocker = Blocker(State.WAITING, "Soaking", f"it waits for the pool's {keys.SOAK}")
        return _Progress(gate, blocker, left)
    return _Progress(replace(gate, phase="Passed"))


def _waiting(message: str) -> Blocker:
    return Blocker(State.WAITING, "WaitingForWorkloads", message)


def _of_replacement(new: Member, progress: _Progress, snapshot: Snapshot) -> Outcome:
    gate, failures, event = progress.gate, [], None
    if why := progress.overdue:
        gate, event = replace(gate, phase="Failed"), warning(new.claim, "HealthGateFailed", why)
        failures.append(Failure(new.claim.name, why, pauses=True, of_gate=True))
    elif gate.phase == "Passed":
        moved = (pod for each in gate.workloads for pod in _on_new_nodes(each, new, snapshot))
        gate, event = Gate("Passed", proved=any(map(_works, moved))), _noted(new, gate, snapshot)
    stored = _stored(new, keys.GATE, progress._replace(gate=gate), event, snapshot)
    return combined([stored, Outcome(failures=failures)])


def _of_departure(old: Member, progress: _Progress, snapshot: Snapshot) -> Outcome:
    """No revision is to blame, so a gate that times out stays open, and holds the next node."""
    event = None
    if progress.overdue and not snapshot.may_lose(old):
        give_up = f"kubectl annotate nodeclaim {old.claim.name} {keys.ALLOW_STRANDING}=true"
        advice = f"mend the workload, or go on without it: {give_up}"
        held = Blocker(State.HELD, "HealthGateFailed", progress.overdue, advice)
        progress = progress._replace(blocker=held)
    elif progress.overdue or progress.gate.phase == "Passed":
        event = _noted(old, progress.gate, snapshot)
        progress = _Progress(Gate("Passed", began=progress.gate.began))
    return _stored(old, keys.REMOVAL, progress, event, snapshot)


def _noted(host: Member, gate: Gate, snapshot: Snapshot) -> Event | None:
    if not (silent := some(map(str, _silent(gate, snapshot)))):
        return None
    return warning(host.claim, "PodsNotRecreated", f"{silent} made no pod for one that was evicted")


def _stored(
    host: Member, key: str, progress: _Progress, event: Event | None, snapshot: Snapshot
) -> Outcome:
    gate, blocker = progress.gate, progress.blocker
    changed = gate != (host.gate if key == keys.GATE else host.removal)
    if host.paused:
        changed, blocker = False, Blocker(State.PAUSED, "Paused", "its health gate is paused")
    return Outcome(
        steps=[gates.write(host.claim, key, gate, event)] if changed else [],
        findings=[blocker.finding(host.claim.ref, gate.since)] if blocker else [],
        blockers={host.claim.name: blocker} if blocker else {},
        moments=[snapshot.now + progress.wait] if progress.wait else [],
    )


def _deleted_canaries(snapshot: Snapshot) -> Iterator[Failure]:
    """Such a node's gate goes with it, and the next canary would cost a second node's pods."""
    alive = {member.claim.uid for member in snapshot.alive}
    for new in snapshot.draining:
        took_over = new.replaces not in alive and new.claim.uid not in snapshot.successors
        if not (took_over and new.gate and new.gate.open and snapshot.is_current(new)):
            continue
        if short := some(map(str, shortfalls(new.gate, snapshot))):
            why = f"it was deleted while waiting for {short}"
            yield Failure(new.claim.name, why, pauses=True, of_gate=True)
