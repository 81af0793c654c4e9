"""The conditions that say how a roll goes, on a pool and on its class."""

import re
from typing import NamedTuple

from reconciler.features.hetzner.kinds.readiness import false
from reconciler.features.hetzner.kinds.views import (
    RECONCILING,
    ROLLED_OUT,
    STALLED,
    NodeClass,
    Pool,
)
from reconciler.features.hetzner.removal.outcomes import CANNOT_READ
from reconciler.kube import conditions
from reconciler.kube.conditions import Condition

_LONG_WAITS = ("BudgetWindow", "InsufficientCapacity", "UnreadyNodes")
_COUNT = re.compile("([0-9]{1,9}) of ([0-9]{1,9}) ")


class Rollout(NamedTuple):
    done: int
    total: int
    reason: str = ""
    """The leading blocker's; empty once the roll has ended."""
    stalled: str = ""
    """Why it needs a person, if it does."""

    def conditions(self, basis: str = "") -> list[Condition]:
        count = f"{self.done} of {self.total} up to date"
        if not self.reason:
            ended = Condition(ROLLED_OUT, "True", ROLLED_OUT, count + basis)
            return [ended, false(RECONCILING, ROLLED_OUT, ""), false(STALLED, ROLLED_OUT, "")]
        # kstatus reports whichever of the two it finds True first, so only one ever is.
        return [
            false(ROLLED_OUT, self.reason, count),
            Condition(RECONCILING, str(not self.stalled), self.reason, count),
            Condition(STALLED, str(bool(self.stalled)), self.reason, self.stalled),
        ]


def basis(node_class: NodeClass | None) -> str:
    """Ends the message of a pool's True, since `observedGeneration` speaks only for the pool."""
    return f", at class generation {node_class.metadata.generation}" if node_class else ""


def is_rolled_out(pool: Pool, node_class: NodeClass | None) -> bool:
    """Whether the pool is on record as rolled out, for its own spec and its class's as they are."""
    stored = conditions.find(pool.status.conditions, ROLLED_OUT) or {}
    seen = stored.get("status") == "True" and is_current(pool)
    return bool(seen and node_class and str(stored.get("message")).endswith(basis(node_class)))


def is_current(pool: Pool) -> bool:
    stored = conditions.find(pool.status.conditions, ROLLED_OUT) or {}
    return stored.get("observedGeneration") == pool.metadata.generation


def recorded(pool: Pool, node_class: NodeClass) -> Rollout:
    """A pool's rollout as its conditions tell it."""
    stored = conditions.read(pool.status.conditions, ROLLED_OUT)
    count = _COUNT.match(stored.message) if stored else None
    done, total = map(int, count.groups()) if count else (0, pool.status.nodes)
    if is_rolled_out(pool, node_class):
        return Rollout(done, total)
    if pool.paused:
        return Rollout(done, total, "Paused", "it is paused")
    if stored is None or stored.holds or not is_current(pool):
        return Rollout(0, total, "AwaitingReconciliation")
    stalled = conditions.read(pool.status.conditions, STALLED)
    why = stalled.message if stalled and stalled.holds else ""
    return Rollout(done, total, stored.reason or "AwaitingReconciliation", why)


def is_stalled(pool: Pool) -> bool:
    return pool.paused or conditions.is_true(pool.status.conditions, STALLED)


def is_stuck(pool: Pool) -> bool:
    """Whether the pool is on record as unable to start a replacement for the time being."""
    stored = conditions.read(pool.status.conditions, ROLLED_OUT)
    return is_stalled(pool) or bool(stored and stored.reason in _LONG_WAITS)


def unreadable(pool: Pool) -> str:
    """What the leader could not read for it, as on record."""
    stalled = conditions.read(pool.status.conditions, STALLED)
    return stalled.message if stalled and stalled.reason == CANNOT_READ else ""
