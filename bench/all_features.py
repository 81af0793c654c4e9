"""Memory with every feature on: beside foreign pods, through their churn, and in a removal."""

import itertools
import time

from bench.contenders import prepared
from bench.rig import MIB, Rig, cpu, quiet, rig, table
from fakes import everything
from fakes.cluster.fleet import AGGREGATES, heartbeat, in_parallel, node_name, unrelated_pod
from fakes.cluster.install import create_namespace
from fakes.cluster.service import Environment, Service
from fakes.hetzner.fleet import Fleet
from fakes.kubelet import Kubelet
from fakes.proxy import FaultProxy, Request
from fakes.waiting import eventually

_NAMESPACE = "unrelated"
_SAMPLES = 10


async def _turn(fleet: Rig, number: int, pods: int) -> None:
    """A pod goes and another comes, a kubelet reports, and now and then a Node is edited."""
    kube = fleet.kube
    await kube.create(unrelated_pod(pods + number, fleet.nodes, _NAMESPACE))
    old = f"/api/v1/namespaces/{_NAMESPACE}/pods/pod-{number:06}"
    await kube.request("DELETE", old, {"gracePeriodSeconds": 0})
    await heartbeat(kube, number % fleet.nodes, number + 1)
    if number % 5 == 0:
        edit = {"metadata": {"annotations": {AGGREGATES: f"turn-{number}"}}}
        await kube.patch("Node", node_name(number // 5 % fleet.nodes), edit)


def _searches(request: Request) -> bool:
    """A list of one name is a lookup, which no number of objects slows down."""
    fields = request.query.get("fieldSelector", "")
    by_field = bool(fields) and "metadata.name=" not in fields
    return request.list and ("labelSelector" in request.query or by_field)


async def _come_to_rest(service: Service) -> None:
    started = time.perf_counter()
    await service.restart(wait=False)
    await service.ready(timeout=3600)
    ready = time.perf_counter() - started
    await service.idle(timeout=3600)
    used = await quiet(service)
    print(f"Ready after {ready:.1f} s; at rest after {used:.1f} s of CPU.")
    at_rest, peak = service.rss() / MIB, service.rss(peak=True) / MIB
    print(f"At rest: {at_rest:.0f} MiB. Peak: {peak:.0f} MiB.", flush=True)


async def _start_behind_timeouts(fleet: Rig, env: Environment) -> None:
    print("Again, behind a proxy that times out every list with a selector:", flush=True)
    async with FaultProxy(fleet.kube.plane) as proxy:
        timeouts = proxy.on(_searches).answer(504, times=None)
        service = await prepared(fleet.services, *everything.COMPONENTS, env=env, server=proxy.url)
        await _come_to_rest(service)
        service.kill()
        print(f"{timeouts.fired} lists timed out. And without the proxy again:")


async def _add_pool(hetzner: Fleet) -> None:
    """One Hetzner node, with a pod that is too large for any other."""
    await hetzner.add_class()
    await hetzner.add_pool(replicas=1)
    async with hetzner.kubelet:  # Only for this, since it would hold every pod.
        server = await hetzner.add_inherited("ours")
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "web"}
    metadata = {"name": "web", "namespace": _NAMESPACE}
    container = {"name": "web", "image": "web", "resources": {"requests": {"cpu": "100"}}}
    pod = {
        "metadata": metadata | {"ownerReferences": [owner | {"controller": True}]},
        "spec": {"containers": [container]},
    }
    await hetzner.kube.create({"apiVersion": "v1", "kind": "Pod"} | pod)
    binding = {"metadata": metadata, "target": {"name": server.name}}
    await hetzner.kube.request("POST", f"/api/v1/namespaces/{_NAMESPACE}/pods/web/binding", binding)


async def _scale_down(hetzner: Fleet, service: Service) -> None:
    async def held() -> bool:
        conditions = (await hetzner.kube.get("NodePool", "workers"))["status"]["conditions"]
        return any(each["reason"] == "WouldStrandPods" for each in conditions)

    started = time.perf_counter()
    await hetzner.edit_pool(replicas=0)
    await eventually(held, 3600)
    seconds, peak = time.perf_counter() - started, service.rss(peak=True) / MIB
    print(f"A removal is decided after {seconds:.1f} s. Peak: {peak:.0f} MiB.", flush=True)


async def run(nodes: int, pods: int, churn: float, slow_lists: bool) -> None:
    async with (
        rig(nodes, *everything.CRDS) as fleet,
        Fleet(fleet.kube, Kubelet(fleet.kube)) as hetzner,
    ):
        await create_namespace(fleet.kube, _NAMESPACE)
        await _add_pool(hetzner)
        env = everything.environment(hetzner.api)
        service = await prepared(fleet.services, *everything.COMPONENTS, env=env)
        await _come_to_rest(service)  # It makes the Hypervisors, so later starts are alike.
        for numbers in (range(pods // 10), range(pods // 10, pods)):
            service.kill()
            print(f"With {numbers.stop} Pods ...", flush=True)
            await in_parallel(
                fleet.kube.create(unrelated_pod(number, nodes, _NAMESPACE)) for number in numbers
            )
            await _come_to_rest(service)

        turns, rows = itertools.count(), []
        for sample in range(1, _SAMPLES + 1) if churn else ():
            deadline, before = time.monotonic() + churn / _SAMPLES, cpu(service)
            while time.monotonic() < deadline:
                batch = list(itertools.islice(turns, 50))
                await in_parallel((_turn(fleet, number, pods) for number in batch), width=4)
            used = (cpu(service) - before) / (churn / _SAMPLES)
            seconds = round(sample * churn / _SAMPLES)
            rows.append((seconds, batch[-1] + 1, f"{service.rss() / MIB:.1f}", f"{used:.0%}"))
        table(("Seconds of churn", "Pods replaced", "Memory (MiB)", "CPU"), rows)
        print(f"\nPeak: {service.rss(peak=True) / MIB:.0f} MiB.")
        if slow_lists:
            service.kill()
            await _start_behind_timeouts(fleet, env)
            await _come_to_rest(service)
        await _scale_down(hetzner, service)
