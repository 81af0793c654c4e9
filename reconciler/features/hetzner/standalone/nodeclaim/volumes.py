"""The volumes that must detach from a drained Node before its server may go.

All read live: it is rare, and what follows an empty answer cannot be undone.
"""

from collections.abc import Iterable

from reconciler.features.hetzner.kinds.views import Node
from reconciler.features.hetzner.scheduling.views import Pod
from reconciler.kube.client import Client
from reconciler.kube.kinds import PODS
from reconciler.kube.objects import JSON, Key, Object, Resource, View

ATTACHMENTS = Resource("storage.k8s.io/v1", "VolumeAttachment", "volumeattachments", False)
VOLUME_CLAIMS = Resource("v1", "PersistentVolumeClaim", "persistentvolumeclaims")


class _Source(View, frozen=True):
    persistent_volume_name: str = ""


class _AttachmentSpec(View, frozen=True):
    node_name: str = ""
    source: _Source = _Source()


class _Attachment(Object, frozen=True):
    resource = ATTACHMENTS
    spec: _AttachmentSpec = _AttachmentSpec()


async def attached(api: Client, node: Node, staying: Iterable[Pod]) -> list[str]:
    """The volumes' names, but for those of pods that stay: they would never detach."""
    specs = [each.spec for each in await api.list(_Attachment) if each.spec.node_name == node.name]
    volumes = {spec.source.persistent_volume_name for spec in specs} - {""}
    for pod in staying if volumes else ():
        for volume in _spec(await api.get_json(PODS, pod.key)).get("volumes", ()):
            name = volume.get("persistentVolumeClaim", {}).get("claimName")
            if name := name or ("ephemeral" in volume and f"{pod.name}-{volume['name']}"):
                bound = _spec(await api.get_json(VOLUME_CLAIMS, Key(pod.namespace, name)))
                volumes.discard(bound.get("volumeName", ""))
    return sorted(volumes)


def _spec(obj: JSON | None) -> JSON:
    return obj["spec"] if obj else {}
