"""Lists and watches one scope, and keeps the stores that subscribe to it up to date."""

import asyncio
import math
import random
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from reconciler.kube import errors
from reconciler.kube.client import Client, Scope, decoder
from reconciler.kube.objects import Key, Meta, View, reached
from reconciler.kube.selectors import named
from reconciler.kube.writes import Header, Outcome, Write
from reconciler.loop.backoff import Backoff
from reconciler.loop.gates import Signal
from reconciler.loop.store import Broken, Store
from reconciler.telemetry import metrics
from reconciler.telemetry.logs import log

_ABSENT_POLL_SECONDS = 10
_QUIET_SECONDS = 120
# A stream that lasts this long was a real one, even if it carried nothing.
_SETTLED_SECONDS = 1
_REASONS: dict[type[Exception], str] = {
    errors.KindAbsent: "absent",
    errors.Forbidden: "forbidden",
    errors.Unauthorized: "unauthorized",
    errors.Unreachable: "unreachable",
    errors.TooManyRequests: "throttled",
}


class _Event(View, frozen=True):
    type: str
    object: msgspec.Raw


class _Decoded(NamedTuple):
    key: Key
    version: str
    items: list[Any]
    """What each store keeps of the object, in the order of `stores`."""


class Informer:
    def __init__(
        self, api: Client, scope: Scope, changed: Signal, *, resync: float, watch_timeout: float
    ) -> None:
        self.scope = scope
        self.stores: list[Store[Any]] = []
        self.listed = False
        self.absent = False
        self.problem: str | None = None
        self._api = api
        self._changed = changed
        self._resync = resync
        self._watch_timeout = watch_timeout
        self._current = False
        self._position = ""
        self._must_list = True
        self._interrupt: asyncio.Timeout | None = None
        self._backoff = Backoff(0.8, 30, jitter=(1, 2))
        self._failed_at = -math.inf
        self._reason: str | None = None
        self._ahead: dict[Key, str] = {}
        """Keys that were read live, and as of which version: older events are ignored."""
        self._awaited: dict[Key, list[tuple[Write, asyncio.Future[None]]]] = {}
        for reason in (*_REASONS.values(), "error"):
            metrics.WATCH_FAILURES.labels(str(scope.resource), reason)

    @property
    def blocker(self) -> str | None:
        return None if self._current else self.problem or f"{self.scope} are being listed"

    def relist(self) -> None:
        """Block dependent controllers until a list that starts after now is in the stores."""
        self._current = False
        self._must_list = True
        if self._interrupt is not None and not self._interrupt.expired():
            self._interrupt.reschedule(0)

    async def run(self) -> None:
        """Never returns, whatever fails."""
        while True:
            with suppress(TimeoutError):
                try:
                    async with asyncio.timeout(None) as self._interrupt:
                        await self._follow(self._interrupt)
                finally:
                    self._interrupt = None
                    self._must_list = True

    async def _follow(self, interrupt: asyncio.Timeout) -> None:
        loop = asyncio.get_running_loop()
        while True:
            listed_at = -math.inf
            try:
                if self._must_list:
                    interrupt.reschedule(None)
                    await self.load()
                    listed_at = loop.time()
                    # A watch from a future version, as after an etcd restore, is silent for ever.
                    interrupt.reschedule(listed_at + self._resync * random.uniform(0.9, 1.1))
                await self._watch()
            except errors.Expired as error:
                self._must_list = True
                if loop.time() - listed_at < _SETTLED_SECONDS or not self._current:
                    await self._back_off(error)
            except errors.KindAbsent as error:
                self.report(error)
                await asyncio.sleep(_ABSENT_POLL_SECONDS)
            except Exception as error:
                await self._back_off(error)

    async def _back_off(self, error: Exception) -> None:
        self.report(error)
        now = asyncio.get_running_loop().time()
        if now - self._failed_at > _QUIET_SECONDS:
            self._backoff.forget(None)
        self._failed_at = now
        # Nothing is terminal for an informer.
        cause = errors.Failure() if isinstance(error, errors.Terminal) else error
        await asyncio.sleep(self._backoff.delay_after(None, cause) or 0)

    def report(self, error: Exception) -> None:
        """Record a failure, and log it unless it is the one that we logged last."""
        reason = _REASONS.get(type(error), "error")
        metrics.WATCH_FAILURES.labels(str(self.scope.resource), reason).inc()
        self.absent = isinstance(error, errors.KindAbsent)
        if self.absent:
            self._current, self._must_list = False, True
            self.problem = f"{self.scope.resource} is not served: its CRD is not installed"
        else:
            self.problem = f"cannot read {self.scope}: {error}"
        if reason != self._reason:
            self._reason = reason
            log.warning(
                "cannot watch a resource; retrying",
                resource=str(self.scope),
                reason=reason,
                error=self.problem,
                exc_info=not isinstance(error, errors.Failure),
            )
        self._changed.fire()

    def _recovered(self) -> None:
        if self.problem is not None:
            log.info("watching a resource again", resource=str(self.scope))
            self.problem = self._reason = None
            self._changed.fire()

    async def load(self) -> None:
        """List once. The stores change only after the last page."""
        read_earlier = set(self._ahead.items())
        found, version = await self._api.scan(self.scope, self._decode_kept)
        self._ahead = dict(self._ahead.items() - read_earlier)
        if not version:
            raise errors.Failure("the list has no resourceVersion to watch from")
        self._forget_ahead(version)
        for place, store in enumerate(self.stores):
            items = {key: kept[place] for key, _, kept in found if kept[place] is not None}
            store.replace(items, self.scope.namespace, first=not self.listed, spare=self._ahead)
        if not self._current:
            self._recovered()
        self._position = version
        self.listed = self._current = True
        self.absent = self._must_list = False
        self._settle(*self._awaited)
        self._changed.fire()

    async def _watch(self) -> None:
        loop = asyncio.get_running_loop()
        seconds = math.ceil(self._watch_timeout * random.uniform(0.75, 1))
        async with self._api.watch(self.scope, self._position, seconds) as batches:
            started, empty = loop.time(), True
            settled = loop.call_later(_SETTLED_SECONDS, self._recovered)
            try:
                async for lines in batches:
                    for line in lines:
                        self._handle(line)
                        empty = False
                    self._recovered()
            finally:
                settled.cancel()
        if empty and loop.time() - started < min(_SETTLED_SECONDS, seconds * 0.9):
            raise errors.Failure("the watch ended at once")

    def _handle(self, line: bytes) -> None:
        try:
            event: _Event = decoder(_Event).decode(line)
        except msgspec.DecodeError:
            raise errors.Failure("the watch sent a line that is no event") from None
        if event.type == "ERROR":
            raise errors.from_response(f"watch {self.scope}", 200, bytes(event.object))
        if event.type == "BOOKMARK":
            self._position = decoder(Header).decode(event.object).metadata.resource_version
            self._forget_ahead(self._position)
            self._settle(*self._awaited)
            return
        key, version, items = self._decode(event.object)
        if not (self._ahead and reached(self._ahead.get(key, ""), version)):
            self._ahead.pop(key, None)
            self._put(key, None if event.type == "DELETED" else items)
        self._position = version
        if key in self._awaited:
            self._settle(key)

    def _decode(self, raw: bytes | msgspec.Raw) -> _Decoded:
        items = []
        for store in self.stores:
            item = store.decode(raw)
            meta: Meta = item.object.metadata if isinstance(item, Broken) else item.metadata
            items.append(store.admit(item))
        return _Decoded(Key(meta.namespace, meta.name), meta.resource_version, items)

    def _decode_kept(self, raw: msgspec.Raw) -> _Decoded | None:
        decoded = self._decode(raw)
        return decoded if any(item is not None for item in decoded.items) else None

    def _put(self, key: Key, items: list[Any] | None) -> None:
        for place, store in enumerate(self.stores):
            store.put(key, None if items is None else items[place])

    def _forget_ahead(self, position: str) -> None:
        self._ahead = {
            key: version
            for key, version in self._ahead.items()
            if position.isdecimal() and not reached(position, version)
        }

    def covers(self, key: Key) -> bool:
        """Whether an object of this name could be in scope."""
        return self.scope.namespace in ("", key.namespace) and all(
            (field.value == key.name) == field.equal
            for field in self.scope.fields
            if field.path == "metadata.name"
        )

    def lay_over(self, key: Key, body: bytes) -> None:
        """Pretend that the cluster holds `body`. Only for an informer that is not running."""
        if self.covers(key):
            self._put(key, self._decode(body).items if self.scope.selects(body) else None)

    async def refresh(self, key: Key) -> None:
        """Read one object live. As a list, so that selectors apply and absence has a version."""
        if not self.covers(key):
            return
        one = self.scope._replace(
            namespace=key.namespace, fields=tuple({*self.scope.fields, named(key.name)})
        )
        passed = self._position
        found, version = await self._api.scan(one, self._decode)
        if passed.isdecimal() and version.isdecimal() and not reached(version, passed):
            log.warning("the server's history went back; listing again", resource=str(self.scope))
            self.relist()
        elif not reached(self._position, version) and not reached(
            self._ahead.get(key, ""), version
        ):
            self._ahead[key] = version
            self._put(key, found[0].items if found else None)
            self._settle(key)

    def expect(self, write: Write) -> asyncio.Future[None] | None:
        """A future for the stores showing `write`, or None if there is nothing to wait for."""
        if not self.covers(write.key) or self._shows(write):
            return None
        stored = any(write.key in store for store in self.stores)
        if not stored and not self.scope.selects(write.body):
            return None
        future = asyncio.get_running_loop().create_future()
        self._awaited.setdefault(write.key, []).append((write, future))
        return future

    def _shows(self, write: Write) -> bool:
        held = [obj for store in self.stores if (obj := store.peek(write.key)) is not None]
        if write.outcome is Outcome.STORED:
            versions = (self._position, self._ahead.get(write.key, ""))
            return any(reached(version, write.version) for version in versions) or any(
                obj.metadata.resource_version == write.version for obj in held
            )
        terminating_will_do = write.outcome is Outcome.DELETING
        return all(obj.uid != write.uid or (terminating_will_do and obj.deleting) for obj in held)

    def _settle(self, *keys: Key) -> None:
        for key in keys:
            waiting = []
            for write, future in self._awaited.pop(key, ()):
                if future.done():
                    continue
                if self._shows(write):
                    future.set_result(None)
                else:
                    waiting.append((write, future))
            if waiting:
                self._awaited[key] = waiting
