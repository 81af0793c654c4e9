"""How many of certain pods each zone or node has, kept up to date as moves are imagined."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import attrs

from reconciler.features.hetzner.scheduling.constraints import NodeIndex, NodeSet
from reconciler.features.hetzner.scheduling.nodes import NodeInfo
from reconciler.features.hetzner.scheduling.peers import Peers
from reconciler.features.hetzner.scheduling.views import Pod

EVERYWHERE: NodeSet = -1


@attrs.define(eq=False)
class Tally:
    selects: Callable[[Pod], bool]
    key: str
    within: NodeSet
    """The nodes whose pods count. Those on an imagined node always do."""
    counts: dict[str, int] = attrs.field(factory=dict)
    """By the value of the key, without zeros."""
    occupied: NodeSet = 0
    """The real nodes of the domains in `counts`."""


@attrs.define
class _Alike:
    """Pods that no selector can tell apart."""

    pod: Pod
    tallies: list[Tally]
    on: list[str] = attrs.field(factory=list)
    """The node of each, before any move."""
    moved: Counter[str] = attrs.field(factory=Counter)


class Census:
    """A tally is made when it is first asked for. Terminating pods are not counted."""

    def __init__(
        self,
        nodes: Sequence[NodeInfo],
        index: NodeIndex,
        pods_by_node: Iterable[tuple[str, Iterable[Pod]]],
    ) -> None:
        self.labels: dict[str, Mapping[str, str]] = {node.name: node.labels for node in nodes}
        """By node name. An imagined node is added here before pods are put on it."""
        self._index = index
        self._groups: defaultdict[str, dict[tuple[int, int], _Alike]] = defaultdict(dict)
        self._tallies: dict[Hashable, Tally] = {}
        self._shunning: defaultdict[str, set[Peers]] = defaultdict(set)
        """The anti-affinity terms in use, by the namespace that they select; empty for all."""
        self._shunned_by: dict[int, list[Tally]] = {}
        self._journal: list[tuple[Pod, str, int]] = []
        for node, pods in pods_by_node:
            for pod in pods:
                if not pod.deleting:
                    self._group(pod).on.append(node)

    def of(self, key: str, selectors: tuple[Peers, ...], within: NodeSet = EVERYWHERE) -> Tally:
        """The pods that all the selectors select."""

        def selects(pod: Pod) -> bool:
            return all(each.selects(pod.namespace, pod.labels) for each in selectors)

        return self._tally((key, selectors, within), selectors[0].namespaces, selects, key, within)

    def shunning(self, pod: Pod) -> list[Tally]:
        """The pods whose anti-affinity selects this one, term by term."""

        def holders(term: Peers) -> Tally:
            def selects(other: Pod) -> bool:
                return term in other.spec.peer_rules.anti_affinity

            return self._tally(term, (), selects, term.key, EVERYWHERE)

        if (group := id(self._group(pod))) not in self._shunned_by:
            terms = self._shunning[pod.namespace] | self._shunning[""]
            selecting = (term for term in terms if term.selects(pod.namespace, pod.labels))
            self._shunned_by[group] = list(map(holders, selecting))
        return self._shunned_by[group]

    def add(self, pod: Pod, node: str, number: int = 1) -> None:
        self._journal.append((pod, node, number))
        group = self._group(pod)
        group.moved[node] += number
        for tally in group.tallies:
            self._count(tally, node, number)

    @contextmanager
    def trial(self) -> Iterator[None]:
        """Takes back, at its end, whatever was added meanwhile."""
        self._journal = []
        yield
        journal, self._journal = self._journal, []
        for pod, node, number in reversed(journal):
            self.add(pod, node, -number)

    def _group(self, pod: Pod) -> _Alike:
        # Trimming makes equal pods share these two objects.
        groups, likeness = self._groups[pod.namespace], (id(pod.labels), id(pod.spec.peer_rules))
        if likeness not in groups:
            groups[likeness] = _Alike(pod, [t for t in self._tallies.values() if t.selects(pod)])
            for term in pod.spec.peer_rules.anti_affinity:
                for namespace in term.namespaces or ("",):
                    self._shunning[namespace].add(term)
        return groups[likeness]

    def _tally(
        self,
        name: Hashable,
        namespaces: Sequence[str],
        selects: Callable[[Pod], bool],
        key: str,
        within: NodeSet,
    ) -> Tally:
        if name not in self._tallies:
            tally = self._tallies[name] = Tally(selects, key, within)
            for namespace in set(namespaces or self._groups):
                for group in self._groups[namespace].values():
                    if selects(group.pod):
                        group.tallies.append(tally)
                        for node, number in (*Counter(group.on).items(), *group.moved.items()):
                            self._count(tally, node, number)
        return self._tallies[name]

    def _count(self, tally: Tally, node: str, number: int) -> None:
        value, bit = self.labels.get(node, {}).get(tally.key), self._index.named(node)
        if value is None or bit & ~tally.within:
            return
        domain = self._index.labelled(tally.key, value)
        if count := tally.counts.pop(value, 0) + number:
            tally.counts[value] = count
            tally.occupied |= domain
        else:
            tally.occupied &= ~domain
