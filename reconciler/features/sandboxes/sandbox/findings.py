"""What a sandbox's plan says besides its steps: what it waits for, and what is refused."""

from collections.abc import Iterator, Sequence

from reconciler.features.sandboxes import checkpoints, views
from reconciler.features.sandboxes.reporting import invalid, not_ready
from reconciler.features.sandboxes.sandbox import crashes, pause, status
from reconciler.features.sandboxes.sandbox.snapshot import Snapshot
from reconciler.features.sandboxes.sandbox.status import Transition
from reconciler.features.sandboxes.tasks.executors import ExecutorState
from reconciler.features.sandboxes.views import Phase, Sandbox
from reconciler.kube import conditions
from reconciler.kube.objects import Ref
from reconciler.loop.findings import Effect, Finding, State, paused
from reconciler.words import counted, some

_OPEN_PORT = "must run the task executor on port 5758, open to this service"
_ASK_AGAIN = "mend that, and ask again"


def about(
    sandbox: Sandbox,
    state: State,
    reason: str,
    message: str,
    *,
    effect: Effect | None = None,
    advice: str = "",
    condition: str = "",
    minor: bool = False,
) -> Finding:
    """`condition` is the type of the stored condition that tells since when."""
    since = sandbox.metadata.deletion_timestamp or conditions.since(sandbox.conditions, condition)
    if not sandbox.status:
        since = since or sandbox.metadata.creation_timestamp
    return Finding(sandbox.ref, state, reason, message, effect, advice, since, minor=minor)


def of_pods(seen: Snapshot, runs: Sequence[ExecutorState]) -> Iterator[Finding]:
    yield from (paused(pod) for pod in seen.pods if pod.paused)
    for run in runs:
        if run.error and not run.over:
            message = f"task executor of BatchSandbox {seen.sandbox.name}: {run.error}"
            yield Finding(
                run.request.pod.ref,
                State.WAITING,
                "ExecutorFails",
                message,
                advice=f"the pod {_OPEN_PORT}",
            )


def of_crashes(sandbox: Sandbox, crashed: Sequence[crashes.Crash]) -> Iterator[Finding]:
    advice = "if its work depends on what was lost, recreate the sandbox"
    for crash in crashed:
        yield about(sandbox, State.WARNING, crashes.RESTARTED, crash.message, advice=advice)


def of_deletion(seen: Snapshot) -> Iterator[Finding]:
    sandbox, message, advice = seen.sandbox, "", "look at its pods"
    if views.TASK_CLEANUP in sandbox.metadata.finalizers:
        message = "waits for its tasks to stop"
        advice = "an executor that does not answer is given up on; else look at the task"
    elif views.POOL_ALLOCATION in sandbox.metadata.finalizers:
        message = f"waits for {counted(len(seen.record.held), 'pod')} to be recycled"
    if message:
        yield about(
            sandbox, State.WAITING, "Deleting", message, effect=Effect.DELETE, advice=advice
        )
    for pod in () if seen.pooled else seen.pods:
        if not pod.deleting:
            message = f"goes with BatchSandbox {sandbox.name}"
            yield Finding(pod.ref, State.WAITING, "Released", message, Effect.DELETE)


def of_spec(seen: Snapshot) -> Iterator[Finding]:
    sandbox = seen.sandbox
    yield from (invalid(sandbox.ref, problem) for problem in seen.problems)
    if seen.conflict:
        yield invalid(sandbox.ref, seen.conflict, "InvalidAllocation")
    if rejection := seen.binding.rejection:
        advice, reason = "to move it, create a new sandbox", status.REF_REJECTED
        yield about(sandbox, State.REFUSED, reason, rejection, advice=advice, condition=reason)
    if len(seen.slots) > sandbox.spec.replicas:
        message = (
            f"it keeps {counted(len(seen.slots), 'pod')}, above replicas {sandbox.spec.replicas}"
        )
        advice = f"name pool pods in {views.ALLOC_RELEASE}, or delete a template's pods"
        yield about(sandbox, State.REFUSED, "FewerReplicas", message, advice=advice)
    for type_ in (status.POD_FAILED, status.PAUSE_FAILED, status.RESUME_FAILED):
        if stored := conditions.read(sandbox.conditions, type_):
            advice = _ASK_AGAIN
            if type_ == status.POD_FAILED:
                recovers = status.may_recover(sandbox)
                advice = "it goes on once the pod is ready again" if recovers else "recreate it"
            yield about(sandbox, State.REFUSED, type_, str(stored), advice=advice, condition=type_)


