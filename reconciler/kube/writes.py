"""What a reconcile wrote, so that its key can wait until the stores show it."""

import enum
from contextvars import ContextVar
from typing import NamedTuple

from reconciler.kube.objects import Key, Resource, View


class Outcome(enum.Enum):
    STORED = enum.auto()
    """Shows as a resource version."""
    DELETING = enum.auto()
    """Shows as the uid being terminating or gone. The answer to a DELETE may have no version."""
    GONE = enum.auto()
    """Shows as the uid being gone. Removing the last finalizer leaves the version as it was."""
    UNKNOWN = enum.auto()
    """The answer was lost, or showed our copy to be stale. Only a live read settles it."""


class Write(NamedTuple):
    resource: Resource
    key: Key
    outcome: Outcome
    uid: str = ""
    version: str = ""
    body: bytes = b""
    """The object as stored, which tells whether a stream with selectors will carry it."""


class _Meta(View, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    deletion_timestamp: str | None = None
    deletion_grace_period_seconds: int | None = None
    finalizers: tuple[str, ...] = ()


class Header(View, frozen=True):
    """The identity of any object, however malformed the rest of it is."""

    metadata: _Meta

    @property
    def key(self) -> Key:
        return Key(self.metadata.namespace, self.metadata.name)


journal: ContextVar[list[Write] | None] = ContextVar("journal", default=None)
"""Set by the controller around a reconcile; tasks that the reconcile starts share it."""


def record(write: Write) -> None:
    if (writes := journal.get()) is not None:
        writes.append(write)
