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


@attrs.frozen
class Event:
    object: Object
    reason: str
    message: str
    warning: bool = attrs.field(default=False, kw_only=True)
    once: bool = attrs.field(default=False, kw_only=True)
    """Saying the same of the same object again stores nothing, restart or not."""
    occasion: str | None = attrs.field(default=None, kw_only=True)
    """With `once`: what makes it news in place of its message, such as the object's generation."""


def warning(obj: Object, reason: str, message: str, *, occasion: str | None = None) -> Event:
    return Event(obj, reason, message, warning=True, occasion=occasion)


class _Stored(Object, frozen=True):
    resource = EVENTS
    count: int = 1


class _Occurrence(NamedTuple):
    ref: Ref
    uid: str
    type: str
    reason: str
    message: str


class _Queued(NamedTuple):
    event: _Occurrence
    at: datetime
    topic: _Occurrence | None
    """What is to be stored only once; None for an Event that counts its repeats."""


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
        self._queue: asyncio.Queue[_Queued] = asyncio.Queue(_QUEUE_SIZE)
        self._sent: _Recent[_Occurrence, _Stored] = _Recent()
        self._said: _Recent[_Occurrence, bool] = _Recent()
        self._allowance: _Recent[str, tuple[float, float]] = _Recent()
        self._failing = False

    def normal(self, obj: Object, reason: str, message: str, *, once: bool = False) -> None:
        self.record(Event(obj, reason, message, once=once))

    def warning(self, obj: Object, reason: str, message: str, *, once: bool = False) -> None:
        self.record(Event(obj, reason, message, warning=True, once=once))

    def record(self, event: Event) -> bool:
        """Queue an Event. False if it was said before, or if there are too many."""
        said, topic = _occurrence(event), None
        if event.once:
            topic = said if event.occasion is None else said._replace(message=event.occasion)
            if self._said.get(topic):
                return False
        if self._queue.full() or not self._spend(said.uid):
            metrics.EVENTS_DROPPED.inc()
            return False
        if topic:
            self._said.put(topic, True)
        self._queue.put_nowait(_Queued(said, now(), topic))
        return True

    def _spend(self, uid: str) -> bool:
        clock = asyncio.get_running_loop().time()
        tokens, at = self._allowance.get(uid) or (_BURST, clock)
        tokens = min(_BURST, tokens + (clock - at) / _REFILL_SECONDS)
        allowed = tokens >= 1
        self._allowance.put(uid, (tokens - allowed, clock))
        return allowed

    async def run(self) -> None:
        while True:
            event, at, topic = await self._queue.get()
            try:
                await self._send(event, at, topic)
                self._failing = False
            except errors.Failure as error:
                metrics.EVENTS_DROPPED.inc()
                # A namespace that is going takes no Event, however often it is offered one.
                if not _namespace_is_going(error):
                    self._said.forget(topic or event)
                    if not self._failing:
                        log.warning("cannot record Events", error=str(error))
                    self._failing = True
            finally:
                self._queue.task_done()

    async def flush(self) -> None:
        await self._queue.join()

    async def _send(self, event: _Occurrence, at: datetime, topic: _Occurrence | None) -> None:
        if not topic and (sent := self._sent.get(event)):
            # Events expire after an hour; then the repeat is a new one.
            with suppress(errors.Stale):
                repeat = {"count": sent.count + 1, "lastTimestamp": timestamp(at)}
                self._sent.put(event, await self._api.patch(sent, repeat, unchanged=False))
                return
        suffix = topic and hashlib.sha256(repr(topic[1:]).encode()).hexdigest()[:16]
        body = _body(event, at, suffix or f"{time.time_ns():x}")
        with suppress(errors.AlreadyExists):
            self._sent.put(event, await self._api.create(_Stored, body))


def _namespace_is_going(error: errors.Failure) -> bool:
    causes = error.causes if isinstance(error, errors.ApiError) else ()
    terminating = any(cause.reason == "NamespaceTerminating" for cause in causes)
    return terminating or isinstance(error, errors.NotFound)


def _occurrence(event: Event) -> _Occurrence:
    obj, type_ = event.object, "Warning" if event.warning else "Normal"
    return _Occurrence(obj.ref, obj.uid, type_, event.reason, event.message[:_MAX_MESSAGE])


def event_body(event: Event, at: datetime, suffix: str) -> JSON:
    """The body of an Event that its writer keeps up to date itself. `suffix` ends its name."""
    return _body(_occurrence(event), at, suffix)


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