def of_supply(seen: Snapshot) -> Iterator[Finding]:
    """Why it does not have all its pods ready, and which it is giving back."""
    sandbox, pool, short = seen.sandbox, seen.binding.pool, counted(seen.short, "pod")

    def waits(reason: str, message: str, advice: str, effect: Effect | None = None) -> Finding:
        since = sandbox.metadata.creation_timestamp
        return Finding(sandbox.ref, State.WAITING, reason, message, effect, advice, since)

    if seen.missing_pool:
        advice = "create the Pool, or delete the sandbox"
        yield about(
            sandbox,
            State.WAITING,
            "PoolNotFound",
            seen.missing_pool,
            advice=advice,
            condition="Progressing",
        )
    if seen.choice and not seen.choice.pool:
        reason = "PoolCapacityExhausted" if seen.choice.full else "FailedPoolAssign"
        yield waits(reason, seen.choice.why_not, "add a Pool that fits, or raise a poolMax")
    if seen.exhausted:
        message = f"needs {short} more than Pool {pool} has ready, and it is too full"
        effect = Effect.UPDATE if seen.room > 0 else None
        yield waits(
            "PoolCapacityExhausted", message, "raise poolMax, or delete other sandboxes", effect
        )
    elif seen.short and seen.pool:
        message = f"gets {short} from Pool {pool} once it has them ready"
        yield waits("PoolWarming", message, "raise bufferMin to wait less", Effect.UPDATE)
    if seen.lost and seen.pool and not seen.replaceable:
        advice = f'recreate the sandbox, or annotate it {views.REPLACE_LOST_PODS}: "true"'
        yield about(
            sandbox,
            State.HELD,
            "PodLost",
            f"deleted while in use: {some(seen.lost)}",
            advice=advice,
        )
    if sandbox.phase != Phase.FAILED:
        for pod in seen.pods:
            if not (pod.ready or pod.deleting or pod.finished):
                yield not_ready(pod, f"of BatchSandbox {sandbox.name}")
    recycled = set(seen.recycled)
    if names := [name for name in seen.returning if name not in recycled]:
        message = f"gives back {some(names)}, once recycled"
        yield about(sandbox, State.WAITING, seen.release_reason, message, effect=Effect.UPDATE)


def of_tasks(seen: Snapshot, *, starting: bool, withheld: bool) -> Iterator[Finding]:
    """`starting`: a task is not known to run. `withheld`: writes wait for executors' answers."""
    sandbox = seen.sandbox
    if seen.processes and sandbox.phase == Phase.PENDING and any(p.ready for p in seen.pods):
        reason, message = "TaskNotAccepted", "no executor has accepted a task"
        if any(run.hook for run in seen.answers.values()):
            message += ", since a preStart hook is still running"
    elif starting or withheld:
        reason, message = "TaskStarting", "its status follows once its task executors have answered"
    else:
        return
    yield about(
        sandbox,
        State.WAITING,
        reason,
        message,
        effect=Effect.UPDATE,
        advice=f"its pods {_OPEN_PORT}",
        condition="Progressing",
        minor=reason == "TaskStarting" and not starting,
    )


def of_pause(seen: Snapshot, transition: Transition) -> Iterator[Finding]:
    sandbox = seen.sandbox
    for added in transition.add:
        yield about(sandbox, State.REFUSED, added.type, str(added), advice=_ASK_AGAIN)
    snapshot = Ref(views.SNAPSHOTS, pause.snapshot_key(sandbox))
    phases = () if transition.add else (sandbox.phase, transition.phase)
    if Phase.PAUSING in phases and (problem := checkpoints.format_problem(seen.pause_snapshot)):
        advice = "only OpenSandbox's controller can finish this pause"
        yield about(sandbox, State.HELD, checkpoints.UNSUPPORTED_FORMAT, problem, advice=advice)
        return
    if Phase.PAUSING in phases:
        reason, advice = "Pausing", "look at the snapshot's Job if this lasts"
        message = f"stops its task, waits for {snapshot}, and gives up its pod"
    elif Phase.RESUMING in phases:
        reason, advice = "Resuming", "look at its pod if this lasts"
        message = f"starts a pod from {snapshot}"
    else:
        return
    yield about(
        sandbox,
        State.WAITING,
        reason,
        message,
        effect=Effect.UPDATE,
        advice=advice,
        condition="Progressing",
    )
