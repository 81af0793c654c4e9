"""Which class a node has, and which pods that class refuses."""

from collections.abc import Mapping

import attrs

from reconciler.features.snapshot_cpu.views import CLASS, HIBERNATE, Node, Pod
from reconciler.kube.kinds import FINISHED_PHASES
from reconciler.kube.selectors import is_label_value

VALID_CLASS = (
    "a class of at most 63 letters, digits, '-', '_' and '.'"
    " that begins and ends with a letter or digit"
)


@attrs.frozen
class Classes:
    """The configured classes, by node name. An empty one means unclassified."""

    by_variable: Mapping[str, str]
    by_config_map: Mapping[str, str]

    def configured(self, node: str) -> str | None:
        """None if nothing valid names the node."""
        value = self.by_variable.get(node, self.by_config_map.get(node))
        return value if value is not None and is_label_value(value) else None

    def is_invalid(self, node: str) -> bool:
        return node in self.by_config_map and self.configured(node) is None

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
