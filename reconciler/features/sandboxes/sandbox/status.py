"""A sandbox's status: its counts, its phase and its conditions."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from reconciler.features.sandboxes.tasks.results import TaskState
from reconciler.features.sandboxes.views import ENDPOINTS, Phase, Pod, Sandbox
from reconciler.kube import conditions
from reconciler.kube.conditions import Condition
from reconciler.kube.objects import JSON

POD_FAILED = "PodFailed"
POD_LOST = "PodLost"
PAUSE_FAILED = "PauseFailed"
RESUME_FAILED = "ResumeFailed"
ALLOCATION_PENDING = "PoolAllocationPending"
REF_REJECTED = "PoolRefUpdateRejected"

_STUCK = ("CrashLoopBackOff", "ImagePullBackOff", "ErrImagePull", "CreateContainerConfigError")


def condition(type_: str, reason: str, message: str) -> Condition:
    """A sandbox's conditions are only ever `True`: one that does not hold is left out."""
    return Condition(type_, "True", reason, message)


_OF_PHASE: Mapping[str, Condition] = {
    Phase.PENDING: condition("Progressing", "Creating", "Sandbox is being created"),
    Phase.RUNNING: condition("Ready", "PodsReady", "Sandbox is running"),
    Phase.PAUSING: condition("Progressing", "PauseInProgress", "Pausing sandbox"),
    Phase.PAUSED: condition("Paused", "Paused", "Sandbox is paused"),
    Phase.RESUMING: condition("Progressing", "ResumeInProgress", "Resuming sandbox"),
}
_DERIVED = {ALLOCATION_PENDING, REF_REJECTED, *(each.type for each in _OF_PHASE.values())}
"""Worked out anew each time. The others stay until a transition clears them."""


class Transition(NamedTuple):
    """What the pause handshake does to the status."""

    phase: str | None = None
    acknowledge: bool = True
    add: tuple[Condition, ...] = ()
    clear: tuple[str, ...] = ()


class TaskReport(NamedTuple):
    counters: Mapping[str, int] | None = None
    """None keeps the stored ones."""
    accepted: bool = True
    last_error: str = ""


def failure_reason(pod: Pod, *, started: bool) -> str:
    """Until the sandbox has `started`, a container that cannot start may yet do so."""
    if pod.deleting:
        return ""
    status = pod.status
    crashed = {
        each.name
        for each in (*status.init_container_statuses, *status.container_statuses)
        if each.state.terminated and each.state.terminated.exit_code
    }
    if status.phase == "Failed":
        if any(each.name in crashed for each in status.init_container_statuses):
            return "InitContainerFailed"
        return "ContainerFailed" if crashed else POD_FAILED
    if pod.spec.restart_policy == "Never" and any(
        first.name in crashed for first in pod.spec.containers[:1]
    ):
        return "ContainerFailed"
    return next((reason for reason in pod.waiting_reasons if started and reason in _STUCK), "")


def pod_failure(
    pods: Sequence[Pod], *, started: bool, type_: str = POD_FAILED, during: str = ""
) -> Condition | None:
    failed = {pod.name: why for pod in pods if (why := failure_reason(pod, started=started))}
    if not failed:
        return None
    # A terminal failure goes first, since the stored reason says whether `Failed` is final.
    terminal = [why for why in failed.values() if why not in _STUCK]
    reason = Counter(terminal or failed.values()).most_common(1)[0][0]
    sample = next(name for name, why in failed.items() if why == reason)
    share = f"{len(failed)}/{len(pods)} observed pods failed{during}"
    return condition(type_, reason, f"{share}; primary reason={reason}; sample pod={sample}")


def may_recover(sandbox: Sandbox) -> bool:
    """Whether it is `Failed` only for what the kubelet retries, or a pod that may be replaced."""
    failure = conditions.read(sandbox.conditions, POD_FAILED)
    passing = failure is not None and failure.reason in (*_STUCK, POD_LOST)
    return sandbox.phase == Phase.FAILED and passing


def _has_recovered(pods: Sequence[Pod]) -> bool:
    # Between two crashes a container has no waiting reason, so that alone proves nothing.
    between_crashes = (p.restarts and not (p.ready or p.deleting or p.finished) for p in pods)
    return (
        any(pod.ready for pod in pods)
        and not any(between_crashes)
        and not pod_failure(pods, started=True)
    )


def next_status(
    sandbox: Sandbox,
    pods: Sequence[Pod],
    transition: Transition,
    tasks: TaskReport,
    notes: Sequence[Condition],
    now: datetime,
    no_pod_left: Condition | None = None,
) -> JSON | None:
    """The status to store, if there is one to report. `notes` hold only for as long as given."""
    stored, added = sandbox.status, [*transition.add, *notes]
    if not (stored or pods or added or ENDPOINTS in sandbox.annotations):
        return None
    ready = sum(pod.ready for pod in pods)
    phase = transition.phase or sandbox.phase
    started = phase not in (Phase.NEW, Phase.PENDING)
    clear = transition.clear
    if transition.phase is None and may_recover(sandbox):
        if terminal := pod_failure(pods, started=False):
            added.append(terminal)
        elif _has_recovered(pods):
            phase, clear = Phase.RUNNING, (*clear, POD_FAILED, RESUME_FAILED)
    elif phase not in (Phase.FAILED, Phase.RESUMING) and (
        # The pod of a sandbox that becomes `Paused` is saved, and is being deleted.
        failure := pod_failure(pods, started=started and phase != Phase.PAUSED)
    ):
        phase = Phase.FAILED
        added.append(failure)
    elif phase in (Phase.NEW, Phase.PENDING, Phase.RUNNING) and no_pod_left:
        phase = Phase.FAILED
        added.append(no_pod_left)
    elif phase in (Phase.NEW, Phase.PENDING, Phase.RUNNING):
        phase = Phase.RUNNING if ready and (tasks.accepted or started) else Phase.PENDING
    if phase in _OF_PHASE:
        added.insert(0, _OF_PHASE[phase])

    generation = sandbox.metadata.generation
    status = {
        "replicas": len(pods),
        "allocated": sum(bool(pod.spec.node_name or pod.status.ip) for pod in pods),
        "ready": ready,
        **(tasks.counters or {state.value: stored.get(state, 0) for state in TaskState}),
        "phase": str(phase),
        "conditions": _conditions(sandbox.conditions, added, clear, now),
        "observedGeneration": generation,
    }
    if transition.acknowledge:
        status["pauseObservedGeneration"] = generation
    if tasks.last_error:
        status["taskLastErrorMessage"] = tasks.last_error
    return status


def _conditions(
    stored: Sequence[JSON], added: Sequence[Condition], clear: Sequence[str], now: datetime
) -> list[JSON]:
    dropped = {*_DERIVED, *clear} - {each.type for each in added}
    # Unlike elsewhere in Kubernetes, the time moves with the reason and the message too.
    kept = conditions.without(stored, *dropped)
    return list(conditions.updated(kept, *added, now=now, touch="lastTransitionTime"))
