"""The volumes that keep a Node's server: those still attached, and those on its own disk.

All read live: it is rare, and what follows an empty answer cannot be undone.
"""

import asyncio
from collections.abc import Iterable, Sequence

from reconciler.features.hetzner.kinds.views import Node
from reconciler.features.hetzner.scheduling.nodes import node_info
from reconciler.features.hetzner.scheduling.storage import Storage
from reconciler.features.hetzner.scheduling.views import Pod, Volume, VolumeClaim
from reconciler.kube.client import Client
from reconciler.kube.objects import Object, Resource, View

ATTACHMENTS = Resource("storage.k8s.io/v1", "VolumeAttachment", "volumeattachments", False)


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
    for key in (key for pod in staying for key in pod.volume_claims) if volumes else ():
        if claim := await api.get(VolumeClaim, key):
            volumes.discard(claim.spec.volume_name)
    return sorted(volumes)


async def local_data(api: Client, node: Node, others: Iterable[Node]) -> Sequence[Volume]:
    volumes = await api.list(Volume)
    storage = Storage(await api.list(VolumeClaim) if volumes else (), volumes)
    nodes = [node, *(each for each in others if each.name != node.name)]
    found = await asyncio.to_thread(storage.local_data, list(map(node_info, nodes)))
    return found.get(node.name, ())
