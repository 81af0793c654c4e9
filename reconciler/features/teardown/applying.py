"""Applies a bundle's object only when that would change something.

Comparing fields cannot tell, since the server defaults and normalises them. But whoever changes
or removes a field of ours takes it out of our `managedFields` entry. So each object carries a
stamp: a hash of its manifest and of the fields that applying it made ours. While the stamp still
fits both, there is nothing to write, after a restart too.
"""

import hashlib
import json

from reconciler.features.teardown.bundle import Item
from reconciler.kube.client import Client
from reconciler.kube.managed_fields import OURS, Managed, managed_view
from reconciler.kube.objects import JSON, PREFIX, Ref

STAMP = PREFIX + "bundle-stamp"


def _stamp(item: Item, applied: Managed) -> str:
    ours = [
        entry.fields_v1
        for entry in applied.metadata.managed_fields
        if (entry.manager, entry.operation) == (OURS, "Apply")
    ]
    return hashlib.sha256(json.dumps([item.body, ours], sort_keys=True).encode()).hexdigest()[:32]


def _stamped(item: Item, stamp: str) -> JSON:
    metadata = item.body["metadata"]
    annotations = metadata["annotations"] | {STAMP: stamp}
    return item.body | {"metadata": metadata | {"annotations": annotations}}


async def read(api: Client, ref: Ref) -> Managed | None:
    return await api.get(managed_view(ref.resource), ref.key)


def is_due(item: Item, live: Managed | None) -> bool:
    return live is None or live.annotations.get(STAMP) != _stamp(item, live)


async def dry_run(api: Client, item: Item) -> str:
    """Gives the stamp to apply with."""
    return _stamp(
        item, await api.apply(managed_view(item.ref.resource), _stamped(item, "-"), dry_run=True)
    )


async def apply(api: Client, item: Item, stamp: str) -> None:
    await api.apply(managed_view(item.ref.resource), _stamped(item, stamp))
