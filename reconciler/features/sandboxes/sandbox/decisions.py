"""One pass over a sandbox. From a warm Pool it writes the record, the status and the endpoints."""

from collections.abc import Container, Sequence

import attrs

from reconciler.features.sandboxes import templates, unsupported, views
from reconciler.features.sandboxes.allocation import record
from reconciler.features.sandboxes.reporting import invalid
from reconciler.features.sandboxes.sandbox import crashes, findings, losses, pause, status
from reconciler.features.sandboxes.sandbox.pause import Action, PauseInputs
from reconciler.features.sandboxes.sandbox.snapshot import Snapshot
from reconciler.features.sandboxes.sandbox.status import TaskReport, Transition
from reconciler.features.sandboxes.sandbox.steps import (
    Allocate,
    AssignPool,
    CreateReplica,
    Detach,
    FollowTasks,
    WriteRecord,
)
from reconciler.features.sandboxes.tasks.executors import ExecutorState
from reconciler.features.sandboxes.tasks.results import TaskState
from reconciler.features.sandboxes.views import Phase, SandboxSnapshot, compact
from reconciler.kube import conditions, errors
from reconciler.kube.conditions import Condition
from reconciler.kube.events import Event, warning
from reconciler.kube.kinds import PODS
from reconciler.kube.objects import JSON, Ref
from reconciler.loop.findings import Effect, Finding, State, paused
from reconciler.loop.plan import MAX_STEPS, Plan, Retry
from reconciler.loop.steps import Create, Delete, Step, Update, UpdateStatus
from reconciler.words import counted, quoted, some

