"""How the latest launches went. Lost on a restart, which costs one early retry."""

import asyncio
from collections.abc import Mapping
from datetime import datetime, timedelta

import attrs

from reconciler.features.hetzner import keys
from reconciler.features.hetzner.readiness import true
from reconciler.features.hetzner.views import HEALTHY, Claim
from reconciler.kube.conditions import Condition
from reconciler.kube.objects import Key
from reconciler.loop.backoff import Backoff

_WINDOW = 4
_FIRST_RETRY = 5


@attrs.frozen(kw_only=True)
class Launches:
    latest: Mapping[str, Condition] = attrs.field(factory=dict)
    """By claim name, oldest first."""
    hold_until: datetime | None = None
    revision: str = ""
    """The specs that failed. An edit may have mended them, so it ends the hold."""

    @property
    def health(self) -> Condition | None:
        failures = [condition for condition in self.latest.values() if not condition.holds]
        if len(failures) >= 2:
            return failures[-1]
        return true(HEALTHY) if len(failures) < len(self.latest) else None


class History:
    def __init__(self, longest_hold: float) -> None:
        self._backoff = Backoff(min(_FIRST_RETRY, longest_hold), longest_hold)
        self._pools: dict[Key, Launches] = {}

    def of(self, pool: Key) -> Launches:
        return self._pools.get(pool) or Launches()

    def record(self, claim: Claim, condition: Condition, now: datetime) -> None:
        pool, revision = claim.pool_key, claim.annotations.get(keys.REVISION, "")
        before = self.of(pool)
        others = [each for each in before.latest.items() if each[0] != claim.name]
        if condition.holds or revision != before.revision:
            self._backoff.forget(pool)
        until = None if condition.holds else now + timedelta(seconds=self._backoff.next_delay(pool))
        latest = dict([*others, (claim.name, condition)][-_WINDOW:])
        self._pools[pool] = Launches(latest=latest, hold_until=until, revision=revision)

    def forget(self, pool: Key) -> None:
        self._pools.pop(pool, None)
        self._backoff.forget(pool)


class SoldOut:
    """The pairs of server type and location that Hetzner lately had no capacity for."""

    def __init__(self, period: float) -> None:
        self._period = period
        self._until: dict[tuple[str, str], float] = {}

    def add(self, pair: tuple[str, str]) -> None:
        self._until[pair] = asyncio.get_running_loop().time() + self._period

    def pairs(self) -> frozenset[tuple[str, str]]:
        now = asyncio.get_running_loop().time()
        return frozenset(pair for pair, until in self._until.items() if now < until)
