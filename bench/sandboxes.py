"""Delivering sandboxes from a warm pool, as one object and as separate ones."""

import asyncio
import json
import time

from bench.contenders import contenders, turn_about
from bench.rig import MIB, compare, cpu, quiet, rig
from fakes.cluster.fleet import in_parallel
from fakes.cluster.install import create_namespace
from fakes.cluster.kube import Kube, Object
from fakes.cluster.service import Service
from fakes.kubelet import Kubelet
from fakes.waiting import eventually

_API = "sandbox.opensandbox.io/v1alpha1"
_ENDPOINTS = "sandbox.opensandbox.io/endpoints"
_FIGURES = ("delivery (s)", "CPU (s)", "memory (MiB)")


def _object(kind: str, name: str, namespace: str, spec: Object) -> Object:
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": _API, "kind": kind, "metadata": metadata, "spec": spec}


async def warm_pool(kube: Kube, size: int, node: str | None = None) -> str:
    """Of a fixed size, so that no refill competes with the delivery; reused, thanks to Noop."""
    namespace = await create_namespace(kube)
    pod = {"containers": [{"name": "sandbox", "image": "busybox"}], "nodeName": node}
    spec = {
        "template": {"spec": pod},
        "capacitySpec": {"bufferMin": 0, "bufferMax": size, "poolMin": size, "poolMax": size},
        "scaleStrategy": {"maxUnavailable": "100%"},
        "recycleStrategy": {"type": "Noop"},
    }
    await kube.create(_object("Pool", "warm", namespace, spec))
    return namespace


def sandbox(name: str, namespace: str, replicas: int) -> Object:
    return _object("BatchSandbox", name, namespace, {"replicas": replicas, "poolRef": "warm"})


async def delivered(kube: Kube, namespace: str, objects: int, replicas: int) -> dict[str, float]:
    """When each sandbox first showed all of its endpoints, once that many have."""
    arrivals: dict[str, float] = {}
    async for _, obj in kube.watch("BatchSandbox", namespace):
        addresses = json.loads(obj["metadata"].get("annotations", {}).get(_ENDPOINTS, "[]"))
        if len([address for address in addresses if address]) == replicas:
            arrivals.setdefault(obj["metadata"]["name"], time.perf_counter())
        if len(arrivals) == objects:
            break
    return arrivals


async def deliver(kube: Kube, namespace: str, objects: int, replicas: int) -> float:
    """Seconds from the first create until every sandbox shows all of its endpoints."""
    creates = (kube.create(sandbox(f"s{n}", namespace, replicas)) for n in range(objects))
    started = time.perf_counter()
    await asyncio.gather(delivered(kube, namespace, objects, replicas), in_parallel(creates))
    return time.perf_counter() - started


async def refill(kube: Kube, namespace: str, size: int) -> None:
    await kube.request("DELETE", f"/apis/{_API}/namespaces/{namespace}/batchsandboxes")

    async def warm() -> bool:
        available = (await kube.get("Pool", "warm", namespace))["status"]["available"]
        return available == size and not await kube.list("BatchSandbox", namespace)

    await eventually(warm, 900)


async def _measure(kube: Kube, service: Service, namespace: str, size: int) -> list[float]:
    """`_FIGURES` for one object with all the replicas, and then for as many objects."""
    figures = []
    for objects, replicas in ((1, size), (size, 1)):
        await refill(kube, namespace, size)
        await quiet(service)
        before = cpu(service)
        seconds = await deliver(kube, namespace, objects, replicas)
        figures += [seconds, await quiet(service) - before, service.rss() / MIB]
    await refill(kube, namespace, size)  # An earlier commit would not take the marks off.
    return figures


async def run(sizes: tuple[int, ...], rounds: int, against: str | None) -> None:
    async with rig(0, "opensandbox", controllers=True) as fleet, Kubelet(fleet.kube) as kubelet:
        kube = fleet.kube
        await kubelet.add_node("a", capacity={"cpu": "64", "memory": "512Gi", "pods": "100000"})
        services = await contenders(fleet.services, against, "sandboxes")
        for size in sizes:
            namespace = await warm_pool(kube, size)
            results: dict[str, list[list[float]]] = {name: [] for name in services}
            for name, service in turn_about(services, rounds):
                await service.restart()
                results[name].append(await _measure(kube, service, namespace, size))
                service.kill()
            shapes = (f"1 x {size}", f"{size} x 1")
            compare([f"{shape}: {figure}" for shape in shapes for figure in _FIGURES], results)
