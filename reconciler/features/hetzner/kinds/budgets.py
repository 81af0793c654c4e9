"""How many of a pool's nodes may be disrupted at once, and when that next changes."""

import re
from collections.abc import Iterable
from datetime import datetime, timedelta

import attrs

from reconciler.features.hetzner.kinds import cron
from reconciler.features.hetzner.kinds.specs import Budget
from reconciler.features.hetzner.kinds.views import period


@attrs.frozen
class Allowed:
    nodes: int | None = None
    """None if no budget applies."""
    by: Budget | None = None
    until: datetime | None = None
    """When a window next opens or closes."""

    def __str__(self) -> str:
        if self.by is None:
            return "no budget limits how many at a time"
        window = f" for {self.by.duration} after {self.by.schedule!r}" if self.by.schedule else ""
        return f"budget {self.by.nodes}{window} allows {self.nodes} at a time"


def malformed(budget: Budget, now: datetime) -> str | None:
    if not re.fullmatch(r"(100|[0-9]{1,2})%|[0-9]{1,18}", budget.nodes):
        return f"budget {budget.nodes!r} is neither a count nor a percentage"
    if not budget.schedule:
        return f"budget duration {budget.duration!r} needs a schedule" if budget.duration else None
    if period(budget.duration) is None:
        return f"budget schedule {budget.schedule!r} needs a duration such as 8h"
    try:
        cron.parse(budget.schedule)
    except ValueError as error:
        return f"budget schedule {budget.schedule!r} is no cron expression: {error}"
    return None


def allowed(budgets: Iterable[Budget], total: int, now: datetime) -> Allowed:
    """The smallest budget that applies to drift now, before what is in use is taken off."""
    applying: list[tuple[int, Budget]] = []
    changes: list[datetime] = []
    for budget in budgets:
        if malformed(budget, now):
            return Allowed(0, budget)
        if budget.reasons is not None and "Drifted" not in budget.reasons:
            continue
        if budget.schedule:
            length = period(budget.duration) or timedelta()
            # As in Karpenter, a schedule that never fires leaves its budget always in force.
            if hit := cron.parse(budget.schedule).next_after(now - length):
                changes.append(hit if hit > now else hit + length)
                if hit > now:
                    continue
        count = int(budget.nodes.removesuffix("%"))
        applying.append((-(-total * count // 100) if "%" in budget.nodes else count, budget))
    until = min(changes, default=None)
    if not applying:
        return Allowed(until=until)
    return Allowed(*min(applying, key=lambda each: each[0]), until)
