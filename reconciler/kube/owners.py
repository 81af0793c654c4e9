"""Taking owner references off an object, so that garbage collection leaves it alone."""

from collections.abc import Collection

import msgspec

from reconciler.kube.objects import JSON, Meta, Object, Owner, Resource, view_of


class _WholeOwner(Owner, frozen=True, omit_defaults=True):
    block_owner_deletion: bool = False


class _Meta(Meta, frozen=True):
    owner_references: tuple[_WholeOwner, ...] = ()


class Owned(Object, frozen=True):
    """An object with every field of its owner references, so that a patch returns them whole."""

    metadata: _Meta


def owned_view(resource: Resource) -> type[Owned]:
    return view_of(resource, Owned)


def without_owners(obj: Owned, uids: Collection[str]) -> JSON | None:
    """The merge patch that removes these owners; None if it has none of them."""
    owners = obj.metadata.owner_references
    kept = [owner for owner in owners if owner.uid not in uids]
    if len(kept) == len(owners):
        return None
    return {"metadata": {"ownerReferences": msgspec.to_builtins(kept)}}
