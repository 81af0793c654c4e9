"""One feature's cached view of a kind, with indexes and change notices."""

import asyncio
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import msgspec

from reconciler.kube.client import decoder
from reconciler.kube.errors import PastLimit, Undecodable
from reconciler.kube.objects import Key, Object, Ref, V, metadata_view, with_metadata
from reconciler.loop.prerequisites import first_blocker
from reconciler.telemetry.logs import log

H = TypeVar("H", bound=Hashable)
_Taken = TypeVar("_Taken", bound=Object, contravariant=True)


class Broken(NamedTuple):
    """An object that does not fit its view."""

    object: Object
    """Its metadata alone."""
    error: str
    reason: str = "Undecodable"


class BrokenObject(Undecodable):
    """The object that was asked for is among the store's `broken`."""


class Change(NamedTuple, Generic[V]):
    """An object before and after. `new` is None if it left the store, though it may exist."""

    old: V | None
    new: V | None
    fresh: bool = True
    """False when a list found the object with no sign that it changed."""


class Source(Protocol):
    """What a store needs of the informers that feed it."""

    @property
    def absent(self) -> bool: ...

    @property
    def blocker(self) -> str | None: ...

    @property
    def problem(self) -> str | None: ...

    async def refresh(self, key: Key) -> None: ...

    def reload(self) -> asyncio.Future[None]: ...


class Overflow(Protocol[_Taken]):
    """Takes the objects that a store's `keep` refuses, for a feature that keeps less of them.

    It follows the lists and the watch of a single scope, and sees no live read.
    """

    def list_begins(self) -> None:
        """What is put from now on will replace all that was. A list that fails begins again."""

    def list_ends(self) -> None: ...

    def put(self, obj: _Taken, /) -> None: ...

    def discard(self, obj: _Taken, /) -> None:
        """It is gone, or the store has it."""


class Index(Generic[H, V]):
    def __init__(self, values: Callable[[V], Iterable[H]]) -> None:
        self._values = values
        self._buckets: dict[H, dict[Key, V]] = {}

    def __getitem__(self, value: H) -> list[V]:
        return list(self._buckets.get(value, {}).values())

    def update(self, key: Key, old: V | None, new: V | None) -> None:
        kept = set() if new is None else set(self._values(new))
        if old is not None:
            for value in set(self._values(old)) - kept:
                del self._buckets[value][key]
                if not self._buckets[value]:
                    del self._buckets[value]
        if new is not None:
            for value in kept:
                self._buckets.setdefault(value, {})[key] = new


class EvenIfAbsent(NamedTuple):
    """The prerequisite that a store has synced, or has found that its CRD is not installed."""

    store: "Store[Any]"

    @property
    def blocker(self) -> str | None:
        return first_blocker(source for source in self.store.sources if not source.absent)


