"""Measures how long the event loop keeps a task waiting. Lease renewals wait just as long."""

import asyncio
import time

from reconciler.telemetry import metrics

# A stall that begins between two samples reads as up to this much shorter than it was.
_SAMPLE_SECONDS = 0.075


async def measure() -> None:
    """With a callback, not `sleep`: at rest, these wake-ups are a large part of all the CPU."""
    loop = asyncio.get_running_loop()
    timer: asyncio.TimerHandle

    def schedule() -> asyncio.TimerHandle:
        return loop.call_later(_SAMPLE_SECONDS, sample, time.monotonic() + _SAMPLE_SECONDS)

    def sample(due: float) -> None:
        nonlocal timer
        metrics.LOOP_LAG.observe(max(0, time.monotonic() - due))
        timer = schedule()

    timer = schedule()
    try:
        await asyncio.Future()
    finally:
        timer.cancel()
