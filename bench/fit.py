"""The fit check, in this process: 30 pods a node, from 500 workloads.

One workload in ten has a volume, one keeps apart by node, and one spreads over nodes and zones.
"""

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
from reconciler.features.hetzner.scheduling.storage import Storage
from reconciler.kube.objects import JSON, Meta
from reconciler.kube.selectors import Requirement

PODS_PER_NODE = 30
_ZONE = "topology.kubernetes.io/zone"


def run(sizes: Sequence[int], rounds: int) -> None:
    rows = []
    for size in sizes:
        nodes = [node(number) for number in range(size)]
        tracemalloc.start()
        pods = [_stored(pod(each, number)) for each in nodes for number in range(PODS_PER_NODE)]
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
    fit = Fit(nodes[due:], nodes[:due], pods, daemon_sets, Storage(claims, volumes), {})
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


def node(number: int) -> NodeInfo:
    name = f"node-{number:04}"
    labels = {HOSTNAME: name, _ZONE: f"zone-{number % 3}"} | {f"label-{n}": "x" for n in range(15)}
    return NodeInfo(name, labels, (), {"cpu": "8", "memory": "32Gi", "pods": "110"})


def _volume(name: str, zone: str) -> views.Volume:
    selector = views.NodeSelector((views.Term((Requirement(_ZONE, "In", (zone,)),)),))
    return views.Volume(Meta(name), views.VolumeSpec(views.VolumeAffinity(selector)))


def pod(node: NodeInfo, number: int, *, volumes: bool = True) -> JSON:
    """Together they request about three quarters of a node's CPU."""
    app = random.Random(node.name).sample(range(500), PODS_PER_NODE)[number]
    name = f"app-{app}-{node.name}-{number}"
    requests = {"cpu": f"{150 + app % 11 * 10}m", "memory": f"{64 + app}Mi"}
    claim = {"name": "data", "persistentVolumeClaim": {"claimName": name}}
    owner = {
        "apiVersion": "apps/v1",
        "kind": "ReplicaSet",
        "name": f"app-{app}",
        "uid": f"{app:036}",
        "controller": True,
    }
    return {
        "kind": "Pod",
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
            "volumes": [claim] if volumes and app % 10 == 0 else [],
            **_peer_rules(app),
        },
        "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]},
    }


def _peer_rules(app: int) -> JSON:
    peers = {"labelSelector": {"matchLabels": {"app": f"app-{app}"}}}
    if app % 10 == 1:
        required = {
            "requiredDuringSchedulingIgnoredDuringExecution": [peers | {"topologyKey": HOSTNAME}]
        }
        return {"affinity": {"podAntiAffinity": required}}
    if app % 10 == 2:
        hard = peers | {"whenUnsatisfiable": "DoNotSchedule", "nodeTaintsPolicy": "Honor"}
        # The pods are placed at random, so only a wide skew holds among the zones.
        skews = {_ZONE: 30, HOSTNAME: 2}
        spreads = [hard | {"topologyKey": key, "maxSkew": skew} for key, skew in skews.items()]
        return {"topologySpreadConstraints": spreads}
    return {}


def _stored(wire: JSON) -> views.Pod:
    return views.trim_pod(msgspec.json.decode(msgspec.json.encode(wire), type=views.Pod))
