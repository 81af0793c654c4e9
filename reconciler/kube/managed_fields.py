"""`metadata.managedFields`, which other views skip: who set which field."""

import msgspec

from reconciler.kube.objects import JSON, Meta, Object, Resource, View, view_of

OURS = "reconciler"
"""Our field manager. The server takes it from the User-Agent where a write names none."""


class ManagedFieldsEntry(View, frozen=True):
    manager: str = ""
    operation: str = ""
    fields_v1: JSON = msgspec.field(default_factory=dict)


class _Meta(Meta, frozen=True):
    managed_fields: tuple[ManagedFieldsEntry, ...] = ()


class Managed(Object, frozen=True):
    metadata: _Meta


def managed_view(resource: Resource) -> type[Managed]:
    return view_of(resource, Managed)
