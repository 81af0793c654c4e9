"""Whether a pod finds room whatever the scheduler does with the pods that move along with it.

The scheduler takes pods in any order and picks nodes by score, so one good packing proves nothing:
a small pod may take the only gap that a large one fits. A pod is safe if the others cannot crowd it
out of all its nodes at once. Deciding that exactly is NP-hard, so this errs towards "not safe".
"""

import sys
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

from reconciler.features.hetzner.scheduling.constraints import NodeSet
from reconciler.features.hetzner.scheduling.resources import HOST_PORT, VOLUMES_OF, Requests


class Room(dict[str, int]):
    """What is free on a node, in the units of `Requests`."""

    def __missing__(self, resource: str) -> int:
        if resource.startswith(VOLUMES_OF):
            return sys.maxsize  # The driver states no limit.
        return 1 if resource.startswith(HOST_PORT) else 0

    def take(self, requests: Requests) -> None:
        for resource, amount in requests:
            self[resource] -= amount


class Demand(NamedTuple):
    requests: Requests
    allowed: NodeSet


def lacking(room: Room, requests: Requests) -> tuple[str, int] | None:
    """The first request that there is no room for."""
    return next((each for each in requests if each[1] > room[each[0]]), None)


class Contention:
    """The pods that leave one node together."""

    def __init__(self, demands: Sequence[Demand]) -> None:
        self._demands = demands
        self._loads: dict[NodeSet, dict[str, list[int]]] = {}

    def is_safe(self, demand: Demand, candidates: Iterable[tuple[NodeSet, Room]]) -> bool:
        """`candidates` are the nodes that allow this pod, and have room for it before any moves."""
        rivals = [each for each in self._demands if each.allowed & demand.allowed]
        nodes = pods_needed = 0
        amounts_needed: dict[str, list[int]] = defaultdict(list)
        for node, room in candidates:
            counts = []
            for resource, amount in demand.requests:
                load, free = self._load(node, room)[resource], room[resource]
                if load[-1] > free:
                    # The fewest rivals that leave too little. `load` includes the pod itself,
                    # which the second term allows for.
                    counts.append(
                        max(bisect_right(load, free - amount), bisect_right(load, free) - 1)
                    )
                    amounts_needed[resource].append(free - amount + 1)
            if not counts:
                return True  # The node holds everything that could come.
            nodes += 1
            pods_needed += min(counts)
            if pods_needed >= len(rivals):
                return True  # There are too few other pods to fill all these nodes.
        supply: Counter[str] = Counter()
        for rival in rivals:
            supply.update(dict(rival.requests))
        supply.subtract(dict(demand.requests))
        fillable = sum(
            bisect_right(list(accumulate(sorted(needed))), supply[resource])
            for resource, needed in amounts_needed.items()
        )
        return fillable < nodes  # The other pods request too little to fill them all.

    def _load(self, node: NodeSet, room: Room) -> dict[str, list[int]]:
        """For each resource, what the largest 0, 1, 2... pods that could come here request."""
        if node not in self._loads:
            sizes = defaultdict(list)
            for each in self._demands:
                if each.allowed & node and not lacking(room, each.requests):
                    for resource, amount in each.requests:
                        sizes[resource].append(amount)
            self._loads[node] = {
                resource: list(accumulate(sorted(amounts, reverse=True), initial=0))
                for resource, amounts in sizes.items()
            }
        return self._loads[node]
