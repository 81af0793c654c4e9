"""The order among pools that `roll-after` asks for."""

from collections.abc import Callable

from reconciler.features.hetzner.kinds import keys
from reconciler.features.hetzner.kinds.views import Pool
from reconciler.features.hetzner.removal import policy
from reconciler.features.hetzner.removal.outcomes import Blocker
from reconciler.kube.objects import Key
from reconciler.loop.findings import State
from reconciler.loop.store import Store


def roll_after(
    pool: Pool, pools: Store[Pool], unfinished: Callable[[Pool], State | None]
) -> Blocker | None:
    """`unfinished` is None for a pool that has rolled out, and HELD for one that has stalled."""
    advice = f"correct the annotation {keys.ROLL_AFTER}"
    for name in policy.read(pool).roll_after:
        said = f"it rolls after NodePool {name}, which"
        if not isinstance(other := pools.peek(Key("", name)), Pool):
            return Blocker(State.HELD, "RollAfter", f"{said} is not one that we can read", advice)
        if pool.name in _before(other, pools):
            return Blocker(State.HELD, "RollAfter", f"{said} rolls after it", advice)
        if state := unfinished(other):
            return Blocker(state, "RollAfter", f"{said} has not rolled out", "see to that pool")
    return None


def _before(pool: Pool, pools: Store[Pool]) -> set[str]:
    """The names of the pools that it rolls after, and that those do."""
    found, unvisited = set(), list(policy.read(pool).roll_after)
    while unvisited:
        if (name := unvisited.pop()) not in found:
            found.add(name)
            if isinstance(other := pools.peek(Key("", name)), Pool):
                unvisited += policy.read(other).roll_after
    return found
