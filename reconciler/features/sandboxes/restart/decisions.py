"""The `Restart` strategy: record the attempt on the pod, then restart its containers."""

from collections.abc import Mapping

import attrs

from reconciler.features.sandboxes.allocation.recycling import Action, Verdict, with_error
from reconciler.features.sandboxes.restart.steps import Exec, ExecFailed
from reconciler.features.sandboxes.views import RESTART_RECORD, Pod, Pool
from reconciler.kube import errors
from reconciler.kube.events import warning
from reconciler.loop.plan import Plan
from reconciler.loop.steps import Step, Update

_MAX_ERROR = 500
_FORBIDDEN = (
    "Restart may not exec into pods, so released pods are deleted;"
    " the component sandboxes-exec grants that"
)


@attrs.frozen(kw_only=True)
class Snapshot:
    pod: Pod
    pool: Pool
    verdict: Verdict
    failed: Mapping[Step, errors.Failure] = attrs.field(factory=dict)
    """In a follow-up: the steps of the attempt that failed."""

    @property
    def forbidden(self) -> bool:
        return any(isinstance(error, errors.Forbidden) for error in self.failed.values())


def decide(snapshot: Snapshot) -> Plan:
    pod, verdict = snapshot.pod, snapshot.verdict
    if snapshot.forbidden:
        said = warning(snapshot.pool, "FailedRecyclePod", _FORBIDDEN)
        return Plan(events=[said], answers=list(snapshot.failed))
    if snapshot.failed:
        return _record_failure(snapshot)
    if verdict.action is not Action.RESTART:
        return Plan(recheck=verdict.seconds)
    record = Update(
        target=pod,
        changes={"metadata": {"annotations": {RESTART_RECORD: verdict.record}}},
        reason="Released",
        message=f"goes back to Pool {snapshot.pool.name} and is restarted",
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


def _record_failure(snapshot: Snapshot) -> Plan:
    """Say why the attempt failed, and keep that on the pod, where `status` reads it."""
    said = (str(error) for error in snapshot.failed.values() if isinstance(error, ExecFailed))
    pod, error = snapshot.pod, "; ".join(said)[:_MAX_ERROR]
    if not error:
        return Plan()
    record = Update(
        target=pod,
        changes={
            "metadata": {
                "annotations": {RESTART_RECORD: with_error(snapshot.verdict.record, error)}
            }
        },
        unchanged=False,  # The attempt itself has changed the pod.
        reason="RestartFailed",
        message=error,
        minor=True,
    )
    event = warning(snapshot.pool, "FailedRecyclePod", f"Cannot restart {pod.name}: {error}")
    # The next attempt waits for `retryInterval`, not for the backoff.
    return Plan(subjects=[pod], steps=[record], events=[event], answers=list(snapshot.failed))
