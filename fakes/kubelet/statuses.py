"""The Node and Pod statuses that a kubelet reports. fakes.kubelet decides when.

await kube.patch("Pod", name, {"status": running(pod, ip)}, namespace, "status", strategic=True)
"""

import secrets
from collections.abc import Mapping
from datetime import UTC, datetime

from fakes.cluster.kube import Object
from fakes.cluster.ports import LOOPBACK

NOT_READY = {"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}
_CAPACITY = {"cpu": "64", "memory": "256Gi", "ephemeral-storage": "1Ti", "pods": "2000"}


def timestamp(moment: datetime | None = None) -> str:
    return (moment or datetime.now(UTC)).strftime("%Y-%m-%dT%H:%M:%SZ")


def _condition(kind: str, holds: bool) -> Object:
    return {"type": kind, "status": str(holds), "lastTransitionTime": timestamp()}


def node_labels(name: str) -> dict[str, str]:
    return {
        "kubernetes.io/hostname": name[:63].rstrip("-."),
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": "amd64",
    }


def node_ready(ready: bool) -> Object:
    reason = "KubeletReady" if ready else "KubeletNotReady"
    return _condition("Ready", ready) | {"reason": reason, "lastHeartbeatTime": timestamp()}


def node(capacity: Mapping[str, str], port: int, ready: bool) -> Object:
    return {
        "capacity": {**_CAPACITY, **capacity},
        "allocatable": {**_CAPACITY, **capacity},
        "conditions": [node_ready(ready)],
        "addresses": [{"type": "InternalIP", "address": LOOPBACK}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": port}},
    }


def _readiness(ready: bool) -> list[Object]:
    return [_condition("ContainersReady", ready), _condition("Ready", ready)]


def _container(spec: Object, state: Object) -> Object:
    runs = "running" in state
    return {
        "name": spec["name"],
        "image": spec["image"],
        "imageID": "",
        "restartCount": 0,
        "ready": runs,
        "started": runs,
        "state": state,
    }


def _started(spec: Object) -> Object:
    state = {"running": {"startedAt": timestamp()}}
    return _container(spec, state) | {"containerID": f"containerd://{secrets.token_hex(32)}"}


def _terminated(exit_code: int) -> Object:
    reason = "Error" if exit_code else "Completed"
    return {"terminated": {"exitCode": exit_code, "reason": reason, "finishedAt": timestamp()}}


def waiting(pod: Object, reason: str, message: str) -> Object:
    state = {"waiting": {"reason": reason, "message": message}}
    return {
        "startTime": timestamp(),
        "conditions": _readiness(False),
        "containerStatuses": [_container(spec, state) for spec in pod["spec"]["containers"]],
    }


def running(pod: Object, ip: str) -> Object:
    done = {"state": _terminated(0), "started": False}
    return {
        "phase": "Running",
        "hostIP": LOOPBACK,
        "podIP": ip,
        "podIPs": [{"ip": ip}],
        "startTime": pod["status"].get("startTime", timestamp()),
        "conditions": [_condition("Initialized", True), *_readiness(True)],
        "initContainerStatuses": [
            _started(spec) | ({} if spec.get("restartPolicy") == "Always" else done)
            for spec in pod["spec"].get("initContainers", [])
        ],
        "containerStatuses": [_started(spec) for spec in pod["spec"]["containers"]],
    }


def probed(pod: Object, ready: bool) -> Object:
    containers = [old | {"ready": ready} for old in pod["status"]["containerStatuses"]]
    return {"conditions": _readiness(ready), "containerStatuses": containers}


def restarted(pod: Object, container: str | None, exit_code: int) -> Object:
    before = pod["status"]["containerStatuses"]
    if container not in (None, *(old["name"] for old in before)):
        raise ValueError(f"pod {pod['metadata']['name']} has no container {container}")
    after = [
        _started(old)
        | {"restartCount": old["restartCount"] + 1, "lastState": _terminated(exit_code)}
        if container in (None, old["name"])
        else old
        for old in before
    ]
    ready = all(each["ready"] for each in after)
    changed = ready != all(each["ready"] for each in before)
    return {"containerStatuses": after} | ({"conditions": _readiness(ready)} if changed else {})


def backing_off(pod: Object, container: str) -> Object:
    """Between a container's end and its next start. It keeps its id, and the pod its phase."""
    down = {
        "state": {"waiting": {"reason": "CrashLoopBackOff"}},
        "lastState": _terminated(0),
        "ready": False,
        "started": False,
    }
    containers = [
        old | down if old["name"] == container else old
        for old in pod["status"]["containerStatuses"]
    ]
    return {"conditions": _readiness(False), "containerStatuses": containers}


def finished(pod: Object, exit_code: int) -> Object:
    ended = {"state": _terminated(exit_code), "ready": False, "started": False}
    return {
        "phase": "Failed" if exit_code else "Succeeded",
        "conditions": _readiness(False),
        "containerStatuses": [old | ended for old in pod["status"].get("containerStatuses", [])],
    }
