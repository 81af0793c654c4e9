"""The next step of a pause or a resume. Each is derived from what is stored, so any may repeat."""

import enum
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from reconciler.features.sandboxes import checkpoints, merge, saved, templates, unsupported, views
from reconciler.features.sandboxes.allocation import record
from reconciler.features.sandboxes.sandbox import status
from reconciler.features.sandboxes.sandbox.status import PAUSE_FAILED, RESUME_FAILED, Transition
from reconciler.features.sandboxes.settings import REGISTRY, SandboxSettings
from reconciler.features.sandboxes.views import Phase, Pod, Sandbox, SandboxSnapshot, SnapshotPhase
from reconciler.kube import conditions
from reconciler.kube.conditions import Condition
from reconciler.kube.objects import JSON, Key, Object

# `<name>-pause-unpause` is a Job's name, which becomes a label value of at most 63.
_MAX_NAME = 49
BEGIN_DETACH = {"metadata": {"annotations": {views.DETACHING: "true"}}}


class Action(enum.Enum):
    NONE = enum.auto()
    DELETE_SNAPSHOT = enum.auto()
    ADOPT_SNAPSHOT = enum.auto()
    TAKE_SNAPSHOT = enum.auto()
    """Once the task has stopped."""
    DETACH = enum.auto()
    DELETE_PODS = enum.auto()
    RESTORE = enum.auto()
    """Point the template at the snapshot, then run the pod."""


class PauseDecision(NamedTuple):
    action: Action = Action.NONE
    transition: Transition = Transition()


class PauseInputs(NamedTuple):
    pods: Sequence[Pod]
    snapshot: SandboxSnapshot | None
    """Whatever has the name of its pause snapshot."""
    settings: SandboxSettings
    crd_installed: bool = True
    task_accepted: bool = True
    pooled: bool = False
    unsupported: str = ""
    """A field that changes how it is saved or restored, and that we do not implement."""


_UNACKNOWLEDGED = Transition(acknowledge=False)


def snapshot_key(sandbox: Sandbox) -> Key:
    return sandbox.sibling(f"{sandbox.name}-pause")


def request(sandbox: Sandbox) -> bool | None:
    """True to pause and False to resume, until it is acknowledged."""
    acknowledged = sandbox.status.get("pauseObservedGeneration", 0)
    return sandbox.spec.pause if sandbox.metadata.generation > acknowledged else None


def own_snapshot(sandbox: Sandbox, inputs: PauseInputs) -> SandboxSnapshot | None:
    return inputs.snapshot if inputs.snapshot and views.owned_by(inputs.snapshot, sandbox) else None


def refusal(sandbox: Sandbox, inputs: PauseInputs) -> Condition | None:
    replicas, phase = sandbox.spec.replicas, sandbox.phase or Phase.PENDING
    for applies, reason, message in (
        (replicas != 1, "UnsupportedReplicas", f"a pause needs 1 replica, not {replicas}"),
        (inputs.unsupported, unsupported.REASON, inputs.unsupported),
        (not inputs.settings.registry, "RegistryNotConfigured", f"{REGISTRY} is not set"),
        (
            not inputs.crd_installed,
            "SnapshotCRDMissing",
            "the SandboxSnapshot CRD is not installed",
        ),
        (len(sandbox.name) > _MAX_NAME, "NameTooLong", f"the name is over {_MAX_NAME} characters"),
        (phase != Phase.RUNNING, "SandboxNotRunning", "only a running sandbox can be paused"),
    ):
        if applies:
            return status.condition(PAUSE_FAILED, reason, message)
    return (
        _cannot_be_saved(inputs)
        or _name_taken(sandbox, inputs)
        or _foreign_format(inputs.snapshot, PAUSE_FAILED)
    )


def _cannot_be_saved(inputs: PauseInputs) -> Condition | None:
    if (pods := sum(not pod.deleting for pod in inputs.pods)) > 1:
        message = f"a pause saves 1 pod, and the sandbox has {pods}"
        return status.condition(PAUSE_FAILED, "UnsupportedReplicas", message)
    if problem := checkpoints.provider_problem(inputs.pods):
        return status.condition(PAUSE_FAILED, checkpoints.UNSUPPORTED_PROVIDER, problem)
    return None


def _foreign_format(snapshot: SandboxSnapshot | None, type_: str) -> Condition | None:
    if problem := checkpoints.format_problem(snapshot):
        return status.condition(type_, checkpoints.UNSUPPORTED_FORMAT, problem)
    return None


