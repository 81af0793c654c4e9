"""Measures how long the event loop keeps a task waiting. Lease renewals wait just as long."""

import asyncio
import time

from reconciler.telemetry import metrics

# A stall that begins between two samples reads as up to this much shorter than it was.
_SAMPLE_SECONDS = 0.05


async def measure() -> None:
    while True:
        due = time.monotonic() + _SAMPLE_SECONDS
        await asyncio.sleep(_SAMPLE_SECONDS)
        metrics.LOOP_LAG.observe(max(0, time.monotonic() - due))
