"""Whose pod it is: puts its mark on and takes it off, and sees to a pod that has lost its owner."""

from datetime import datetime

import attrs

from reconciler.features.sandboxes import marks, views
from reconciler.features.sandboxes.allocation.recycling import Action, Verdict
from reconciler.features.sandboxes.views import Pod, Pool, Sandbox
from reconciler.kube.objects import JSON
from reconciler.loop.findings import Finding, State
from reconciler.loop.plan import Plan
from reconciler.loop.steps import Delete, Update

OWNERLESS = "Ownerless"


@attrs.frozen(kw_only=True)
class Snapshot:
    pod: Pod
    now: datetime
    sandbox: Sandbox | None
    """The one that uses it, or that it was made for."""
    verdict: Verdict | None = None
    """What becomes of it, if it has been given back."""
    has_pool: bool = False
    """Whether its Pool is there to delete it."""
    claimed: bool = False
    """Whether any sandbox's record names it."""
    labelled_pool: Pool | None = None
    """The Pool that its label names."""
    ownerless_timeout: float = 0


def decide(snapshot: Snapshot) -> Plan:
    pod, verdict = snapshot.pod, snapshot.verdict
    if snapshot.sandbox:
        return _protect(pod, snapshot.sandbox)
    if verdict and verdict.action is Action.UNMARK:
        return _patch(pod, marks.taken_off(pod), "Recycled", "loses its sandbox's mark")
    if verdict and snapshot.claimed and verdict.action is Action.DELETE and not snapshot.has_pool:
        message = "is given back, and its Pool is gone"
        return Plan(steps=[Delete(target=pod, reason="Released", message=message, served=True)])
    if pod.metadata.owner_references or snapshot.claimed:
        return Plan()
    return _ownerless(snapshot)


def _patch(pod: Pod, changes: JSON, reason: str, message: str, *subjects: Sandbox) -> Plan:
    step = Update(target=pod, changes=changes, reason=reason, message=message, minor=True)
    return Plan(subjects=subjects, steps=[step])


def _protect(pod: Pod, sandbox: Sandbox) -> Plan:
    if sandbox.deleting:
        return Plan()
    if pod.pooled:
        if marks.is_marked_for(pod, sandbox):
            return Plan()
        message = f"gets the mark of BatchSandbox {sandbox.name}"
        return _patch(pod, marks.put(pod, sandbox), "MarkMissing", message, sandbox)
    if pod.controller is None:
        message = f"gets BatchSandbox {sandbox.name} as its owner again"
        return _patch(pod, marks.adopted(pod, sandbox), OWNERLESS, message, sandbox)
    if pod.finished or not (lacking := marks.lacking(pod)):
        return Plan()
    message = "gets the annotations that keep its node from being drained"
    return _patch(pod, {"metadata": {"annotations": lacking}}, "MarkMissing", message, sandbox)


def _ownerless(snapshot: Snapshot) -> Plan:
    """A backup restores pods without their owners, and perhaps before their sandboxes."""
    pod, pool = snapshot.pod, snapshot.labelled_pool
    if pod.marked_for or not pod.pooled:
        message = "a sandbox has used it, and no sandbox claims it"
        advice = "restore that sandbox, or delete the pod"
        return Plan(findings=[Finding(pod.ref, State.HELD, OWNERLESS, message, advice=advice)])
    if pool is None or pool.deleting or pool.paused:
        return Plan()
    # It may have been used before its mark landed, so it is never handed out.
    age = snapshot.now - max(views.created(pod), views.created(pool))
    step = Delete(
        target=pod,
        unchanged=True,
        reason=OWNERLESS,
        message=f"has the label of Pool {pool.name} but no owner, and no sandbox claims it",
        advice=f"to keep it, remove its label {views.POOL_NAME}",
    )
    if (left := snapshot.ownerless_timeout - age.total_seconds()) <= 0:
        return Plan(steps=[step])
    waiting = step.finding(State.WAITING, "its sandbox has had time to be restored")
    return Plan(findings=[waiting], recheck=left)
