"""Which nodes a pod may run on, room aside: selectors, affinity, taints and volumes."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, partial, reduce
from operator import and_, or_
from typing import NamedTuple

from reconciler.features.hetzner.scheduling.nodes import NodeInfo
from reconciler.features.hetzner.scheduling.views import (
    MODERN_TOPOLOGY,
    TOPOLOGY,
    DaemonSet,
    PodSpec,
    Term,
    Volume,
)
from reconciler.kube.selectors import Requirement, Selector
from reconciler.kube.taints import Toleration

NodeSet = int
"""Bit `n` stands for node `n` of an index, so that one operation tests a whole fleet."""

TOLERATES_ALL = (Toleration(operator="Exists"),)
_NAME = "metadata.name"
_WORTH_KEEPING = 8
"""The set of a label that fewer nodes have, such as a hostname, is quickly built again."""
_WITHOUT_TOPOLOGY = Term(tuple(Requirement(key, "DoesNotExist") for key in TOPOLOGY))
_HOST_NETWORK = Toleration("node.kubernetes.io/network-unavailable", "Exists", effect="NoSchedule")
_DAEMON_TOLERATIONS = tuple(
    Toleration(f"node.kubernetes.io/{name}", "Exists", effect=effect)
    for effect, names in (
        ("NoExecute", ("not-ready", "unreachable")),
        ("NoSchedule", ("disk-pressure", "memory-pressure", "pid-pressure", "unschedulable")),
    )
    for name in names
)


class Constraint(NamedTuple):
    """A node must match one of the terms."""

    source: str
    terms: tuple[Term, ...]

    def __str__(self) -> str:
        terms = ((*term.match_expressions, *term.match_fields) for term in self.terms)
        return f"{self.source} ({' or '.join(','.join(map(str, term)) for term in terms)})"


def of_spec(spec: PodSpec) -> Iterator[Constraint]:
    for key, value in spec.node_selector.items():
        yield Constraint("its nodeSelector", (Term((Requirement(key, "In", (value,)),)),))
    if required := spec.affinity.node_affinity.required:
        yield Constraint("its node affinity", required.node_selector_terms)


def of_spread_keys(spec: PodSpec) -> Iterator[Constraint]:
    for spread in spec.peer_rules.spreads:
        yield Constraint("its topology spread", (Term((Requirement(spread.peers.key, "Exists"),)),))


def of_topology_keys(spec: PodSpec) -> Iterator[Constraint]:
    """A node must have the labels by which the pod spreads or seeks others."""
    yield from of_spread_keys(spec)
    for term in spec.peer_rules.affinity:
        yield Constraint("its pod affinity", (Term((Requirement(term.key, "Exists"),)),))


def of_node_name(name: str) -> Constraint:
    return Constraint("its nodeName", (Term(match_fields=(Requirement(_NAME, "In", (name,)),)),))


def of_volume(volume: Volume, mounted_on: NodeInfo) -> Iterator[Constraint]:
    if required := volume.spec.node_affinity.required:
        yield Constraint(f"the node affinity of {volume.ref}", required.node_selector_terms)
    for key in TOPOLOGY:
        zones = tuple(volume.labels.get(key, "").split("__"))
        if all(zones):
            # Newer schedulers accept a node's modern label for a volume's beta label, and 1.22
            # does not. A pod that runs on a node without the beta label shows that this one does.
            label = key if key in mounted_on.labels else MODERN_TOPOLOGY.get(key, key)
            terms = Term((Requirement(label, "In", zones),)), _WITHOUT_TOPOLOGY
            yield Constraint(f"the label {key} of {volume.ref}", terms)


class NodeIndex:
    """Nodes by label, name and taint.

    A set takes a bit for every node of the fleet, so those of names and labels are built on demand.
    """

    def __init__(self, nodes: Sequence[NodeInfo]) -> None:
        self.all: NodeSet = (1 << len(nodes)) - 1
        self._nodes = nodes
        self._names = {node.name: number for number, node in enumerate(nodes)}
        self._labels: dict[str, dict[str, list[int]]] = {}
        self._domains: dict[tuple[str, str], NodeSet] = {}
        self._taints: dict[tuple[str, str, str], NodeSet] = defaultdict(int)
        self._repelling: dict[tuple[Toleration, ...], dict[str, NodeSet]] = {}
        self._matching: dict[tuple[Term, ...], NodeSet] = {}
        for number, node in enumerate(nodes):
            for taint in node.taints:
                if (effect := taint.get("effect")) in ("NoSchedule", "NoExecute"):
                    self._taints[taint["key"], taint.get("value", ""), effect] |= 1 << number

    def named(self, name: str) -> NodeSet:
        return 1 << self._names[name] if name in self._names else 0

    def labelled(self, key: str, value: str) -> NodeSet:
        numbers = self._by_value(key).get(value, ())
        if len(numbers) < _WORTH_KEEPING:
            return sum(1 << number for number in numbers)
        if (key, value) not in self._domains:
            self._domains[key, value] = sum(1 << number for number in numbers)
        return self._domains[key, value]

    def _by_value(self, key: str) -> Mapping[str, Sequence[int]]:
        if key not in self._labels:
            found = self._labels[key] = {}
            for number, node in enumerate(self._nodes):
                if key in node.labels:
                    found.setdefault(node.labels[key], []).append(number)
        return self._labels[key]

    def allowed(
        self, constraints: Iterable[Constraint], tolerations: tuple[Toleration, ...]
    ) -> NodeSet:
        repelled = reduce(or_, self.untolerated(tolerations).values(), 0)
        return reduce(and_, map(self.matching, constraints), self.all & ~repelled)

    def untolerated(self, tolerations: tuple[Toleration, ...]) -> Mapping[str, NodeSet]:
        """The taints that repel such a pod, as kubectl writes them, and the nodes with each."""
        if tolerations not in self._repelling:
            found = self._repelling[tolerations] = {}
            for (key, value, effect), nodes in self._taints.items():
                taint = {"key": key, "value": value, "effect": effect}
                if not any(each.tolerates(taint) for each in tolerations):
                    found[f"{key}={value}:{effect}" if value else f"{key}:{effect}"] = nodes
        return self._repelling[tolerations]

    def matching(self, constraint: Constraint) -> NodeSet:
        if constraint.terms not in self._matching:
            self._matching[constraint.terms] = self.match(constraint.terms)
        return self._matching[constraint.terms]

    def match(self, terms: Iterable[Term]) -> NodeSet:
        """As `matching`, for terms that are asked about only once."""
        found = 0
        for term in filter(_is_valid, terms):
            nodes = self.all
            for each in term.match_expressions:
                nodes &= _meeting(each, self._by_value(each.key), partial(self.labelled, each.key))
            for each in term.match_fields:
                nodes &= _meeting(each, self._names, self.named)
            found |= nodes
        return found


def _meeting(
    requirement: Requirement, values: Iterable[str], nodes_with: Callable[[str], NodeSet]
) -> NodeSet:
    """`values` are all that the nodes have."""
    if requirement.operator in ("In", "NotIn"):
        values = requirement.values
    elif requirement.operator in ("Gt", "Lt"):
        values = [each for each in values if requirement.matches({requirement.key: each})]
    nodes = reduce(or_, map(nodes_with, values), 0)
    return ~nodes if requirement.operator in ("NotIn", "DoesNotExist") else nodes


@lru_cache(maxsize=4096)
def _is_valid(term: Term) -> bool:
    """An empty term matches no node. Nor does one that the scheduler cannot parse."""
    try:
        Selector(term.match_expressions)
    except ValueError:
        return False
    return bool(term.match_expressions or term.match_fields)


def daemon_sets_on(node: NodeInfo, daemon_sets: Iterable[DaemonSet]) -> list[DaemonSet]:
    """Those for which the DaemonSet controller would create a pod on this node."""
    index = NodeIndex([node])

    def belongs(spec: PodSpec) -> bool:
        tolerations = spec.tolerations + _DAEMON_TOLERATIONS + (_HOST_NETWORK,) * spec.host_network
        return spec.node_name in ("", node.name) and bool(index.allowed(of_spec(spec), tolerations))

    return [each for each in daemon_sets if not each.deleting and belongs(each.spec.template.spec)]
