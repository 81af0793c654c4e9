"""What a sandbox's plan says besides its steps: what it waits for, and what is refused."""

from collections.abc import Iterator, Sequence

from reconciler.features.sandboxes import checkpoints, views
from reconciler.features.sandboxes.reporting import invalid, not_ready
from reconciler.features.sandboxes.sandbox import crashes, losses, pause, status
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


def of_pods(snapshot: Snapshot, runs: Sequence[ExecutorState]) -> Iterator[Finding]:
    yield from (paused(pod) for pod in snapshot.pods if pod.paused)
    for run in runs:
        if run.error and not run.over:
            message = f"task executor of BatchSandbox {snapshot.sandbox.name}: {run.error}"
            yield Finding(
                run.request.pod.ref,
                State.WAITING,
                "ExecutorFails",
                message,
                advice=f"the pod {_OPEN_PORT}",
            )


def of_crashes(snapshot: Snapshot, crashed: Sequence[crashes.Crash]) -> Iterator[Finding]:
    sandbox, advice = snapshot.sandbox, "if its work depends on what was lost, recreate the sandbox"
    for crash in crashed:
        yield about(sandbox, State.WARNING, crashes.RESTARTED, crash.message, advice=advice)
    for _, message in losses.replacements(snapshot):
        yield about(sandbox, State.WARNING, losses.REPLACED, message, advice=advice)


def of_deletion(snapshot: Snapshot) -> Iterator[Finding]:
    sandbox, message, advice = snapshot.sandbox, "", "look at its pods"
    if views.TASK_CLEANUP in sandbox.metadata.finalizers:
        message = "waits for its tasks to stop"
        advice = "an executor that does not answer is given up on; else look at the task"
    elif views.POOL_ALLOCATION in sandbox.metadata.finalizers:
        message = f"waits for {counted(len(snapshot.record.held), 'pod')} to be recycled"
    if message:
        yield about(
            sandbox, State.WAITING, "Deleting", message, effect=Effect.DELETE, advice=advice
        )
    for pod in () if snapshot.pooled else snapshot.pods:
        if not pod.deleting:
            message = f"goes with BatchSandbox {sandbox.name}"
            yield Finding(pod.ref, State.WAITING, "Released", message, Effect.DELETE)


def of_spec(snapshot: Snapshot) -> Iterator[Finding]:
    sandbox = snapshot.sandbox
    yield from (invalid(sandbox.ref, problem) for problem in snapshot.problems)
    if snapshot.conflict:
        yield invalid(sandbox.ref, snapshot.conflict, "InvalidAllocation")
    if rejection := snapshot.rejection:
        advice, reason = "to move it, create a new sandbox", status.REF_REJECTED
        yield about(sandbox, State.REFUSED, reason, rejection, advice=advice, condition=reason)
    if len(snapshot.slots) > sandbox.spec.replicas:
        kept = counted(len(snapshot.slots), "pod")
        message = f"it keeps {kept}, above replicas {sandbox.spec.replicas}"
        advice = f"name pool pods in {views.ALLOC_RELEASE}, or delete a template's pods"
        yield about(sandbox, State.REFUSED, "FewerReplicas", message, advice=advice)
    for type_ in (status.POD_FAILED, status.PAUSE_FAILED, status.RESUME_FAILED):
        stored = conditions.read(sandbox.conditions, type_)
        if stored and stored.reason != status.POD_LOST:  # `of_supply` tells of that.
            advice = _ASK_AGAIN
            if type_ == status.POD_FAILED:
                recovers = status.may_recover(sandbox)
                advice = "it goes on once the pod is ready again" if recovers else "recreate it"
            yield about(sandbox, State.REFUSED, type_, str(stored), advice=advice, condition=type_)


def of_supply(snapshot: Snapshot) -> Iterator[Finding]:
    """Why it does not have all its pods ready, and which it is giving back."""
    sandbox, pool, short = snapshot.sandbox, snapshot.binding.pool, counted(snapshot.short, "pod")

    def waits(reason: str, message: str, advice: str, effect: Effect | None = None) -> Finding:
        since = sandbox.metadata.creation_timestamp
        return Finding(sandbox.ref, State.WAITING, reason, message, effect, advice, since)

    if snapshot.missing_pool:
        advice = "create the Pool, or delete the sandbox"
        yield about(
            sandbox,
            State.WAITING,
            "PoolNotFound",
            snapshot.missing_pool,
            advice=advice,
            condition="Progressing",
        )
    if snapshot.choice and not snapshot.choice.pool:
        reason = "PoolCapacityExhausted" if snapshot.choice.full else "FailedPoolAssign"
        yield waits(reason, snapshot.choice.why_not, "add a Pool that fits, or raise a poolMax")
    if snapshot.exhausted:
        message = f"needs {short} more than Pool {pool} has ready, and it is too full"
        effect = Effect.UPDATE if snapshot.room > 0 else None
        yield waits(
            "PoolCapacityExhausted", message, "raise poolMax, or delete other sandboxes", effect
        )
    elif snapshot.short and snapshot.pool:
        message = f"gets {short} from Pool {pool} once it has them ready"
        yield waits("PoolWarming", message, "raise bufferMin to wait less", Effect.UPDATE)
    if snapshot.lost and snapshot.pooled and not snapshot.replaceable:
        advice = f'recreate the sandbox, or annotate it {views.REPLACE_LOST_PODS}: "true"'
        yield about(
            sandbox,
            State.HELD,
            "PodLost",
            f"deleted while in use: {some(snapshot.lost)}",
            advice=advice,
        )
    if sandbox.phase != Phase.FAILED:
        for pod in snapshot.pods:
            if not (pod.ready or pod.deleting or pod.finished):
                yield not_ready(pod, f"of BatchSandbox {sandbox.name}")
    recycled = set(snapshot.recycled)
    if names := [name for name in snapshot.returning if name not in recycled]:
        message = f"gives back {some(names)}, once recycled"
        yield about(sandbox, State.WAITING, snapshot.release_reason, message, effect=Effect.UPDATE)


def of_tasks(snapshot: Snapshot, *, starting: bool, withheld: bool) -> Iterator[Finding]:
    """`starting`: a task is not known to run. `withheld`: writes wait for executors' answers."""
    sandbox = snapshot.sandbox
    if (
        snapshot.processes
        and sandbox.phase == Phase.PENDING
        and any(p.ready for p in snapshot.pods)
    ):
        reason, message = "TaskNotAccepted", "no executor has accepted a task"
        if any(run.hook for run in snapshot.answers.values()):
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


def of_pause(snapshot: Snapshot, transition: Transition) -> Iterator[Finding]:
    sandbox = snapshot.sandbox
    for added in transition.add:
        yield about(sandbox, State.REFUSED, added.type, str(added), advice=_ASK_AGAIN)
    saved = Ref(views.SNAPSHOTS, pause.snapshot_key(sandbox))
    phases = () if transition.add else (sandbox.phase, transition.phase)
    if Phase.PAUSING in phases and (problem := checkpoints.format_problem(snapshot.pause_snapshot)):
        advice = "only OpenSandbox's controller can finish this pause"
        yield about(sandbox, State.HELD, checkpoints.UNSUPPORTED_FORMAT, problem, advice=advice)
        return
    if Phase.PAUSING in phases:
        reason, advice = "Pausing", "look at the snapshot's Job if this lasts"
        message = f"stops its task, waits for {saved}, and gives up its pod"
    elif Phase.RESUMING in phases:
        reason, advice = "Resuming", "look at its pod if this lasts"
        message = f"starts a pod from {saved}"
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