def _name_taken(sandbox: Sandbox, inputs: PauseInputs) -> Condition | None:
    if inputs.snapshot is None or own_snapshot(sandbox, inputs):
        return None
    message = f"{inputs.snapshot.ref} exists and does not belong to this sandbox"
    return status.condition(PAUSE_FAILED, "SnapshotNameTaken", message)


def decide(sandbox: Sandbox, inputs: PauseInputs) -> PauseDecision:
    decision = _next(sandbox, inputs)
    deleted: dict[Action, Sequence[Object | None]] = {
        Action.DELETE_PODS: inputs.pods,
        Action.DELETE_SNAPSHOT: [inputs.snapshot],
    }
    # The phase must not move on without the deletion, though the status is still written.
    paused = any(obj and obj.paused for obj in deleted.get(decision.action, ()))
    return PauseDecision(transition=_UNACKNOWLEDGED) if paused else decision


def _next(sandbox: Sandbox, inputs: PauseInputs) -> PauseDecision:
    phase, asked, snapshot = sandbox.phase, request(sandbox), own_snapshot(sandbox, inputs)
    if phase == Phase.PAUSING:
        return _pausing(sandbox, inputs)
    if phase in (Phase.PAUSED, Phase.RESUMING) and (found := _restored_snapshot(inputs)):
        # Its own controller first gives it its status back.
        action = Action.ADOPT_SNAPSHOT if found.finished else Action.NONE
        return PauseDecision(action, _UNACKNOWLEDGED)
    if phase == Phase.RESUMING:
        return _resuming(sandbox, inputs)
    usable = snapshot is not None and snapshot.status.phase == SnapshotPhase.READY
    foreign = _foreign_format(snapshot, RESUME_FAILED)
    if asked is False:
        if inputs.unsupported:
            foreign = status.condition(RESUME_FAILED, unsupported.REASON, inputs.unsupported)
        if foreign and phase in (Phase.PAUSED, Phase.FAILED):
            return PauseDecision(transition=Transition(add=(foreign,)))
        resume = Transition(Phase.RESUMING, clear=(RESUME_FAILED,))
        if phase == Phase.PAUSED:
            return PauseDecision(transition=resume)
        if phase == Phase.FAILED and usable and not sandbox.spec.pool_ref and sandbox.spec.template:
            return PauseDecision(Action.DELETE_PODS, resume)
    if asked and phase != Phase.PAUSED:
        if refused := refusal(sandbox, inputs):
            return PauseDecision(transition=Transition(add=(refused,)))
        if snapshot:
            return PauseDecision(Action.DELETE_SNAPSHOT, _UNACKNOWLEDGED)
        return PauseDecision(transition=Transition(Phase.PAUSING, clear=(PAUSE_FAILED,)))
    used_up = phase == Phase.RUNNING and usable and not foreign
    return PauseDecision(Action.DELETE_SNAPSHOT if used_up else Action.NONE)


def _restored_snapshot(inputs: PauseInputs) -> SandboxSnapshot | None:
    """The snapshot of its pause, if a restore has left that without its owner."""
    found = inputs.snapshot
    result = found and not (found.controller or found.deleting) and saved.read(found)
    return found if result and result.pause else None


def pod_not_found(message: str = "the sandbox's pod is gone") -> PauseDecision:
    return PauseDecision(
        transition=Transition(
            Phase.FAILED, add=(status.condition(PAUSE_FAILED, "PodNotFound", message),)
        )
    )


def _pausing(sandbox: Sandbox, inputs: PauseInputs) -> PauseDecision:
    snapshot, spec = inputs.snapshot, sandbox.spec
    has_pod = any(not pod.deleting for pod in inputs.pods)
    if taken := _name_taken(sandbox, inputs):
        return PauseDecision(transition=Transition(Phase.RUNNING, add=(taken,)))
    if checkpoints.format_problem(snapshot):
        # OpenSandbox's controller began this pause, and the VM may be frozen: only it can go on.
        return PauseDecision(transition=_UNACKNOWLEDGED)
    if (snapshot is None or snapshot.finished) and (refused := _cannot_be_saved(inputs)):
        return PauseDecision(transition=Transition(Phase.RUNNING, add=(refused,)))
    if snapshot is None or snapshot.deleting or not snapshot.finished:
        if not has_pod and not spec.pool_ref and record.read(sandbox).present:
            return pod_not_found("spec.poolRef was cleared before the snapshot was taken")
        return PauseDecision(Action.NONE if snapshot else Action.TAKE_SNAPSHOT, _UNACKNOWLEDGED)
    if snapshot.status.phase == SnapshotPhase.FAILED:
        failed = conditions.find(snapshot.status.conditions, "Failed") or {}
        message = failed.get("message") or "snapshot failed"
        if not has_pod:
            return pod_not_found(message)
        return PauseDecision(
            transition=Transition(
                Phase.RUNNING, add=(status.condition(PAUSE_FAILED, "SnapshotFailed", message),)
            )
        )
    if spec.pool_ref or inputs.pooled:
        return PauseDecision(Action.DETACH, _UNACKNOWLEDGED)
    if spec.template is None:
        return pod_not_found()
    return PauseDecision(
        Action.DELETE_PODS, Transition(Phase.PAUSED, acknowledge=spec.pause is not False)
    )


