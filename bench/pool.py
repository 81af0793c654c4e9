"""How long one large pool keeps the event loop from other work, with 30 pods on each node.

Every controller observes, decides and renders, as for `status`, after an edit that replaces every
node. The stores are filled directly, so that no API server has to hold the pods.
"""

import asyncio
import gc
import time
from collections.abc import Awaitable, Sequence
from typing import Any

import msgspec

from bench import fit
from bench.rig import table
from fakes.cluster.control_plane import ControlPlane
from fakes.cluster.kube import Kube, Object
from fakes.hetzner.fleet import CLASS_REF, CLUSTER, STAMP, Fleet, condition
from fakes.kubelet import Kubelet
from reconciler.kube.credentials import Credentials
from reconciler.loop.feature import Feature
from reconciler.wiring import Configuration, assemble, connect


async def run(sizes: Sequence[int], rounds: int) -> None:
    gc.set_threshold(10_000)  # As in the service.
    with ControlPlane(controllers=False) as plane:
        rows = [await _measure(plane, size, rounds) for size in sizes]
    table(("Nodes", "To replace", "CPU (s)", "Longest stall (ms)"), rows)


async def _measure(plane: ControlPlane, size: int, rounds: int) -> Sequence[object]:
    async with Kube(plane) as kube:
        fleet = Fleet(kube, Kubelet(kube))
        async with fleet.api:
            env = fleet.env | {
                "RECONCILER_HETZNER": "standalone",
                "KUBECONFIG": str(plane.kubeconfig()),
            }
            async with (
                connect(await Credentials.load(env), timeout=30) as api,
                assemble(
                    Configuration.read(env, serving=False), api, "default", serving=False
                ) as built,
            ):
                feature = built.features["hetzner"]
                for obj in _objects(fleet, size):
                    _store(feature, obj)
                found = await feature.preview()  # The fake answers on this loop too, but only once.
                due = sum(each.effect == "replace" for each in found)
                runs = [await _timed(feature.preview()) for _ in range(rounds)]
    return size, due, min(cpu for cpu, _ in runs), round(1e3 * max(stall for _, stall in runs))


async def _timed(work: Awaitable[object]) -> tuple[float, float]:
    """CPU time, which a busy machine disturbs less: in all, and between two turns of the loop."""
    task, longest = asyncio.ensure_future(work), 0.0
    began = last = time.process_time()
    while not task.done():
        await asyncio.sleep(0.001)
        longest, last = max(longest, time.process_time() - last), time.process_time()
    await task
    return last - began, longest


def _store(feature: Feature[Any], obj: Object) -> None:
    for store in feature.ctx.stores:
        if store.view.resource.kind == obj["kind"]:
            item = store.admit(store.decode(msgspec.json.encode(obj)))
            if isinstance(item, store.view):
                store.put(item.key, item)


def _objects(fleet: Fleet, size: int) -> list[Object]:
    edited = fleet.node_class(labels={"edited": "true"})
    found = [edited, fleet.node_pool([{"nodes": "10%"}], replicas=size)]
    for each in found:
        each["metadata"] |= {"uid": each["kind"], "generation": 1}
    for number in range(size):
        node = fit.node(number)
        owner = {"karpenter.sh/cluster": CLUSTER}
        server = fleet.project.add_server(
            node.name, fleet.image.id, labels=owner, networks=[fleet.network]
        )
        provider_id = f"hcloud://{server.id}"
        labels = {"karpenter.sh/nodepool": "workers", "node.kubernetes.io/instance-type": "cx23"}
        metadata = {"name": node.name, "uid": node.name, "labels": {**node.labels, **labels}}
        started = [*map(condition, ("Launched", "Registered", "Initialized", "Ready"))]
        found += [
            {
                "kind": "NodeClaim",
                "metadata": metadata | {"annotations": STAMP},
                "spec": {"nodeClassRef": CLASS_REF},
                "status": {"providerID": provider_id, "conditions": started},
            },
            {
                "kind": "Node",
                "metadata": metadata,
                "spec": {"providerID": provider_id},
                "status": {"conditions": [condition("Ready")], "allocatable": node.allocatable},
            },
            *(fit.pod(node, n, volumes=False) for n in range(fit.PODS_PER_NODE)),
        ]
    return found
