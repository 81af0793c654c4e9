"""Sums a pool's plan up as its `RolledOut` condition."""

from collections.abc import Iterator

from reconciler.features.hetzner.kinds.views import INITIALIZED
from reconciler.features.hetzner.standalone import progress
from reconciler.features.hetzner.standalone.nodepool.capacity import unready
from reconciler.features.hetzner.standalone.nodepool.draft import CANNOT_READ, Blocker, Draft
from reconciler.features.hetzner.standalone.nodepool.snapshot import Snapshot
from reconciler.features.hetzner.standalone.progress import Rollout
from reconciler.loop.findings import State

_STALLING = (State.HELD, State.PAUSED)


def of(at: Snapshot, draft: Draft) -> Rollout:
    gated = {member.claim.uid for member, _ in at.gated}
    settled = (m for m in at.regular if m.claim.has(INITIALIZED) and m.claim.uid not in gated)
    done = min(at.size, sum(member.verified and not at.due(member) for member in settled))
    if (blocker := next(_blockers(at, draft), None)) is None:
        return Rollout(at.size, at.size)
    needs_a_person = blocker.state in _STALLING or blocker.reason == CANNOT_READ
    stalled = blocker.message if needs_a_person else ""
    return Rollout(done, at.size, blocker.reason, stalled)


def _blockers(at: Snapshot, draft: Draft) -> Iterator[Blocker]:
    """The leading one first. While anything moves, the pool has not stalled."""

    def waiting(reason: str) -> Blocker:
        return Blocker(State.WAITING, reason, "")

    # Hetzner's outage makes the class unready, but takes nothing from a pool that was rolled out.
    on_record = progress.is_rolled_out(at.pool, at.node_class)
    if (why := unready(at)) and not on_record:
        yield why
    if draft.failures.paused:
        yield Blocker(State.HELD, "RollPaused", draft.failures.last_failure)
    if draft.replacing:
        yield waiting("Replacing")
    if at.gated:
        held = [each for each in draft.gates.values() if each.state is not State.WAITING]
        yield held[0] if held else waiting("WaitingForWorkloads")
    if any(member.claim.deleting for member in at.members):
        yield waiting("Terminating")
    if draft.scaling:
        yield draft.scaling
    if len(at.regular) > at.size:
        yield waiting("ScaleDown")
    if len(at.regular) < at.size:
        yield waiting("ScaleUp")
    if not all(member.claim.has(INITIALIZED) for member in at.alive):
        yield waiting("NotInitialized")
    yield from sorted(draft.blockers.values(), key=lambda each: each.state in _STALLING)
    if draft.due or at.surges:
        yield waiting("Replacing")
    if not (on_record or all(member.verified for member in at.alive)):
        yield waiting("Unconfirmed")
