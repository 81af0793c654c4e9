"""How the latest launches went.

The leader remembers it, and copies what holds a pool back into an annotation, for `status` and for
the next leader.
"""

from collections.abc import Callable, Mapping
from datetime import datetime, timedelta

import attrs
import msgspec

from reconciler.features.hetzner.kinds import keys
from reconciler.features.hetzner.kinds.readiness import true
from reconciler.features.hetzner.kinds.views import HEALTHY, Claim, Pool, Time
from reconciler.kube.conditions import Condition
from reconciler.kube.objects import Key, View
from reconciler.loop.backoff import Backoff

_WINDOW = 4
_FIRST_RETRY = 5

Pair = tuple[str, str]
"""A server type and a location."""
SOLD_OUT, OUTAGE = "InsufficientCapacity", "HetznerUnavailable"
NOT_THE_SPECS_FAULT = SOLD_OUT, OUTAGE
"""Why a launch can fail without counting against its revision."""


@attrs.frozen(kw_only=True)
class Launches:
    latest: Mapping[str, Condition] = attrs.field(factory=dict)
    """By claim name, oldest first."""
    hold_until: datetime | None = None
    revision: str = ""
    """The specs that failed. An edit may have mended them, so it ends the hold."""
    why: str = ""

    def holds(self, revision: str, now: datetime) -> bool:
        return self.revision == revision and self.hold_until is not None and now < self.hold_until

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
        until = None
        # After a sell-out the pool orders something else, or waits for the pair to be due again.
        if not condition.holds and condition.reason != SOLD_OUT:
            until = now + timedelta(seconds=self._backoff.next_delay(pool))
        latest = dict([*others, (claim.name, condition)][-_WINDOW:])
        self._pools[pool] = Launches(
            latest=latest, hold_until=until, revision=revision, why=str(condition)
        )

    def forget(self, pool: Key) -> None:
        self._pools.pop(pool, None)
        self._backoff.forget(pool)


class SoldOut:
    """The pairs of server type and location that Hetzner lately had no capacity for."""

    def __init__(self, period: float, clock: Callable[[], datetime]) -> None:
        self._clock = clock
        self._period = timedelta(seconds=period)
        self._until: dict[Pair, datetime] = {}

    def add(self, pair: Pair) -> None:
        self._until[pair] = self._clock() + self._period

    def pairs(self) -> dict[Pair, datetime]:
        """Each with the time until which it is avoided."""
        return {pair: until for pair, until in self._until.items() if self._clock() < until}


class _Stored(View, frozen=True, omit_defaults=True):
    sold_out: tuple[tuple[str, str, Time], ...] = ()
    hold_until: Time | None = None
    revision: str = ""
    last_failure: str = ""


def annotation(launches: Launches, sold_out: Mapping[Pair, datetime], now: datetime) -> str | None:
    pairs = tuple((*pair, until) for pair, until in sorted(sold_out.items()))
    if launches.holds(launches.revision, now):
        stored = _Stored(pairs, launches.hold_until, launches.revision, launches.why)
    else:
        stored = _Stored(pairs)
    return None if stored == _Stored() else msgspec.json.encode(stored).decode()


def with_stored(
    pool: Pool, launches: Launches, sold_out: Mapping[Pair, datetime], now: datetime
) -> tuple[Launches, dict[Pair, datetime]]:
    """What is remembered, and for the rest what the pool's annotation says."""
    try:
        stored = msgspec.json.decode(pool.annotations.get(keys.LAUNCHES, "{}"), type=_Stored)
    except msgspec.DecodeError:
        stored = _Stored()  # It costs one early retry.
    if not launches.latest:
        launches = Launches(
            hold_until=stored.hold_until, revision=stored.revision, why=stored.last_failure
        )
    pairs = {(kind, place): until for kind, place, until in stored.sold_out if now < until}
    return launches, pairs | dict(sold_out)
