"""Keeps the stores of one scope up to date, from lists, watch events and live reads."""

from typing import Any, NamedTuple

import msgspec

from reconciler.kube import errors
from reconciler.kube.client import Client, Scope
from reconciler.kube.objects import Key, Meta, reached
from reconciler.kube.selectors import named
from reconciler.loop.store import Broken, Store


class HistoryWentBack(Exception):
    """The server is at an older version than one that it has shown us, as after an etcd restore."""


class _Decoded(NamedTuple):
    key: Key
    version: str
    items: list[Any]
    """What each store keeps of the object, in the order of `stores`."""


class Cache:
    def __init__(self, api: Client, scope: Scope) -> None:
        self.stores: list[Store[Any]] = []
        self.version = ""
        """Of the last list, event or bookmark, so a watch resumes from it. Empty before a list."""
        self._api = api
        self._scope = scope
        self._ahead: dict[Key, str] = {}
        """Keys that were read live, and as of which version: older events are ignored."""

    @property
    def essential(self) -> bool:
        """Whether anything waits for one of its stores."""
        return any(store.essential for store in self.stores)

    def covers(self, key: Key) -> bool:
        """Whether an object of this name could be in scope."""
        return self._scope.namespace in ("", key.namespace) and all(
            (field.value == key.name) == field.equal
            for field in self._scope.fields
            if field.path == "metadata.name"
        )

    def has_reached(self, key: Key, version: str) -> bool:
        """Whether what the stores hold of `key` is at least as new as `version`."""
        return reached(self.version, version) or reached(self._ahead.get(key, ""), version)

    async def load(self) -> None:
        """List once. The stores change only after the last page."""
        read_earlier = set(self._ahead.items())
        overflows = [store.overflow for store in self.stores if store.overflow]

        def begin() -> None:
            for each in overflows:
                each.list_begins()

        found, version = await self._api.scan(self._scope, self._decode_kept, begin)
        self._ahead = dict(self._ahead.items() - read_earlier)
        if not version:
            raise errors.Failure("the list has no resourceVersion to watch from")
        first = not self.version
        self.advance(version)
        for place, store in enumerate(self.stores):
            items = {key: kept[place] for key, _, kept in found if kept[place] is not None}
            store.replace(items, self._scope.namespace, first=first, spare=self._ahead)
        for each in overflows:
            each.list_ends()

    def advance(self, version: str) -> None:
        """Nothing else in scope has changed up to `version`."""
        self.version = version
        self._ahead = {
            key: read_at
            for key, read_at in self._ahead.items()
            if version.isdecimal() and not reached(version, read_at)
        }

    def apply(self, raw: msgspec.Raw, *, deleted: bool) -> Key:
        """Take in a watch event's object, and return its key."""
        key, version, items = self._decode(raw, streamed=True, deleted=deleted)
        if not (self._ahead and reached(self._ahead.get(key, ""), version)):
            self._ahead.pop(key, None)
            self._put(key, None if deleted else items)
        self.version = version
        return key

    async def refresh(self, key: Key) -> None:
        """Read one object live. As a list, so that selectors apply and absence has a version."""
        if not self.covers(key):
            return
        one = self._scope._replace(
            namespace=key.namespace, fields=tuple({*self._scope.fields, named(key.name)})
        )
        passed = self.version
        found, version = await self._api.scan(one, self._decode)
        if went_back(passed, version):
            raise HistoryWentBack
        if not self.has_reached(key, version):
            self._ahead[key] = version
            self._put(key, found[0].items if found else None)

    def lay_over(self, key: Key, body: bytes | None) -> None:
        if self.covers(key):
            self._put(key, self._decode(body).items if body and self._scope.selects(body) else None)

    def _decode(
        self, raw: bytes | msgspec.Raw, *, streamed: bool = False, deleted: bool = False
    ) -> _Decoded:
        """`streamed`: it comes from the scope's list or watch, and so in order."""
        items = []
        for store in self.stores:
            item = store.decode(raw)
            meta: Meta = item.object.metadata if isinstance(item, Broken) else item.metadata
            kept = store.admit_streamed(item, deleted=deleted) if streamed else store.admit(item)
            items.append(kept)
        return _Decoded(Key(meta.namespace, meta.name), meta.resource_version, items)

    def _decode_kept(self, raw: msgspec.Raw) -> _Decoded | None:
        decoded = self._decode(raw, streamed=True)
        return decoded if any(item is not None for item in decoded.items) else None

    def _put(self, key: Key, items: list[Any] | None) -> None:
        for place, store in enumerate(self.stores):
            store.put(key, None if items is None else items[place])


def went_back(earlier: str, later: str) -> bool:
    """Whether a later read gave an older version. Opaque versions cannot tell."""
    return earlier.isdecimal() and later.isdecimal() and not reached(later, earlier)
