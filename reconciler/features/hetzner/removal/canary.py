"""Whether a revision has proved itself, and which node is to try it until then."""

from reconciler.features.hetzner.kinds import keys
from reconciler.features.hetzner.removal import failures
from reconciler.features.hetzner.removal.outcomes import Blocker
from reconciler.features.hetzner.removal.snapshot import Member, Snapshot
from reconciler.loop.findings import State


def has_passed(snapshot: Snapshot) -> bool:
    """Whether a moved pod has been ready on a node made from the specs as they are now."""
    for member in snapshot.up_to_date:
        gate = member.gate
        # Version 0.1.0 had no canary, and a roll that it began goes on at the pace it had.
        inherited = member.revision != snapshot.revision and member.replaces
        if inherited and not (gate and gate.phase == "Failed"):
            return True
        if member.serving and gate and gate.proved:
            return True
    return False


def proven_revision(snapshot: Snapshot) -> str | None:
    """The last revision that needs no canary. A pool that we first meet at rest has its own."""
    stored = snapshot.pool.annotations.get(keys.PROVEN)
    if snapshot.unready or stored == snapshot.revision:
        return stored
    at_rest = all(member.verified and not member.drift for member in snapshot.alive)
    return snapshot.revision if (stored is None and at_rest) or has_passed(snapshot) else stored


def unproven_revisions(snapshot: Snapshot) -> set[str]:
    """Those that have nodes, and were not proven while they were the current one."""
    stored = set(snapshot.pool.annotations.get(keys.UNPROVEN, "").split())
    if snapshot.unready:
        return stored
    in_use = {member.revision for member in snapshot.members}
    return ((stored | {snapshot.revision}) & in_use).difference([proven_revision(snapshot)])


def taken_back(snapshot: Snapshot) -> set[str]:
    """The unproven revisions, if the specs have returned from them to the last proven one."""
    is_back = snapshot.pool.annotations.get(keys.PROVEN) == snapshot.revision
    return unproven_revisions(snapshot) if is_back and not snapshot.unready else set()


def is_needed(snapshot: Snapshot) -> bool:
    # Drift under a proven revision comes from a change that no revision shows, or is a revert.
    drifted = any(member.drift for member in snapshot.regular)
    changed = drifted or proven_revision(snapshot) != snapshot.revision
    return changed and not has_passed(snapshot)


def rank(member: Member) -> tuple[bool, bool]:
    """The best canary comes first: it has a ready pod to test, and no persistent volume."""
    # The replacement of a node that failed its gate must bring the same workloads back.
    awaited = member.gate.workloads if member.gate else ()
    untested = not (awaited or any(pod.ready for pod, _ in member.workload_pods))
    return untested, any(v.persistent_volume_claim for p in member.pods for v in p.spec.volumes)


def is_shared(snapshot: Snapshot) -> bool:
    """Whether the pools of its class are to try an edit of that class on one node in all."""
    return bool(snapshot.siblings) and not any(map(has_passed, (snapshot, *snapshot.siblings)))


def of_class(snapshot: Snapshot) -> Blocker | None:
    """What the class's other pools hold back: those of its nodes that differ from the class."""
    for other in snapshot.siblings:
        if failures.read(other).paused:
            message = f"the roll of {other.pool.ref}, which has the same class, is paused"
            return Blocker(State.HELD, "RollHeld", message, "revert the class, or resume that roll")
    if not is_shared(snapshot):
        return None
    for other in snapshot.siblings:
        if any(map(other.is_current, (*other.surges.values(), *(m for m, _ in other.gated)))):
            return _waits_for(other)
    own = _bid(snapshot)
    bids = [(bid, other) for other in snapshot.siblings if (bid := _bid(other))]
    for bid, other in sorted(bids, key=lambda each: (each[1].stuck, each[0])):
        if own and bid < own and not other.stuck:
            return _waits_for(other)
        if own and own[0] and not bid[0]:
            message = f"it has no pods to test the class with, and {other.pool.ref} cannot roll"
            return Blocker(State.HELD, "Canary", message, "let that pool replace a node")
    return None


def _bid(snapshot: Snapshot) -> tuple[bool, bool, str] | None:
    """The rank of the pool's best canary for the class. None if it offers none."""
    ranks = [rank(member) for member in snapshot.regular if member.differs_from_class]
    return (*min(ranks), snapshot.pool.name) if ranks and not snapshot.roll_after else None


def _waits_for(other: Snapshot) -> Blocker:
    return Blocker(State.WAITING, "Canary", f"{other.pool.ref} tries the class on one node first")
