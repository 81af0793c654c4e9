"""What we read of Nodes, Pods and the class ConfigMap, and the keys that they carry."""

from datetime import datetime

import msgspec
from msgspec.structs import replace

from reconciler.kube.kinds import NODES, PODS
from reconciler.kube.objects import PREFIX, Object, Resource, View, interned, trimmed, with_metadata
from reconciler.kube.taints import Taints
from reconciler.kube.views import ConfigMap

CLASS = "cocoonstack.io/snapshot-cpu-class"
HIBERNATE = "vm.cocoonstack.io/hibernate"
TAINT = {"key": PREFIX + "snapshot-cpu-mismatch", "effect": "NoSchedule"}
COMPATIBLE = "SnapshotCPUCompatible"
MISMATCH = "SnapshotCPUClassMismatch"
VALID_CLASS = (
    "a class of at most 63 letters, digits, '-', '_' and '.'"
    " that begins and ends with a letter or digit"
)


class NodeSpec(View, frozen=True):
    taints: Taints = ()


class Node(Object, frozen=True):
    resource = NODES
    spec: NodeSpec = NodeSpec()

    @property
    def cpu_class(self) -> str:
        """The class that it has now."""
        return self.labels.get(CLASS, "")


class Params(Object, frozen=True):
    """The admission policy's parameter. See `params/`."""

    resource = Resource("v1", "ServiceAccount", "serviceaccounts")


class NodeSelector(View, frozen=True):
    cpu_class: str = msgspec.field(default="", name=CLASS)


class PodSpec(View, frozen=True):
    node_name: str = ""
    node_selector: NodeSelector = NodeSelector()


class PodCondition(View, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None


class PodStatus(View, frozen=True):
    phase: str = ""
    conditions: tuple[PodCondition, ...] = ()


class Pod(Object, frozen=True):
    resource = PODS
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

    @property
    def cpu_class(self) -> str:
        return self.spec.node_selector.cpu_class

    @property
    def condition(self) -> PodCondition | None:
        """Ours."""
        return next((each for each in self.status.conditions if each.type == COMPATIBLE), None)


def trim_config_map(config_map: ConfigMap) -> ConfigMap:
    return trimmed(config_map, finalizers=(), owner_references=())


def trim_node(node: Node) -> Node:
    """Keep every label, since a rule may select on any."""
    labels = interned(node.labels)
    return with_metadata(trimmed(node), labels=labels, finalizers=(), owner_references=())


def trim_pod(pod: Pod) -> Pod:
    ours = (pod.condition,) if pod.condition else ()
    pod = trimmed(pod, finalizers=(), owner_references=())
    return replace(pod, status=PodStatus(pod.status.phase, ours))
