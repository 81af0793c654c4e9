"""Sums a pool's plan up as its `RolledOut` condition."""

from collections.abc import Iterator
from typing import NamedTuple

import attrs

from reconciler.features.hetzner.kinds import readiness
from reconciler.features.hetzner.kinds.views import (
    DRAINED,
    INITIALIZED,
    STARTUP,
    TERMINATING,
    VOLUMES_DETACHED,
)
from reconciler.features.hetzner.removal import verdicts
from reconciler.features.hetzner.removal.failures import RESUME, RollFailures
from reconciler.features.hetzner.removal.outcomes import (
    CANNOT_READ,
    LOSES_DATA,
    LOSES_PODS,
    Blocker,
    Outcome,
    replace_command,
)
from reconciler.features.hetzner.removal.proofs import ELSEWHERE
from reconciler.features.hetzner.removal.snapshot import Member
from reconciler.features.hetzner.standalone import progress
from reconciler.features.hetzner.standalone.nodepool import deadline
from reconciler.features.hetzner.standalone.nodepool.capacity import unready
from reconciler.features.hetzner.standalone.nodepool.deadline import Deadline
from reconciler.features.hetzner.standalone.nodepool.scaling import Scaled
from reconciler.features.hetzner.standalone.nodepool.snapshot import Snapshot
from reconciler.features.hetzner.standalone.progress import Rollout
from reconciler.kube import conditions
from reconciler.loop.findings import Finding, State

_ENDING = TERMINATING, VOLUMES_DETACHED, DRAINED
_LOOK = "run `reconciler status` and `reconciler check`, and see to what they name"


class Stages(NamedTuple):
    """What each stage of the decision came to."""

    failures: RollFailures
    gates: Outcome
    scaled: Scaled
    replacements: Outcome


class Summed(NamedTuple):
    rollout: Rollout
    deadline: Deadline
    overdue: Finding | None = None
    """For a wait that is past its deadline, since its own finding only says that it waits."""


def of(snapshot: Snapshot, stages: Stages) -> Summed:
    size, gated = snapshot.size, {member.claim.uid for member, _ in snapshot.gated}
    settled = (m for m in snapshot.regular if m.claim.has(INITIALIZED) and m.claim.uid not in gated)
    done = min(size, sum(member.verified and not snapshot.due(member) for member in settled))
    blocker = next(_blockers(snapshot, stages), None)
    limit, overdue = deadline.of(snapshot, blocker), None
    if blocker is None:
        return Summed(Rollout(size, size), limit)
    if limit.passed and not _stalls(blocker):
        cause = next((each for each in _blockers(snapshot, stages) if each.advice), blocker)
        message = f"it makes no progress: {cause.message or cause.reason}"
        blocker = Blocker(State.HELD, cause.reason, message, cause.advice or _LOOK)
        overdue = attrs.evolve(blocker, reason="NoProgress").finding(snapshot.pool.ref, limit.since)
    return Summed(Rollout(done, size, blocker.reason, _why_stalled(blocker)), limit, overdue)


def _stalls(blocker: Blocker) -> bool:
    return blocker.state in (State.HELD, State.PAUSED) or blocker.reason == CANNOT_READ


def _why_stalled(blocker: Blocker) -> str:
    if not _stalls(blocker):
        return ""
    # That message is read back, as what could not be read.
    advised = blocker.advice and blocker.reason != CANNOT_READ
    return f"{blocker.message}. To go on, {blocker.advice}" if advised else blocker.message


def _waiting(reason: str) -> Blocker:
    return Blocker(State.WAITING, reason, "")


def _of_drain(member: Member, snapshot: Snapshot) -> Blocker:
    claim = member.claim
    stages = (conditions.read(claim.status.conditions, each) for each in _ENDING)
    last, advice = next(filter(None, stages), None), ""
    why = last.message if last and not last.holds else "it is being deleted"
    if last and last.reason in (LOSES_DATA, LOSES_PODS):
        advice = verdicts.advice(last.reason, claim.status.node_name)
    elif claim.has(TERMINATING):
        pass
    elif member.unready_since and not member.requested:
        advice = f"mend its Node, or have the server deleted: {replace_command(claim.name)}"
    elif obstacle := snapshot.guards.obstacle(member.pods, snapshot.now):
        why, advice = obstacle.message, obstacle.advice
    elif ending := sorted(pod.key for pod in member.pods if pod.deleting):
        pod = f"--namespace {ending[0].namespace} {ending[0].name}"
        advice = f"wait out the grace period, or cut it short: kubectl delete pod --now {pod}"
    return Blocker(State.WAITING, "Terminating", f"{claim.ref}: {why}", advice)


def _of_joining(member: Member) -> Blocker:
    claim = member.claim
    unmet = readiness.first_unmet(claim.status.conditions, STARTUP)
    if unmet and unmet.reason == ELSEWHERE:
        advice = f"if the server is another cluster's: kubectl delete nodeclaim {claim.name}"
        return Blocker(State.HELD, ELSEWHERE, f"{claim.ref}: {unmet.message}", advice)
    advice = "mend what it waits for"
    if member.node and not member.requested:
        advice += f", or have it replaced: {replace_command(claim.name)}"
    return Blocker(State.WAITING, "NotInitialized", f"{claim.ref}: {unmet}", advice)


def _blockers(snapshot: Snapshot, stages: Stages) -> Iterator[Blocker]:
    """The leading one first. While anything moves, the pool has not stalled."""
    scaled, replacements = stages.scaled, stages.replacements
    # Hetzner's outage makes the class unready, but takes nothing from a pool that was rolled out.
    on_record = progress.is_rolled_out(snapshot.pool, snapshot.node_class)
    if (why := unready(snapshot)) and not on_record:
        yield why
    if stages.failures.paused:
        yield Blocker(State.HELD, "RollPaused", stages.failures.last_failure, RESUME)
    if replacements.moving:
        yield _waiting("Replacing")
    yield from (each for each in stages.gates.blockers.values() if each.state is not State.WAITING)
    if snapshot.gated:
        yield _waiting("WaitingForWorkloads")
    yield from (_of_drain(member, snapshot) for member in snapshot.draining)
    yield from filter(None, [scaled.short])
    if scaled.outcome.moving:
        yield _waiting("ScaleDown")
    if len(snapshot.regular) < snapshot.size:
        yield _waiting("ScaleUp")
    # One that is due has a blocker of its own, below.
    joining = (m for m in snapshot.alive if not (m.claim.has(INITIALIZED) or snapshot.due(m)))
    yield from sorted(map(_of_joining, joining), key=_stalls, reverse=True)
    on_nodes = (*scaled.outcome.blockers.values(), *replacements.blockers.values())
    yield from sorted(on_nodes, key=_stalls)
    if len(snapshot.regular) > snapshot.size:
        yield _waiting("ScaleDown")
    if snapshot.surges or any(map(snapshot.due, snapshot.regular)):
        yield _waiting("Replacing")
    if not (on_record or all(member.verified for member in snapshot.alive)):
        yield _waiting("Unconfirmed")
