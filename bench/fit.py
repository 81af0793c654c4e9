"""The fit check, in this process: 30 pods a node, from 500 workloads, one in ten with a volume."""

import random
import statistics
import time
import tracemalloc
from collections.abc import Sequence

import msgspec

from bench.rig import MIB, table
from reconciler.features.hetzner.scheduling import views
from reconciler.features.hetzner.scheduling.fit import Fit
from reconciler.features.hetzner.scheduling.nodes import HOSTNAME, NodeInfo, imagine
from reconciler.kube.objects import JSON, Meta
from reconciler.kube.selectors import Requirement

_PODS_PER_NODE = 30
_ZONE = "topology.kubernetes.io/zone"


def run(sizes: Sequence[int], rounds: int) -> None:
    rows = []
    for size in sizes:
        nodes = [_node(number) for number in range(size)]
        tracemalloc.start()
        pods = [_pod(node, number) for node in nodes for number in range(_PODS_PER_NODE)]
        stored = tracemalloc.get_traced_memory()[0] / MIB
        tracemalloc.stop()
        print(f"{len(pods)} trimmed pods take {stored:.1f} MiB.")
        for case, due, cores in (
            ("one, like for like", 1, 8),
            ("one, half the size", 1, 4),
            ("all, like for like", size, 8),
            ("half, half the size", size // 2, 4),
            ("half, scaled down", size // 2, 0),
        ):
            runs = [_one_pass(nodes, pods, due, cores) for _ in range(rounds)]
            medians = (round(statistics.median(each)) for each in zip(*runs, strict=True))
            rows.append((size, case, *medians))
    table(("Nodes", "Due", "Set-up (ms)", "Slowest check (ms)", "All checks (ms)", "Held"), rows)


def _one_pass(
    nodes: Sequence[NodeInfo], pods: Sequence[views.Pod], due: int, cores: int
) -> tuple[float, ...]:
    """In CPU time, which a busy machine disturbs less."""
    mounting = [pod for pod in pods if pod.spec.volumes]
    zones = {node.name: node.labels[_ZONE] for node in nodes}
    claims = [
        views.VolumeClaim(Meta(pod.name, pod.namespace), views.VolumeClaimSpec(pod.name))
        for pod in mounting
    ]
    volumes = [_volume(pod.name, zones[pod.spec.node_name]) for pod in mounting]
    daemon_sets = [views.DaemonSet(Meta(f"daemon-{n}", uid=str(n))) for n in range(5)]
    began = time.process_time()
    fit = Fit(nodes[due:], pods, daemon_sets, claims, volumes)
    set_up = time.process_time() - began
    checks, held = [], 0
    for old in nodes[:due]:
        began = time.process_time()
        new = imagine(old, taints=(), old_size={"cpu": 8}, new_size={"cpu": cores})
        move = fit.check(old, new if cores else None)
        if move.stranded:
            held += 1
        else:
            fit.reserve(move)
        checks.append(time.process_time() - began)
    return set_up * 1e3, max(checks) * 1e3, sum(checks) * 1e3, held


def _node(number: int) -> NodeInfo:
    name = f"node-{number:04}"
    labels = {HOSTNAME: name, _ZONE: f"zone-{number % 3}"} | {f"label-{n}": "x" for n in range(15)}
    return NodeInfo(name, labels, (), {"cpu": "8", "memory": "32Gi", "pods": "110"})


def _volume(name: str, zone: str) -> views.Volume:
    selector = views.NodeSelector((views.Term((Requirement(_ZONE, "In", (zone,)),)),))
    return views.Volume(Meta(name), views.VolumeSpec(views.VolumeAffinity(selector)))


def _pod(node: NodeInfo, number: int) -> views.Pod:
    """Together they request about three quarters of a node's CPU."""
    app = random.Random(f"{node.name}/{number}").randrange(500)
    name = f"app-{app}-{node.name}-{number}"
    requests = {"cpu": f"{150 + app % 11 * 10}m", "memory": f"{64 + app}Mi"}
    claim = {"name": "data", "persistentVolumeClaim": {"claimName": name}}
    owner = {"kind": "ReplicaSet", "name": f"app-{app}", "uid": f"{app:036}", "controller": True}
    pod: JSON = {
        "metadata": {
            "name": name,
            "namespace": f"team-{app % 20}",
            "uid": f"{name:036}",
            "resourceVersion": "123456789",
            "labels": {"app": f"app-{app}", "pod-template-hash": f"{app:010}"},
            "ownerReferences": [owner],
        },
        "spec": {
            "nodeName": node.name,
            "containers": [{"resources": {"requests": requests}}],
            "nodeSelector": {"label-0": "x"},
            "tolerations": [{"key": "node.kubernetes.io/not-ready", "operator": "Exists"}],
            "volumes": [claim] if app % 10 == 0 else [],
        },
        "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]},
    }
    return views.trim_pod(msgspec.json.decode(msgspec.json.encode(pod), type=views.Pod))
