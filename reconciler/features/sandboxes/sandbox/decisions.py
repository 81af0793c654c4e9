"""One pass over a sandbox. From a warm Pool it writes the record, the status and the endpoints."""

from collections.abc import Sequence

import attrs

from reconciler.features.sandboxes import unsupported, views
from reconciler.features.sandboxes.allocation import record
from reconciler.features.sandboxes.reporting import invalid
from reconciler.features.sandboxes.sandbox import (
    crashes,
    findings,
    losses,
    pause,
    pause_steps,
    replicas,
    status,
    warnings,
)
from reconciler.features.sandboxes.sandbox.pause import Action, PauseInputs
from reconciler.features.sandboxes.sandbox.snapshot import Snapshot
from reconciler.features.sandboxes.sandbox.status import TaskReport, Transition
from reconciler.features.sandboxes.sandbox.steps import (
    Allocate,
    AssignPool,
    FollowTasks,
    WriteRecord,
)
from reconciler.features.sandboxes.tasks.executors import ExecutorState
from reconciler.features.sandboxes.tasks.results import TaskState
from reconciler.features.sandboxes.views import Phase, compact
from reconciler.kube.conditions import Condition
from reconciler.kube.events import Event, warning
from reconciler.kube.objects import JSON
from reconciler.loop.findings import Effect, State, paused
from reconciler.loop.plan import Plan
from reconciler.loop.steps import Delete, Step, Update, UpdateStatus
from reconciler.words import counted, quoted, some

_ASSIGN_SECONDS = 5


def decide(snapshot: Snapshot) -> Plan:
    sandbox = snapshot.sandbox
    if snapshot.record.error and not sandbox.paused:
        return _unreadable(snapshot)
    if snapshot.left_alone and not (sandbox.deleting or sandbox.paused):
        return unsupported.leave_alone(sandbox, snapshot.unsupported)
    if snapshot.set_aside:
        return Plan(subjects=[sandbox])
    runs = snapshot.executors()
    said = list(findings.of_pods(snapshot, runs))
    if sandbox.deleting:
        steps = [*_follow(snapshot, runs), *_release(snapshot, runs, {}, after=())]
        return Plan(
            subjects=[sandbox], steps=steps, findings=[*said, *findings.of_deletion(snapshot)]
        )

    first = _assign(snapshot) or _write_record(snapshot)
    plan = Plan(steps=[first]) if first else _run(snapshot, runs)
    crashed = list(crashes.since_allocation(sandbox, snapshot.pods))
    said += findings.of_crashes(snapshot, crashed)
    warned = (
        [] if first else [*warnings.of_state(snapshot), *warnings.of_crashes(snapshot, crashed)]
    )
    return attrs.evolve(
        plan,
        subjects=[sandbox],
        findings=[
            *said,
            *findings.of_spec(snapshot),
            *findings.of_supply(snapshot),
            *plan.findings,
        ],
        events=[*warnings.of_rejection(snapshot), *warned, *plan.events],
        recheck=_ASSIGN_SECONDS if snapshot.needs_a_pool_chosen else plan.recheck,
    )


def _unreadable(snapshot: Snapshot) -> Plan:
    sandbox, error = snapshot.sandbox, snapshot.record.error
    events = [warning(sandbox, "InvalidAllocation", error)]
    if not sandbox.deleting:
        message = f"{error}; it is left alone, and its pods count as held"
        return Plan(
            subjects=[sandbox],
            findings=[invalid(sandbox.ref, message, "InvalidAllocation")],
            events=events,
        )
    # Its deletion must not wait for a repair, so write down what counts as held.
    annotations = dict.fromkeys(record.ANNOTATIONS) | {
        views.ALLOC_STATUS: compact({"pods": snapshot.presumed_held})
    }
    rewrite = Update(
        target=sandbox,
        changes={"metadata": {"annotations": annotations}},
        reason="Deleting",
        message="its unreadable record is rewritten, so that its pods can be recycled",
    )
    return Plan(subjects=[sandbox], steps=[rewrite], events=events)


def _assign(snapshot: Snapshot) -> Step | None:
    if not (snapshot.choice and (name := snapshot.choice.pool)):
        return None
    return AssignPool(
        target=snapshot.sandbox,
        changes={"spec": {"poolRef": name}},
        reason="PoolAssigned",
        message=f"spec.poolRef becomes {name}",
        event=Event(snapshot.sandbox, "PoolAssigned", f"Assigned to Pool {name}", once=True),
    )


