"""Decides a pool's next steps: follow the open gates, then set and take back marks."""

from collections.abc import Iterator, Sequence

import attrs
from msgspec.structs import replace

from reconciler.features.hetzner.companion import baselines, gates, marking, outlook
from reconciler.features.hetzner.companion.marking import Marking
from reconciler.features.hetzner.companion.record import Record
from reconciler.features.hetzner.companion.snapshot import Snapshot
from reconciler.features.hetzner.companion.steps import RecordBaseline, WriteRecord
from reconciler.features.hetzner.kinds import keys, marks
from reconciler.features.hetzner.removal import canary, failures, policy, revert
from reconciler.features.hetzner.removal.failures import RESUME, RollFailures
from reconciler.features.hetzner.removal.outcomes import Outcome, combined
from reconciler.features.hetzner.removal.snapshot import Member
from reconciler.kube.events import Event, warning
from reconciler.kube.objects import Ref
from reconciler.loop.findings import Effect, Finding, State, paused
from reconciler.loop.plan import Plan
from reconciler.loop.steps import Step, Update

_LONG_WAITS = ("BudgetWindow", "UnreadyNodes")


def decide(snapshot: Snapshot) -> Plan:
    pool, said = snapshot.pool, [*snapshot.doubts, *outlook.of(snapshot), *_mistakes(snapshot)]
    if snapshot.damaged:
        message = f"the annotation {keys.MARKS} is unreadable, so no mark is set or taken back"
        said.append(Finding(pool.ref, State.HELD, "InvalidAnnotation", message, advice="remove it"))
        return Plan(subjects=[pool], findings=said, recheck=snapshot.recheck)
    failed = failures.read(snapshot)
    # 1. The nodes of a failed revision that has been edited away.
    reverting = revert.find(snapshot, failed.abandoned)
    failed = replace(failed, abandoned=reverting.revisions)
    # 2. The nodes that Karpenter has acted on: do their workloads recover?
    followed = gates.follow(snapshot, failed, reverting=bool(reverting.harmful))
    failed = failed.after(followed.outcome.failures)
    # 3. The marks.
    marked = marking.decide(snapshot, reverting, failed, followed.removals)
    record = replace(
        snapshot.record,
        removals=tuple(marked.removals),
        proved=followed.proved,
        job_waits=dict(marked.job_waits),
        unreadable=snapshot.surroundings.unreadable,
        stuck=failed.paused or _is_stuck(marked.outcome),
    )
    whole = combined([followed.outcome, marked.outcome])
    blocked = [(snapshot.by_name[name].claim, why) for name, why in marked.outcome.blockers.items()]
    said += [*whole.findings, *(why.finding(claim.ref) for claim, why in blocked)]
    if failed.paused:
        message = (
            "new nodes are failing, and Karpenter still launches such nodes to scale up; "
            f"the last failure was after {failed.last_failure}"
        )
        said.append(Finding(pool.ref, State.PAUSED, "RollPaused", message, advice=RESUME))
    moments = (*whole.moments, *(member.claim.expiry for member in snapshot.alive))
    waits = ((moment - snapshot.now).total_seconds() for moment in moments if moment)
    held = (
        warning(claim, why.reason, why.message) for claim, why in blocked if _is_hold(why.state)
    )
    return Plan(
        subjects=[pool],
        steps=_steps(snapshot, record, failed, marked),
        findings=list(dict.fromkeys(said)),
        events=[*followed.events, *held],
        recheck=min([snapshot.recheck, *(wait for wait in waits if wait > 0)]),
    )


def _is_hold(state: State) -> bool:
    return state in (State.HELD, State.REFUSED)


def _is_stuck(marked: Outcome) -> bool:
    lasting = [why.state.blocks or why.reason in _LONG_WAITS for why in marked.blockers.values()]
    return bool(lasting) and all(lasting) and not marked.moving


def _mistakes(snapshot: Snapshot) -> Iterator[Finding]:
    yield from policy.mistakes(snapshot.pool)
    for member in snapshot.alive:
        for obj in filter(None, (member.claim, member.node)):
            yield from policy.mistakes(obj)
            yield from [paused(obj)] * obj.paused


def _steps(snapshot: Snapshot, record: Record, failed: RollFailures, marked: Marking) -> list[Step]:
    """The record comes before a mark, so that no drain is ever without a gate."""
    first = [*_record(snapshot, record, failed, marked), *_baselines(snapshot, marked.mark)]
    later = [_unmark(old, why) for old, why in marked.unmark]
    later += (_mark(old, snapshot) for old in marked.mark)
    written = {step.ref for step in later}
    for name, stamp in snapshot.stamps.items():
        member = snapshot.by_name[name]
        if not (member.claim.paused or member.claim.ref in written):
            changes = {"metadata": {"annotations": dict(stamp)}}
            message = "what it was made from is recorded"
            later.append(
                Update(
                    target=member.claim,
                    changes=changes,
                    reason="Stamp",
                    message=message,
                    minor=True,
                )
            )
    return [*first, *(attrs.evolve(step, after=first) for step in later)]


def _record(
    snapshot: Snapshot, record: Record, failed: RollFailures, marked: Marking
) -> Iterator[Step]:
    pool = snapshot.pool
    wanted = {
        keys.MARKS: record.annotation(),
        keys.ROLL: failed.annotation(),
        keys.PROVEN: canary.proven_revision(snapshot),
        keys.UNPROVEN: " ".join(sorted(canary.unproven_revisions(snapshot))) or None,
    }
    if changes := {k: value for k, value in wanted.items() if pool.annotations.get(k) != value}:
        pauses = failed.paused and not failures.read(snapshot).paused
        tries_class = any(old.differs_from_class for old in marked.mark) and canary.is_shared(
            snapshot
        )
        yield WriteRecord(
            target=pool,
            changes={"metadata": {"annotations": changes}},
            siblings=[each.pool for each in snapshot.siblings] if tries_class else (),
            event=warning(pool, "RollPaused", failed.last_failure) if pauses else None,
        )


def _baselines(snapshot: Snapshot, marked: Sequence[Member]) -> Iterator[Step]:
    target, known = snapshot.config_map, set(snapshot.baselines)
    effect = Effect.CREATE if isinstance(target, Ref) else Effect.UPDATE
    for old in marked:
        due, node_class = snapshot.due(old), snapshot.node_class
        key = baselines.key(old.claim, node_class, due.reason) if due and node_class else None
        if key and key not in known:
            known.add(key)
            yield RecordBaseline(target=target, effect=effect, key=key, claim=old.claim)


def _mark(old: Member, snapshot: Snapshot) -> Step:
    claim, due = old.claim, snapshot.due(old)
    assert due
    spoiled = claim.annotations[keys.HASH] + keys.DRIFTED_SUFFIX
    message = f"marked for replacement: {due.detail}"
    return Update(
        target=claim,
        changes={"metadata": {"annotations": {keys.HASH: spoiled, keys.DRIFT: due.reason}}},
        reason=due.reason,
        message=f"it is {message}",
        minor=True,
        event=Event(claim, due.reason, message),
    )


def _unmark(old: Member, why: str) -> Step:
    return Update(
        target=old.claim,
        changes={"metadata": {"annotations": marks.unmarked(old.claim)}},
        reason="DriftCleared",
        message=f"its mark is taken back: {why}",
        event=Event(old.claim, "DriftCleared", why),
    )
