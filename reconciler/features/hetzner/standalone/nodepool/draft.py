"""A pool's plan while it is being decided."""

from datetime import datetime

import attrs

from reconciler.features.hetzner.budgets import Allowed
from reconciler.features.hetzner.standalone.nodepool.failures import RollFailures
from reconciler.features.hetzner.standalone.nodepool.snapshot import Member
from reconciler.kube.objects import Ref
from reconciler.loop.findings import Finding, State
from reconciler.loop.steps import Step


@attrs.frozen
class Blocker:
    state: State
    reason: str
    message: str
    advice: str = ""

    def finding(self, ref: Ref, since: datetime | None = None) -> Finding:
        return Finding(ref, self.state, self.reason, self.message, advice=self.advice, since=since)


@attrs.define(kw_only=True)
class Draft:
    failures: RollFailures
    steps: list[Step] = attrs.field(factory=list)
    findings: list[Finding] = attrs.field(factory=list)
    allowed: Allowed = attrs.field(factory=Allowed)
    due: list[Member] = attrs.field(factory=list)
    """The members that are to be replaced, now or later."""
    blockers: dict[str, Blocker] = attrs.field(factory=dict)
    """What a replacement waits for, by the name of the old claim."""
    images: dict[str, int] = attrs.field(factory=dict)
    """What a replacement would boot, by the name of the old claim."""
    moments: list[datetime | None] = attrs.field(factory=list)
    """When time alone changes something."""
