"""Object identity and metadata, and the base of the wire views.

A view declares only the fields that its feature reads; the decoder skips the rest unbuilt. Lists
that we send back whole (conditions, taints) are kept as plain JSON, so unknown fields survive.
"""

import sys
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import cache
from typing import Any, ClassVar, NamedTuple, TypeVar
from urllib.parse import quote

import msgspec

JSON = dict[str, Any]

PREFIX = "reconciler.internal/"
PAUSED = PREFIX + "paused"
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


class Key(NamedTuple):
    namespace: str
    """Empty for a cluster-scoped object."""
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


class Resource(NamedTuple):
    api_version: str
    kind: str
    plural: str
    namespaced: bool = True

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def custom(self) -> bool:
        """Whether a CustomResourceDefinition serves it."""
        return "." in self.group and not self.group.endswith(".k8s.io")

    def __str__(self) -> str:
        return f"{self.plural}.{self.group}" if self.group else self.plural

    def path(self, namespace: str = "", name: str | None = None, subresource: str = "") -> str:
        path = f"/apis/{self.api_version}" if "/" in self.api_version else "/api/v1"
        if namespace and self.namespaced:
            path += f"/namespaces/{_segment(namespace)}"
        path += f"/{self.plural}"
        if name is not None:
            path += f"/{_segment(name)}"
        return f"{path}/{subresource}" if subresource else path


def _segment(name: str) -> str:
    # Quoting leaves these alone, and each would address the collection or its parent.
    if name in ("", ".", ".."):
        raise ValueError(f"{name!r} is not an object name")
    return quote(name, safe="")


class Ref(NamedTuple):
    """Names an object in an Event, a finding or a message."""

    resource: Resource
    key: Key

    def __str__(self) -> str:
        return f"{self.resource.kind} {self.key}"


class View(msgspec.Struct, frozen=True, rename="camel", gc=False):
    """Part of an object as the API server sends it. Never mutated, its dicts included."""


class Owner(View, frozen=True):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class Meta(View, frozen=True):
    name: str
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    labels: dict[str, str] = msgspec.field(default_factory=dict)
    annotations: dict[str, str] = msgspec.field(default_factory=dict)
    finalizers: tuple[str, ...] = ()
    owner_references: tuple[Owner, ...] = ()


class Object(View, frozen=True):
    """The view of a whole object. A subclass sets `resource` and adds `spec` or `status`."""

    resource: ClassVar[Resource]
    metadata: Meta

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def namespace(self) -> str:
        return self.metadata.namespace

    @property
    def uid(self) -> str:
        return self.metadata.uid

    @property
    def labels(self) -> dict[str, str]:
        return self.metadata.labels

    @property
    def annotations(self) -> dict[str, str]:
        return self.metadata.annotations

    @property
    def key(self) -> Key:
        return Key(self.metadata.namespace, self.metadata.name)

    @property
    def ref(self) -> Ref:
        return Ref(self.resource, self.key)

    @property
    def deleting(self) -> bool:
        return self.metadata.deletion_timestamp is not None

    @property
    def paused(self) -> bool:
        return self.metadata.annotations.get(PAUSED) == "true"

    @property
    def controller(self) -> Owner | None:
        return next((owner for owner in self.metadata.owner_references if owner.controller), None)

    def as_owner(self, *, controller: bool = False) -> JSON:
        """An owner reference to this object."""
        reference = {
            "apiVersion": self.resource.api_version,
            "kind": self.resource.kind,
            "name": self.name,
            "uid": self.uid,
            "blockOwnerDeletion": True,
        }
        return {**reference, "controller": True} if controller else reference


T = TypeVar("T")
V = TypeVar("V", bound=Object)


@cache
def view_of(resource: Resource, fields: type[V]) -> type[V]:
    """The view of a kind that has these fields, which every kind has."""
    return type(resource.kind, (fields,), {"resource": resource})


def metadata_view(resource: Resource) -> type[Object]:
    """The view of a kind of which only the metadata matters."""
    return view_of(resource, Object)


def with_metadata(obj: V, **changes: Any) -> V:
    replace = msgspec.structs.replace
    return replace(obj, metadata=replace(obj.metadata, **changes))


def only(entries: dict[str, str], keys: Iterable[str]) -> dict[str, str]:
    return {key: entries[key] for key in keys if key in entries}


def interned(entries: dict[str, T]) -> dict[str, T]:
    """A copy that shares its text with others. Most labels are the same on many objects."""
    return {sys.intern(key): _intern(value) for key, value in entries.items()}


def _intern(value: Any) -> Any:
    return sys.intern(value) if isinstance(value, str) else value


def trimmed(
    obj: V, *, labels: Iterable[str] = (), annotations: Iterable[str] = (), **changes: Any
) -> V:
    """A copy with only these labels and annotations, and the pause annotation.

    Keys that a feature does not read would cost memory, and their changes a reconcile.
    """
    meta = obj.metadata
    return with_metadata(
        obj,
        labels=only(meta.labels, labels),
        annotations=only(meta.annotations, (*annotations, PAUSED)),
        **changes,
    )


def reached(position: str, version: str) -> bool:
    """Whether a stream at `position` has passed `version`. Opaque versions are only equal."""
    if position.isdecimal() and version.isdecimal():
        return int(position) >= int(version)
    return position == version


def now() -> datetime:
    return datetime.now(UTC)


def timestamp(time: datetime) -> str:
    return time.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
