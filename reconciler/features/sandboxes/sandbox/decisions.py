"""One pass over a sandbox. From a warm Pool it writes the record, the status and the endpoints."""

from collections.abc import Sequence

import attrs

from reconciler.features.sandboxes import templates, views
from reconciler.features.sandboxes.allocation import record
from reconciler.features.sandboxes.reporting import invalid
from reconciler.features.sandboxes.sandbox import crashes, findings, pause, status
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
from reconciler.kube.objects import Ref
from reconciler.loop.findings import Effect, Finding, State, paused
from reconciler.loop.plan import MAX_STEPS, Plan, Retry
from reconciler.loop.steps import Create, Delete, Step, Update, UpdateStatus
from reconciler.words import counted, quoted, some

_ASSIGN_SECONDS = 5
# Somebody else's pod may have the name of one of ours, and no store would show that it has gone.
_CREATE_RETRY = Retry(1, 300)


def decide(seen: Snapshot) -> Plan:
    sandbox = seen.sandbox
    if seen.record.error and not sandbox.paused:
        return _unreadable(seen)
    if seen.set_aside:
        return Plan(subjects=[sandbox])
    runs = seen.executors()
    said = list(findings.of_pods(seen, runs))
    if sandbox.deleting:
        steps = [*_follow(seen, runs), *_release(seen, runs, {}, after=())]
        return Plan(subjects=[sandbox], steps=steps, findings=[*said, *findings.of_deletion(seen)])

    first = _assign(seen) or _write_record(seen)
    plan = Plan(steps=[first]) if first else _run(seen, runs)
    crashed = list(crashes.since_allocation(sandbox, seen.pods))
    said += findings.of_crashes(sandbox, crashed)
    warnings = [] if first else [*_warnings(seen), *_crash_warnings(seen, crashed)]
    return attrs.evolve(
        plan,
        subjects=[sandbox],
        findings=[*said, *findings.of_spec(seen), *findings.of_supply(seen), *plan.findings],
        events=[*_rejection(seen), *warnings, *plan.events],
        recheck=_ASSIGN_SECONDS if seen.needs_a_pool_chosen else plan.recheck,
    )


def _unreadable(seen: Snapshot) -> Plan:
    sandbox, error = seen.sandbox, seen.record.error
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
        views.ALLOC_STATUS: compact({"pods": seen.presumed_held})
    }
    rewrite = Update(
        target=sandbox,
        changes={"metadata": {"annotations": annotations}},
        reason="Deleting",
        message="its unreadable record is rewritten, so that its pods can be recycled",
    )
    return Plan(subjects=[sandbox], steps=[rewrite], events=events)


def _rejection(seen: Snapshot) -> list[Event]:
    """By generation, so that it is said again if the same edit is undone and repeated."""
    sandbox, rejection = seen.sandbox, seen.binding.rejection
    stored = rejection and conditions.find(sandbox.conditions, status.REF_REJECTED)
    if not rejection or (stored and stored.get("message") == rejection):
        return []
    occasion = str(sandbox.metadata.generation)
    return [warning(sandbox, status.REF_REJECTED, rejection, occasion=occasion)]


def _warnings(seen: Snapshot) -> list[Event]:
    said = [("InvalidSpec", problem) for problem in seen.problems]
    said += [("InvalidAllocation", seen.conflict), ("PoolNotFound", seen.missing_pool)]
    if seen.lost and seen.pool:
        said.append(("PodLost", f"Deleted while in use: {some(seen.lost)}"))
    if seen.choice and not seen.choice.full:
        said.append(("FailedPoolAssign", seen.choice.why_not))
    return [warning(seen.sandbox, reason, message) for reason, message in said if message]


def _crash_warnings(seen: Snapshot, crashed: Sequence[crashes.Crash]) -> list[Event]:
    return [
        warning(seen.sandbox, crashes.RESTARTED, message, occasion=f"{pod.uid}/{pod.restarts}")
        for pod, message in crashed
    ]


def _task_warnings(
    seen: Snapshot, runs: Sequence[ExecutorState], report: TaskReport
) -> list[Event]:
    """For a sandbox that would be running by now, if only an executor took its task."""
    if report.accepted or seen.sandbox.phase not in (Phase.PENDING, Phase.RESUMING):
        return []
    for run in runs:
        if run.refusal and (pod := run.request.pod).ready:
            message = f"Pod {pod.name} is ready, but its executor takes no task: {run.refusal}"
            return [warning(seen.sandbox, "TaskNotAccepted", message, occasion=pod.uid)]
    return []


def _assign(seen: Snapshot) -> Step | None:
    if not (seen.choice and (name := seen.choice.pool)):
        return None
    return AssignPool(
        target=seen.sandbox,
        changes={"spec": {"poolRef": name}},
        reason="PoolAssigned",
        message=f"spec.poolRef becomes {name}",
        event=Event(seen.sandbox, "PoolAssigned", f"Assigned to Pool {name}", once=True),
    )


