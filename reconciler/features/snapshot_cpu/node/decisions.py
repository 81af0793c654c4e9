"""The plan for one Node: its class label, and the taint that stands in while a change is held."""

import json
from collections.abc import Sequence

import attrs

from reconciler.features.snapshot_cpu.classes import Classes, refusal
from reconciler.features.snapshot_cpu.views import CLASS, TAINT, Node, Pod
from reconciler.kube import events
from reconciler.kube.objects import JSON, Object
from reconciler.kube.taints import has_taint, with_taint, without_taint
from reconciler.kube.views import ConfigMap
from reconciler.loop.findings import Effect, Finding, State
from reconciler.loop.plan import Plan
from reconciler.loop.steps import Update
from reconciler.words import some

CHANGE_HELD = "SnapshotCPUClassChangeHeld"
LABEL_DIFFERS = "LabelDiffers"


@attrs.frozen(kw_only=True)
class Snapshot:
    node: Node
    classes: Classes
    class_map: ConfigMap | None
    """The ConfigMap, if it is what sets this node's class. Pausing it pauses the node."""
    bound: Sequence[Pod]


def decide(snapshot: Snapshot) -> Plan:
    node, wanted = snapshot.node, snapshot.classes.configured(snapshot.node.name)
    subjects: list[Object] = [node, snapshot.class_map] if snapshot.class_map else [node]
    if snapshot.classes.is_invalid(node.name):
        return Plan(subjects=subjects)

    patch: JSON = {}
    words = []
    if wanted is not None and (old := node.labels.get(CLASS)) != (wanted or None):
        change = f"label {CLASS}: {json.dumps(old)} -> {json.dumps(wanted or None)}"
        if holders := [pod for pod in snapshot.bound if refusal(pod, node.name, wanted)]:
            return _hold(node, subjects, change, holders)
        patch["metadata"] = {"labels": {CLASS: wanted or None}}
        words.append(change)
    if has_taint(node.spec.taints, TAINT):
        patch["spec"] = {"taints": without_taint(node.spec.taints, TAINT)}
        words.append(f"taint {TAINT['key']} is removed")
    if not patch:
        return Plan(subjects=subjects)
    reason = LABEL_DIFFERS if "metadata" in patch else "HoldEnded"
    step = Update(target=node, changes=patch, reason=reason, message="; ".join(words))
    return Plan(subjects=subjects, steps=[step])


def _hold(node: Node, subjects: Sequence[Object], change: str, holders: Sequence[Pod]) -> Plan:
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
    taint = Update(
        target=node,
        changes={"spec": {"taints": with_taint(node.spec.taints, TAINT)}},
        reason=CHANGE_HELD,
        message=f"taint {TAINT['key']} is added",
        minor=True,
        event=events.warning(node, CHANGE_HELD, message),
    )
    plan = Plan(subjects=subjects, steps=[] if has_taint(node.spec.taints, TAINT) else [taint])
    return plan if plan.paused else attrs.evolve(plan, findings=[held])
