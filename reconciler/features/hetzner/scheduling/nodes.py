"""A node as the scheduler sees it, and the node that would replace one."""

from collections.abc import Collection, Mapping, Sequence

import attrs

from reconciler.features.hetzner.kinds.keys import HOSTNAME
from reconciler.features.hetzner.kinds.views import Node
from reconciler.features.hetzner.scheduling.resources import Quantities, amounts
from reconciler.features.hetzner.scheduling.views import MODERN_TOPOLOGY
from reconciler.kube.objects import JSON

NEW_NODE = "(new node)"
"""The name of an imagined node. It is no valid name or label value, so nothing selects it."""

_ALIASES = MODERN_TOPOLOGY | {
    "beta.kubernetes.io/arch": "kubernetes.io/arch",
    "beta.kubernetes.io/os": "kubernetes.io/os",
    "beta.kubernetes.io/instance-type": "node.kubernetes.io/instance-type",
}


@attrs.frozen
class NodeInfo:
    name: str
    labels: Mapping[str, str]
    """All of them: a pod may select any."""
    taints: Sequence[JSON]
    allocatable: Quantities
    capacity: Quantities = attrs.field(factory=dict)
    """Read only to imagine a smaller replacement."""


def node_info(node: Node) -> NodeInfo:
    status = node.status
    return NodeInfo(node.name, node.labels, node.spec.taints, status.allocatable, status.capacity)


def imagine(
    old: NodeInfo,
    *,
    taints: Sequence[JSON],
    labels: Mapping[str, str] | None = None,
    without: Collection[str] = (),
    old_size: Quantities | None = None,
    new_size: Quantities | None = None,
) -> NodeInfo:
    """The replacement of `old`, once it has started up.

    It has only `taints`, and the old labels less the keys in `without`, plus `labels`. The sizes
    are the nominal capacities of the two server types. Take both from one source: a kubelet
    reports less memory than the price list does. A resource that is not in both stays as it was.
    """
    decided = labels or {}
    # Drivers of local volumes repeat the node's name under keys of their own.
    own_names = (old.name, old.labels.get(HOSTNAME))
    inherited = {
        key: NEW_NODE if value in own_names else decided.get(_ALIASES.get(key, key), value)
        for key, value in old.labels.items()
        if key not in without
    }
    before, after = amounts(old_size or {}), amounts(new_size or {})
    capacity = amounts(old.capacity)
    allocatable = dict(old.allocatable)
    for name, amount in amounts(old.allocatable).items():
        if before.get(name) and name in after:
            share = amount * after[name] // before[name]
            # The kubelet usually reserves a fixed amount, which weighs more on a small node.
            whole = capacity.get(name, amount)
            scaled = max(0, min(share, whole * after[name] // before[name] - (whole - amount)))
            allocatable[name] = f"{scaled}m" if name == "cpu" else scaled
    return NodeInfo(NEW_NODE, {**inherited, **decided}, tuple(taints), allocatable)
