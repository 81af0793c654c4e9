"""The findings and Events that Pools and sandboxes have in common."""

from reconciler.features.sandboxes.views import Pod
from reconciler.kube import errors
from reconciler.kube.events import Recorder
from reconciler.kube.objects import Object, Ref
from reconciler.loop.applier import Applied
from reconciler.loop.findings import Effect, Finding, State
from reconciler.words import some


def invalid(ref: Ref, message: str, reason: str = "InvalidSpec") -> Finding:
    return Finding(ref, State.INVALID, reason, message, advice="correct it")


def not_ready(pod: Pod, whose: str) -> Finding:
    why = ", ".join(dict.fromkeys(pod.waiting_reasons))
    why = why or ("its containers are not ready" if pod.spec.node_name else "it has no node")
    return Finding(
        pod.ref,
        State.WAITING,
        "PodNotReady",
        f"{whose}: {why}",
        advice="`kubectl describe` it if this lasts",
        since=pod.metadata.creation_timestamp,
    )


def record_creates(events: Recorder, owner: Object, applied: Applied) -> int:
    """One Event for a pass's new pods and one for a refusal. Returns how many it created."""
    made = [
        stored.name
        for step, stored in applied.done.items()
        if step.effect is Effect.CREATE and isinstance(stored, Pod)
    ]
    if made:
        events.normal(owner, "SuccessfulCreate", f"Created {some(made)}")
    for step, error in (applied.failed | applied.tolerated).items():
        creates_pod = (
            step.effect is Effect.CREATE and step.ref and step.ref.resource == Pod.resource
        )
        if creates_pod and isinstance(error, errors.ApiError):
            events.warning(owner, "FailedCreate", error.message)
            break
    return len(made)
