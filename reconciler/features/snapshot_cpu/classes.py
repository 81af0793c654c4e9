"""Which class a node has, and which pods that class refuses."""

from collections.abc import Iterable, Mapping

import attrs

from reconciler.features.snapshot_cpu.rules import Rules
from reconciler.features.snapshot_cpu.views import HIBERNATE, Node, Pod
from reconciler.kube.kinds import FINISHED_PHASES
from reconciler.kube.selectors import is_label_value


@attrs.frozen
class Classes:
    """The configured classes, from the first source to name a node. Empty means unclassified."""

    by_variable: Mapping[str, str]
    by_config_map: Mapping[str, str]
    rules: Rules = attrs.field(factory=Rules)

    def is_named(self, name: str) -> bool:
        return name in self.by_variable or name in self.by_config_map

    def named(self, name: str) -> str | None:
        """The class of the valid entry for this name, if there is one."""
        value = self.by_variable.get(name, self.by_config_map.get(name))
        return value if value is not None and is_label_value(value) else None

    def configured(self, node: Node) -> str | None:
        """The class that a node is to get. None if nothing valid gives it one."""
        if self.is_named(node.name):
            return self.named(node.name)
        return self.rules.first_match(node.labels)

    def is_invalid(self, node: Node) -> bool:
        """Whether a mistake stands where its class would."""
        could_be_meant = self.is_named(node.name) or bool(self.rules.mistake)
        return could_be_meant and self.configured(node) is None

    def current(self, name: str, node: Node | None) -> str:
        """The class that both gates judge by: the label, or for an absent Node its entry."""
        return node.cpu_class if node else self.named(name) or ""

    def eventual(self, node: Node) -> str:
        """The class that a node has once nothing holds its change."""
        configured = self.configured(node)
        return node.cpu_class if configured is None else configured


def refusal(pod: Pod, node: str, node_class: str) -> str | None:
    """Why the pod must not run there, or None. The reconciler and the webhook both ask this."""
    if pod.status.phase in FINISHED_PHASES or pod.cpu_class in ("", node_class):
        return None
    provides = f'provides "{node_class}"' if node_class else "is unclassified"
    return (
        f'pod {pod.key} requires snapshot compatibility class "{pod.cpu_class}"'
        f" but node {node} {provides}"
    )


def complaint(pod: Pod, node: Node, eventual: str, bound: Iterable[Pod]) -> str | None:
    """What to report on a bound pod: that it holds its node's change, or is on the wrong class.

    A pod of the coming class is on the wrong one only for as long as other pods hold the change.
    """
    message = refusal(pod, node.name, eventual)
    if message or eventual == node.cpu_class:
        return message
    is_held = any(refusal(each, node.name, eventual) for each in bound)
    return refusal(pod, node.name, node.cpu_class) if is_held else None


def is_wake(old: Pod, new: Pod) -> bool:
    return old.annotations.get(HIBERNATE) == "true" != new.annotations.get(HIBERNATE)
