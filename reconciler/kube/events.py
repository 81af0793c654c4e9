"""Kubernetes Events. They are best effort: recording one never blocks or fails a reconcile."""

import asyncio
import hashlib
import time
from collections import OrderedDict
from contextlib import suppress
from datetime import datetime
from typing import Generic, NamedTuple, TypeVar

import attrs

from reconciler.kube import errors
from reconciler.kube.client import Client
from reconciler.kube.kinds import EVENTS
from reconciler.kube.objects import JSON, Object, Ref, now, timestamp
from reconciler.telemetry import metrics
from reconciler.telemetry.logs import log

K = TypeVar("K")
T = TypeVar("T")

_QUEUE_SIZE = 1000
_REMEMBERED = 4096
_BURST = 25
_REFILL_SECONDS = 300
_MAX_MESSAGE = 1024


class _Event(Object, frozen=True):
    resource = EVENTS
    count: int = 1


class _Occurrence(NamedTuple):
    ref: Ref
    uid: str
    type: str
    reason: str
    message: str


@attrs.define
class _Recent(Generic[K, T]):
    """A mapping that forgets what was used longest ago."""

    _items: OrderedDict[K, T] = attrs.field(factory=OrderedDict)

    def get(self, key: K) -> T | None:
        if key in self._items:
            self._items.move_to_end(key)
        return self._items.get(key)

    def put(self, key: K, value: T) -> None:
        self._items[key] = value
        self._items.move_to_end(key)
        if len(self._items) > _REMEMBERED:
            self._items.popitem(last=False)

    def forget(self, key: K) -> None:
        self._items.pop(key, None)


class Recorder:
    def __init__(self, api: Client) -> None:
        self._api = api
        self._queue: asyncio.Queue[tuple[_Occurrence, datetime, bool]] = asyncio.Queue(_QUEUE_SIZE)
        self._sent: _Recent[_Occurrence, _Event] = _Recent()
        self._said: _Recent[_Occurrence, bool] = _Recent()
        self._allowance: _Recent[str, tuple[float, float]] = _Recent()
        self._failing = False

    def normal(self, obj: Object, reason: str, message: str, *, once: bool = False) -> None:
        self._record(obj, "Normal", reason, message, once)

    def warning(self, obj: Object, reason: str, message: str, *, once: bool = False) -> None:
        """With `once`, saying the same of the same object again stores nothing, restart or not."""
        self._record(obj, "Warning", reason, message, once)

    def _record(self, obj: Object, type_: str, reason: str, message: str, once: bool) -> None:
        event = _Occurrence(obj.ref, obj.uid, type_, reason, message[:_MAX_MESSAGE])
        if once and self._said.get(event):
            return
        if self._queue.full() or not self._spend(obj.uid):
            metrics.EVENTS_DROPPED.inc()
            return
        if once:
            self._said.put(event, True)
        self._queue.put_nowait((event, now(), once))

    def _spend(self, uid: str) -> bool:
        clock = asyncio.get_running_loop().time()
        tokens, at = self._allowance.get(uid) or (_BURST, clock)
        tokens = min(_BURST, tokens + (clock - at) / _REFILL_SECONDS)
        allowed = tokens >= 1
        self._allowance.put(uid, (tokens - allowed, clock))
        return allowed

    async def run(self) -> None:
        while True:
            event, at, once = await self._queue.get()
            try:
                await self._send(event, at, once)
                self._failing = False
            except errors.Failure as error:
                metrics.EVENTS_DROPPED.inc()
                self._said.forget(event)
                if not self._failing and not _namespace_is_going(error):
                    self._failing = True
                    log.warning("cannot record Events", error=str(error))
            finally:
                self._queue.task_done()

    async def flush(self) -> None:
        await self._queue.join()

    async def _send(self, event: _Occurrence, at: datetime, once: bool) -> None:
        if not once and (sent := self._sent.get(event)):
            # Events expire after an hour; then the repeat is a new one.
            with suppress(errors.Stale):
                repeat = {"count": sent.count + 1, "lastTimestamp": timestamp(at)}
                self._sent.put(event, await self._api.patch(sent, repeat, unchanged=False))
                return
        suffix = hashlib.sha256(repr(event[1:]).encode()).hexdigest()[:16]
        body = _body(event, at, suffix if once else f"{time.time_ns():x}")
        with suppress(errors.AlreadyExists):
            self._sent.put(event, await self._api.create(_Event, body))


def _namespace_is_going(error: errors.Failure) -> bool:
    causes = error.causes if isinstance(error, errors.ApiError) else ()
    terminating = any(cause.reason == "NamespaceTerminating" for cause in causes)
    return terminating or isinstance(error, errors.NotFound)


def _body(event: _Occurrence, at: datetime, suffix: str) -> JSON:
    resource, key = event.ref
    return {
        "metadata": {
            "name": f"{key.name[:230].rstrip('.-')}.{suffix}",
            # The server accepts no other namespace for a cluster-scoped object.
            "namespace": key.namespace or "default",
        },
        "involvedObject": {
            "apiVersion": resource.api_version,
            "kind": resource.kind,
            "namespace": key.namespace,
            "name": key.name,
            "uid": event.uid,
        },
        "type": event.type,
        "reason": event.reason,
        "message": event.message,
        "source": {"component": "reconciler"},
        "count": 1,
        "firstTimestamp": timestamp(at),
        "lastTimestamp": timestamp(at),
    }