def _resuming(sandbox: Sandbox, inputs: PauseInputs) -> PauseDecision:
    snapshot, pods = own_snapshot(sandbox, inputs), inputs.pods
    ready = any(pod.ready for pod in pods)
    done = Transition(Phase.RUNNING, not sandbox.spec.pause, clear=(status.POD_FAILED,))

    def back(reason: str, message: str) -> PauseDecision:
        return PauseDecision(
            transition=Transition(
                Phase.PAUSED, add=(status.condition(RESUME_FAILED, reason, message),)
            )
        )

    if snapshot is None:
        return (
            PauseDecision(transition=done)
            if ready
            else back("SnapshotNotFound", "SandboxSnapshot not found")
        )
    if snapshot.status.phase != SnapshotPhase.READY:
        return back("SnapshotNotReady", f"snapshot not ready: phase={snapshot.status.phase}")
    if (problem := checkpoints.format_problem(snapshot)) and not pods:
        return back(checkpoints.UNSUPPORTED_FORMAT, problem)
    failures = (
        status.pod_failure(pods, started=True),
        status.pod_failure(pods, started=True, type_=RESUME_FAILED, during=" during resume"),
    )
    if any(failures):
        return PauseDecision(transition=Transition(Phase.FAILED, add=tuple(filter(None, failures))))
    if ready and inputs.task_accepted:
        return PauseDecision(transition=done)
    # A pod that OpenSandbox's controller made from another format is only waited for.
    return PauseDecision(Action.NONE if problem else Action.RESTORE, _UNACKNOWLEDGED)


def snapshot_body(sandbox: Sandbox) -> JSON:
    metadata = {
        "name": snapshot_key(sandbox).name,
        "namespace": sandbox.namespace,
        "ownerReferences": [sandbox.as_owner(controller=True)],
    }
    return {"metadata": metadata, "spec": {"sandboxName": sandbox.name}}


def detach(sandbox: Sandbox, pod: JSON | None) -> JSON:
    """The patch that leaves the Pool. With no `pod`, the template stays as it is."""
    if pod is None:
        return {"spec": {"poolRef": None}}
    template = merge.replacing(sandbox.spec.template, templates.from_pod(pod))
    return {"spec": {"poolRef": None, "template": template}, **BEGIN_DETACH}


def restore(sandbox: Sandbox, snapshot: SandboxSnapshot, pull_secret: str | None) -> JSON:
    """The spec patch after which the pod starts from the snapshot; empty once it is made.

    Only for a sandbox whose template and patches are valid.
    """
    spec = sandbox.spec
    images = {each.container_name: each.image_uri for each in snapshot.status.containers}
    # A deep copy, and much faster than `copy.deepcopy`.
    template, head = msgspec.to_builtins([spec.template, (spec.shard_patches or [])[:1]])
    patches = spec.shard_patches and head + spec.shard_patches[1:]
    for container in template["spec"]["containers"]:
        if container["name"] in images:
            container["image"] = images[container["name"]]
    first = (patches or [None])[0] or {}
    for container in (first.get("spec") or {}).get("containers") or ():
        if "image" in container and container.get("name") in images:
            container["image"] = images[container["name"]]
    secrets = template["spec"].get("imagePullSecrets") or []
    if pull_secret and all(secret.get("name") != pull_secret for secret in secrets):
        template["spec"]["imagePullSecrets"] = [*secrets, {"name": pull_secret}]
    changes = {
        "template": (spec.template, template),
        "shardPatches": (spec.shard_patches, patches),
        "poolRef": (spec.pool_ref or None, None),
    }
    return {field: new for field, (old, new) in changes.items() if old != new}