_ASSIGN_SECONDS = 5
# Somebody else's pod may have the name of one of ours, and no store would show that it has gone.
_CREATE_RETRY = Retry(1, 300)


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
    warnings = [] if first else [*_warnings(snapshot), *_crash_warnings(snapshot, crashed)]
    return attrs.evolve(
        plan,
        subjects=[sandbox],
        findings=[
            *said,
            *findings.of_spec(snapshot),
            *findings.of_supply(snapshot),
            *plan.findings,
        ],
        events=[*_rejection(snapshot), *warnings, *plan.events],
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


def _rejection(snapshot: Snapshot) -> list[Event]:
    """The Warning for a rejected `poolRef`, said again if the edit is undone and repeated."""
    sandbox, rejection = snapshot.sandbox, snapshot.rejection
    stored = rejection and conditions.find(sandbox.conditions, status.REF_REJECTED)
    if not rejection or (stored and stored.get("message") == rejection):
        return []
    occasion = str(sandbox.metadata.generation)
    return [warning(sandbox, status.REF_REJECTED, rejection, occasion=occasion)]


def _warnings(snapshot: Snapshot) -> list[Event]:
    said = [("InvalidSpec", problem) for problem in snapshot.problems]
    said += [("InvalidAllocation", snapshot.conflict), ("PoolNotFound", snapshot.missing_pool)]
    if snapshot.lost and snapshot.pooled:
        said.append(("PodLost", f"Deleted while in use: {some(snapshot.lost)}"))
    if snapshot.choice and not snapshot.choice.full:
        said.append(("FailedPoolAssign", snapshot.choice.why_not))
    sandbox = snapshot.sandbox
    return [warning(sandbox, reason, message) for reason, message in said if message] + [
        warning(sandbox, losses.REPLACED, message, occasion=pod.uid)
        for pod, message in losses.replacements(snapshot)
    ]


def _crash_warnings(snapshot: Snapshot, crashed: Sequence[crashes.Crash]) -> list[Event]:
    return [
        warning(snapshot.sandbox, crashes.RESTARTED, message, occasion=f"{pod.uid}/{pod.restarts}")
        for pod, message in crashed
    ]


def _task_warnings(
    snapshot: Snapshot, runs: Sequence[ExecutorState], report: TaskReport
) -> list[Event]:
    """Warn of a sandbox that would be running by now, if only an executor took its task."""
    if report.accepted or snapshot.sandbox.phase not in (Phase.PENDING, Phase.RESUMING):
        return []
    for run in runs:
        if run.refusal and (pod := run.request.pod).ready:
            message = f"Pod {pod.name} is ready, but its executor takes no task: {run.refusal}"
            return [warning(snapshot.sandbox, "TaskNotAccepted", message, occasion=pod.uid)]
    return []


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
    pods = _template_pods(snapshot) if snapshot.runs_template else Plan()
    report = snapshot.task_report(runs)
    rest = _advance(snapshot, runs, report)
    # Their first answers wake us; a status before that would be a guess.
    unasked = any(not run.tried and not run.request.stop for run in runs)
    starting = unasked and bool((report.counters or {}).get(TaskState.UNKNOWN))
    waits = findings.of_tasks(snapshot, starting=starting, withheld=unasked and bool(rest.steps))
    return Plan(
        steps=[*_follow(snapshot, runs), *pods.steps, *(() if unasked else rest.steps)],
        findings=[*pods.findings, *waits, *rest.findings],
        events=[*_task_warnings(snapshot, runs, report), *rest.events],
        recheck=rest.recheck,
        retry=pods.retry or rest.retry,
    )


def _template_pods(snapshot: Snapshot) -> Plan:
    plan = _create_pods(snapshot, "made from its template", losses.replaced_replicas(snapshot))
    if not snapshot.leaves_pool:
        return plan
    steps = () if snapshot.sandbox.spec.pool_ref else plan.steps
    return Plan(findings=[s.finding(State.WAITING, "its pool pods have gone back") for s in steps])


def _create_pods(snapshot: Snapshot, message: str, replaced: Container[int] = ()) -> Plan:
    sandbox, advice = (
        snapshot.sandbox,
        "if it does not appear, see the sandbox's FailedCreate Events",
    )
    steps = [
        CreateReplica(
            target=Ref(PODS, sandbox.sibling(templates.replica_name(sandbox, index))),
            sandbox=sandbox,
            index=index,
            replacement=index in replaced,
            reason="PodMissing",
            message=message,
            advice=advice,
            after=(),
            tolerate=(errors.AlreadyExists,),
        )
        for index in snapshot.creatable
    ]
    replicas, found = sandbox.spec.replicas, []
    for index, pod in snapshot.slots.items():
        if pod.deleting and index < replicas:
            found.append(
                Finding(pod.ref, State.WAITING, "PodMissing", message, Effect.CREATE, advice)
            )
    if (more := replicas - sum(index < replicas for index in snapshot.slots) - len(steps)) > 0:
        # A pod of an earlier sandbox of this name wakes us when it has gone.
        state = State.PENDING if len(steps) == MAX_STEPS else State.WAITING
        others = Ref(PODS, sandbox.sibling(f"{sandbox.name}-*"))
        found.append(
            Finding(others, state, "PodMissing", message, Effect.CREATE, advice, count=more)
        )
    return Plan(steps=steps, findings=found, retry=_CREATE_RETRY if steps else None)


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
    plan = _pause_steps(snapshot, action, runs)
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


def _pause_steps(snapshot: Snapshot, action: Action, runs: Sequence[ExecutorState]) -> Plan:
    sandbox, saved = snapshot.sandbox, snapshot.pause_snapshot
    steps: list[Step] = []
    match action:
        case Action.DELETE_SNAPSHOT if saved and not saved.deleting:
            reason, message = "Resuming", "its sandbox runs again"
            if pause.request(sandbox):
                reason, message = "Pausing", "makes way for a new snapshot"
            steps = [Delete(target=saved, reason=reason, message=message, after=())]
        case Action.ADOPT_SNAPSHOT if saved:
            owned = {"metadata": {"ownerReferences": [sandbox.as_owner(controller=True)]}}
            message = f"gets BatchSandbox {sandbox.name} as its owner again"
            steps = [
                Update(target=saved, changes=owned, reason="Ownerless", message=message, after=())
            ]
        case Action.TAKE_SNAPSHOT if all(run.over for run in runs):
            body = pause.snapshot_body(sandbox)
            steps = [
                Create(
                    view=SandboxSnapshot,
                    body=body,
                    reason="Pausing",
                    message="saves its pod",
                    after=(),
                )
            ]
        case Action.DELETE_PODS:
            message = f"BatchSandbox {sandbox.name} pauses"
            if sandbox.phase == Phase.FAILED:
                message = "it failed, and the resume starts anew"
            steps = [
                Delete(target=pod, reason="Released", message=message, after=())
                for pod in snapshot.pods
                if not pod.deleting
            ]
        case Action.DETACH:
            pod = snapshot.pods[0] if snapshot.pooled else None
            steps = [
                Detach(
                    target=sandbox, pod=pod, reason="Pausing", message="leaves its Pool", after=()
                )
            ]
        case Action.RESTORE if saved:
            return _restore(snapshot, saved)
    return Plan(steps=steps)


def _restore(snapshot: Snapshot, saved: SandboxSnapshot) -> Plan:
    sandbox = snapshot.sandbox
    if problem := snapshot.template_problem:
        return Plan(
            findings=[invalid(sandbox.ref, problem)],
            events=[warning(sandbox, "InvalidSpec", problem)],
        )
    changes = pause.restore(sandbox, saved, snapshot.settings.resume_pull_secret)
    if not changes:
        return _create_pods(snapshot, "made from the snapshot")
    message = "its template gets the snapshot's images"
    return Plan(
        steps=[
            Update(
                target=sandbox,
                changes={"spec": changes},
                reason="Resuming",
                message=message,
                after=(),
            )
        ]
    )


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
