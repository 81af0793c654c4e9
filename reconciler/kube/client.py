"""One thin client for every kind. A view names its resource and is what a call returns."""

import asyncio
import enum
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from datetime import datetime
from functools import cache
from typing import Any, NamedTuple, TypeVar

import aiohttp
import msgspec

from reconciler.kube import errors
from reconciler.kube.managed_fields import OURS
from reconciler.kube.objects import JSON, PAUSED, Key, Object, Ref, Resource, V, View
from reconciler.kube.selectors import EVERYTHING, Field, Selector
from reconciler.kube.transport import Guard, Query, Request, Transport
from reconciler.kube.writes import Header, Outcome, Write, record
from reconciler.telemetry.logs import log
from reconciler.turns import give_way

T = TypeVar("T")

_PAGE_SIZE = "500"
# Slack for the server to end a watch itself, before we take the connection for dead.
_WATCH_SLACK_SECONDS = 10
# A list that fails after this long is taken to have been cut off, whatever the error says.
_SLOW_LIST_SECONDS = 10
# The server selects on these as they are stored. Some others it computes, so we cannot.
_PLAIN_FIELDS = {"metadata.name", "metadata.namespace", "spec.nodeName", "status.phase"}


class Patch(enum.StrEnum):
    MERGE = "application/merge-patch+json"
    STRATEGIC = "application/strategic-merge-patch+json"
    APPLY = "application/apply-patch+yaml"


class Scope(NamedTuple):
    """The objects that a list or a watch covers."""

    resource: Resource
    namespace: str = ""
    labels: Selector = EVERYTHING
    fields: tuple[Field, ...] = ()

    def request(self, *query: tuple[str, str]) -> Request:
        selectors = {
            "labelSelector": str(self.labels),
            "fieldSelector": ",".join(map(str, self.fields)),
        }
        given = [(name, value) for name, value in (*selectors.items(), *query) if value]
        return Request("GET", self.resource.path(self.namespace), given, label=self.resource.plural)

    def selects(self, body: bytes) -> bool:
        """Whether the selectors match this object; its namespace is not looked at."""
        if self.labels.requirements:
            labels = decoder(Object).decode(body).metadata.labels
            if not self.labels.matches(labels):
                return False
        if not self.fields:
            return True
        obj = msgspec.json.decode(body)
        return all(field.matches(obj) for field in self.fields)

    @property
    def searches(self) -> bool:
        """Whether the server may have to pass over any number of objects to fill one page."""
        one_name = any(field.path == "metadata.name" and field.equal for field in self.fields)
        if one_name and (self.namespace or not self.resource.namespaced):
            return False
        return bool(self.labels.requirements or self.fields)

    def __str__(self) -> str:
        return f"{self.resource} in {self.namespace}" if self.namespace else str(self.resource)


class _ListMeta(View, frozen=True):
    resource_version: str = ""
    next: str = msgspec.field(default="", name="continue")


class _Page(View, frozen=True):
    metadata: _ListMeta
    items: list[msgspec.Raw] | None


@cache
def decoder(view: type[T]) -> msgspec.json.Decoder[T]:
    return msgspec.json.Decoder(view)


def _decode(view: type[T], body: bytes | msgspec.Raw, what: object) -> T:
    try:
        return decoder(view).decode(body)  # type: ignore[no-any-return,arg-type,unused-ignore]
    except msgspec.ValidationError as error:
        raise errors.Undecodable(f"{what} cannot be read: {error}") from None
    except msgspec.DecodeError:
        raise errors.Unreachable(f"{what}: the answer is not JSON") from None


def read_only() -> None:
    raise errors.WriteRefused("this process only reads")


def unguarded() -> None:
    """The guard where no Lease stands between us and a write."""


