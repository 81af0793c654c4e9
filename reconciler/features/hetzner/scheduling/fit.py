"""Whether the pods of a node that goes have somewhere to run."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from typing import Literal, NamedTuple

import attrs

from reconciler.features.hetzner.scheduling import constraints
from reconciler.features.hetzner.scheduling.constraints import Constraint, NodeIndex, NodeSet
from reconciler.features.hetzner.scheduling.contention import Contention, Demand, Room, lacking
from reconciler.features.hetzner.scheduling.nodes import NodeInfo
from reconciler.features.hetzner.scheduling.resources import Requests, amounts
from reconciler.features.hetzner.scheduling.views import DaemonSet, Pod, Volume, VolumeClaim
from reconciler.kube import quantities
from reconciler.kube.objects import Key

Cause = Literal["Constraint", "NoRoom", "Contended", "Unknown"]


class Stranded(NamedTuple):
    pod: Pod
    cause: Cause
    """`Contended`: there is room, but other moved pods may take it first.
    `Unknown`: its claim or volume is not in the input."""
    detail: str

    @property
    def message(self) -> str:
        verb = "may have" if self.cause in ("Contended", "Unknown") else "has"
        return f"pod {self.pod.key} {verb} nowhere to go: {self.detail}"


@attrs.frozen
class Move:
    """What becomes of a node's pods when it goes."""

    node: str
    stranded: tuple[Stranded, ...]
    unmanaged: tuple[Pod, ...]
    """Pods without a controller. Nothing recreates them, so they need no place."""
    placed: tuple[tuple[Pod, str], ...]
    """The others, each with a node that has room for it. The scheduler may choose another."""
    contended: tuple[tuple[Pod, str], ...]
    """Stranded pods that may yet find room, and where. They use it up if the node goes anyway."""


