"""Sums a pool's plan up as its `RolledOut` condition."""

from collections.abc import Iterator
from typing import NamedTuple

from reconciler.features.hetzner.kinds import readiness
from reconciler.features.hetzner.kinds.views import INITIALIZED, REGISTERED
from reconciler.features.hetzner.removal.failures import RollFailures
from reconciler.features.hetzner.removal.outcomes import CANNOT_READ, Blocker, Outcome
from reconciler.features.hetzner.removal.proofs import ELSEWHERE
from reconciler.features.hetzner.standalone import progress
from reconciler.features.hetzner.standalone.nodepool.capacity import unready
from reconciler.features.hetzner.standalone.nodepool.scaling import Scaled
from reconciler.features.hetzner.standalone.nodepool.snapshot import Snapshot
from reconciler.features.hetzner.standalone.progress import Rollout
from reconciler.loop.findings import State


class Stages(NamedTuple):
    """What each stage of the decision came to."""

    failures: RollFailures
    gates: Outcome
    scaled: Scaled
    replacements: Outcome


def of(snapshot: Snapshot, stages: Stages) -> Rollout:
    size, gated = snapshot.size, {member.claim.uid for member, _ in snapshot.gated}
    settled = (m for m in snapshot.regular if m.claim.has(INITIALIZED) and m.claim.uid not in gated)
    done = min(size, sum(member.verified and not snapshot.due(member) for member in settled))
    if (blocker := next(_blockers(snapshot, stages), None)) is None:
        return Rollout(size, size)
    return Rollout(done, size, blocker.reason, blocker.message if _stalls(blocker) else "")


def _stalls(blocker: Blocker) -> bool:
    return blocker.state in (State.HELD, State.PAUSED) or blocker.reason == CANNOT_READ


def _waiting(reason: str) -> Blocker:
    return Blocker(State.WAITING, reason, "")


def _blockers(snapshot: Snapshot, stages: Stages) -> Iterator[Blocker]:
    """The leading one first. While anything moves, the pool has not stalled."""
    scaled, replacements = stages.scaled, stages.replacements
    # Hetzner's outage makes the class unready, but takes nothing from a pool that was rolled out.
    on_record = progress.is_rolled_out(snapshot.pool, snapshot.node_class)
    if (why := unready(snapshot)) and not on_record:
        yield why
    if stages.failures.paused:
        yield Blocker(State.HELD, "RollPaused", stages.failures.last_failure)
    if replacements.moving:
        yield _waiting("Replacing")
    yield from (each for each in stages.gates.blockers.values() if each.state is not State.WAITING)
    if snapshot.gated:
        yield _waiting("WaitingForWorkloads")
    if snapshot.draining:
        yield _waiting("Terminating")
    yield from filter(None, [scaled.short])
    if scaled.outcome.moving:
        yield _waiting("ScaleDown")
    if len(snapshot.regular) < snapshot.size:
        yield _waiting("ScaleUp")
    joining = [m.claim for m in snapshot.alive if not m.claim.has(INITIALIZED)]
    for claim in joining:
        if (why_not := readiness.read(claim.status.conditions, REGISTERED)).reason == ELSEWHERE:
            yield Blocker(State.HELD, ELSEWHERE, f"{claim.ref}: {why_not.message}")
    if joining:
        yield _waiting("NotInitialized")
    on_nodes = (*scaled.outcome.blockers.values(), *replacements.blockers.values())
    yield from sorted(on_nodes, key=_stalls)
    if len(snapshot.regular) > snapshot.size:
        yield _waiting("ScaleDown")
    if snapshot.surges or any(map(snapshot.due, snapshot.regular)):
        yield _waiting("Replacing")
    if not (on_record or all(member.verified for member in snapshot.alive)):
        yield _waiting("Unconfirmed")
