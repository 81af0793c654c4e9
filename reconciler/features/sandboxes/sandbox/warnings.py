"""The Warning Events of a sandbox's plan."""

from collections.abc import Sequence

from reconciler.features.sandboxes.sandbox import crashes, losses, status
from reconciler.features.sandboxes.sandbox.snapshot import Snapshot
from reconciler.features.sandboxes.sandbox.status import TaskReport
from reconciler.features.sandboxes.tasks.executors import ExecutorState
from reconciler.features.sandboxes.views import Phase
from reconciler.kube import conditions
from reconciler.kube.events import Event, warning
from reconciler.words import some


def of_rejection(snapshot: Snapshot) -> list[Event]:
    """The Warning for a rejected `poolRef`, said again if the edit is undone and repeated."""
    sandbox, rejection = snapshot.sandbox, snapshot.rejection
    stored = rejection and conditions.find(sandbox.conditions, status.REF_REJECTED)
    if not rejection or (stored and stored.get("message") == rejection):
        return []
    occasion = str(sandbox.metadata.generation)
    return [warning(sandbox, status.REF_REJECTED, rejection, occasion=occasion)]


def of_state(snapshot: Snapshot) -> list[Event]:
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


def of_crashes(snapshot: Snapshot, crashed: Sequence[crashes.Crash]) -> list[Event]:
    return [
        warning(snapshot.sandbox, crashes.RESTARTED, message, occasion=f"{pod.uid}/{pod.restarts}")
        for pod, message in crashed
    ]


def of_tasks(snapshot: Snapshot, runs: Sequence[ExecutorState], report: TaskReport) -> list[Event]:
    """Warn of a sandbox that would be running by now, if only an executor took its task."""
    if report.accepted or snapshot.sandbox.phase not in (Phase.PENDING, Phase.RESUMING):
        return []
    for run in runs:
        if run.refusal and (pod := run.request.pod).ready:
            message = f"Pod {pod.name} is ready, but its executor takes no task: {run.refusal}"
            return [warning(snapshot.sandbox, "TaskNotAccepted", message, occasion=pod.uid)]
    return []
