"""What a snapshot saves, and the Jobs that commit and thaw a pod's containers on its node."""

import hashlib
import math
import re
from collections.abc import Iterable, Sequence

import msgspec

from reconciler.features.sandboxes import templates, views
from reconciler.features.sandboxes.settings import SandboxSettings
from reconciler.features.sandboxes.views import (
    Image,
    InvalidSpec,
    Job,
    Pod,
    Sandbox,
    SandboxSnapshot,
)
from reconciler.kube import conditions
from reconciler.kube.objects import JSON, Key, View

_CONTAINER = "commit"
_SOCKET = "/var/run/containerd/containerd.sock"
_FIFO = "/run/containerd/fifo"
_POD_UID = "SOURCE_POD_UID"


def commit_key(snapshot: Key) -> Key:
    return Key(snapshot.namespace, f"{snapshot.name}-commit")


def unpause_key(snapshot: Key) -> Key:
    return Key(snapshot.namespace, f"{snapshot.name}-unpause")


def images(
    snapshot: SandboxSnapshot, sandbox: Sandbox, pod: Pod, settings: SandboxSettings
) -> tuple[Image, ...]:
    names = [container.name for container in pod.spec.containers]
    if not pod.pooled and sandbox.spec.template is not None:
        try:
            listed = templates.within_limits(sandbox.spec.template).spec.containers
        except InvalidSpec:
            return ()
        # An edit does not reach a running pod, so the template may name containers it lacks.
        names = [container.name for container in listed if container.name in names]
    if views.owner_of(snapshot, views.SANDBOXES):
        tag = f"gen{sandbox.metadata.generation}"
    elif public := re.fullmatch(r"osb-snap-([0-9a-f]{32})", snapshot.name):
        tag = public[1]
    else:
        tag = hashlib.sha256(snapshot.name.encode()).hexdigest()[:32]
    # Names repeat across namespaces and over time. Without the uid, one push would replace another.
    tag = f"snap-{tag}-{snapshot.uid}"
    return tuple(Image(n, f"{settings.registry}/{sandbox.name}-{n}:{tag}") for n in names)


def commit(snapshot: SandboxSnapshot, pod: Pod, settings: SandboxSettings) -> JSON:
    targets = [f"{each.container_name}:{each.image_uri}" for each in snapshot.status.containers]
    env = {_POD_UID: pod.uid}
    if settings.registry_insecure:
        env["SNAPSHOT_REGISTRY_INSECURE"] = "true"
    fifo = {"hostPath": {"path": _FIFO, "type": "DirectoryOrCreate"}}
    volumes: dict[str, tuple[JSON, JSON]] = {"containerd-fifo": (fifo, {"mountPath": _FIFO})}
    if settings.push_secret:
        items = [{"key": ".dockerconfigjson", "path": "config.json"}]
        volumes["registry-creds"] = (
            {"secret": {"secretName": settings.push_secret, "items": items}},
            {"mountPath": "/var/run/opensandbox/registry", "readOnly": True},
        )
    args = [pod.name, snapshot.namespace, *targets]
    return _job(commit_key(snapshot.key), snapshot, settings, args, env, volumes, retries=3)


def unpause(snapshot: SandboxSnapshot, failed: Job, settings: SandboxSettings) -> JSON:
    names = [each.container_name for each in snapshot.status.containers]
    args = ["unpause", snapshot.status.source_pod_name, snapshot.namespace, *names]
    env = {
        variable["name"]: variable.get("value", "")
        for container in failed.spec["template"]["spec"]["containers"]
        for variable in container.get("env", ())
        if variable["name"] == _POD_UID
    }
    return _job(unpause_key(snapshot.key), snapshot, settings, args, env, {}, retries=0)


def _job(
    key: Key,
    snapshot: SandboxSnapshot,
    settings: SandboxSettings,
    args: list[str],
    env: dict[str, str],
    volumes: dict[str, tuple[JSON, JSON]],
    *,
    retries: int,
) -> JSON:
    socket = ({"hostPath": {"path": settings.containerd_socket}}, {"mountPath": _SOCKET})
    volumes = {"containerd-sock": socket, **volumes}
    container = {
        "name": _CONTAINER,
        "image": settings.committer_image,
        "imagePullPolicy": "IfNotPresent",
        "command": ["/usr/local/bin/image-committer"],
        "args": args,
        "env": [{"name": k, "value": v} for k, v in {"CONTAINERD_SOCKET": _SOCKET, **env}.items()],
        "volumeMounts": [{"name": name, **mount} for name, (_, mount) in volumes.items()],
        "securityContext": {
            "runAsUser": 0,
            "runAsNonRoot": False,
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    pod = {
        "nodeName": snapshot.status.source_node_name,
        "restartPolicy": "Never",
        "containers": [container],
        "volumes": [{"name": name, **source} for name, (source, _) in volumes.items()],
    }
    if settings.committer_pull_secret:
        pod["imagePullSecrets"] = [{"name": settings.committer_pull_secret}]
    return {
        "metadata": {
            "name": key.name,
            "namespace": key.namespace,
            "labels": {views.SNAPSHOT_NAME: snapshot.name, views.NODE_ACCESS: "true"},
            "ownerReferences": [snapshot.as_owner(controller=True)],
        },
        "spec": {
            "backoffLimit": retries,
            "activeDeadlineSeconds": math.ceil(settings.commit_timeout),
            "ttlSecondsAfterFinished": 300,
            "template": {"spec": pod},
        },
    }


def failure(job: Job) -> str:
    if not conditions.is_true(job.status.conditions, "Failed"):
        return ""
    message = (conditions.find(job.status.conditions, "Failed") or {}).get("message")
    return message or "Commit job failed"


def is_running(job: Job) -> bool:
    return not job.status.succeeded and not failure(job)


class _Committed(View, frozen=True):
    name: str
    digest: str = ""


class _Report(View, frozen=True):
    containers: tuple[_Committed, ...]


def with_digests(saved: Sequence[Image], job: Job, pods: Iterable[Pod]) -> tuple[Image, ...]:
    """The digests are a courtesy: a report that is missing or garbled leaves them out."""
    digests: dict[str, str] = {}
    for pod in pods:
        for each in pod.status.container_statuses if views.owned_by(pod, job) else ():
            ended = each.state.terminated
            if each.name == _CONTAINER and ended and not ended.exit_code:
                try:
                    outcome = msgspec.json.decode(ended.message, type=_Report)
                except (msgspec.DecodeError, RecursionError):
                    continue
                digests = {entry.name: entry.digest for entry in outcome.containers}
    return tuple(
        Image(each.container_name, each.image_uri, digests.get(each.container_name, ""))
        for each in saved
    )
