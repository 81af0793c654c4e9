"""The findings of each key's last pass, so that counting them takes no decision and no request."""

from collections.abc import Collection, Sequence

import attrs

from reconciler.loop.blocked import Work
from reconciler.loop.findings import Finding
from reconciler.loop.plan import Plan
from reconciler.loop.steps import Step


def outstanding(plans: Sequence[Plan], done: Collection[Step]) -> Sequence[Finding]:
    """What `status` would still say of a pass's plans, now that these steps have been taken."""
    found: list[Finding] = []
    for plan in plans:
        # A step that stores nothing stays, since those after it may be waiting for its blocker.
        left = [step for step in plan.steps if not (step.effect and step in done)]
        if plan.paused or any(step.effect for step in left):
            # There can be a finding for each of thousands of pods, and those need no rendering.
            found += attrs.evolve(plan, steps=left, findings=(), reported_on=plan.owner).render()
        found += plan.findings
    return found


class LastPlans:
    """The findings of one feature's keys. A key with nothing to say has no entry."""

    def __init__(self) -> None:
        self._findings: dict[Work, Sequence[Finding]] = {}

    def keep(self, work: Work, findings: Sequence[Finding]) -> None:
        if findings:
            self._findings[work] = findings
        else:
            self._findings.pop(work, None)

    def findings(self) -> list[Finding]:
        return [finding for found in self._findings.values() for finding in found]
