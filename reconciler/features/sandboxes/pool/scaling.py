"""How many pods a Pool creates and deletes in one pass, which ones, and where that leads."""

import heapq
import re
from collections.abc import Iterable
from itertools import islice
from typing import Any, NamedTuple

from reconciler.features.sandboxes import limits
from reconciler.features.sandboxes.allocation.stock import PodState, Stock
from reconciler.features.sandboxes.views import Pod, Pool, PoolSpec, created
from reconciler.kube.objects import JSON
from reconciler.turns import Work

# One pod at a time takes two passes.
_FORECAST_PASSES = 2 * limits.POOL_MINIMUM


class PodCounts(NamedTuple):
    """A Pool's pods by kind, each in one. Stale is idle and of another revision."""

    held: int = 0
    returned: int = 0
    """Given back, and to be deleted. Other returned pods count as held."""
    ready: int = 0
    starting: int = 0
    stale_ready: int = 0
    stale_starting: int = 0
    paused: int = 0
    leaving: int = 0
    """Terminating, evicted or finished."""
    held_unready: int = 0
    """Among `held` and `returned`."""
    demand: int = 0
    """What is left of it after the ready pods were offered."""

    @property
    def idle(self) -> int:
        return self.ready + self.starting + self.stale_ready + self.stale_starting

    @property
    def living(self) -> int:
        return self.held + self.returned + self.idle + self.paused

    @property
    def unready(self) -> int:
        return self.starting + self.stale_starting + self.held_unready


class PodChanges(NamedTuple):
    create: int = 0
    roll: int = 0
    recycle: int = 0
    surplus: int = 0


def limit(max_unavailable: Any, whole: int) -> int:
    value = "25%" if max_unavailable is None else max_unavailable
    if isinstance(value, str) and re.fullmatch(r"[0-9]{1,9}%", value):
        value = -(-int(value[:-1]) * whole // 100)
    return max(1, value) if isinstance(value, int) else 1


def count_pods(stock: Stock, current: str, demand: int, returned: int) -> PodCounts:
    counts = dict.fromkeys(PodCounts._fields, 0)
    for (state, ready, pod_revision), count in stock.counts.items():
        match state:
            case PodState.HELD | PodState.RETURNED:
                field = "held"
                counts["held_unready"] += 0 if ready else count
            case PodState.READY | PodState.STARTING:
                field = ("" if pod_revision == current else "stale_") + state.name.lower()
            case PodState.PAUSED:
                field = "paused"
            case _:
                field = "leaving"
        counts[field] += count
    return PodCounts(**counts)._replace(
        held=counts["held"] - returned, returned=returned, demand=demand
    )


def decide(spec: PoolSpec, pods: PodCounts, *, scaling: bool = True) -> PodChanges:
    """Without `scaling`, only what was given back is deleted."""
    capacity, living = spec.capacity_spec, pods.living
    spare = limit(spec.update_strategy.max_unavailable, living) - pods.unready
    roll_ready = max(0, min(pods.stale_ready, spare)) if scaling else 0
    roll = pods.stale_starting + roll_ready if scaling else 0

    kept = pods.ready + pods.stale_ready - roll_ready
    buffer = min(max(kept, capacity.buffer_min), capacity.buffer_max)
    want = max(pods.held + pods.returned + pods.demand + roll + buffer, capacity.pool_min)
    step = limit(spec.scale_strategy.max_unavailable, want)
    if not scaling:
        return PodChanges(recycle=min(pods.returned, step))

    room = capacity.pool_max - living - pods.leaving
    create = max(0, min(want - living, room, step - pods.unready))
    surplus = max(0, living - want, living - roll - pods.returned - capacity.pool_max)
    if pods.demand and not (create or roll or pods.leaving or pods.idle > kept):
        # Ready pods beside unmet demand are ones that the waiting sandboxes gave back, and so
        # cannot take again. Nothing else is under way, so they make room for new ones.
        surplus = max(surplus, pods.demand)
    surplus = min(surplus, pods.idle - roll)
    roll = min(roll, step)
    recycle = min(pods.returned, step - roll)
    return PodChanges(create, roll, recycle, min(surplus, step - roll - recycle))


def stale(stock: Stock, current: str) -> Iterable[Pod]:
    """In the order in which a roll takes them."""
    for state in (PodState.STARTING, PodState.READY):
        yield from (pod for pod in stock[state] if pod.revision != current)


def victims(stock: Stock, current: str, roll: int, surplus: int) -> tuple[list[Pod], list[Pod]]:
    """The idle pods to roll, and those that are surplus."""
    rolled = list(islice(stale(stock, current), roll))
    names = {pod.name for pod in rolled}
    idle = (pod for state in (PodState.STARTING, PodState.READY) for pod in stock[state])
    return rolled, heapq.nsmallest(
        surplus,
        (pod for pod in idle if pod.name not in names),
        key=lambda pod: (pod.ready, -created(pod).timestamp(), pod.name),
    )


def status(pool: Pool, stock: Stock, current: str) -> JSON:
    present = stock.present
    return {
        "total": present.total(),
        "allocated": stock.allocated,
        "available": len(stock.by_state[PodState.READY]),
        "updated": present[current],
        "revision": current,
        "observedGeneration": pool.metadata.generation,
    }


def forecast(spec: PoolSpec, pods: PodCounts, *, scaling: bool = True) -> Work[PodChanges]:
    """The sum of all passes to come, if pods take longer to start and stop than a pass does."""
    total = PodChanges()
    for _ in range(_FORECAST_PASSES):
        yield
        changes = decide(spec, pods, scaling=scaling)
        after = _after(pods, changes) if any(changes) else _later(pods)
        if after == pods:
            break
        pods, total = after, PodChanges(*map(sum, zip(total, changes, strict=True)))
    return total


def _drawn(pods: PodCounts, count: int, *fields: str) -> PodCounts:
    for field in fields:
        taken = min(count, getattr(pods, field))
        pods, count = pods._replace(**{field: getattr(pods, field) - taken}), count - taken
    return pods


def _after(pods: PodCounts, changes: PodChanges) -> PodCounts:
    pods = _drawn(pods, changes.roll, "stale_starting", "stale_ready")
    pods = _drawn(pods, changes.surplus, "starting", "stale_starting", "ready", "stale_ready")
    return pods._replace(
        starting=pods.starting + changes.create,
        returned=pods.returned - changes.recycle,
        leaving=pods.leaving + changes.roll + changes.recycle + changes.surplus,
    )


def _later(pods: PodCounts) -> PodCounts:
    """Every pod has started or gone, and the ready ones are handed out."""
    served = min(pods.demand, pods.starting)
    return pods._replace(
        ready=pods.ready + pods.starting - served,
        starting=0,
        leaving=0,
        held=pods.held + served,
        held_unready=0,
        demand=pods.demand - served,
    )
