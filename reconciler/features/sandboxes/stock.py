"""Each Pool's pods, sorted by what can be done with them."""

import enum
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Iterable

import attrs

from reconciler.features.sandboxes.views import Pod, Pool
from reconciler.kube.objects import Key


class Place(enum.Enum):
    READY = enum.auto()
    STARTING = enum.auto()
    HELD = enum.auto()
    """Or reserved."""
    RETURNED = enum.auto()
    """Given back and not yet recycled."""
    EVICTED = enum.auto()
    FINISHED = enum.auto()
    PINNED = enum.auto()
    """Idle, with the pause annotation."""
    DOOMED = enum.auto()
    TERMINATING = enum.auto()


@attrs.define
class Stock:
    """The pods that one Pool owns."""

    places: defaultdict[Place, OrderedDict[str, Pod]] = attrs.field(
        factory=lambda: defaultdict(OrderedDict)
    )
    counts: Counter[tuple[Place, bool, str]] = attrs.field(factory=Counter)
    """By place, readiness and revision."""

    def __getitem__(self, place: Place) -> Iterable[Pod]:
        return self.places[place].values()

    @property
    def allocated(self) -> int:
        return len(self.places[Place.HELD]) + len(self.places[Place.RETURNED])

    def add(self, place: Place, pod: Pod) -> None:
        self.places[place][pod.name] = pod
        self.counts[place, pod.ready, pod.revision] += 1

    def remove(self, place: Place, pod: Pod) -> None:
        del self.places[place][pod.name]
        self.counts[slot := (place, pod.ready, pod.revision)] -= 1
        if not self.counts[slot]:
            del self.counts[slot]


class Stocks:
    def __init__(self) -> None:
        self._by_pool: defaultdict[str, Stock] = defaultdict(Stock)
        self._placed: dict[Key, tuple[str, Place, Pod]] = {}

    def of(self, pool: Pool) -> Stock:
        return self._by_pool.get(pool.uid) or Stock()

    def place(self, key: Key) -> Place | None:
        return placed[1] if (placed := self._placed.get(key)) else None

    def move(self, key: Key, pod: Pod | None, place: Callable[[Pod], Place]) -> Pod | None:
        """Put a pod in its place, or with None take it out. Returns it if that is a change."""
        before = self._placed.pop(key, None)
        after = (pod.pool.uid, place(pod), pod) if pod and pod.pool else None
        if after:
            self._placed[key] = after
        if before == after:
            return None
        if before:
            self._by_pool[before[0]].remove(*before[1:])
        if after:
            self._by_pool[after[0]].add(*after[1:])
        if before and not self._by_pool[before[0]].counts:
            del self._by_pool[before[0]]
        return moved[2] if (moved := after or before) else None
