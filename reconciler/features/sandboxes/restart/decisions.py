"""The `Restart` strategy: record the attempt on the pod, then restart its containers."""

import attrs

from reconciler.features.sandboxes.allocation.recycling import Action, Verdict, with_error
from reconciler.features.sandboxes.restart.steps import Exec
from reconciler.features.sandboxes.views import RESTART_RECORD, Pod, Pool
from reconciler.kube.events import warning
from reconciler.loop.plan import Plan
from reconciler.loop.steps import Update

_MAX_ERROR = 500


@attrs.frozen(kw_only=True)
class Snapshot:
    pod: Pod
    pool: Pool
    verdict: Verdict


def decide(seen: Snapshot) -> Plan:
    pod, verdict = seen.pod, seen.verdict
    if verdict.action is not Action.RESTART:
        return Plan(recheck=verdict.seconds)
    record = Update(
        target=pod,
        changes={"metadata": {"annotations": {RESTART_RECORD: verdict.record}}},
        reason="Released",
        message=f"goes back to Pool {seen.pool.name} and is restarted",
    )
    restarts = [
        Exec(
            target=pod,
            container=name,
            command=verdict.command,
            reason="Restarting",
            message=f"container {name} gets the restart command",
            minor=True,
            after=[record],
        )
        for name in verdict.containers
    ]
    return Plan(subjects=[pod], steps=[record, *restarts], recheck=verdict.seconds)


def record_failure(seen: Snapshot, error: str) -> Plan:
    """Say why the attempt failed, and keep that on the pod, where `status` reads it."""
    pod, error = seen.pod, error[:_MAX_ERROR]
    record = Update(
        target=pod,
        changes={
            "metadata": {"annotations": {RESTART_RECORD: with_error(seen.verdict.record, error)}}
        },
        unchanged=False,  # The attempt itself has changed the pod.
        reason="RestartFailed",
        message=error,
        minor=True,
    )
    event = warning(seen.pool, "FailedRecyclePod", f"Cannot restart {pod.name}: {error}")
    return Plan(subjects=[pod], steps=[record], events=[event])
