"""The health gates of a replacement: DaemonSets before the drain, and workloads after it."""

from collections import Counter
from collections.abc import Collection, Iterator
from datetime import timedelta
from typing import NamedTuple

from msgspec.structs import replace

from reconciler.features.hetzner.kinds import keys
from reconciler.features.hetzner.kinds.views import TERMINATING
from reconciler.features.hetzner.scheduling.constraints import daemon_sets_on
from reconciler.features.hetzner.scheduling.views import Pod
from reconciler.features.hetzner.standalone.nodepool import gate as gates
from reconciler.features.hetzner.standalone.nodepool.draft import (
    LOOK_AGAIN,
    Blocker,
    Draft,
    cannot_read,
)
from reconciler.features.hetzner.standalone.nodepool.gate import Gate, Workload
from reconciler.features.hetzner.standalone.nodepool.snapshot import Member, Replicas, Snapshot
from reconciler.features.hetzner.standalone.nodepool.stranding import node_info
from reconciler.kube.events import warning
from reconciler.loop.findings import State
from reconciler.words import some


class Shortfall(NamedTuple):
    workload: Workload
    ready: int
    needed: int

    def __str__(self) -> str:
        return f"{self.workload.kind} {self.workload.key} ({self.ready} of {self.needed} ready)"


def missing_daemon_sets(old: Member, new: Member, at: Snapshot) -> list[str]:
    """Those that are ready on the old node and belong on the new one, but are not ready there."""
    assert new.node
    before, after = (
        {pod.controller.uid for pod in each.pods if pod.controller and _is_up(pod)}
        for each in (old, new)
    )
    lacking = [each for each in at.surroundings.daemon_sets if each.uid in before - after]
    return sorted(str(each.ref) for each in daemon_sets_on(node_info(new.node), lacking))


def opened(old: Member, given_up: Collection[Pod], at: Snapshot) -> Gate:
    """The gate for a drain that begins now. `given_up` are the pods that the user lets strand."""
    lost = Counter(pod.controller.uid for pod in given_up if pod.controller and _is_up(pod))
    found: dict[str, Workload] = {}
    for pod in old.workload_pods:
        owner = pod.controller
        assert owner
        ready = sum(map(_is_up, at.replicas.get(owner.uid, Replicas()).pods)) - lost[owner.uid]
        found[owner.uid] = Workload(owner.kind, pod.namespace, owner.name, owner.uid, ready)
    # Or the replacement of a bad node would pass by being just as bad.
    for each in old.gate.workloads if old.gate else ():
        if each.uid not in found or found[each.uid].ready < each.ready:
            found[each.uid] = each
    workloads = sorted((each for each in found.values() if each.ready > 0), key=lambda w: w.key)
    node = old.node.name if old.node else ""
    return Gate("Draining", tuple(workloads), node, pods_left=len(old.pods), since=at.now)


def shortfalls(gate: Gate, at: Snapshot) -> Iterator[Shortfall]:
    # The store may still show the pods of a node that has gone.
    gone = "" if gate.phase == "Draining" else gate.node
    for workload in gate.workloads:
        now = at.replicas.get(workload.uid, Replicas())
        ready = sum(_is_up(pod) and pod.spec.node_name != gone for pod in now.pods)
        needed = workload.ready if now.wanted is None else min(workload.ready, now.wanted)
        if ready < needed:
            yield Shortfall(workload, ready, needed)


def _is_up(pod: Pod) -> bool:
    return pod.ready and not pod.deleting


def follow(at: Snapshot, draft: Draft, *, reverting: bool) -> None:
    """Move each open gate on. While `reverting`, a shortfall may be the bad nodes' doing."""
    draining = {m.claim.uid: m for m in at.members if not m.claim.has(TERMINATING)}
    for new, gate in at.gated:
        old = draining.get(new.claim.annotations.get(keys.REPLACES, ""))
        _follow(new, gate, old, at, draft, reverting)
    for new in at.members:
        unreplaced = new.claim.deleting and new.claim.uid not in at.successors
        if unreplaced and new.gate and new.gate.open and at.is_current(new):
            # Its gate goes with it, and the next canary would cost a second node's pods.
            was_surge = any(
                m.claim.uid == new.claim.annotations.get(keys.REPLACES) for m in at.alive
            )
            if not was_surge and (short := list(shortfalls(new.gate, at))):
                why = f"it was deleted while waiting for {some(map(str, short))}"
                draft.failures = draft.failures.after_failure(new.claim.name, why, pause=True)


def _follow(
    new: Member, stored: Gate, old: Member | None, at: Snapshot, draft: Draft, reverting: bool
) -> None:
    gate, name, event = stored, new.claim.name, None
    soak = at.policy.soak if at.policy.soak and not at.is_superseded(new) else timedelta()
    if gate.phase == "Draining" and old is None:
        gate = replace(gate, phase="Recovering", since=at.now)
    short = list(shortfalls(gate, at))
    listed = some(map(str, short))
    unreadable = [
        at.replicas[s.workload.uid].unreadable for s in short if s.workload.uid in at.replicas
    ]
    blocker = Blocker(State.WAITING, "WaitingForWorkloads", f"it waits for {listed}")
    if gate.phase == "Soaking" and short:
        gate = replace(gate, phase="Recovering")
    # A workload that came back gets the length of the soak on top, to come back again.
    deadline = (gate.since or at.now) + at.timeout
    deadline += soak if gate.soaking_since else timedelta()

    if why := next(filter(None, unreadable), None):
        blocker = cannot_read(why)
    elif name in draft.failures.failed:
        gate = replace(gate, phase="Failed")
    elif not short and gate.phase == "Draining":
        blocker = Blocker(State.WAITING, "WaitingForWorkloads", f"{gate.node} is being drained")
    elif not short:
        if gate.phase == "Recovering":
            gate = replace(gate, phase="Soaking", soaking_since=at.now)
        ends = (gate.soaking_since or at.now) + soak
        draft.moments.append(ends)
        blocker = Blocker(State.WAITING, "Soaking", f"it waits for the pool's {keys.SOAK}")
        if at.now >= ends and at.policy.soak is not None:
            gate = Gate("Passed")
    elif at.now < deadline:
        draft.moments.append(deadline)
    elif reverting or (old and len(old.pods) < gate.pods_left):
        gate = replace(gate, since=at.now, pods_left=len(old.pods) if old else 0)
    else:
        why = f"{listed} did not recover in {at.timeout.total_seconds():g}s"
        draft.failures = draft.failures.after_failure(name, why, pause=True)
        gate, event = replace(gate, phase="Failed"), warning(new.claim, "HealthGateFailed", why)

    if short:
        draft.moments.append(at.now + LOOK_AGAIN)
    if new.paused:
        draft.gates[name] = Blocker(State.PAUSED, "Paused", "its health gate is paused")
        return
    if gate.open:
        draft.gates[name] = blocker
    if gate != stored:
        draft.steps.append(gates.write(new.claim, gate, event))
