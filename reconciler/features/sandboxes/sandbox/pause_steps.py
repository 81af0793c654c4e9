"""The writes that carry out what `pause.decide` has chosen."""

from collections.abc import Sequence

from reconciler.features.sandboxes.reporting import invalid
from reconciler.features.sandboxes.sandbox import pause, replicas
from reconciler.features.sandboxes.sandbox.pause import Action
from reconciler.features.sandboxes.sandbox.snapshot import Snapshot
from reconciler.features.sandboxes.sandbox.steps import (
    Detach,
)
from reconciler.features.sandboxes.tasks.executors import ExecutorState
from reconciler.features.sandboxes.views import Phase, SandboxSnapshot
from reconciler.kube.events import warning
from reconciler.loop.plan import Plan
from reconciler.loop.steps import Create, Delete, Step, Update


def of(snapshot: Snapshot, action: Action, runs: Sequence[ExecutorState]) -> Plan:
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
        return replicas.create(snapshot, "made from the snapshot")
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
