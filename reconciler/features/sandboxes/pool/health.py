"""Whether a Pool can serve the next sandbox: its pods start, and it has room."""

from datetime import datetime
from typing import NamedTuple

from reconciler.features.sandboxes.allocation.stock import PodState, Stock
from reconciler.features.sandboxes.views import Pool, created
from reconciler.words import counted

FAILING = "PoolPodsFailing"
EXHAUSTED = "PoolExhausted"


class Failing(NamedTuple):
    pods: int = 0
    message: str = ""
    recheck: float | None = None
    """Seconds until a pod that is starting will have taken too long."""


def failing(stock: Stock, now: datetime, timeout: float) -> Failing:
    """The idle pods that cannot start. It costs the same however many there are."""
    if stock.stuck:
        name, reason = next(iter(stock.stuck.items()))
        count = len(stock.stuck)
        return Failing(
            count, f"{counted(count, 'idle pod')} cannot start, such as {name}: {reason}"
        )
    # The first is the one that has gone longest without a change.
    if (pod := next(iter(stock[PodState.STARTING]), None)) is None:
        return Failing()
    if (left := timeout - (now - created(pod)).total_seconds()) > 0:
        return Failing(recheck=min(left, timeout))
    why = "it is still not ready" if pod.spec.node_name else "it has no node"
    return Failing(1, f"the idle pod {pod.name} does not start: {why}")


def exhausted(pool: Pool, stock: Stock) -> bool:
    return stock.allocated >= pool.spec.capacity_spec.pool_max > 0
