"""Whether a pod's affinity, anti-affinity and spread leave it a node, wherever the others land.

The scheduler tries a Pending pod again after each change, so only the end state counts. As in
`contention`, each rule asks whether the other moving pods could close every domain that is open to
the pod, and errs towards yes.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from itertools import islice
from operator import and_, itemgetter, or_

import attrs

from reconciler.features.hetzner.kinds.keys import DISRUPTED
from reconciler.features.hetzner.scheduling import constraints
from reconciler.features.hetzner.scheduling.census import EVERYWHERE, Census, Tally
from reconciler.features.hetzner.scheduling.constraints import NodeIndex, NodeSet
from reconciler.features.hetzner.scheduling.nodes import NodeInfo
from reconciler.features.hetzner.scheduling.peers import Spread
from reconciler.features.hetzner.scheduling.views import Pod

# To try every node of a tight cluster for every pod would be quadratic, so the pod is then held.
_SPARE_DOMAINS = 16

IsSafe = Callable[[NodeSet], bool]
"""Whether the pod is sure to get one of these nodes."""


@attrs.frozen(kw_only=True)
class Topology:
    """The domains during one check. The moving pods have been taken out of the census."""

    census: Census
    nodes: Sequence[NodeInfo]
    index: NodeIndex
    draining: NodeSet
    new: NodeInfo | None
    """The imagined node, if there is one. It is the bit after the last of the index."""
    moving: Sequence[Pod]

    def shunned(self, pod: Pod) -> NodeSet:
        """The nodes that anti-affinity closes, its own or another pod's."""
        own = (self.census.of(term.key, (term,)) for term in pod.spec.peer_rules.anti_affinity)
        return reduce(or_, map(self._occupied, (*own, *self.census.shunning(pod))), 0)

    def anchored(self, pod: Pod) -> NodeSet:
        """The nodes that its affinity allows as things are."""
        terms = pod.spec.peer_rules.affinity
        tallies = [self.census.of(term.key, terms) for term in terms]
        if not terms or (tallies[0].selects(pod) and not any(each.counts for each in tallies)):
            return EVERYWHERE  # The first of pods that seek each other may go anywhere.
        return reduce(and_, map(self._occupied, tallies))

    def anchors(self, pod: Pod) -> list[Pod]:
        """The other moving pods that its affinity seeks."""
        terms = pod.spec.peer_rules.affinity
        return self._others(pod, self.census.of(terms[0].key, terms).selects) if terms else []

    def follows(self, pod: Pod, landing: NodeSet, is_safe: IsSafe) -> bool:
        """Whether it can join an anchor, on whichever of these nodes that lands."""
        keys = [term.key for term in pod.spec.peer_rules.affinity]
        while landing:
            node = landing & -landing
            near = reduce(and_, (self._domain(key, node) for key in keys))
            if not is_safe(near):
                return False
            landing &= ~near
        return True

    def open_now(self, pod: Pod) -> NodeSet:
        """The nodes that the scheduler would allow it as things are."""
        nodes = self.anchored(pod) & ~self.shunned(pod)
        for spread in pod.spec.peer_rules.spreads:
            tally, eligible = self._spread_over(pod, spread)
            full = self._lowest(spread, tally, eligible) + _slack(pod, spread, tally)
            nodes &= self._below(tally, full)
        return nodes

    def rules(self, pod: Pod, has_room: IsSafe) -> list[tuple[IsSafe, str]]:
        """Ever stricter tests, each with what it adds. The last one decides."""
        found = [(has_room, "")]
        for key, rivals in self._repelling(pod).items():
            test = partial(self._keeps_apart, key, rivals, found[-1][0])
            found.append((test, f"pod anti-affinity by {key} may leave it no node"))
        for spread in pod.spec.peer_rules.spreads:
            why = f"its topology spread ({spread.peers}) may leave it no node"
            if not spread.honors_taints:
                why += "; a draining node counts as a domain unless nodeTaintsPolicy is Honor"
            found.append((partial(self._spreads, pod, spread, found[-1][0]), why))
        return found

    def _repelling(self, pod: Pod) -> Counter[str]:
        """By topology key, how many moving pods it may not share a domain with."""
        found: Counter[str] = Counter()
        for other in self.moving:
            if other is not pod and (
                pod.spec.peer_rules.anti_affinity or other.spec.peer_rules.anti_affinity
            ):
                found.update(_keys_against(pod, other) | _keys_against(other, pod))
        return found

    def _keeps_apart(self, key: str, rivals: int, is_safe: IsSafe, nodes: NodeSet) -> bool:
        """Each rival closes one domain."""
        safe = (domain for domain in self._domains(key, nodes) if is_safe(domain))
        return len(list(islice(safe, rivals + 1))) > rivals

    def _spreads(self, pod: Pod, spread: Spread, is_safe: IsSafe, nodes: NodeSet) -> bool:
        """The emptiest domain that the pod cannot use caps the others. They must hold the rest."""
        tally, eligible = self._spread_over(pod, spread)
        rivals, slack = len(self._others(pod, tally.selects)), _slack(pod, spread, tally)
        # The rivals cannot fill any of these, so room in all of them together will do.
        low = self._below(tally, self._lowest(spread, tally, eligible) + slack - rivals)
        if is_safe(nodes & low):
            return True
        usable: list[int] = []

        def holds_all(floor: int) -> bool:
            return sum(max(0, floor + slack - count) for count in usable) > rivals

        floor, unvisited = 0, nodes
        if not self._has_too_few_domains(spread, eligible):
            for floor, domain in self._ascending(tally, eligible):
                unvisited &= ~domain
                if holds_all(floor) or not is_safe(domain & nodes):
                    break
                usable.append(floor)
            else:
                return bool(usable)
        for count, domain in islice(self._ascending(tally, unvisited), rivals + _SPARE_DOMAINS):
            if holds_all(floor) or count >= floor + slack:
                break
            if is_safe(domain):
                usable.append(count)
        return holds_all(floor)

    def _below(self, tally: Tally, limit: int) -> NodeSet:
        """The nodes whose domain has fewer pods than that."""
        full = (self._labelled(tally.key, value) for value, n in tally.counts.items() if n >= limit)
        return ~reduce(or_, full, 0) if limit > 0 else 0

    def _spread_over(self, pod: Pod, spread: Spread) -> tuple[Tally, NodeSet]:
        """Its peers, and the nodes whose domains count."""
        rules = list(constraints.of_spread_keys(pod.spec))
        rules += constraints.of_spec(pod.spec) if spread.honors_affinity else ()
        tolerations = pod.spec.tolerations if spread.honors_taints else constraints.TOLERATES_ALL
        eligible = self.index.allowed(rules, tolerations)
        tally = self.census.of(spread.peers.key, (spread.peers,), eligible)
        if not any(each.tolerates(DISRUPTED) for each in tolerations):
            eligible &= ~self.draining
        if self.new and NodeIndex([self.new]).allowed(rules, tolerations):
            eligible |= self.index.all + 1
        return tally, eligible

    def _lowest(self, spread: Spread, tally: Tally, eligible: NodeSet) -> int:
        if self._has_too_few_domains(spread, eligible):
            return 0
        return next(self._ascending(tally, eligible), (0, 0))[0]

    def _has_too_few_domains(self, spread: Spread, eligible: NodeSet) -> bool:
        domains = islice(self._domains(spread.peers.key, eligible), spread.min_domains)
        return len(list(domains)) < spread.min_domains

    def _ascending(self, tally: Tally, nodes: NodeSet) -> Iterator[tuple[int, NodeSet]]:
        """These nodes by domain, each with its count, the emptiest first."""
        for domain in self._domains(tally.key, nodes & ~self._occupied(tally)):
            yield 0, domain
        for value, count in sorted(tally.counts.items(), key=itemgetter(1)):
            if domain := nodes & self._labelled(tally.key, value):
                yield count, domain

    def _domains(self, key: str, nodes: NodeSet) -> Iterator[NodeSet]:
        while nodes:
            # The highest bit first, since that is the new node.
            domain = nodes & self._domain(key, 1 << nodes.bit_length() - 1)
            nodes ^= domain
            yield domain

    def _domain(self, key: str, node: NodeSet) -> NodeSet:
        """A node without the key is a domain of its own."""
        is_new = self.new and node > self.index.all
        labels = (self.new if self.new and is_new else self.nodes[node.bit_length() - 1]).labels
        return self._labelled(key, labels[key]) if key in labels else node

    def _labelled(self, key: str, value: str) -> NodeSet:
        with_new = self.new is not None and self.new.labels.get(key) == value
        return self.index.labelled(key, value) | (self.index.all + 1) * with_new

    def _occupied(self, tally: Tally) -> NodeSet:
        with_new = self.new is not None and self.new.labels.get(tally.key) in tally.counts
        return tally.occupied | (self.index.all + 1) * with_new

    def _others(self, pod: Pod, selects: Callable[[Pod], bool]) -> list[Pod]:
        return [other for other in self.moving if other is not pod and selects(other)]


def _slack(pod: Pod, spread: Spread, tally: Tally) -> int:
    """A domain is closed to the pod once it has this many pods more than the emptiest."""
    return spread.max_skew + (not tally.selects(pod))


def _keys_against(pod: Pod, other: Pod) -> set[str]:
    terms = pod.spec.peer_rules.anti_affinity
    return {term.key for term in terms if term.selects(other.namespace, other.labels)}
