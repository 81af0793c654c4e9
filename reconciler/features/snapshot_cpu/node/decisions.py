"""The plan for one Node: its class label, and the taint that closes it during a change."""

import json
from collections.abc import Sequence
from datetime import datetime

import attrs

from reconciler.features.snapshot_cpu.classes import Classes, refusal
from reconciler.features.snapshot_cpu.views import CLASS, TAINT, Node, Pod
from reconciler.kube import events
from reconciler.kube.objects import JSON, Object, timestamp
from reconciler.kube.taints import has_taint, with_taint, without_taint
from reconciler.kube.views import ConfigMap
from reconciler.loop.findings import Effect, Finding, State
from reconciler.loop.plan import Plan
from reconciler.loop.steps import Update
from reconciler.words import some

CHANGE_HELD = "SnapshotCPUClassChangeHeld"
LABEL_DIFFERS = "LabelDiffers"

# The scheduler may have chosen the node just before the taint, and its binding is still to come.
# A taint's time is cut to whole seconds, so this leaves it two or three.
_BINDING_SECONDS = 3


@attrs.frozen(kw_only=True)
class Snapshot:
    node: Node
    classes: Classes
    source: ConfigMap | None
    """The ConfigMap that sets this node's class. Pausing it pauses the node."""
    bound: Sequence[Pod]
    now: datetime


def decide(snapshot: Snapshot) -> Plan:
    node, wanted = snapshot.node, snapshot.classes.configured(snapshot.node)
    subjects: list[Object] = [node, snapshot.source] if snapshot.source else [node]
    if snapshot.classes.is_invalid(node):
        return Plan(subjects=subjects)
    if wanted is None or (old := node.labels.get(CLASS)) == (wanted or None):
        return Plan(subjects=subjects, steps=_open(node, "HoldEnded", {}, []))

    change = f"label {CLASS}: {json.dumps(old)} -> {json.dumps(wanted or None)}"
    if holders := [pod for pod in snapshot.bound if refusal(pod, node.name, wanted)]:
        return _hold(snapshot, subjects, change, holders)
    if old and not has_taint(node.spec.taints, TAINT):
        message = f"{change}, after a moment with the taint {TAINT['key']}"
        return Plan(subjects=subjects, steps=[_close(snapshot, LABEL_DIFFERS, message)])
    if old and (left := _seconds_for_bindings(snapshot)) > 0:
        message = f"{change}, once the scheduler has seen the taint"
        waiting = Finding(node.ref, State.WAITING, LABEL_DIFFERS, message, Effect.UPDATE)
        return Plan(subjects=subjects, findings=[waiting], recheck=left)
    (step,) = _open(
        node, LABEL_DIFFERS, {"metadata": {"labels": {CLASS: wanted or None}}}, [change]
    )
    said = events.Event(node, "SnapshotCPUClassChanged", change) if old else None
    return Plan(subjects=subjects, steps=[attrs.evolve(step, event=said)])


def replaces_class(snapshot: Snapshot, plan: Plan) -> bool:
    """Whether the plan takes away the class that the node has."""
    patches = (step.content() or {} for step in plan.steps)
    return bool(snapshot.node.cpu_class) and any("metadata" in patch for patch in patches)


def _open(node: Node, reason: str, patch: JSON, words: list[str]) -> list[Update]:
    """This patch and the removal of our taint, as one write if there is anything to write."""
    if has_taint(node.spec.taints, TAINT):
        patch = {**patch, "spec": {"taints": without_taint(node.spec.taints, TAINT)}}
        words = [*words, f"taint {TAINT['key']} is removed"]
    step = Update(target=node, changes=patch, reason=reason, message="; ".join(words))
    return [step] if patch else []


def _close(snapshot: Snapshot, reason: str, message: str) -> Update:
    node, taint = snapshot.node, {**TAINT, "timeAdded": timestamp(snapshot.now)}
    changes = {"spec": {"taints": with_taint(node.spec.taints, taint)}}
    return Update(target=node, changes=changes, reason=reason, message=message)


def _seconds_for_bindings(snapshot: Snapshot) -> float:
    """How much longer our taint must stand. One with no time is from 0.2.0, and so is old."""
    ours = next(each for each in snapshot.node.spec.taints if has_taint([each], TAINT))
    if not (added := ours.get("timeAdded")):
        return 0
    age = (snapshot.now - datetime.fromisoformat(added)).total_seconds()
    # A time far ahead is from a wrong clock, and must not keep the node closed.
    return _BINDING_SECONDS - age if age > -_BINDING_SECONDS else 0


def _hold(
    snapshot: Snapshot, subjects: Sequence[Object], change: str, holders: Sequence[Pod]
) -> Plan:
    node = snapshot.node
    pods = some(sorted(str(pod.key) for pod in holders))
    message = f"{change} waits, with the node tainted {TAINT['key']}, for {pods}"
    marked = (pod.condition.last_transition_time for pod in holders if pod.condition)
    held = Finding(
        node.ref,
        State.HELD,
        CHANGE_HELD,
        message,
        Effect.UPDATE,
        advice="put the class back, or move those VMs off the node; we never delete them",
        since=min(filter(None, marked), default=None),
    )
    taint = attrs.evolve(
        _close(snapshot, CHANGE_HELD, f"taint {TAINT['key']} is added"),
        minor=True,
        event=events.warning(node, CHANGE_HELD, message),
    )
    plan = Plan(subjects=subjects, steps=[] if has_taint(node.spec.taints, TAINT) else [taint])
    return plan if plan.paused else attrs.evolve(plan, findings=[held])
