"""How many of a pool's nodes may be disrupted at once, and when that next changes."""

import re
from collections.abc import Iterable
from datetime import datetime, timedelta

import attrs
from cronsim import CronSim, CronSimError

from reconciler.features.hetzner.specs import Budget
from reconciler.features.hetzner.views import period

_MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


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
        _next_hit(budget.schedule, now)
    except CronSimError as error:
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
            if (hit := _next_hit(budget.schedule, now - length)) is None:
                continue
            changes.append(hit if hit > now else hit + length)
            if hit > now:
                continue
        count = int(budget.nodes.removesuffix("%"))
        applying.append((-(-total * count // 100) if "%" in budget.nodes else count, budget))
    until = min(changes, default=None)
    if not applying:
        return Allowed(until=until)
    return Allowed(*min(applying, key=lambda each: each[0]), until)


def _next_hit(schedule: str, after: datetime) -> datetime | None:
    fields = _MACROS.get(schedule.strip(), schedule).replace("?", "*").split()
    if len(fields) != 5:
        raise CronSimError("it needs five fields")
    return next(CronSim(" ".join(fields), after), None)