class Client:
    """Reads and writes objects of any kind, as views.

    Reads are live. Writes pass `guard` first, and are recorded for the running reconcile. A write
    to an object that has the pause annotation is refused with `errors.Paused`.
    """

    def __init__(self, calls: Transport, watches: Transport, guard: Guard = read_only) -> None:
        self._calls = calls
        self._watches = watches
        self.guard = guard
        self._laid_over: dict[Resource, dict[Key, bytes | None]] = {}

    def now(self) -> datetime:
        """The time by the API server's clock."""
        return self._calls.clock.now()

    def lay_over(self, ref: Ref, body: bytes | None) -> None:
        """Make `get` and `list` answer as if the cluster held `body`, or nothing, for `plan`."""
        self._laid_over.setdefault(ref.resource, {})[ref.key] = body

    async def get(self, view: type[V], key: Key) -> V | None:
        body = await self._get(view.resource, key)
        return None if body is None else _decode(view, body, Ref(view.resource, key))

    async def get_json(self, resource: Resource, key: Key) -> JSON | None:
        body = await self._get(resource, key)
        return None if body is None else _decode(dict, body, Ref(resource, key))

    async def _get(self, resource: Resource, key: Key) -> bytes | None:
        if key in self._laid_over.get(resource, ()):
            return self._laid_over[resource][key]
        with suppress(errors.NotFound):
            return await self._calls.send(
                Request("GET", resource.path(*key), label=resource.plural)
            )
        return None

    async def list(
        self,
        view: type[V],
        namespace: str = "",
        *,
        labels: Selector = EVERYTHING,
        fields: Sequence[Field] = (),
    ) -> Sequence[V]:
        scope = Scope(view.resource, namespace, labels, tuple(fields))
        items, _ = await self.scan(scope, lambda raw: _decode(view, raw, f"one of {scope}"))
        if laid_over := self._laid_over.get(view.resource):
            here = (body for key, body in laid_over.items() if namespace in ("", key.namespace))
            added = (_decode(view, body, scope) for body in here if body and scope.selects(body))
            return [*(each for each in items if each.key not in laid_over), *added]
        return items

    async def list_if_served(self, view: type[V], labels: Selector = EVERYTHING) -> Sequence[V]:
        """List a kind, as empty if it is not served. So nothing destructive may rest on this."""
        with suppress(errors.KindAbsent):
            return await self.list(view, labels=labels)
        return ()

    async def scan(
        self,
        scope: Scope,
        convert: Callable[[msgspec.Raw], T | None],
        begin: Callable[[], None] = lambda: None,
    ) -> tuple[Sequence[T], str]:
        """Every page, converted as it arrives, and the version to watch from.

        It may have to start over, so it calls `begin` before each first page.
        """
        clock = asyncio.get_running_loop().time
        started = clock()
        try:
            return await self._scan_selected(scope, convert, begin)
        except (errors.ApiError, errors.Unreachable) as error:
            plain = all(field.path in _PLAIN_FIELDS for field in scope.fields)
            if not (scope.searches and plain and _timed_out(error, clock() - started)):
                raise
            log.info("a list timed out; selecting from unfiltered pages", resource=str(scope))
            # The right to list may be for one name only, and the timeout is then what to report.
            with suppress(errors.Forbidden):
                begin()
                return await self._scan_unselected(scope, convert)
            raise

    async def _scan_unselected(
        self, scope: Scope, convert: Callable[[msgspec.Raw], T | None]
    ) -> tuple[Sequence[T], str]:
        """List everything and select here, so that no request costs the server over one page."""
        return await self._scan(
            Scope(scope.resource, scope.namespace),
            lambda raw: convert(raw) if scope.selects(bytes(raw)) else None,
            _PAGE_SIZE,
        )

    async def _scan_selected(
        self, scope: Scope, convert: Callable[[msgspec.Raw], T | None], begin: Callable[[], None]
    ) -> tuple[Sequence[T], str]:
        for _ in range(2):
            with suppress(errors.Expired):
                begin()
                return await self._scan(scope, convert, _PAGE_SIZE)
        # Compaction outruns the pages, so take everything in one.
        begin()
        return await self._scan(scope, convert, "")

    async def _scan(
        self, scope: Scope, convert: Callable[[msgspec.Raw], T | None], limit: str
    ) -> tuple[Sequence[T], str]:
        items: list[T] = []
        token = ""
        while True:
            request = scope.request(("limit", limit), ("continue", token))
            page = _decode(_Page, await self._calls.send(request), request)
            for item in map(convert, page.items or ()):
                if item is not None:
                    items.append(item)
                await give_way()
            token, version = page.metadata.next, page.metadata.resource_version
            del page  # Megabytes, not needed while the next one arrives.
            if not token:
                return items, version

    def watch(
        self, scope: Scope, version: str, seconds: int
    ) -> AbstractAsyncContextManager[AsyncIterator[bytes]]:
        request = scope.request(
            ("watch", "1"),
            ("resourceVersion", version),
            ("allowWatchBookmarks", "true"),
            ("timeoutSeconds", str(seconds)),
        )
        return self._watches.stream(request, seconds + _WATCH_SLACK_SECONDS)

    async def ask(self, path: str, body: JSON | None = None) -> JSON:
        """A request that stores nothing: a GET, or with `body` an access review."""
        request = Request("GET" if body is None else "POST", path, body=body, label=path)
        return _decode(dict, await self._calls.send(request), request)

    async def dry_run(
        self,
        ref: Ref,
        body: JSON,
        kind: Patch | None = None,
        manager: str = "",
        *,
        force: bool = False,
    ) -> JSON:
        """What a strict patch, or without `kind` a create, would store. It needs no guard."""
        resource, key = ref
        query = [("dryRun", "All"), ("fieldValidation", "Strict")]
        query += [("fieldManager", manager)] * bool(manager) + [("force", "true")] * force
        request = Request("POST", resource.path(key.namespace), query, body, label=resource.plural)
        if kind is not None:
            request = request._replace(method="PATCH", path=resource.path(*key), content_type=kind)
        return _decode(dict, await self._calls.send(request), request)

    async def create(self, view: type[V], body: JSON, *, dry_run: bool = False) -> V:
        resource = view.resource
        key = _key_of(body)
        request = Request("POST", resource.path(key.namespace), body=_typed(resource, body))
        return await self._store(view, key, request, dry_run=dry_run)

    async def replace(self, view: type[V], body: JSON) -> V:
        key = _key_of(body)
        request = Request("PUT", view.resource.path(*key), body=_typed(view.resource, body))
        return await self._store(view, key, request)

    async def apply(self, view: type[V], body: JSON, *, dry_run: bool = False) -> V:
        """Server-side apply, forced."""
        resource, key = view.resource, _key_of(body)
        query = [("fieldManager", OURS), ("force", "true")]
        request = Request("PATCH", resource.path(*key), query, _typed(resource, body), Patch.APPLY)
        return await self._store(view, key, request, dry_run=dry_run)

    async def patch(
        self,
        obj: V,
        changes: JSON,
        *,
        subresource: str = "",
        unchanged: bool = True,
        kind: Patch = Patch.MERGE,
        manager: str = "",
        even_if_paused: bool = False,
    ) -> V:
        """Patch `obj`, provided that it is still as we read it.

        With `unchanged=False` it need only be the same object; that is no guard for a list, or
        for a custom resource's status. `even_if_paused` is for `reconciler release`, which a
        person runs to take our marks off every object.
        """
        if not even_if_paused:
            _require_unpaused(obj)
        meta = obj.metadata
        guard = {"resourceVersion": meta.resource_version} if unchanged else {"uid": meta.uid}
        body = {**changes, "metadata": {**changes.get("metadata", {}), **guard}}
        query = [("fieldManager", manager)] if manager else []
        path = obj.resource.path(meta.namespace, meta.name, subresource)
        return await self._store(type(obj), obj.key, Request("PATCH", path, query, body, kind))

    async def patch_status(self, obj: V, status: JSON, *, manager: str = "") -> V:
        return await self.patch(obj, {"status": status}, subresource="status", manager=manager)

    async def add_finalizer(self, obj: V, finalizer: str) -> V:
        if finalizer in obj.metadata.finalizers:
            return obj
        finalizers = [*obj.metadata.finalizers, finalizer]
        return await self.patch(obj, {"metadata": {"finalizers": finalizers}})

    async def remove_finalizer(self, obj: V, finalizer: str) -> V:
        if finalizer not in obj.metadata.finalizers:
            return obj
        return await self.patch(obj, without_finalizer(obj, finalizer))

    async def delete(
        self, obj: Object, *, unchanged: bool = False, grace_seconds: int | None = None
    ) -> None:
        """Delete this very object, dependents in the background. Already gone is success.

        Pass `unchanged` when the decision rests on a field that can change.
        """
        options = _delete_options(obj, unchanged) | {"propagationPolicy": "Background"}
        if grace_seconds is not None:
            options["gracePeriodSeconds"] = grace_seconds
        await self._remove(obj, Request("DELETE", obj.resource.path(*obj.key), body=options))

    async def evict(self, pod: Object) -> None:
        """Evict a pod. Raises `TooManyRequests` while a PodDisruptionBudget forbids it."""
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name, "namespace": pod.namespace},
            "deleteOptions": _delete_options(pod, unchanged=False),
        }
        path = pod.resource.path(pod.namespace, pod.name, "eviction")
        await self._remove(pod, Request("POST", path, body=eviction))

    def websocket(
        self, obj: Object, subresource: str, query: Query, protocol: str
    ) -> AbstractAsyncContextManager[aiohttp.ClientWebSocketResponse]:
        """Connect to a subresource such as `exec`, which counts as a write."""
        _require_unpaused(obj)
        path = obj.resource.path(obj.namespace, obj.name, subresource)
        label = f"{obj.resource.plural}/{subresource}"
        request = Request("GET", path, query, guard=self.guard, label=label)
        return self._watches.websocket(request, protocol)

    async def _remove(self, obj: Object, request: Request) -> None:
        _require_unpaused(obj)
        with suppress(errors.NotFound):
            await self._write(obj.resource, obj.key, request)
            record(Write(obj.resource, obj.key, Outcome.DELETING, obj.uid))

    async def _store(
        self, view: type[V], key: Key, request: Request, *, dry_run: bool = False
    ) -> V:
        resource = view.resource
        if dry_run:
            request = request._replace(query=[*request.query, ("dryRun", "All")])
        body = await self._write(resource, key, request)
        header = _decode(Header, body, request)
        meta = header.metadata
        released = (
            "finalizers" in request.body["metadata"]
            and meta.deletion_timestamp
            and not (meta.finalizers or meta.deletion_grace_period_seconds)
        )
        if not dry_run:
            outcome = Outcome.GONE if released else Outcome.STORED
            record(Write(resource, header.key, outcome, meta.uid, meta.resource_version, body))
        return _decode(view, body, Ref(resource, header.key))

    async def _write(self, resource: Resource, key: Key, request: Request) -> bytes:
        try:
            return await self._calls.send(request._replace(guard=self.guard, label=resource.plural))
        except BaseException as error:
            if key.name and not _left_things_as_we_knew_them(error):
                record(Write(resource, key, Outcome.UNKNOWN))
            raise