def _write_record(seen: Snapshot) -> Step | None:
    """One patch for new pods, the name of a legacy record's Pool, and the finalizers."""
    sandbox, pool = seen.sandbox, seen.pool
    if seen.record_attempted:
        return None
    if pool and seen.granted:
        pods = record.extended(seen.record, set(seen.replaceable), seen.granted)
        metadata = {
            "annotations": record.allocated(sandbox, pool.name, pods)
            | crashes.noted(sandbox, seen.granted_restarts),
            "finalizers": seen.finalizers(views.POOL_ALLOCATION),
        }
        return Allocate(
            target=sandbox,
            changes={"metadata": metadata},
            pool=pool,
            pods=seen.granted,
            reason="Allocating",
            message=f"gets {counted(len(seen.granted), 'pod')} from Pool {pool.name}",
            event=Event(sandbox, "Scheduled", f"Got {some(seen.granted)} from Pool {pool.name}"),
        )
    if seen.can_backfill():
        filled = record.allocated(sandbox, seen.binding.pool, seen.record.pods)
        return WriteRecord(
            target=sandbox,
            changes={"metadata": {"annotations": filled, "finalizers": seen.finalizers()}},
            reason="LegacyRecord",
            message=f"its record gets the name of Pool {seen.binding.pool}",
        )
    comes_with_pods = seen.pooled and not seen.slots
    if comes_with_pods or len(seen.finalizers()) == len(sandbox.metadata.finalizers):
        return None
    return WriteRecord(
        target=sandbox,
        changes={"metadata": {"finalizers": seen.finalizers()}},
        reason="FinalizerMissing",
        message="gets the finalizer that stops its tasks",
        minor=True,
    )


def _follow(seen: Snapshot, runs: Sequence[ExecutorState]) -> list[Step]:
    if not (runs or seen.answers):
        return []
    requests, finished = [run.request for run in runs], seen.finished_tasks()
    return [
        FollowTasks(
            target=seen.sandbox,
            requests=requests,
            processes=seen.processes,
            finished=finished,
            after=(),
        )
    ]


def _run(seen: Snapshot, runs: Sequence[ExecutorState]) -> Plan:
    pods = _create_pods(seen, "made from its template") if seen.runs_template else Plan()
    report = seen.task_report(runs)
    rest = _advance(seen, runs, report)
    # Their first answers wake us; a status before that would be a guess.
    unasked = any(not run.tried and not run.request.stop for run in runs)
    starting = unasked and bool((report.counters or {}).get(TaskState.UNKNOWN))
    waits = findings.of_tasks(seen, starting=starting, withheld=unasked and bool(rest.steps))
    return Plan(
        steps=[*_follow(seen, runs), *pods.steps, *(() if unasked else rest.steps)],
        findings=[*pods.findings, *waits, *rest.findings],
        events=[*_task_warnings(seen, runs, report), *rest.events],
        recheck=rest.recheck,
        retry=pods.retry or rest.retry,
    )


def _create_pods(seen: Snapshot, message: str) -> Plan:
    sandbox, advice = seen.sandbox, "if it does not appear, see the sandbox's FailedCreate Events"
    steps = [
        CreateReplica(
            target=Ref(PODS, sandbox.sibling(templates.replica_name(sandbox, index))),
            sandbox=sandbox,
            index=index,
            reason="PodMissing",
            message=message,
            advice=advice,
            after=(),
            tolerate=(errors.AlreadyExists,),
        )
        for index in seen.creatable
    ]
    replicas, found = sandbox.spec.replicas, []
    for index, pod in seen.slots.items():
        if pod.deleting and index < replicas:
            found.append(
                Finding(pod.ref, State.WAITING, "PodMissing", message, Effect.CREATE, advice)
            )
    if (more := replicas - sum(index < replicas for index in seen.slots) - len(steps)) > 0:
        # A pod of an earlier sandbox of this name wakes us when it has gone.
        state = State.PENDING if len(steps) == MAX_STEPS else State.WAITING
        others = Ref(PODS, sandbox.sibling(f"{sandbox.name}-*"))
        found.append(
            Finding(others, state, "PodMissing", message, Effect.CREATE, advice, count=more)
        )
    return Plan(steps=steps, findings=found, retry=_CREATE_RETRY if steps else None)


