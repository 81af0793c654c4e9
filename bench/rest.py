"""CPU and requests while nothing changes, with every feature on."""

import asyncio
from collections import Counter

from bench.contenders import contenders
from bench.rig import MIB, compare, cpu, quiet, rig
from bench.sandboxes import deliver, refill, warm_pool
from fakes import everything
from fakes.cluster.kube import Kube
from fakes.cluster.service import Service
from fakes.hetzner import FakeHetzner
from fakes.kubelet import Kubelet

_FIGURES = ("CPU a minute (ms)", "Other requests a minute", "Resident memory (MiB)")
_CLASSIFIED = {"VK_NODE_NAME": "a", "VK_SNAPSHOT_CPU_CLASS": "A"}


async def _measure(kube: Kube, service: Service, seconds: float) -> list[float]:
    await service.idle(timeout=3600)
    await quiet(service)
    mark, before = kube.plane.audit.mark(), cpu(service)
    await asyncio.sleep(seconds)
    used, memory = cpu(service) - before, service.rss()
    service.kill()
    others = Counter(
        f"{entry.verb} {entry.resource}"
        for entry in kube.plane.audit.since(mark, user=service.user)
        if entry.verb != "watch" and entry.resource != "leases"
    )
    print("Beside watches and Leases:", dict(others) or "nothing", flush=True)
    return [used * 1e3 * 60 / seconds, others.total() * 60 / seconds, memory / MIB]


async def run(nodes: int, sandboxes: int, seconds: float, against: str | None) -> None:
    async with (
        rig(nodes, *everything.CRDS, controllers=True) as fleet,
        Kubelet(fleet.kube) as kubelet,
        FakeHetzner() as hetzner,
    ):
        kube, env = fleet.kube, {**everything.environment(hetzner), **_CLASSIFIED}
        await kubelet.add_node("a", capacity={"cpu": "64", "memory": "512Gi", "pods": "100000"})
        services = await contenders(fleet.services, against, *everything.COMPONENTS, env=env)
        await services["checkout"].start()
        namespace = await warm_pool(kube, sandboxes, node="a")
        await refill(kube, namespace, sandboxes)
        await deliver(kube, namespace, sandboxes, 1)
        await services["checkout"].idle(timeout=3600)
        results = {}
        for name, service in services.items():
            await service.restart()
            results[name] = [await _measure(kube, service, seconds)]
    compare(_FIGURES, results)
