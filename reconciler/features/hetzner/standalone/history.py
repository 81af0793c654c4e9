"""How each pool's latest launches went. Lost on a restart, which costs one early retry."""

from datetime import datetime, timedelta

import attrs

from reconciler.features.hetzner import keys, outcomes
from reconciler.features.hetzner.outcomes import Outcome
from reconciler.features.hetzner.views import Claim
from reconciler.kube.objects import Key
from reconciler.loop.backoff import Backoff

_WINDOW = 4
_FIRST_RETRY = 5


@attrs.define
class Launches:
    latest: dict[str, Outcome] = attrs.field(factory=dict)
    """By claim name, oldest first."""
    hold_until: datetime | None = None
    revision: str = ""
    """The specs that failed. An edit may have mended them, so it ends the hold."""

    @property
    def health(self) -> Outcome | None:
        failures = [outcome for outcome in self.latest.values() if not outcome.holds]
        if len(failures) >= 2:
            return failures[-1]
        return outcomes.TRUE if len(failures) < len(self.latest) else None


class History:
    def __init__(self, longest_hold: float) -> None:
        self._backoff = Backoff(min(_FIRST_RETRY, longest_hold), longest_hold)
        self._pools: dict[Key, Launches] = {}

    def of(self, pool: Key) -> Launches:
        return self._pools.get(pool) or Launches()

    def record(self, claim: Claim, outcome: Outcome, now: datetime) -> None:
        launches = self._pools.setdefault(claim.pool_key, Launches())
        launches.latest.pop(claim.name, None)
        launches.latest = dict([*launches.latest.items(), (claim.name, outcome)][-_WINDOW:])
        revision = claim.annotations.get(keys.REVISION, "")
        if outcome.holds or revision != launches.revision:
            self._backoff.forget(claim.pool_key)
        launches.revision, launches.hold_until = revision, None
        if not outcome.holds:
            delay = self._backoff.next_delay(claim.pool_key)
            launches.hold_until = now + timedelta(seconds=delay)

    def forget(self, pool: Key) -> None:
        self._pools.pop(pool, None)
        self._backoff.forget(pool)
