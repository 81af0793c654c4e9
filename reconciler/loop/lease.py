"""Reading a Lease: who holds it, and whether it has run out."""

import math
from datetime import datetime

import attrs

from reconciler.kube.kinds import LEASES
from reconciler.kube.objects import PREFIX, Object, View

VERSION = PREFIX + "version"
FEATURES = PREFIX + "features"
SCOPE = PREFIX + "scope"
NODE_LEASES = "kube-node-lease"
"""The namespace in which each kubelet holds a Lease that is named after its Node."""


class LeaseSpec(View, frozen=True):
    holder_identity: str | None = None
    lease_duration_seconds: int = 15
    acquire_time: datetime | None = None
    renew_time: datetime | None = None
    lease_transitions: int = 0


class Lease(Object, frozen=True):
    resource = LEASES
    spec: LeaseSpec = LeaseSpec()

    @property
    def features(self) -> list[str]:
        """Those that its holder runs, if that is one of us."""
        return [name for name in self.annotations.get(FEATURES, "").split(",") if name]

    def looks_held(self, now: datetime) -> bool:
        """Whether its timestamps say so. Clock skew can fool this, so no write rests on it."""
        spec = self.spec
        if not spec.holder_identity or spec.renew_time is None:
            return False
        return (now - spec.renew_time).total_seconds() < spec.lease_duration_seconds


@attrs.define
class Observer:
    """Times a Lease on our own clock, from when its record last changed, so skew is harmless."""

    _spec: LeaseSpec | None = None
    _changed_at: float = -math.inf

    def observe(self, lease: Lease | None, clock: float) -> None:
        # A Lease that was deleted may still be held by someone who has not noticed.
        if lease is not None and lease.spec != self._spec:
            self._spec, self._changed_at = lease.spec, clock

    def holder(self, clock: float) -> str | None:
        """Who holds it, if anyone. `clock` is when the last read was sent, not answered."""
        if self._spec is None or clock >= self._changed_at + self._spec.lease_duration_seconds:
            return None
        return self._spec.holder_identity or None
