"""Decides a pool's next steps: advance what is under way, keep its size, start replacements."""

from collections.abc import Iterator
from datetime import timedelta

import msgspec

from reconciler.features.hetzner import findings
from reconciler.features.hetzner.kinds import keys, readiness
from reconciler.features.hetzner.kinds.views import DRIFTED, HEALTHY, REGISTERED
from reconciler.features.hetzner.standalone import history, progress
from reconciler.features.hetzner.standalone.nodepool import (
    failures,
    health,
    pacing,
    policy,
    pools,
    replacements,
    revert,
    rollout,
    scaling,
)
from reconciler.features.hetzner.standalone.nodepool.capacity import Capacity
from reconciler.features.hetzner.standalone.nodepool.draft import Draft
from reconciler.features.hetzner.standalone.nodepool.failures import RollFailures
from reconciler.features.hetzner.standalone.nodepool.planner import RESUME, Planner
from reconciler.features.hetzner.standalone.nodepool.snapshot import Snapshot
from reconciler.features.hetzner.standalone.nodepool.stranding import Moves
from reconciler.kube import conditions
from reconciler.kube.conditions import Condition
from reconciler.kube.events import Event, warning
from reconciler.loop.findings import Finding, State
from reconciler.loop.plan import Plan
from reconciler.loop.steps import Step, Update, UpdateStatus

# A reboot or a restart of the kubelet takes less.
_UNHEALTHY_AFTER = timedelta(minutes=1)
_ROUTINE = ("Replacing", "Paused", "WaitingForDaemonSets", "WaitingForWorkloads")


def decide(snapshot: Snapshot) -> Plan:
    draft = Draft(failures=failures.read(snapshot))
    if not snapshot.pool.deleting:
        _draft(snapshot, draft)
    moments = (*draft.moments, snapshot.launches.hold_until, *snapshot.sold_out.values())
    waits = ((moment - snapshot.now).total_seconds() for moment in moments if moment)
    return Plan(
        subjects=[snapshot.pool],
        # The record comes first, so that a failure is counted before its traces are removed.
        steps=[
            *_annotate(snapshot, draft.failures),
            *_update_status(snapshot, draft),
            *draft.steps,
        ],
        findings=[
            *findings.unavailable(snapshot.unanswered),
            *_invalid(snapshot),
            *_unhealthy(snapshot),
            *draft.findings,
            *_roll_findings(snapshot, draft),
        ],
        events=[
            Event(member.claim, "DisruptionBlocked", blocker.message)
            for member in snapshot.members
            if (blocker := draft.blockers.get(member.claim.name)) and blocker.reason not in _ROUTINE
        ],
        recheck=min([snapshot.recheck, *(wait for wait in waits if wait > 0)]),
    )


def _draft(snapshot: Snapshot, draft: Draft) -> None:
    reverting = revert.find(snapshot, draft)
    capacity, moves = Capacity(snapshot), Moves(snapshot)
    health.follow(snapshot, draft, reverting=bool(reverting.harmful))
    replacements.advance(snapshot, draft, moves)
    scaling.scale(snapshot, draft, capacity, moves)
    scaling.drop_unjoined(snapshot, draft)
    Planner(snapshot, draft, capacity, moves, reverting).replace()
    draft.steps += revert.unblock_drains(snapshot, reverting)


def _annotate(snapshot: Snapshot, record: RollFailures) -> Iterator[Step]:
    pool = snapshot.pool
    wanted = {
        keys.ROLL: record.annotation(),
        keys.PROVEN: pacing.proven_revision(snapshot),
        keys.LAUNCHES: history.annotation(snapshot.launches, snapshot.sold_out, snapshot.now),
    }
    if (stamp := snapshot.pool_hash) and not pool.spec.excess:
        wanted |= {keys.HASH: stamp[0], keys.HASH_VERSION: stamp[1]}
    if changes := {k: value for k, value in wanted.items() if pool.annotations.get(k) != value}:
        pauses = record.paused and not failures.read(snapshot).paused
        yield Update(
            target=pool,
            changes={"metadata": {"annotations": changes}},
            reason="AnnotationsOutdated",
            message=f"{', '.join(changes)} is brought up to date",
            minor=True,
            event=warning(pool, "RollPaused", record.last_failure) if pauses else None,
        )


def _update_status(snapshot: Snapshot, draft: Draft) -> Iterator[Step]:
    pool, sizes = snapshot.pool, [m.node.status.capacity for m in snapshot.alive if m.node]
    more = list(filter(None, [_health(snapshot)]))
    if not pool.deleting:
        more += rollout.of(snapshot, draft).conditions(progress.basis(snapshot.node_class))
    status = pools.status(pool, snapshot.node_class, sizes, more, snapshot.now)
    if status != pool.status:
        patch = msgspec.to_builtins(status)
        patch["resources"] = dict.fromkeys(pool.status.resources) | status.resources
        yield UpdateStatus(target=pool, status=patch)


def _health(snapshot: Snapshot) -> Condition | None:
    """Only the leader remembers launches, but the first success can be read from the claims."""
    if snapshot.launches.health or conditions.find(snapshot.pool.status.conditions, HEALTHY):
        return snapshot.launches.health
    ours = (m.claim for m in snapshot.members if keys.REVISION in m.claim.annotations)
    return readiness.true(HEALTHY) if any(claim.has(REGISTERED) for claim in ours) else None


def _invalid(snapshot: Snapshot) -> Iterator[Finding]:
    pool = snapshot.pool
    for each in pools.conditions_of(pool, snapshot.node_class, snapshot.now):
        # A class that exists speaks for itself.
        if not each.holds and (each.type == pools.VALIDATED or snapshot.node_class is None):
            yield Finding(
                pool.ref,
                State.INVALID,
                each.reason,
                each.message,
                advice="correct the pool; no node of it is touched until then",
                since=conditions.since(pool.status.conditions, each.type),
            )
    yield from policy.mistakes(pool)
    for member in snapshot.alive:
        for obj in filter(None, (member.claim, member.node)):
            yield from policy.mistakes(obj)


def _unhealthy(snapshot: Snapshot) -> Iterator[Finding]:
    advice = f"annotate it {keys.REPLACE}=true, or give the pool {keys.REPAIR_AFTER}"
    for member in snapshot.alive:
        since = member.unready_since
        if member.node and since and snapshot.now - since >= _UNHEALTHY_AFTER:
            ref, message = member.claim.ref, f"{member.node.ref} is not Ready"
            yield Finding(ref, State.WARNING, "NodeUnhealthy", message, advice=advice, since=since)


def _roll_findings(snapshot: Snapshot, draft: Draft) -> Iterator[Finding]:
    pool = snapshot.pool
    if draft.failures.paused:
        message = f"new nodes are failing; the last was {draft.failures.last_failure}"
        yield Finding(pool.ref, State.PAUSED, "RollPaused", message, advice=RESUME)
    for member, gate in snapshot.gated:
        if blocker := draft.gates.get(member.claim.name):
            yield blocker.finding(member.claim.ref, gate.since)
    for member in draft.due:
        claim = member.claim
        if why := snapshot.due(member):
            yield findings.replacement(claim, why, draft.orders.get(claim.name, findings.Order()))
        if blocker := draft.blockers.get(claim.name):
            yield blocker.finding(claim.ref, claim.since(DRIFTED))
    if draft.due:
        yield findings.rolling(pool, draft.allowed, due=len(draft.due), total=len(snapshot.regular))
