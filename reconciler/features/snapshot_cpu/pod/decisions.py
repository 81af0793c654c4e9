"""The plan for one classified pod.

A condition and an Event are all that we may use. Deleting the pod destroys its VM, a failed phase
makes the operator delete it, and any label or annotation makes the kubelet retry a pending wake.
"""

from datetime import datetime

import attrs

from reconciler.features.snapshot_cpu.views import COMPATIBLE, MISMATCH, Pod
from reconciler.kube.client import Patch
from reconciler.kube.events import Event
from reconciler.kube.kinds import FINISHED_PHASES
from reconciler.kube.objects import JSON, timestamp
from reconciler.loop.findings import Effect, Finding, State
from reconciler.loop.plan import Plan
from reconciler.loop.steps import Update


@attrs.frozen(kw_only=True)
class Snapshot:
    pod: Pod
    refusal: str | None
    """Why its node's class refuses it."""
    has_nowhere_to_go: bool = False
    """It is not bound, and no node has its class."""
    reassert_in: float | None = None
    """If we have written this refusal before: the seconds until we may write it again."""
    now: datetime


def decide(snapshot: Snapshot) -> Plan:
    pod, stored, message = snapshot.pod, snapshot.pod.condition, snapshot.refusal
    if message is None:
        removal = _write(pod, {"$patch": "delete"}, "Compatible", "removed")
        return Plan(subjects=[pod], steps=[removal] if stored else [], findings=_stranded(snapshot))

    wanted = {"status": "False", "reason": MISMATCH, "message": message}
    reported = stored and (stored.status, stored.reason, stored.message) == (*wanted.values(),)
    refused = Finding(
        pod.ref,
        State.REFUSED,
        MISMATCH,
        message,
        None if reported or pod.paused else Effect.UPDATE,
        advice="give the node that class, or restore the VM on a node that has it",
        since=stored.last_transition_time if stored else None,
    )
    if reported:
        return Plan(subjects=[pod], findings=[refused])
    # The virtual kubelet overwrites the whole status, and would race us for ever.
    if snapshot.reassert_in is not None and snapshot.reassert_in > 0:
        return Plan(subjects=[pod], findings=[refused], recheck=snapshot.reassert_in)
    if not (stored and stored.status == "False"):
        wanted["lastTransitionTime"] = timestamp(snapshot.now)
    event = Event(pod, MISMATCH, message, warning=True, once=True)
    report = attrs.evolve(_write(pod, wanted, MISMATCH, "set to False"), minor=True, event=event)
    return Plan(subjects=[pod], steps=[report], findings=[refused])


def _stranded(snapshot: Snapshot) -> list[Finding]:
    pod = snapshot.pod
    if not snapshot.has_nowhere_to_go or pod.status.phase in FINISHED_PHASES:
        return []
    message = f'it cannot be scheduled, since no node has the class "{pod.cpu_class}"'
    advice = "give a node with that CPU the class, or correct the pod's class"
    since = pod.metadata.creation_timestamp
    return [Finding(pod.ref, State.WARNING, "NoNodeOfClass", message, advice=advice, since=since)]


def _write(pod: Pod, condition: JSON, reason: str, verb: str) -> Update:
    """The server merges the one condition into the list, since we do not keep the others."""
    return Update(
        target=pod,
        changes={"status": {"conditions": [{"type": COMPATIBLE, **condition}]}},
        subresource="status",
        unchanged=False,
        kind=Patch.STRATEGIC,
        reason=reason,
        message=f"condition {COMPATIBLE} is {verb}",
    )