def _advance(seen: Snapshot, runs: Sequence[ExecutorState], report: TaskReport) -> Plan:
    """The next step of a pause or a resume, then the status, then what follows the status."""
    sandbox = seen.sandbox
    if sandbox.phase == Phase.RESUMING and not seen.snapshots_served:
        message = "its snapshot cannot be read: the CRD is not installed"
        return Plan(
            findings=[
                findings.about(
                    sandbox, State.UNKNOWN, "Resuming", message, advice="install the CRD"
                )
            ]
        )
    inputs = PauseInputs(
        pods=seen.pods,
        snapshot=seen.pause_snapshot,
        settings=seen.settings,
        crd_installed=seen.snapshots_served,
        task_accepted=report.accepted,
    )
    action, transition = pause.decide(sandbox, inputs)
    if action is Action.DETACH and seen.pooled and not seen.pods:
        action, transition = pause.pod_not_found()
    plan = _pause_steps(seen, action, runs)
    said = [*plan.findings, *findings.of_pause(seen, transition)]
    if seen.pause_snapshot and seen.pause_snapshot.paused:
        said.append(paused(seen.pause_snapshot))
    if any(step.target is sandbox for step in plan.steps):
        return attrs.evolve(plan, findings=said)  # The next pass starts from the new spec.

    # A pod that cannot be created must not keep the status from being written.
    needed = [step for step in plan.steps if step.reason != "PodMissing"]
    steps = list(plan.steps)
    wanted = status.next_status(sandbox, seen.pods, transition, report, _notes(seen), seen.now)
    if wanted is not None and seen.schema.differs(sandbox, wanted):
        write = UpdateStatus(
            target=sandbox, status=wanted, after=tuple(needed), event=_refusal(seen, transition)
        )
        steps.append(write)
        needed.append(write)
    steps += _release(seen, runs, seen.published(runs), after=needed)
    return attrs.evolve(
        plan, steps=steps, findings=said, recheck=seen.schema.retry_in(wanted or {})
    )


def _refusal(seen: Snapshot, transition: Transition) -> Event | None:
    refusals = (each for each in transition.add if each.type != status.POD_FAILED)
    return next((warning(seen.sandbox, each.type, each.message) for each in refusals), None)


def _notes(seen: Snapshot) -> list[Condition]:
    """The conditions that hold only for as long as they are given."""
    notes, full = [], ""
    if rejection := seen.binding.rejection:
        notes.append(status.condition(status.REF_REJECTED, status.REF_REJECTED, rejection))
    if seen.exhausted:
        full = f"Pool {quoted(seen.binding.pool)} has no room under poolMax"
    elif seen.choice and seen.choice.full:
        full = "no Pool that fits has room under poolMax"
    if full:
        notes.append(status.condition(status.ALLOCATION_PENDING, "PoolCapacityExhausted", full))
    return notes


def _pause_steps(seen: Snapshot, action: Action, runs: Sequence[ExecutorState]) -> Plan:
    sandbox, snapshot = seen.sandbox, seen.pause_snapshot
    steps: list[Step] = []
    match action:
        case Action.DELETE_SNAPSHOT if snapshot and not snapshot.deleting:
            reason, message = "Resuming", "its sandbox runs again"
            if pause.request(sandbox):
                reason, message = "Pausing", "makes way for a new snapshot"
            steps = [Delete(target=snapshot, reason=reason, message=message, after=())]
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
                for pod in seen.pods
                if not pod.deleting
            ]
        case Action.DETACH:
            pod = seen.pods[0] if seen.pooled else None
            steps = [
                Detach(
                    target=sandbox, pod=pod, reason="Pausing", message="leaves its Pool", after=()
                )
            ]
        case Action.RESTORE if snapshot:
            return _restore(seen, snapshot)
    return Plan(steps=steps)


def _restore(seen: Snapshot, snapshot: SandboxSnapshot) -> Plan:
    sandbox = seen.sandbox
    if problem := seen.template_problem:
        return Plan(
            findings=[invalid(sandbox.ref, problem)],
            events=[warning(sandbox, "InvalidSpec", problem)],
        )
    changes = pause.restore(sandbox, snapshot, seen.settings.resume_pull_secret)
    if not changes:
        return _create_pods(seen, "made from the snapshot")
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
    seen: Snapshot,
    runs: Sequence[ExecutorState],
    published: dict[str, str],
    *,
    after: Sequence[Step],
) -> list[Step]:
    """One patch for `published`, the tasks that have stopped and the pods that are recycled."""
    sandbox = seen.sandbox
    # A task may still run in these pods, so no strategy makes them fit for another sandbox.
    abandoned = [run.request.pod for run in runs if run.abandoned and run.request.pod.pool]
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
    patch = seen.release_patch(runs)
    reason, message = "AnnotationsOutdated", "its endpoints and task results are brought up to date"
    if releases := bool(patch):
        reason, message = (
            seen.release_reason,
            f"gives back {some(seen.recycled) or 'what it holds'}",
        )
    if published:
        patch["annotations"] = published | patch.get("annotations", {})
    if patch:
        gave_back = Event(sandbox, "PodReleased", f"Gave back {some(seen.recycled)}")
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
                event=gave_back if seen.recycled else None,
            )
        )
    return steps
