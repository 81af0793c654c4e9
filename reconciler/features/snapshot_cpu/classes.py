"""Which class a node has, which pods that class refuses, and what follows for the Node."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import attrs

from reconciler.features.snapshot_cpu.views import CLASS, HIBERNATE, MISMATCH, TAINT, Node, Pod
from reconciler.kube.kinds import FINISHED_PHASES
from reconciler.kube.objects import JSON
from reconciler.kube.selectors import is_label_value
from reconciler.kube.taints import with_taint, without_taint

VALID_CLASS = (
    "a class of at most 63 letters, digits, '-', '_' and '.'"
    " that begins and ends with a letter or digit"
)


@attrs.frozen
class Classes:
    """The configured classes, by node name. An empty one means unclassified."""

    by_variable: Mapping[str, str]
    fleet: Mapping[str, str]

    def configured(self, node: str) -> str | None:
        """None if nothing valid names the node."""
        value = self.by_variable.get(node, self.fleet.get(node))
        return value if value is not None and is_label_value(value) else None

    def is_invalid(self, node: str) -> bool:
        return node in self.fleet and self.configured(node) is None

    def of(self, name: str, node: Node | None) -> str:
        """The class that pods are judged by."""
        if (configured := self.configured(name)) is not None:
            return configured
        return node.labels.get(CLASS, "") if node else ""


def refusal(pod: Pod, node: str, node_class: str) -> str | None:
    """Why the pod must not run there, or None. The reconciler and the webhook both ask this."""
    if pod.status.phase in FINISHED_PHASES or pod.cpu_class in ("", node_class):
        return None
    provides = f'provides "{node_class}"' if node_class else "is unclassified"
    return (
        f'pod {pod.key} requires snapshot compatibility class "{pod.cpu_class}"'
        f" but node {node} {provides}"
    )


def is_wake(old: Pod, new: Pod) -> bool:
    return old.annotations.get(HIBERNATE) == "true" != new.annotations.get(HIBERNATE)


def is_reported(pod: Pod, message: str | None) -> bool:
    """Whether our condition says just this, or is absent when there is nothing to say."""
    if (condition := pod.condition) is None or message is None:
        return condition is None and message is None
    return (condition.status, condition.reason, condition.message) == ("False", MISMATCH, message)


class NodeStep(NamedTuple):
    patch: JSON
    """Empty if the Node is as it should be."""
    holders: Sequence[Pod] = ()
    """The pods for whose sake the label stays as it is."""

    @property
    def relabels(self) -> bool:
        return "metadata" in self.patch


def node_step(node: Node, classes: Classes, bound: Iterable[Pod]) -> NodeStep:
    if classes.is_invalid(node.name):
        return NodeStep({})
    patch: JSON = {}
    holders: list[Pod] = []
    wanted = classes.configured(node.name)
    if wanted is not None and node.labels.get(CLASS) != (wanted or None):
        holders = [pod for pod in bound if refusal(pod, node.name, wanted)]
        if not holders:
            patch["metadata"] = {"labels": {CLASS: wanted or None}}
    taints = (with_taint if holders else without_taint)(node.spec.taints, TAINT)
    if taints != node.spec.taints:
        patch["spec"] = {"taints": taints}
    return NodeStep(patch, sorted(holders, key=lambda pod: pod.key))
