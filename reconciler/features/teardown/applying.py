"""Applies a bundle's object only when that would change something.

Comparing fields cannot tell, since the server defaults and normalises them. But whoever changes
or removes a field of ours takes it out of our `managedFields` entry. So each object carries a
stamp: a hash of its manifest and of the fields that applying it made ours. While the stamp still
fits both, there is nothing to write, after a restart too.
"""

import hashlib
import json
from functools import cache

import msgspec

from reconciler.features.teardown.bundle import Item
from reconciler.kube.client import Client
from reconciler.kube.objects import JSON, PREFIX, Meta, Object, Ref, Resource, View

STAMP = PREFIX + "bundle-stamp"


class _Ownership(View, frozen=True):
    manager: str = ""
    operation: str = ""
    fields_v1: JSON = msgspec.field(default_factory=dict)


class _Meta(Meta, frozen=True):
    managed_fields: tuple[_Ownership, ...] = ()


class Stamped(Object, frozen=True):
    metadata: _Meta


@cache
def _view(resource: Resource) -> type[Stamped]:
    return type(resource.kind, (Stamped,), {"resource": resource})


def _stamp(item: Item, applied: Stamped) -> str:
    ours = [
        entry.fields_v1
        for entry in applied.metadata.managed_fields
        if (entry.manager, entry.operation) == ("reconciler", "Apply")
    ]
    return hashlib.sha256(json.dumps([item.body, ours], sort_keys=True).encode()).hexdigest()[:32]


def _stamped(item: Item, stamp: str) -> JSON:
    metadata = item.body["metadata"]
    annotations = metadata["annotations"] | {STAMP: stamp}
    return item.body | {"metadata": metadata | {"annotations": annotations}}


async def read(api: Client, ref: Ref) -> Stamped | None:
    return await api.get(_view(ref.resource), ref.key)


def is_due(item: Item, live: Stamped | None) -> bool:
    return live is None or live.annotations.get(STAMP) != _stamp(item, live)


async def dry_run(api: Client, item: Item) -> str:
    """Gives the stamp to apply with."""
    return _stamp(
        item, await api.apply(_view(item.ref.resource), _stamped(item, "-"), dry_run=True)
    )


async def apply(api: Client, item: Item, stamp: str) -> None:
    await api.apply(_view(item.ref.resource), _stamped(item, stamp))
