"""Whether the pods of a node that goes have somewhere to run."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from functools import reduce
from itertools import chain
from operator import or_
from typing import Literal, NamedTuple

import attrs

from reconciler.features.hetzner.scheduling import constraints
from reconciler.features.hetzner.scheduling.census import EVERYWHERE, Census
from reconciler.features.hetzner.scheduling.constraints import Constraint, NodeIndex, NodeSet
from reconciler.features.hetzner.scheduling.contention import Contention, Demand, Room, lacking
from reconciler.features.hetzner.scheduling.nodes import NEW_NODE, NodeInfo
from reconciler.features.hetzner.scheduling.resources import HOST_PORT, Requests, amounts
from reconciler.features.hetzner.scheduling.storage import Storage
from reconciler.features.hetzner.scheduling.topology import Topology
from reconciler.features.hetzner.scheduling.views import DaemonSet, Pod
from reconciler.kube import quantities
from reconciler.kube.objects import Key

Cause = Literal["Constraint", "NoRoom", "Contended", "Unknown"]


class Stranded(NamedTuple):
    pod: Pod
    cause: Cause
    """`Contended`: whether it finds a place depends on where the other moved pods land.
    `Unknown`: its claim or volume is not in the input."""
    detail: str

    @property
    def message(self) -> str:
        verb = "may have" if self.cause in ("Contended", "Unknown") else "has"
        return f"pod {self.pod.key} {verb} nowhere to go: {self.detail}"


@attrs.frozen
class Move:
    """What becomes of the pods that a controller will make anew when their node goes."""

    node: str
    stranded: tuple[Stranded, ...] = ()
    placed: tuple[tuple[Pod, str], ...] = ()
    """The others, each with a node that has room for it. The scheduler may choose another."""
    contended: tuple[tuple[Pod, str], ...] = ()
    """Stranded pods that may yet find room, and where. They use it up if the node goes anyway."""
    imagined: NodeInfo | None = None


class Fit:
    """The cluster during one pass. Set-up is linear, and makes each check cheap.

    `usable` are the nodes that may take pods. The `closed` ones still count as spread domains, and
    their pods for affinity. `pods` and `staying` together are those of the whole cluster. The
    latter are by node, are on nodes that are never checked, and need not have names.
    """

    def __init__(
        self,
        usable: Iterable[NodeInfo],
        closed: Iterable[NodeInfo],
        pods: Iterable[Pod],
        daemon_sets: Iterable[DaemonSet],
        storage: Storage,
        staying: Mapping[str, Sequence[Pod]],
    ) -> None:
        self._nodes = sorted(usable, key=lambda node: node.name)
        self._open: NodeSet = (1 << len(self._nodes)) - 1
        self._nodes += closed
        self._index = NodeIndex(self._nodes)
        self._draining: NodeSet = 0
        self._daemon_sets = {each.uid: each for each in daemon_sets}
        self._storage = storage
        self._pods: dict[str, list[Pod]] = defaultdict(list)
        for pod in pods:
            if not pod.finished:
                self._pods[pod.spec.node_name].append(pod)
        self._staying = staying
        self._census = Census(self._nodes, self._index, chain(self._pods.items(), staying.items()))
        self._rooms: dict[int, Room] = {}
        """By the length of the node's bit, which is far smaller than the bit."""
        # Room only shrinks, so a node that was too full for a request need not be tried again.
        self._too_full: dict[tuple[str, int], NodeSet] = defaultdict(int)

    def check(self, old: NodeInfo, new: NodeInfo | None = None) -> Move:
        """Where the pods of `old` can go. It reserves nothing.

        `new` is the imagined replacement, or the real one, which may be among the closed nodes.
        """
        moving = sorted(filter(_moves, self._pods[old.name]), key=lambda pod: pod.key)
        # The imagined node is the bit after the last of the index.
        new_bit = (self._index.named(new.name) or self._index.all + 1) if new else 0
        imagined = _named_after(old, new) if new and new_bit > self._index.all else None
        if imagined:
            self._rooms[new_bit.bit_length()] = self._room_on_new(old, imagined)
        draining = self._draining | self._index.named(old.name)
        topology = Topology(
            census=self._census,
            nodes=self._nodes,
            index=self._index,
            draining=draining,
            new=imagined,
            moving=moving,
        )
        with self._census.trial():
            self._empty(old.name, imagined)
            stranded, demands = self._demands(old, imagined or new, new_bit, topology)
            unsafe = self._unsafe(demands, new_bit, topology)
            ordered = sorted(demands.values(), key=lambda each: each[0].key in unsafe)
            places = list(self._place(ordered, new_bit, topology))
        return Move(
            old.name,
            (*stranded, *unsafe.values()),
            tuple(each for each in places if each[0].key not in unsafe),
            tuple(each for each in places if each[0].key in unsafe),
            imagined,
        )

    def reserve(self, move: Move) -> None:
        """Take the latest check's move as decided: its pods use up room, and its node is closed."""
        self._draining |= self._index.named(move.node)
        self._empty(move.node, move.imagined)
        for pod, name in move.placed + move.contended:
            self._census.add(pod, name)
            if node := self._index.named(name):
                self._room(node).take(self._requests(pod))
                self._pods[name].append(pod)  # It moves again if that node goes too.

    def _empty(self, old: str, imagined: NodeInfo | None) -> None:
        """In the census, take the pods off `old`, and start its DaemonSets on the new node."""
        if imagined:
            self._census.labels[imagined.name] = imagined.labels
        for pod in self._pods[old]:
            if not (pod.per_node or pod.deleting):
                self._census.add(pod, old, -1)
            elif pod.per_node and imagined:
                self._census.add(pod, imagined.name)

    def _demands(
        self, old: NodeInfo, new: NodeInfo | None, new_bit: NodeSet, topology: Topology
    ) -> tuple[list[Stranded], dict[Key, tuple[Pod, Demand]]]:
        """The pods that no node allows, and what each of the others needs."""
        stranded, demands = [], {}
        new_index, others = NodeIndex([new] if new else []), self._open & ~topology.draining
        for pod in topology.moving:
            if isinstance(rules := self._constraints(pod, old), Stranded):
                stranded.append(rules)
                continue
            allowed = others & self._index.allowed(rules, pod.spec.tolerations)
            allowed |= new_bit * new_index.allowed(rules, pod.spec.tolerations)
            if not allowed:
                index, nodes = (new_index, new_index.all) if new else (self._index, others)
                why = _ruled_out(pod, rules, index, nodes)
            elif not (allowed := allowed & ~topology.shunned(pod)):
                why = "pod anti-affinity rules out every node that it could use"
            elif not (topology.anchors(pod) or (allowed := allowed & topology.anchored(pod))):
                sought = pod.spec.peer_rules.affinity[0]
                why = f"no node that it could use meets its pod affinity ({sought})"
            else:
                demands[pod.key] = pod, Demand(self._requests(pod), allowed)
                continue
            stranded.append(Stranded(pod, "Constraint", why))
        return stranded, demands

    def _unsafe(
        self, demands: dict[Key, tuple[Pod, Demand]], new: NodeSet, topology: Topology
    ) -> dict[Key, Stranded]:
        """The pods that are not sure to get one of the nodes that allow them."""
        contention = Contention([demand for _, demand in demands.values()])

        def doubt(pod: Pod, nodes: NodeSet) -> Stranded | None:
            demand = demands[pod.key][1]

            def has_room(among: NodeSet) -> bool:
                narrowed = Demand(demand.requests, demand.allowed & among)
                return contention.is_safe(demand, self._candidates(narrowed, new))

            rules, nodes = topology.rules(pod, has_room), nodes & self._not_full(demand, new)
            if rules[-1][0](nodes):
                return None
            why = next(why for is_safe, why in rules if not is_safe(nodes))
            return Stranded(pod, "Contended", why) if why else self._without_room(pod, demand, new)

        def follows_an_anchor(pod: Pod, anchors: Sequence[Pod]) -> bool:
            anchors = [each for each in anchors if each.key in demands]
            if all(doubt(each, topology.anchored(each)) for each in anchors):
                return False
            landing = (n for a in anchors for n, _ in self._candidates(demands[a.key][1], new))
            return topology.follows(pod, reduce(or_, landing, 0), lambda n: not doubt(pod, n))

        found = {}
        for key, (pod, _) in demands.items():
            if not (anchors := topology.anchors(pod)):
                verdict = doubt(pod, EVERYWHERE)
            else:
                staying = topology.anchored(pod)
                if staying != EVERYWHERE and not doubt(pod, staying):
                    continue
                why = f"its pod affinity seeks pod {anchors[0].key}, which it may be unable to join"
                follows = follows_an_anchor(pod, anchors)
                verdict = None if follows else Stranded(pod, "Contended", why)
            if verdict:
                found[key] = verdict
        return found

    def _constraints(self, pod: Pod, old: NodeInfo) -> list[Constraint] | Stranded:
        found = [*constraints.of_spec(pod.spec), *constraints.of_topology_keys(pod.spec)]
        if pod.names_its_node:
            found.append(constraints.of_node_name(pod.spec.node_name))
        for source in filter(None, (each.persistent_volume_claim for each in pod.spec.volumes)):
            key = Key(pod.namespace, source.claim_name)
            if not (claim := self._storage.claims.get(key)):
                return Stranded(pod, "Unknown", f"PersistentVolumeClaim {key} is unknown")
            if claim.deleting:
                return Stranded(pod, "Constraint", f"{claim.ref} is being deleted")
            if not (volume := self._storage.volume_of(key)):
                return Stranded(pod, "Unknown", f"the volume of {claim.ref} is unknown")
            found += constraints.of_volume(volume, old)
        return found

    def _requests(self, pod: Pod) -> Requests:
        return pod.spec.requests + (self._storage.attachments(pod) if pod.spec.volumes else ())

    def _node(self, node: NodeSet) -> NodeInfo:
        return self._nodes[node.bit_length() - 1]

    def _room(self, node: NodeSet) -> Room:
        if (place := node.bit_length()) not in self._rooms:
            info = self._node(node)
            room = Room(amounts(info.allocatable) | self._storage.limits(info.name))
            for pod in (*self._pods.get(info.name, ()), *self._staying.get(info.name, ())):
                room.take(self._requests(pod))
            self._rooms[place] = room
        return self._rooms[place]

    def _room_on_new(self, old: NodeInfo, new: NodeInfo) -> Room:
        """What its DaemonSets and static pods leave."""
        room = Room(amounts(new.allocatable) | self._storage.limits(old.name))
        daemons = {
            each.uid: Counter(dict(each.spec.template.spec.requests))
            for each in constraints.daemon_sets_on(new, self._daemon_sets.values())
        }
        for pod in self._pods[old.name]:
            owner = pod.controller.uid if pod.controller else ""
            if owner in daemons:
                # Admission may add to the template's requests: a LimitRange, a sidecar.
                daemons[owner] |= Counter(dict(pod.spec.requests))
            elif pod.per_node and owner not in self._daemon_sets:
                room.take(pod.spec.requests)
        requests = [tuple(each.items()) for each in daemons.values()]
        # One that is too large for the empty node stays Pending, and takes nothing.
        for each in [each for each in requests if not lacking(room, each)]:
            room.take(each)
        return room

    def _not_full(self, demand: Demand, new: NodeSet) -> NodeSet:
        """The allowed nodes, but for those that are known to lack room."""
        full = reduce(or_, (self._too_full[request] for request in demand.requests), 0)
        return demand.allowed & (new | ~full)

    def _candidates(self, demand: Demand, new: NodeSet) -> Iterator[tuple[NodeSet, Room]]:
        """The allowed nodes that have room for this pod alone, the new one first."""
        if demand.allowed & new and not lacking(self._room(new), demand.requests):
            yield new, self._room(new)
        left = self._not_full(demand, new) & ~new
        while left:
            node = left & -left  # The lowest bit.
            left ^= node
            if short := lacking(self._room(node), demand.requests):
                self._too_full[short] |= node
            else:
                yield node, self._room(node)

    def _place(
        self, pods: Sequence[tuple[Pod, Demand]], new: NodeSet, topology: Topology
    ) -> Iterator[tuple[Pod, str]]:
        """First fit. A safe pod finds room in any order, and so in this one; others may not."""
        rooms: dict[NodeSet, Room] = {}
        for pod, demand in pods:
            # Its affinity or spread may be met only once later pods have landed.
            choices = (demand._replace(allowed=demand.allowed & topology.open_now(pod)), demand)
            for node, room in (found for each in choices for found in self._candidates(each, new)):
                if not lacking(rooms.get(node, room), demand.requests):
                    rooms[node] = Room(rooms.get(node, room))
                    rooms[node].take(demand.requests)
                    name = (topology.new if topology.new and node == new else self._node(node)).name
                    self._census.add(pod, name)
                    yield pod, name
                    break

    def _without_room(self, pod: Pod, demand: Demand, new: NodeSet) -> Stranded:
        wanted = ", ".join(
            f"{name} {quantities.show(Decimal(amount) / (1000 if name == 'cpu' else 1))}"
            for name, amount in pod.spec.requests
            if name != "pods" and not name.startswith(HOST_PORT)
        )
        room = f"room for its requests ({wanted})" if wanted else "room for one more pod"
        if any(self._candidates(demand, new)):
            return Stranded(pod, "Contended", f"the other evicted pods may leave no {room}")
        nearest = demand.allowed & new or demand.allowed & -demand.allowed
        short = lacking(self._room(nearest), demand.requests)
        assert short
        name = "the new node" if nearest == new else self._node(nearest).name
        detail = f"no node that it may run on has {room}; {name} is short of {short[0]}"
        return Stranded(pod, "NoRoom", detail)


def _moves(pod: Pod) -> bool:
    """Whether its controller will make it anew elsewhere. A Job's pod is left to finish.

    A terminating pod has its successor already, except in a StatefulSet.
    """
    has_successor = pod.deleting and not pod.owned_by("StatefulSet")
    return pod.controller is not None and not (pod.per_node or pod.of_job or has_successor)


def _named_after(old: NodeInfo, new: NodeInfo) -> NodeInfo:
    """The imagined node under a name that sets it apart from those of other checks."""
    name = f"{NEW_NODE} for {old.name}"
    labels = {key: name if value == NEW_NODE else value for key, value in new.labels.items()}
    return attrs.evolve(new, name=name, labels=labels)


def _ruled_out(pod: Pod, rules: Iterable[Constraint], index: NodeIndex, nodes: NodeSet) -> str:
    """Names the constraint that rules out the last of these nodes."""
    if not nodes:
        return "no other node can take pods"
    for rule in rules:
        if not (nodes := nodes & index.matching(rule)):
            return f"no node that it could use matches {rule}"
    taints = index.untolerated(pod.spec.tolerations)
    return f"it does not tolerate the taint {next(each for each in taints if taints[each] & nodes)}"
