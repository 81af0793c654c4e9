"""Keeps the findings gauge current and, in a dry run, logs each finding as it comes and goes."""

import asyncio
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from reconciler.loop.feature import Feature
from reconciler.loop.findings import Finding
from reconciler.telemetry import metrics
from reconciler.telemetry.logs import log
from reconciler.turns import in_turns

_DEBOUNCE_SECONDS = 1


class Reporter:
    def __init__(self, features: Mapping[str, Feature[Any]], period: float) -> None:
        self._features = features
        self._period = period
        self._series: set[tuple[str, str, str]] = set()

    async def run(self) -> None:
        while True:
            await asyncio.sleep(self._period)
            await self._gather(from_last_plans=True)

    async def run_dry(self) -> None:
        """Decide every key again whenever a store changes, since no controller runs."""
        changed = asyncio.Event()
        for feature in self._features.values():
            for store in feature.ctx.stores:
                store.subscribe(lambda _change: changed.set())
        known: dict[tuple[str, Finding], None] = {}
        while True:
            await asyncio.sleep(min(_DEBOUNCE_SECONDS, self._period))
            changed.clear()
            found = await self._gather(from_last_plans=False)
            for name, finding in found:
                if (name, finding) not in known:
                    log.info("finding", feature=name, **_fields(finding))
            for name, finding in known:
                if (name, finding) not in found:
                    log.info("finding cleared", feature=name, **_fields(finding))
            known = found
            # A store that syncs empty changes nothing, yet ends the finding that it is unread.
            unread = any(finding.reason == "CannotRead" for _, finding in found)
            with suppress(TimeoutError):
                await asyncio.wait_for(changed.wait(), 0 if unread else self._period)

    async def _gather(self, *, from_last_plans: bool) -> dict[tuple[str, Finding], None]:
        found = {
            (name, finding): None
            for name, feature in self._features.items()
            async for finding in in_turns(await feature.findings(from_last_plans=from_last_plans))
        }
        counts = Counter((name, str(finding.state), finding.reason) for name, finding in found)
        self._series |= counts.keys()
        for labels in self._series:
            metrics.FINDINGS.labels(*labels).set(counts[labels])
        return found


def _fields(finding: Finding) -> dict[str, str]:
    return {
        "object": str(finding.object or ""),
        "state": finding.state.value,
        "reason": finding.reason,
        "message": finding.message,
        "effect": str(finding.effect or ""),
    }
