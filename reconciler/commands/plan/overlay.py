"""Makes the features see the cluster as it would be once the input is applied."""

from collections.abc import Iterator
from typing import Any

import msgspec

from reconciler.commands.plan.merging import local
from reconciler.commands.session import Session
from reconciler.kube.objects import JSON, Object, Ref, now, with_metadata
from reconciler.loop.store import Broken, Store


class Unreadable(Exception):
    """The object does not fit a feature's view of it."""


class Overlay:
    def __init__(self, session: Session) -> None:
        self._runtime = session.runtime
        self.touched: set[str] = set()
        """The features that see a difference."""

    def watchers(self, ref: Ref) -> list[str]:
        return list(dict.fromkeys(name for name, _ in self._stores(ref)))

    def holders(self, ref: Ref) -> list[str]:
        """The features that have this object now."""
        return list(dict.fromkeys(name for name, store in self._stores(ref) if ref.key in store))

    def put(self, ref: Ref, obj: JSON | None) -> None:
        """None for an object that is gone."""
        body = None if obj is None else _encoded(obj)
        before = [(name, store, store.peek(ref.key)) for name, store in self._stores(ref)]
        self._runtime.api.lay_over(ref, body)
        for informer in self._runtime.informers.of(ref.resource):
            informer.lay_over(ref.key, body)
        for name, store, old in before:
            if broken := store.broken.get(ref.key):
                raise Unreadable(broken.error)
            if store.blocker or store.peek(ref.key) != old:
                self.touch(name, ref, old)

    def begin_deleting(self, ref: Ref) -> None:
        """For an object that has finalizers."""
        for name, store in self._stores(ref):
            if (old := store.peek(ref.key)) and not (old.deleting or ref.key in store.broken):
                store.put(ref.key, with_metadata(old, deletion_timestamp=now()))
                self.touch(name, ref, old)

    def touch(self, feature: str, ref: Ref, old: Object | None = None) -> None:
        self.touched.add(feature)
        ctx = self._runtime.features[feature].ctx
        ctx.edited.add(ref)
        if old is not None:
            ctx.unedited.setdefault(ref, old)

    def telling_apart(self, ref: Ref, one: JSON, other: JSON) -> list[str]:
        """The features that would see a difference between two versions of an object."""
        bodies = [
            _encoded(local.configuration(ref, each) | {"status": each.get("status", {})})
            for each in (one, other)
        ]
        found = []
        for name, store in self._stores(ref):
            informers = [i for i in self._runtime.informers.of(ref.resource) if store in i.stores]
            views = [
                store.admit(store.decode(body))
                if any(i.covers(ref.key) and i.scope.selects(body) for i in informers)
                else None
                for body in bodies
            ]
            if views[0] != views[1] or isinstance(views[1], Broken):
                found.append(name)
        return list(dict.fromkeys(found))

    def _stores(self, ref: Ref) -> Iterator[tuple[str, Store[Any]]]:
        for name, feature in self._runtime.features.items():
            for store in feature.ctx.stores:
                if store.view.resource == ref.resource:
                    yield name, store


def _encoded(obj: JSON) -> bytes:
    body = msgspec.json.encode(obj)
    try:
        msgspec.json.decode(body, type=Object)
    except msgspec.ValidationError as error:
        raise Unreadable(str(error)) from None
    return body