def without_finalizer(obj: Object, finalizer: str) -> JSON:
    """The merge patch that removes one finalizer."""
    return {"metadata": {"finalizers": [f for f in obj.metadata.finalizers if f != finalizer]}}


def _timed_out(error: errors.Failure, seconds: float) -> bool:
    """Whether a list was cut off for its length. Most proxies say 504; some 502, or nothing."""
    if isinstance(error, errors.ApiError) and (error.code < 500 or error.code == 504):
        return error.code == 504
    return seconds >= _SLOW_LIST_SECONDS


def _require_unpaused(obj: Object) -> None:
    if obj.paused:
        raise errors.Paused(f"{obj.ref} has the annotation {PAUSED}")


def _left_things_as_we_knew_them(error: BaseException) -> bool:
    if isinstance(error, errors.ApiError):
        return error.code < 500 and not isinstance(error, errors.Stale)
    return isinstance(error, errors.WriteRefused)


def _key_of(body: JSON) -> Key:
    return Key(body["metadata"].get("namespace", ""), body["metadata"].get("name", ""))


def _typed(resource: Resource, body: JSON) -> JSON:
    return {"apiVersion": resource.api_version, "kind": resource.kind, **body}


def _delete_options(obj: Object, unchanged: bool) -> dict[str, Any]:
    version = {"resourceVersion": obj.metadata.resource_version} if unchanged else {}
    return {"preconditions": {"uid": obj.uid, **version}}
