"""From a sandbox's create to its endpoints, while others arrive at a steady rate."""

import asyncio
import statistics
import time

from bench.contenders import contenders, turn_about
from bench.rig import compare, quiet, rig
from bench.sandboxes import delivered, refill, sandbox, warm_pool
from fakes.cluster.kube import Kube
from fakes.kubelet import Kubelet

_FIGURES = ("median (ms)", "99th percentile (ms)", "marked by the last delivery (%)")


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


async def run(rates: tuple[int, ...], count: int, rounds: int, against: str | None) -> None:
    async with rig(0, "opensandbox", controllers=True) as fleet, Kubelet(fleet.kube) as kubelet:
        kube = fleet.kube
        await kubelet.add_node("a", capacity={"cpu": "64", "memory": "512Gi", "pods": "100000"})
        services = await contenders(fleet.services, against, "sandboxes")
        namespace = await warm_pool(kube, count)
        for rate in rates:
            results: dict[str, list[list[float]]] = {name: [] for name in services}
            for name, service in turn_about(services, rounds):
                await service.restart()
                await refill(kube, namespace, count)
                await quiet(service)
                since = kube.plane.audit.mark()
                waits = await _measure(kube, namespace, count, rate)
                writes = kube.plane.audit.since(since, user=service.user, writes=True)
                marked = sum(each.resource == "pods" for each in writes)
                results[name].append([*waits, 100 * marked / count])
                await refill(kube, namespace, count)  # 0.2.0 would not take the marks off.
                service.kill()
            compare([f"{rate} a second: {figure}" for figure in _FIGURES], results)