def _write_record(snapshot: Snapshot) -> Step | None:
    """One patch for new pods, the name of a legacy record's Pool, a detach or the finalizers."""
    sandbox, pool = snapshot.sandbox, snapshot.pool
    if snapshot.record_attempted:
        return None
    # A pause needs the pod until it is saved, and then detaches by itself.
    if snapshot.may_detach and not (
        sandbox.phase == Phase.PAUSING and snapshot.pooled and snapshot.pods
    ):
        message = "begins to give its pods back"
        return WriteRecord(
            target=sandbox,
            changes=pause.BEGIN_DETACH,
            reason="Detached",
            message=message,
            minor=True,
        )
    if pool and snapshot.granted:
        pods = record.extended(snapshot.record, set(snapshot.replaceable), snapshot.granted)
        metadata = {
            "annotations": record.allocated(sandbox, pool.name, pods)
            | crashes.noted(sandbox, snapshot.granted_restarts),
            "finalizers": snapshot.finalizers(views.POOL_ALLOCATION),
        }
        return Allocate(
            target=sandbox,
            changes={"metadata": metadata},
            pool=pool,
            pods=snapshot.granted,
            reason="Allocating",
            message=f"gets {counted(len(snapshot.granted), 'pod')} from Pool {pool.name}",
            event=Event(
                sandbox, "Scheduled", f"Got {some(snapshot.granted)} from Pool {pool.name}"
            ),
        )
    if snapshot.can_backfill():
        filled = record.allocated(sandbox, snapshot.binding.pool, snapshot.record.pods)
        return WriteRecord(
            target=sandbox,
            changes={"metadata": {"annotations": filled, "finalizers": snapshot.finalizers()}},
            reason="LegacyRecord",
            message=f"its record gets the name of Pool {snapshot.binding.pool}",
        )
    comes_with_pods = snapshot.pooled and not snapshot.slots
    if comes_with_pods or len(snapshot.finalizers()) == len(sandbox.metadata.finalizers):
        return None
    return WriteRecord(
        target=sandbox,
        changes={"metadata": {"finalizers": snapshot.finalizers()}},
        reason="FinalizerMissing",
        message="gets the finalizer that stops its tasks",
        minor=True,
    )


def _follow(snapshot: Snapshot, runs: Sequence[ExecutorState]) -> list[Step]:
    if not (runs or snapshot.answers):
        return []
    requests, finished = [run.request for run in runs], snapshot.finished_tasks()
    return [
        FollowTasks(
            target=snapshot.sandbox,
            requests=requests,
            processes=snapshot.processes,
            finished=finished,
            after=(),
        )
    ]


def _run(snapshot: Snapshot, runs: Sequence[ExecutorState]) -> Plan:
    pods = replicas.from_template(snapshot) if snapshot.runs_template else Plan()
    report = snapshot.task_report(runs)
    rest = _advance(snapshot, runs, report)
    # Their first answers wake us; a status before that would be a guess.
    unasked = any(not run.tried and not run.request.stop for run in runs)
    starting = unasked and bool((report.counters or {}).get(TaskState.UNKNOWN))
    waits = findings.of_tasks(snapshot, starting=starting, withheld=unasked and bool(rest.steps))
    return Plan(
        steps=[*_follow(snapshot, runs), *pods.steps, *(() if unasked else rest.steps)],
        findings=[*pods.findings, *waits, *rest.findings],
        events=[*warnings.of_tasks(snapshot, runs, report), *rest.events],
        recheck=rest.recheck,
        retry=pods.retry or rest.retry,
    )


