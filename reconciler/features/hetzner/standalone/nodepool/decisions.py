"""Decides a pool's next steps: advance what is under way, keep its size, start replacements."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

import msgspec
from msgspec.structs import replace

from reconciler.features.hetzner import findings
from reconciler.features.hetzner.kinds import keys, readiness
from reconciler.features.hetzner.kinds.marks import Annotations
from reconciler.features.hetzner.kinds.views import DRIFTED, HEALTHY, REGISTERED, Claim
from reconciler.features.hetzner.removal import canary, cordons, failures, health, policy, revert
from reconciler.features.hetzner.removal.failures import RESUME, RollFailures
from reconciler.features.hetzner.removal.holds import Holds
from reconciler.features.hetzner.removal.outcomes import Outcome, combined, replace_command
from reconciler.features.hetzner.removal.snapshot import Member
from reconciler.features.hetzner.standalone import history, journal, progress
from reconciler.features.hetzner.standalone.journal import Removal
from reconciler.features.hetzner.standalone.nodepool import (
    needs,
    pools,
    replacements,
    rollout,
    scaling,
    starts,
    takeover,
)
from reconciler.features.hetzner.standalone.nodepool.capacity import Capacity
from reconciler.features.hetzner.standalone.nodepool.rollout import Stages, Summed
from reconciler.features.hetzner.standalone.nodepool.snapshot import Snapshot
from reconciler.features.hetzner.standalone.progress import Rollout
from reconciler.kube import conditions
from reconciler.kube.conditions import Condition
from reconciler.kube.events import Event, warning
from reconciler.loop.findings import Finding, State
from reconciler.loop.plan import Plan
from reconciler.loop.steps import Delete, Step, Update, UpdateStatus

# A reboot or a restart of the kubelet takes less.
_UNHEALTHY_AFTER = timedelta(minutes=1)
_ROUTINE = ("Replacing", "Paused", "WaitingForDaemonSets", "WaitingForWorkloads")


def decide(snapshot: Snapshot) -> Plan:
    snapshot, adoptions = takeover.adopt(snapshot)
    stages, last = _stages(snapshot)
    on_nodes = combined([stages.replacements, stages.scaled.outcome, last])
    whole = combined([stages.gates, on_nodes])
    summed = rollout.of(snapshot, stages)
    deleting = {
        step.target.uid: step.reason
        for step in whole.steps
        if isinstance(step, Delete) and isinstance(step.target, Claim)
    }
    removals = journal.updated(snapshot, deleting)
    moments = (
        *whole.moments,
        summed.deadline.recheck,
        snapshot.launches.hold_until,
        *snapshot.sold_out.values(),
    )
    waits = ((moment - snapshot.now).total_seconds() for moment in moments if moment)
    blocked = [
        (m.claim, why) for m in snapshot.members if (why := on_nodes.blockers.get(m.claim.name))
    ]
    said = [*whole.findings, *(why.finding(claim.ref, _since(claim)) for claim, why in blocked)]
    exists = bool(snapshot.pool.uid)
    return Plan(
        subjects=[snapshot.pool] if exists else [],
        # The record comes first, so that a failure is counted before its traces are removed.
        steps=[
            *adoptions,
            *(_record(snapshot, stages.failures, summed, removals) if exists else ()),
            *whole.steps,
        ],
        findings=[
            *findings.unavailable(snapshot.unanswered),
            *(_of_pool(snapshot, stages.failures) if exists else ()),
            *filter(None, [summed.overdue]),
            *dict.fromkeys(said),
        ],
        events=[
            *(
                Event(claim, "DisruptionBlocked", why.message)
                for claim, why in blocked
                if why.reason not in _ROUTINE
            ),
            *(
                Event(snapshot.pool, "NodeRemoved", str(each), once=True, occasion=each.uid)
                for each in journal.ended(removals, since=journal.read(snapshot.pool))
            ),
        ],
        recheck=min([snapshot.recheck, *(wait for wait in waits if wait > 0)]),
    )


def _stages(snapshot: Snapshot) -> tuple[Stages, Outcome]:
    """Each stage sees the failures that those before it have found."""
    record = failures.read(snapshot)
    # 1. The nodes of a failed revision that has been edited away.
    reverting = revert.find(snapshot, record.abandoned)
    record = replace(record, abandoned=reverting.revisions)
    # 2. The nodes that have been drained: do their workloads recover?
    gates = health.follow(snapshot, record.failed, reverting=bool(reverting.harmful))
    record = record.after(gates.failures)
    if snapshot.is_gone:
        scaled = scaling.decide(snapshot, reverting, record)
        return Stages(record, gates, scaled, Outcome()), cordons.end(snapshot, scaled.outcome)
    # 3. The replacements that are under way.
    advanced, record = replacements.advance(snapshot, Holds(snapshot, reverting), record)
    # 4. The pool's size.
    scaled = scaling.decide(snapshot, reverting, record)
    record = record.after(scaled.outcome.failures)
    # 5. The replacements that may begin.
    started = starts.decide(snapshot, reverting, record, scaled)
    unblocked = Outcome(steps=list(revert.unblock_drains(snapshot, reverting)))
    uncordoned = cordons.end(snapshot, combined([scaled.outcome, started]))
    # 6. What no step mends.
    pending = needs.pending(snapshot, Capacity(snapshot).needs if snapshot.unscheduled else ())
    last = combined([unblocked, uncordoned, pending, _unhealthy(snapshot)])
    return Stages(record, gates, scaled, combined([advanced, started])), last


def _since(claim: Claim) -> datetime | None:
    return claim.metadata.deletion_timestamp or claim.since(DRIFTED)


def _record(
    snapshot: Snapshot, record: RollFailures, summed: Summed, removals: Sequence[Removal]
) -> Iterator[Step]:
    more = {keys.PROGRESS: summed.deadline.annotation, keys.REMOVALS: journal.annotation(removals)}
    yield from _annotate(snapshot, record, more)
    yield from _update_status(snapshot, summed.rollout)


def _of_pool(snapshot: Snapshot, record: RollFailures) -> Iterator[Finding]:
    yield from _invalid(snapshot)
    if record.paused:
        message = f"new nodes are failing; the last was {record.last_failure}"
        yield Finding(snapshot.pool.ref, State.PAUSED, "RollPaused", message, advice=RESUME)


def _annotate(snapshot: Snapshot, record: RollFailures, more: Annotations) -> Iterator[Step]:
    pool = snapshot.pool
    wanted = more | {
        keys.ROLL: record.annotation(),
        keys.PROVEN: canary.proven_revision(snapshot),
        keys.UNPROVEN: " ".join(sorted(canary.unproven_revisions(snapshot))) or None,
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


def _update_status(snapshot: Snapshot, roll: Rollout) -> Iterator[Step]:
    pool, sizes = snapshot.pool, [m.node.status.capacity for m in snapshot.alive if m.node]
    more = list(filter(None, [_health(snapshot)]))
    if not pool.deleting:
        more += roll.conditions(progress.basis(snapshot.node_class))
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


def _unhealthy(snapshot: Snapshot) -> Outcome:
    found, moments = [], []
    for member in snapshot.regular:
        if not (member.node and (since := member.unready_since)):
            continue
        moments.append(moment := since + _UNHEALTHY_AFTER)
        if snapshot.now >= moment:
            message, advice = f"{member.node.ref} is not Ready", _to_repair(member, snapshot)
            ref = member.claim.ref
            found.append(Finding(ref, State.WARNING, "NodeUnhealthy", message, None, advice, since))
    return Outcome(findings=found, moments=moments)


def _to_repair(member: Member, snapshot: Snapshot) -> str:
    if snapshot.is_repair(member):
        return "it is due for repair; its other findings say what that waits for"
    at_once = f"to replace it now: {replace_command(member.claim.name)}"
    if snapshot.repair_at(member):
        return at_once
    return f"{at_once}; to have that done by itself, give the pool {keys.REPAIR_AFTER}"
