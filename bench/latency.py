"""From a sandbox's create to its endpoints, while others arrive at a steady rate."""

import asyncio
import statistics
import time

from bench.contenders import contenders
from bench.rig import compare, quiet, rig
from bench.sandboxes import delivered, refill, sandbox, warm_pool
from fakes.cluster.kube import Kube
from fakes.kubelet import Kubelet

_FIGURES = ("median (ms)", "99th percentile (ms)")


async def _measure(kube: Kube, namespace: str, count: int, rate: int) -> list[float]:
    """Each is timed from when it was due, so a slow answer does not thin out the arrivals."""
    first = time.perf_counter() + 1  # By then the watch is open.
    due = {f"s{number}": first + number / rate for number in range(count)}

    async def create(name: str) -> None:
        await asyncio.sleep(due[name] - time.perf_counter())
        await kube.create(sandbox(name, namespace, 1))

    arrivals, *_ = await asyncio.gather(delivered(kube, namespace, count, 1), *map(create, due))
    waits = [(arrivals[name] - due[name]) * 1e3 for name in due]
    return [statistics.median(waits), statistics.quantiles(waits, n=100, method="inclusive")[-1]]


async def run(rates: tuple[int, ...], count: int, against: str | None) -> None:
    async with rig(0, "opensandbox", controllers=True) as fleet, Kubelet(fleet.kube) as kubelet:
        kube = fleet.kube
        await kubelet.add_node("a", capacity={"cpu": "64", "memory": "512Gi", "pods": "100000"})
        services = await contenders(fleet.services, against, "sandboxes")
        namespace = await warm_pool(kube, count)
        results: dict[str, list[float]] = {name: [] for name in services}
        for rate in rates:
            for name, service in services.items():
                await service.restart()
                await refill(kube, namespace, count)
                await quiet(service)
                results[name] += await _measure(kube, namespace, count, rate)
                service.kill()
    figures = [f"{rate} a second: {figure}" for rate in rates for figure in _FIGURES]
    compare(figures, {name: [row] for name, row in results.items()})
