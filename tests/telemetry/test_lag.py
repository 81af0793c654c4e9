import asyncio
import time

from prometheus_client import REGISTRY

from fakes.waiting import eventually
from reconciler.telemetry import lag


def samples_up_to(bound):
    return REGISTRY.get_sample_value("reconciler_event_loop_lag_seconds_bucket", {"le": bound})


def samples_above(bound):
    return samples_up_to("+Inf") - samples_up_to(bound)


async def test_a_stall_of_250_ms_shows_above_the_175_ms_bucket_and_a_free_loop_below():
    task = asyncio.create_task(lag.measure())
    calm = samples_up_to("0.025")
    await eventually(lambda: samples_up_to("0.025") > calm)
    stalls = samples_above("0.175")
    time.sleep(0.251)  # noqa: ASYNC251
    await eventually(lambda: samples_above("0.175") > stalls, timeout=5)
    task.cancel()
