"""An edit's latency while start-up items are queued, and what tracing every reconcile costs."""

import statistics

from bench.rig import MIB, cpu, quiet, rig, table
from fakes.collector import FakeCollector
from fakes.waiting import eventually

_EDITS = 20


async def run(nodes: int, rounds: int) -> None:
    async with rig(nodes, "hypervisor") as fleet, FakeCollector() as collector:
        plain = await fleet.services("hypervisors", start=False)
        traced = await fleet.services(
            "hypervisors", env=collector.environment("http/protobuf"), start=False
        )
        rows: dict[str, list[tuple[float, ...]]] = {"off": [], "on": []}
        for _ in range(rounds):
            for tracing, service in zip(rows, (plain, traced), strict=True):
                seconds = await fleet.first_sync(service)
                await quiet(service)
                if tracing == "on":  # The last batch counts too.
                    await eventually(lambda: _calls(collector) >= 2 * nodes)
                    collector.spans.clear()
                rows[tracing].append((seconds, cpu(service), service.rss() / MIB))
                service.kill()

        await fleet.forget_hypervisors()
        await plain.restart()
        latencies, depths = [], []
        async with fleet.editor() as edit:
            for number in range(nodes - _EDITS, nodes):
                depths.append(await plain.metric("workqueue_depth", priority="-100"))
                latencies.append(await edit(number) * 1e3)

    medians = {k: [*map(statistics.median, zip(*v, strict=True))] for k, v in rows.items()}
    table(
        ("Tracing", "First sync (s)", "CPU (s)", "Memory (MiB)"),
        ((tracing, *figures) for tracing, figures in medians.items()),
    )
    print(f"\nTracing costs {medians['on'][1] / medians['off'][1] - 1:.0%} more CPU.")
    print(
        f"An edit behind {min(depths):.0f} to {max(depths):.0f} start-up items takes "
        f"{statistics.median(latencies):.0f} ms (median of {_EDITS}; at most {max(latencies):.0f})."
    )


def _calls(collector: FakeCollector) -> int:
    return sum(span.kind == "CLIENT" for span in collector.spans)