class Store(Generic[V]):
    """The objects of one kind, by key.

    Of an object that does not fit the view, iteration and indexes give the last version that did,
    and `get` raises `BrokenObject`.
    """

    def __init__(
        self,
        view: type[V],
        *,
        keep: Callable[[V], bool] | None = None,
        trim: Callable[[V], V] | None = None,
        optional: bool = False,
        essential: bool = True,
        after: "Store[Any] | None" = None,
    ) -> None:
        self.view = view
        self.optional = optional
        self.essential = essential
        self.after = after
        self.sources: list[Source] = []
        self.overflow: Overflow[V] | None = None
        self.broken: dict[Key, Broken] = {}
        self._decode: Callable[[bytes | msgspec.Raw], V] = decoder(view).decode
        self._keep = keep
        self._trim = trim
        self._items: dict[Key, V] = {}
        self._indexes: list[Index[Hashable, V]] = []
        self._handlers: list[Callable[[Change[V]], None]] = []
        self._version_handlers: list[Callable[[Change[V]], None]] = []

    def get(self, key: Key) -> V | None:
        if self.broken and (broken := self.broken.get(key)):
            raise BrokenObject(f"{Ref(self.view.resource, key)} cannot be read: {broken.error}")
        return self._items.get(key)

    def __contains__(self, key: Key) -> bool:
        return key in self._items or key in self.broken

    def __iter__(self) -> Iterator[V]:
        """Iterate over a copy, so the loop's body may await."""
        return iter(list(self._items.values()))

    def stored_keys(self) -> list[Key]:
        return list(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def index(self, values: Callable[[V], Iterable[H]]) -> Index[H, V]:
        """An index by every value that `values`, a pure function of the view, gives."""
        index = Index(values)
        for key, obj in self._items.items():
            index.update(key, None, obj)
        self._indexes.append(index)  # type: ignore[arg-type]
        return index

    def subscribe(self, handler: Callable[[Change[V]], None], *, versions: bool = False) -> None:
        """Call `handler` for what is stored now, and then after each change of a view.

        With `versions`, it is also called when only the resource version has changed.
        """
        self._handlers.append(handler)
        self._version_handlers += [handler] * versions
        for obj in self:
            self._call(handler, Change(None, obj, fresh=False))

    @property
    def absent(self) -> bool:
        """Whether the server does not serve the kind, which is not the same as having none."""
        return any(source.absent for source in self.sources)

    @property
    def current(self) -> bool:
        """Whether it holds what a list would find: its watches work, or its kind is absent."""
        working = (each.absent or not (each.blocker or each.problem) for each in self.sources)
        return bool(self.sources) and all(working) and not self.broken

    @property
    def blocker(self) -> str | None:
        """Why its contents cannot be trusted yet, or None."""
        return EvenIfAbsent(self).blocker if self.optional else first_blocker(self.sources)

    async def refresh(self, key: Key) -> None:
        """Read one object live, into the store."""
        for source in self.sources:
            await source.refresh(key)

    def reload(self) -> asyncio.Future[Any]:
        """Have the running informers list again, as when `keep` has come to accept more."""
        return asyncio.gather(*(source.reload() for source in self.sources))

    # The rest is for the informer.

    def decode(self, raw: bytes | msgspec.Raw) -> V | Broken:
        try:
            return self._decode(raw)
        except msgspec.ValidationError as error:
            return self._salvage(raw, error)

    def _salvage(self, raw: bytes | msgspec.Raw, error: Exception) -> Broken:
        # The server validates metadata, whatever a CRD lets through elsewhere.
        bare: Object = decoder(metadata_view(self.view.resource)).decode(raw)
        too_large = isinstance(error.__cause__, PastLimit)
        return Broken(bare, str(error), "InvalidSpec" if too_large else "Undecodable")

    def admit(self, item: V | Broken) -> V | Broken | None:
        """What to store of a decoded object, if anything."""
        if isinstance(item, Broken):
            return item
        try:
            if self._keep is not None and not self._keep(item):
                return None
            return item if self._trim is None else self._trim(item)
        except Exception as error:
            return Broken(item, repr(error))

    def admit_streamed(self, item: V | Broken, *, deleted: bool) -> V | Broken | None:
        """As `admit`, for an object of a list or a watch, which the overflow follows too."""
        kept = self.admit(item)
        if self.overflow is None or isinstance(item, Broken):
            return kept
        try:
            (self.overflow.put if kept is None and not deleted else self.overflow.discard)(item)
        except Exception as error:
            return Broken(item, repr(error))
        return kept

    def peek(self, key: Key) -> Object | None:
        broken = self.broken.get(key)
        return broken.object if broken else self._items.get(key)

    def put(self, key: Key, item: V | Broken | None, *, listed: bool = False) -> None:
        old = self._items.get(key)
        was_broken = self.broken.pop(key, None)
        if isinstance(item, Broken):
            self.broken[key] = item
            if was_broken is None or was_broken.error != item.error:
                log.warning("cannot read an object", object=str(item.object.ref), error=item.error)
            if old is not None and old.uid != item.object.uid:
                self._set(key, old, None, Change(old, None))
        elif item is None:
            if old is not None:
                self._set(key, old, None, Change(old, None))
        elif old is None:
            self._set(key, None, item, Change(None, item))
        elif old.metadata.uid != item.metadata.uid:
            self._set(key, old, None, Change(old, None))
            self._set(key, None, item, Change(None, item))
        else:
            version = old.metadata.resource_version
            changed = was_broken is not None or with_metadata(item, resource_version=version) != old
            self._set(key, old, item, Change(old, item, changed) if changed or listed else None)

    def replace(
        self,
        items: Mapping[Key, V | Broken],
        namespace: str,
        *,
        first: bool,
        spare: Collection[Key] = (),
    ) -> None:
        """Swap in a whole list of `namespace` (empty: all), leaving the keys in `spare` alone."""
        for key in [*self._items, *self.broken]:
            if key not in items and key not in spare and namespace in ("", key.namespace):
                self.put(key, None)
        for key, item in items.items():
            if key in spare:
                continue
            if first and key not in self and not isinstance(item, Broken):
                self._set(key, None, item, Change(None, item, fresh=False))
            else:
                self.put(key, item, listed=True)

    def _set(self, key: Key, old: V | None, new: V | None, change: Change[V] | None) -> None:
        if new is None:
            del self._items[key]
        else:
            self._items[key] = new
        for index in self._indexes:
            index.update(key, old, new)
        for handler in self._version_handlers if change is None else self._handlers:
            self._call(handler, change or Change(old, new, fresh=False))

    def _call(self, handler: Callable[[Change[V]], None], change: Change[V]) -> None:
        try:
            handler(change)
        except Exception:
            # One object that trips a handler must not stop its whole kind.
            obj = change.new or change.old
            log.exception("a change handler failed", object=str(obj and obj.ref))
