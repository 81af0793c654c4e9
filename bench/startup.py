"""An edit's latency while start-up items are queued, and what tracing every reconcile costs."""

import asyncio
import statistics

from bench.contenders import prepared
from bench.rig import MIB, Rig, cpu, quiet, rig, table
from fakes.cluster.service import Service
from fakes.collector import FakeCollector
from fakes.waiting import eventually

_EDITS = 20


async def run(nodes: int, rounds: int) -> None:
    # A machine's speed can drift by more than tracing costs, so the two syncs run side by side,
    # each on a cluster of its own.
    async with (
        rig(nodes, "hypervisor", clusters=2) as fleet,
        rig(nodes, "hypervisor", clusters=2) as twin,
        FakeCollector() as collector,
    ):
        plain = await prepared(fleet.services, "hypervisors")
        traced = await prepared(twin.services, "hypervisors", env=collector.environment())
        await _edits_behind_the_queue(fleet, plain)
        runs = []
        for _ in range(rounds):
            await asyncio.gather(fleet.forget_hypervisors(), twin.forget_hypervisors())
            await asyncio.gather(fleet.first_sync(plain), twin.first_sync(traced))
            await eventually(lambda: _calls(collector) >= 2 * nodes)  # The last batch counts too.
            collector.spans.clear()
            await asyncio.gather(quiet(plain), quiet(traced))
            off, on = cpu(plain), cpu(traced)
            runs.append((off, on, 100 * (on / off - 1), plain.rss() / MIB, traced.rss() / MIB))
            plain.kill()
            traced.kill()
        table(
            ("Round", "CPU (s)", "Traced (s)", "More CPU (%)", "Memory (MiB)", "Traced (MiB)"),
            [
                *((number, *figures) for number, figures in enumerate(runs, 1)),
                ("median", *map(statistics.median, zip(*runs, strict=True))),
            ],
        )


async def _edits_behind_the_queue(fleet: Rig, service: Service) -> None:
    await service.start()
    latencies, depths = [], []
    async with fleet.editor() as edit:
        for number in range(fleet.nodes - _EDITS, fleet.nodes):
            depths.append(await service.metric("workqueue_depth", priority="-100"))
            latencies.append(await edit(number) * 1e3)
    service.kill()
    print(
        f"An edit behind {min(depths):.0f} to {max(depths):.0f} start-up items takes "
        f"{statistics.median(latencies):.0f} ms, the median of {_EDITS}; "
        f"the slowest took {max(latencies):.0f}.",
        flush=True,
    )


def _calls(collector: FakeCollector) -> int:
    return sum(span.kind == "CLIENT" for span in collector.spans)
