"""A pool's plan while it is being decided."""

from datetime import datetime, timedelta

import attrs

from reconciler.features.hetzner.findings import Order
from reconciler.features.hetzner.kinds.budgets import Allowed
from reconciler.features.hetzner.standalone.nodepool.failures import RollFailures
from reconciler.features.hetzner.standalone.nodepool.snapshot import Member
from reconciler.kube.objects import Ref
from reconciler.loop.findings import Finding, State
from reconciler.loop.steps import Step

CANNOT_READ = "CannotRead"
LOOK_AGAIN = timedelta(seconds=10)
"""For a blocker that rests on objects that we read but do not watch."""


@attrs.frozen
class Blocker:
    state: State
    reason: str
    message: str
    advice: str = ""

    def finding(self, ref: Ref, since: datetime | None = None) -> Finding:
        return Finding(ref, self.state, self.reason, self.message, advice=self.advice, since=since)


def cannot_read(why: str) -> Blocker:
    advice = "run `reconciler check`, and apply this version's RBAC if a right is missing"
    return Blocker(State.UNKNOWN, CANNOT_READ, why, advice)


@attrs.define(kw_only=True)
class Draft:
    failures: RollFailures
    steps: list[Step] = attrs.field(factory=list)
    findings: list[Finding] = attrs.field(factory=list)
    allowed: Allowed = attrs.field(factory=Allowed)
    due: list[Member] = attrs.field(factory=list)
    """The members that are to be replaced, now or later."""
    removed: set[str] = attrs.field(factory=set)
    """The uids of the claims that go without a replacement."""
    blockers: dict[str, Blocker] = attrs.field(factory=dict)
    """What a replacement waits for, by the name of the old claim."""
    gates: dict[str, Blocker] = attrs.field(factory=dict)
    """What an open gate waits for, by the name of the new claim."""
    scaling: Blocker | None = None
    """What keeps the pool from its size."""
    replacing: bool = False
    """Whether a replacement is starting, or moving towards its drain."""
    orders: dict[str, Order] = attrs.field(factory=dict)
    """What a replacement would be, by the name of the old claim."""
    moments: list[datetime | None] = attrs.field(factory=list)
    """When time alone changes something."""
