"""What a sandbox holds and still needs, and the queue in which it waits for that."""

import bisect
from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from operator import attrgetter
from typing import NamedTuple

import attrs

from reconciler.features.sandboxes import views
from reconciler.features.sandboxes.allocation.record import Record
from reconciler.features.sandboxes.views import Sandbox
from reconciler.kube.objects import Key


class Tenant(NamedTuple):
    """The sandbox that last used a pod. `stay` tells it from a namesake and from its own rerun."""

    name: str
    stay: str


@attrs.define(eq=False)
class Claim:
    sandbox: Sandbox
    record: Record = attrs.field(factory=Record)
    holds: dict[str, bool] = attrs.field(factory=dict)
    offered: dict[str, None] = attrs.field(factory=dict)
    sent: dict[str, None] = attrs.field(factory=dict)
    dropped: set[str] = attrs.field(factory=set)
    """Pods in use that we saw its record lose. The store may not show their marks yet."""
    pool: Key | None = None
    short: int = 0
    """What it needs beyond its offers."""

    @property
    def seniority(self) -> tuple[datetime, str]:
        return views.created(self.sandbox), self.sandbox.name

    @property
    def tenant(self) -> Tenant:
        return Tenant(self.sandbox.name, f"{self.sandbox.uid}/{self.record.generation}")


seniority = attrgetter("seniority")


class WaitQueues:
    """For each Pool, the claims that are short of pods."""

    def __init__(self) -> None:
        self._claims: dict[Key, list[Claim]] = {}
        self._demand: Counter[Key] = Counter()

    def of(self, pool: Key) -> Sequence[Claim]:
        """Oldest first. It shrinks as they are served."""
        return self._claims.get(pool, ())

    def demand(self, pool: Key) -> int:
        return self._demand[pool]

    def ask(self, claim: Claim, pool: Key | None, short: int) -> list[Key]:
        """Set what a claim needs, and of whom. Returns the Pools whose demand that changes."""
        if (claim.pool, claim.short) == (pool, short):
            return []
        left, joined = claim.pool if claim.short else None, pool if short else None
        if left:
            queue = self._claims[left]
            del queue[bisect.bisect_left(queue, claim.seniority, key=seniority)]
            self._demand[left] -= claim.short
        claim.pool, claim.short = pool, short
        if joined:
            bisect.insort(self._claims.setdefault(joined, []), claim, key=seniority)
            self._demand[joined] += short
        if left and not self._claims[left]:
            del self._claims[left], self._demand[left]
        return [each for each in (left, joined) if each]
