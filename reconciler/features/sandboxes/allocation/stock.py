"""Each Pool's pods, sorted by what can be done with them."""

import enum
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Iterable

import attrs

from reconciler.features.sandboxes.views import Pod, Pool
from reconciler.kube.objects import Key

_ON_ITS_WAY = ("", "ContainerCreating", "PodInitializing")


class PodState(enum.IntEnum):
    """Integers, since a plain `Enum` is slow to hash and these are keys for every pod."""

    READY = enum.auto()
    STARTING = enum.auto()
    HELD = enum.auto()
    """In a sandbox's record, or reserved for one."""
    RETURNED = enum.auto()
    """Given back and not yet recycled."""
    EVICTED = enum.auto()
    FINISHED = enum.auto()
    PAUSED = enum.auto()
    """Idle, with the pause annotation."""
    DELETING = enum.auto()
    """Reserved for a DELETE that the store does not show yet."""
    TERMINATING = enum.auto()


@attrs.define
class Stock:
    """The pods that one Pool owns."""

    by_state: defaultdict[PodState, OrderedDict[str, Pod]] = attrs.field(
        factory=lambda: defaultdict(OrderedDict)
    )
    counts: Counter[tuple[PodState, bool, str]] = attrs.field(factory=Counter)
    """By state, readiness and revision."""
    stuck: dict[str, str] = attrs.field(factory=dict)
    """The idle pods that the kubelet cannot start, each with its reason."""

    def __getitem__(self, state: PodState) -> Iterable[Pod]:
        return self.by_state[state].values()

    @property
    def allocated(self) -> int:
        return len(self.by_state[PodState.HELD]) + len(self.by_state[PodState.RETURNED])

    @property
    def present(self) -> Counter[str]:
        """By revision, the pods that count in the Pool's `status.total`."""
        found: Counter[str] = Counter()
        for (state, _, revision), count in self.counts.items():
            if state not in (PodState.TERMINATING, PodState.DELETING, PodState.FINISHED):
                found[revision] += count
        return found

    def add(self, state: PodState, pod: Pod) -> None:
        self.by_state[state][pod.name] = pod
        self.counts[state, pod.ready, pod.revision] += 1
        if state is PodState.STARTING:
            reasons = (each for each in pod.waiting_reasons if each not in _ON_ITS_WAY)
            if reason := next(reasons, ""):
                self.stuck[pod.name] = reason

    def remove(self, state: PodState, pod: Pod) -> None:
        del self.by_state[state][pod.name]
        self.stuck.pop(pod.name, None)
        self.counts[slot := (state, pod.ready, pod.revision)] -= 1
        if not self.counts[slot]:
            del self.counts[slot]


class Stocks:
    def __init__(self) -> None:
        self._by_pool: defaultdict[str, Stock] = defaultdict(Stock)
        self._filed: dict[Key, tuple[str, PodState, Pod]] = {}

    def of(self, pool: Pool) -> Stock:
        return self._by_pool.get(pool.uid) or Stock()

    def state(self, key: Key) -> PodState | None:
        return filed[1] if (filed := self._filed.get(key)) else None

    def move(self, key: Key, pod: Pod | None, state: Callable[[Pod], PodState]) -> Pod | None:
        """File a pod under its state, or with None take it out. Returns it if that is a change."""
        if (before := self._filed.get(key)) and before[2] is pod and before[1] is state(pod):
            return None
        self._filed.pop(key, None)
        after = (pool.uid, state(pod), pod) if pod and (pool := pod.pool) else None
        if after:
            self._filed[key] = after
        if before == after:
            return None
        if before:
            self._by_pool[before[0]].remove(*before[1:])
        if after:
            self._by_pool[after[0]].add(*after[1:])
        if before and not self._by_pool[before[0]].counts:
            del self._by_pool[before[0]]
        return moved[2] if (moved := after or before) else None
