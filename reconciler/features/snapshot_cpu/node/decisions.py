"""The decisions for Nodes and Pods, put into words."""

import json
from collections.abc import Iterator

from reconciler.features.snapshot_cpu import decisions
from reconciler.features.snapshot_cpu.decisions import Classes, NodeStep
from reconciler.features.snapshot_cpu.fleet import Fleet
from reconciler.features.snapshot_cpu.views import CLASS, COMPATIBLE, MISMATCH, TAINT, Node, Pod
from reconciler.kube.kinds import NODES
from reconciler.kube.objects import Key, Ref
from reconciler.kube.views import ConfigMap
from reconciler.loop.findings import Effect, Finding, State, paused
from reconciler.words import some

INVALID_CLASS = "InvalidSnapshotCPUClass"
CHANGE_HELD = "SnapshotCPUClassChangeHeld"


def invalid_entry(class_map: ConfigMap, node: str) -> str:
    value = json.dumps(class_map.data[node][:80])
    return f"{node}: {value} changes nothing on that node; expected {decisions.VALID_CLASS}"


def node_change(node: Node, classes: Classes, step: NodeStep) -> str:
    old, new = node.labels.get(CLASS), classes.configured(node.name) or None
    label = f"label {CLASS}: {json.dumps(old)} -> {json.dumps(new)}"
    if step.holders:
        pods = some(str(pod.key) for pod in step.holders)
        return f"{label} waits, with the node tainted {TAINT['key']}, for {pods}"
    changes = [label] if step.relabels else []
    if "spec" in step.patch:
        changes.append(f"taint {TAINT['key']} is removed")
    return "; ".join(changes)


async def findings(fleet: Fleet) -> list[Finding]:
    found = list(_entries(fleet))
    async for node in fleet.nodes.unhurried():
        found += _node(fleet, node)
    async for pod in fleet.pods.unhurried():
        found += _pod(pod, fleet.refusal(pod))
    return found


def _entries(fleet: Fleet) -> Iterator[Finding]:
    classes, class_map = fleet.classes, fleet.class_map
    if class_map and class_map.paused:
        yield paused(class_map)
    for name in {**classes.by_variable, **classes.fleet}:
        if class_map and classes.is_invalid(name):
            message = invalid_entry(class_map, name)
            advice = "correct the entry"
            yield Finding(class_map.ref, State.INVALID, INVALID_CLASS, message, advice=advice)
        elif (key := Key("", name)) not in fleet.nodes and (wanted := classes.configured(name)):
            yield Finding(
                Ref(NODES, key),
                State.WAITING,
                "NodeAbsent",
                f'no such Node; it gets the class "{wanted}" when it registers',
                advice="if the name is wrong or the node is gone for good, drop it",
            )


def _node(fleet: Fleet, node: Node) -> Iterator[Finding]:
    if fleet.paused_by(node):
        yield from [paused(node)] if node.paused else []
        return
    step = fleet.step(node)
    if step.holders:
        marked = (pod.condition.last_transition_time for pod in step.holders if pod.condition)
        yield Finding(
            node.ref,
            State.HELD,
            CHANGE_HELD,
            node_change(node, fleet.classes, step),
            Effect.UPDATE,
            advice="put the class back, or move those VMs off the node; we never delete them",
            since=min(filter(None, marked), default=None),
        )
    elif step.patch:
        reason = "LabelDiffers" if step.relabels else "HoldEnded"
        message = node_change(node, fleet.classes, step)
        yield Finding(node.ref, State.PENDING, reason, message, Effect.UPDATE)


def _pod(pod: Pod, refusal: str | None) -> Iterator[Finding]:
    effect = None if pod.paused or decisions.is_reported(pod, refusal) else Effect.UPDATE
    if pod.paused:
        yield paused(pod)
    if refusal:
        yield Finding(
            pod.ref,
            State.REFUSED,
            MISMATCH,
            refusal,
            effect,
            advice="give the node that class, or restore the VM on a node that has it",
            since=pod.condition.last_transition_time if pod.condition else None,
        )
    elif effect:
        message = f"condition {COMPATIBLE} is removed"
        yield Finding(pod.ref, State.PENDING, "Compatible", message, effect)
