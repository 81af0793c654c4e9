"""A large fleet: compute Nodes as heavy as real ones, and pods that concern no feature.

await in_parallel(kube.create(compute_node(number)) for number in range(5000))
"""

import asyncio
import hashlib
from collections.abc import Awaitable, Iterable
from datetime import UTC, datetime, timedelta

from fakes.cluster.kube import Kube, Object

AGGREGATES = "nova.openstack.cloud.sap/aggregates"

_EPOCH = datetime(2026, 1, 1, tzinfo=UTC)
_IMAGES = [
    {
        "names": [
            f"images.example.com/team/app-{n}@sha256:{hashlib.sha256(bytes(n)).hexdigest()}",
            f"images.example.com/team/app-{n}:v1.{n}.0",
        ],
        "sizeBytes": 100_000_000 + n,
    }
    for n in range(40)
]


async def in_parallel(work: Iterable[Awaitable[object]], width: int = 16) -> None:
    """Takes `work` lazily, so a generator of 50,000 requests is fine."""
    remaining = iter(work)

    async def lane() -> None:
        for each in remaining:
            await each

    await asyncio.gather(*(lane() for _ in range(width)))


def node_name(number: int) -> str:
    return f"node-{number:05}"


def _conditions(beat: int) -> list[Object]:
    stamp = f"{_EPOCH + timedelta(seconds=beat):%Y-%m-%dT%H:%M:%SZ}"
    return [
        {
            "type": type_,
            "status": str(type_ == "Ready"),
            "reason": f"Kubelet{type_}",
            "message": f"the kubelet reports on {type_}",
            "lastHeartbeatTime": stamp,
            "lastTransitionTime": f"{_EPOCH:%Y-%m-%dT%H:%M:%SZ}",
        }
        for type_ in ("MemoryPressure", "DiskPressure", "PIDPressure", "Ready")
    ]


def compute_node(number: int) -> Object:
    name = node_name(number)
    labels = {
        "nova.openstack.cloud.sap/virt-driver": "kvm",
        "kubernetes.io/hostname": name,
        "kubernetes.io/arch": "amd64",
        "kubernetes.io/os": "linux",
        "topology.kubernetes.io/region": "r1",
        "topology.kubernetes.io/zone": f"z{number % 3}",
    }
    resources = {"cpu": "64", "memory": "512Gi", "pods": "110"}
    address = f"127.1.{number >> 8}.{number & 255}"
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels, "annotations": {AGGREGATES: "general"}},
        "status": {
            "addresses": [
                {"type": "InternalIP", "address": address},
                {"type": "Hostname", "address": name},
            ],
            "capacity": resources,
            "allocatable": resources,
            "conditions": _conditions(0),
            "images": _IMAGES,
        },
    }


async def heartbeat(kube: Kube, number: int, beat: int) -> None:
    status = {"status": {"conditions": _conditions(beat)}}
    await kube.patch("Node", node_name(number), status, subresource="status")


def unrelated_pod(number: int, nodes: int, namespace: str) -> Object:
    container = {
        "name": "app",
        "image": _IMAGES[number % 40]["names"][1],
        "env": [{"name": f"SETTING_{n}", "value": "some value"} for n in range(10)],
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}},
    }
    labels = {"app": f"app-{number % 500}", "pod-template-hash": "5d9c7b8f6"}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": f"pod-{number:06}", "namespace": namespace, "labels": labels},
        "spec": {"nodeName": node_name(number % nodes), "containers": [container]},
    }
