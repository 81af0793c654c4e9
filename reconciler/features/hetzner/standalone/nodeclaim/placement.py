"""The spread group for a new server. One holds ten, so a cluster overflows into numbered ones."""

import hashlib
import itertools
from collections.abc import Callable, Collection

from reconciler.features.hetzner.cloud.client import Cloud
from reconciler.features.hetzner.cloud.errors import NameTaken, NeedsPerson
from reconciler.features.hetzner.cloud.records import PlacementGroup
from reconciler.features.hetzner.kinds import keys, labels

_SIZE = 10


def group_name(cluster: str, number: int = 1) -> str:
    name = f"karpenter-{hashlib.sha256(cluster.encode()).hexdigest()[:16]}"
    return name if number == 1 else f"{name}-{number}"


async def group_with_room(
    cloud: Cloud,
    cluster: str,
    full: Collection[int] = (),
    before_write: Callable[[], None] = lambda: None,
) -> int:
    """`full` are those that Hetzner has refused us, whatever their listed members."""
    owner = {keys.CLUSTER: cluster}
    listed = await cloud.placement_groups(label_selector=labels.selector(owner))
    by_name = {group.name: group for group in listed}
    for number in itertools.count(1):
        name = group_name(cluster, number)
        if name not in by_name:
            before_write()
        group = by_name.get(name) or await _create(cloud, name, owner)
        if group.type != "spread" or group.labels.get(keys.CLUSTER) != cluster:
            raise NeedsPerson(f"placement group {name} is not a spread group of cluster {cluster}")
        if len(group.servers) < _SIZE and group.id not in full:
            break
    return group.id


async def _create(cloud: Cloud, name: str, owner: dict[str, str]) -> PlacementGroup:
    try:
        return await cloud.create_placement_group(name, owner)
    except NameTaken:
        for group in await cloud.placement_groups(name=name):
            return group
        raise