class Fit:
    """The cluster during one pass. Set-up is linear, and makes each check cheap.

    `usable` are the nodes that may take pods: ready, schedulable and not due to go. `pods` are
    those of the whole cluster.
    """

    def __init__(
        self,
        usable: Iterable[NodeInfo],
        pods: Iterable[Pod],
        daemon_sets: Iterable[DaemonSet],
        claims: Iterable[VolumeClaim],
        volumes: Iterable[Volume],
    ) -> None:
        self._nodes = sorted(usable, key=lambda node: node.name)
        self._index = NodeIndex(self._nodes)
        self._open = self._index.all
        self._daemon_sets = {each.uid: each for each in daemon_sets}
        self._claims = {claim.key: claim for claim in claims}
        self._volumes = {volume.name: volume for volume in volumes}
        self._pods: dict[str, list[Pod]] = defaultdict(list)
        for pod in pods:
            if not pod.finished:
                self._pods[pod.spec.node_name].append(pod)
        self._rooms: dict[NodeSet, dict[str, int]] = {}
        # Room only shrinks, so a node that was too full for a request need not be tried again.
        self._too_full: dict[tuple[str, int], NodeSet] = defaultdict(int)

    def check(self, old: NodeInfo, new: NodeInfo | None = None) -> Move:
        """Where the pods of `old` can go. It reserves nothing.

        `new` is the imagined replacement, or the real one if that is among the usable nodes.
        """
        leaving = sorted(filter(_moves, self._pods[old.name]), key=lambda pod: pod.key)
        stranded, pods, demands = [], [], []
        # The imagined node is the bit after the last of the index.
        imagined = self._index.all + 1
        new_bit = (self._index.named(new.name) or imagined) if new else 0
        new_index = NodeIndex([new] if new else [])
        if new and new_bit == imagined:
            self._rooms[imagined] = self._room_on_new(old, new)
        others = self._open & ~self._index.named(old.name)
        for pod in filter(lambda pod: pod.controller, leaving):
            rules = self._constraints(pod, old)
            if isinstance(rules, Stranded):
                stranded.append(rules)
                continue
            allowed = others & self._index.allowed(rules, pod.spec.tolerations)
            allowed |= new_bit * new_index.allowed(rules, pod.spec.tolerations)
            pods.append((pod, rules))
            demands.append(Demand(pod.spec.requests, allowed))

        contention = Contention(demands)
        safe, unsafe = [], []
        for (pod, rules), demand in zip(pods, demands, strict=True):
            if contention.is_safe(demand, self._candidates(demand, new_bit)):
                safe.append((pod, demand))
            elif demand.allowed:
                unsafe.append((pod, demand))
                stranded.append(self._without_room(pod, demand, new_bit))
            else:
                index, nodes = (new_index, new_index.all) if new else (self._index, others)
                stranded.append(Stranded(pod, "Constraint", _ruled_out(pod, rules, index, nodes)))
        places = tuple(
            (pod, new.name if new and node == new_bit else self._node(node).name)
            for pod, node in self._place(safe + unsafe, new_bit)
        )
        unmanaged = tuple(pod for pod in leaving if not pod.controller)
        return Move(old.name, tuple(stranded), unmanaged, places[: len(safe)], places[len(safe) :])

    def reserve(self, move: Move) -> None:
        """Take the latest check's move as decided: its pods use up room, and its node is closed."""
        self._open &= ~self._index.named(move.node)
        for pod, name in move.placed + move.contended:
            if node := self._index.named(name):
                _take(self._room(node), pod.spec.requests)
                self._pods[name].append(pod)  # It moves again if that node goes too.

    def _constraints(self, pod: Pod, old: NodeInfo) -> list[Constraint] | Stranded:
        found = list(constraints.of_spec(pod.spec))
        if pod.names_its_node:
            found.append(constraints.of_node_name(pod.spec.node_name))
        for source in filter(None, (each.persistent_volume_claim for each in pod.spec.volumes)):
            key = Key(pod.namespace, source.claim_name)
            if not (claim := self._claims.get(key)):
                return Stranded(pod, "Unknown", f"PersistentVolumeClaim {key} is unknown")
            if claim.deleting:
                return Stranded(pod, "Constraint", f"{claim.ref} is being deleted")
            if not (volume := self._volumes.get(claim.spec.volume_name)):
                return Stranded(pod, "Unknown", f"the volume of {claim.ref} is unknown")
            found += constraints.of_volume(volume, old)
        return found

    def _node(self, node: NodeSet) -> NodeInfo:
        return self._nodes[node.bit_length() - 1]

    def _room(self, node: NodeSet) -> dict[str, int]:
        if node not in self._rooms:
            info = self._node(node)
            room = self._rooms[node] = amounts(info.allocatable)
            for pod in self._pods[info.name]:
                _take(room, pod.spec.requests)
        return self._rooms[node]

    def _room_on_new(self, old: NodeInfo, new: NodeInfo) -> dict[str, int]:
        """What its DaemonSets and static pods leave."""
        room = amounts(new.allocatable)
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
                _take(room, pod.spec.requests)
        requests = [tuple(each.items()) for each in daemons.values()]
        # One that is too large for the empty node stays Pending, and takes nothing.
        for each in [each for each in requests if not lacking(room, each)]:
            _take(room, each)
        return room

    def _candidates(self, demand: Demand, new: NodeSet) -> Iterator[tuple[NodeSet, Room]]:
        """The allowed nodes that have room for this pod alone, the new one first."""
        if demand.allowed & new and not lacking(self._room(new), demand.requests):
            yield new, self._room(new)
        left = demand.allowed & ~new
        for request in demand.requests:
            left &= ~self._too_full[request]
        while left:
            node = left & -left  # The lowest bit.
            left ^= node
            if short := lacking(self._room(node), demand.requests):
                self._too_full[short] |= node
            else:
                yield node, self._room(node)

    def _place(
        self, pods: Sequence[tuple[Pod, Demand]], new: NodeSet
    ) -> Iterator[tuple[Pod, NodeSet]]:
        """First fit. A safe pod finds room in any order, and so in this one; others may not."""
        rooms: dict[NodeSet, dict[str, int]] = {}
        for pod, demand in pods:
            for node, room in self._candidates(demand, new):
                if not lacking(rooms.setdefault(node, dict(room)), demand.requests):
                    _take(rooms[node], demand.requests)
                    yield pod, node
                    break

    def _without_room(self, pod: Pod, demand: Demand, new: NodeSet) -> Stranded:
        wanted = ", ".join(
            f"{name} {quantities.show(Decimal(amount) / (1000 if name == 'cpu' else 1))}"
            for name, amount in demand.requests
            if name != "pods"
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
    """A terminating pod has its successor already, except in a StatefulSet.

    One that tolerates the drain's taint is not evicted, but it needs a place once its node is gone.
    """
    return not pod.per_node and (not pod.deleting or pod.owned_by("StatefulSet"))


def _take(room: dict[str, int], requests: Requests) -> None:
    for resource, amount in requests:
        room[resource] = room.get(resource, 0) - amount


def _ruled_out(pod: Pod, rules: Iterable[Constraint], index: NodeIndex, nodes: NodeSet) -> str:
    """Names the constraint that rules out the last of these nodes."""
    if not nodes:
        return "no other node can take pods"
    for rule in rules:
        if not (nodes := nodes & index.matching(rule)):
            return f"no node that it could use matches {rule}"
    taints = index.untolerated(pod.spec.tolerations)
    return f"it does not tolerate the taint {next(each for each in taints if taints[each] & nodes)}"