def _advance(snapshot: Snapshot, runs: Sequence[ExecutorState], report: TaskReport) -> Plan:
    """The next step of a pause or a resume, then the status, then what follows the status."""
    sandbox = snapshot.sandbox
    if sandbox.phase == Phase.RESUMING and not snapshot.snapshots_served:
        message = "its snapshot cannot be read: the CRD is not installed"
        return Plan(
            findings=[
                findings.about(
                    sandbox, State.UNKNOWN, "Resuming", message, advice="install the CRD"
                )
            ]
        )
    inputs = PauseInputs(
        pods=snapshot.pods,
        snapshot=snapshot.pause_snapshot,
        settings=snapshot.settings,
        crd_installed=snapshot.snapshots_served,
        task_accepted=report.accepted,
        pooled=snapshot.pooled,
        unsupported=snapshot.unsupported,
    )
    action, transition = pause.decide(sandbox, inputs)
    if action is Action.DETACH and snapshot.pooled and not snapshot.pods:
        action, transition = pause.pod_not_found()
    plan = pause_steps.of(snapshot, action, runs)
    said = [*plan.findings, *findings.of_pause(snapshot, transition)]
    if snapshot.pause_snapshot and snapshot.pause_snapshot.paused:
        said.append(paused(snapshot.pause_snapshot))
    if any(step.target is sandbox for step in plan.steps):
        return attrs.evolve(plan, findings=said)  # The next pass starts from the new spec.

    # A pod that cannot be created must not keep the status from being written.
    needed = [step for step in plan.steps if step.reason != "PodMissing"]
    steps = list(plan.steps)
    wanted = status.next_status(
        sandbox,
        snapshot.pods,
        transition,
        report,
        _notes(snapshot),
        snapshot.now,
        losses.no_pod_left(snapshot),
    )
    if wanted is not None and snapshot.schema.differs(sandbox, wanted):
        write = UpdateStatus(
            target=sandbox, status=wanted, after=tuple(needed), event=_refusal(snapshot, transition)
        )
        steps.append(write)
        needed.append(write)
    steps += _release(snapshot, runs, snapshot.published(runs), after=needed)
    return attrs.evolve(
        plan, steps=steps, findings=said, recheck=snapshot.schema.retry_in(wanted or {})
    )


def _refusal(snapshot: Snapshot, transition: Transition) -> Event | None:
    refusals = (each for each in transition.add if each.type != status.POD_FAILED)
    return next((warning(snapshot.sandbox, each.type, each.message) for each in refusals), None)


def _notes(snapshot: Snapshot) -> list[Condition]:
    """The conditions that hold only for as long as they are given."""
    notes, full = [], ""
    if rejection := snapshot.rejection:
        notes.append(status.condition(status.REF_REJECTED, status.REF_REJECTED, rejection))
    if snapshot.exhausted:
        full = f"Pool {quoted(snapshot.binding.pool)} has no room under poolMax"
    elif snapshot.choice and snapshot.choice.full:
        full = "no Pool that fits has room under poolMax"
    if full:
        notes.append(status.condition(status.ALLOCATION_PENDING, "PoolCapacityExhausted", full))
    return notes


def _release(
    snapshot: Snapshot,
    runs: Sequence[ExecutorState],
    published: JSON,
    *,
    after: Sequence[Step],
) -> list[Step]:
    """One patch for `published`, the tasks that have stopped and the pods that are recycled."""
    sandbox = snapshot.sandbox
    # A task may still run in these pods, so no strategy makes them fit for another sandbox.
    abandoned = [run.request.pod for run in runs if run.abandoned and run.request.pod.pooled]
    silent = "its task executor did not answer"
    steps: list[Step] = [
        Delete(
            target=pod,
            reason="Released",
            message=silent,
            served=True,
            after=tuple(after),
            event=warning(sandbox, "FailedRelease", f"Deleted {pod.name}: {silent}"),
        )
        for pod in abandoned
        if sandbox.deleting or sandbox.phase != Phase.PAUSING
    ]
    patch = snapshot.release_patch(runs)
    reason, message = "AnnotationsOutdated", "its endpoints and task results are brought up to date"
    if releases := bool(patch):
        reason, message = (
            snapshot.release_reason,
            f"gives back {some(snapshot.recycled) or 'what it holds'}",
        )
    if published:
        patch["annotations"] = published | patch.get("annotations", {})
    if patch:
        gave_back = Event(sandbox, "PodReleased", f"Gave back {some(snapshot.recycled)}")
        steps.append(
            Update(
                target=sandbox,
                changes={"metadata": patch},
                effect=Effect.DELETE
                if sandbox.deleting and patch.get("finalizers") == []
                else Effect.UPDATE,
                reason=reason,
                message=message,
                minor=not releases,
                after=(*after, *steps),
                event=gave_back if snapshot.recycled else None,
            )
        )
    return steps
