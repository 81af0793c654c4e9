"""Follows one scope's list and watch for ever, and passes what they bring to a cache."""

import asyncio
import enum
import math
import random
from collections.abc import Callable
from contextlib import suppress

import msgspec

from reconciler.kube import errors
from reconciler.kube.client import Client, Scope, decoder
from reconciler.kube.objects import Key, View
from reconciler.kube.writes import Header
from reconciler.loop.backoff import Backoff
from reconciler.loop.cache import Cache
from reconciler.loop.prerequisites import Signal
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


class WatchState(enum.Enum):
    """Every state but WATCHING lists next, and a list that succeeds leads to WATCHING."""

    SYNCING = enum.auto()
    """The stores may lack writes, so controllers wait: at start, after an outage, on `relist`."""
    WATCHING = enum.auto()
    """The stores follow a watch. One that ends or is cut resumes from the cache's version."""
    RESYNCING = enum.auto()
    """After an expired version or the resync period. Controllers carry on meanwhile."""
    ABSENT = enum.auto()
    """The server does not serve the kind. Controllers wait, and we poll for its CRD."""


class _Event(View, frozen=True):
    type: str
    object: msgspec.Raw


def _is_outage(error: Exception) -> bool:
    """Whether the server may come back with a restored etcd, which a watch would not reveal.

    A watch from a version in the server's future is accepted, and silently skips every change up
    to that version. Listing instead costs little: a restarted server expires most watches anyway.
    """
    if isinstance(error, errors.ApiError):
        return error.code >= 500 and not error.retry_after
    return isinstance(error, errors.Unreachable)


class Reflector:
    def __init__(
        self,
        api: Client,
        scope: Scope,
        cache: Cache,
        *,
        changed: Signal,
        on_progress: Callable[[Key | None], None],
        resync: float,
        watch_timeout: float,
    ) -> None:
        """`on_progress` gets each event's key, and None after a list or a bookmark."""
        self.state = WatchState.SYNCING
        self.problem: str | None = None
        """The last failure, until a list or a watch works again."""
        self._api = api
        self._scope = scope
        self._cache = cache
        self._changed = changed
        self._on_progress = on_progress
        self._resync = resync
        self._watch_timeout = watch_timeout
        self._interrupt: asyncio.Timeout | None = None
        """Cuts short whatever `run` awaits, to list again."""
        self._reloads: list[asyncio.Future[None]] = []
        """Those who wait for a list that starts after they asked."""
        self._backoff = Backoff(0.8, 30, jitter=(1, 2))
        self._failed_at = -math.inf
        self._logged_reason: str | None = None
        for reason in (*_REASONS.values(), "error"):
            metrics.WATCH_FAILURES.labels(str(scope.resource), reason)

    @property
    def synced(self) -> bool:
        return self.state in (WatchState.WATCHING, WatchState.RESYNCING)

    def relist(self) -> None:
        if self.synced:
            self.state = WatchState.SYNCING
        self.reload()

    def reload(self) -> asyncio.Future[None]:
        self._reloads.append(asyncio.get_running_loop().create_future())
        if self._interrupt is not None and not self._interrupt.expired():
            self._interrupt.reschedule(0)
        return self._reloads[-1]

    def _abandon_watch(self) -> None:
        if self.state is WatchState.WATCHING:
            self.state = WatchState.RESYNCING

    async def run(self) -> None:
        while True:
            with suppress(TimeoutError):
                try:
                    async with asyncio.timeout(None) as self._interrupt:
                        while True:
                            await self._step(self._interrupt)
                finally:
                    self._interrupt = None
                    self._abandon_watch()

    async def _step(self, interrupt: asyncio.Timeout) -> None:
        """One watch, after a list if the state calls for one."""
        loop = asyncio.get_running_loop()
        listed_at = -math.inf
        try:
            if self.state is not WatchState.WATCHING:
                interrupt.reschedule(None)
                await self.load()
                listed_at = loop.time()
                interrupt.reschedule(listed_at + self._resync * random.uniform(0.9, 1.1))
            await self._watch()
        except errors.Expired as error:
            self._abandon_watch()
            if loop.time() - listed_at < _SETTLED_SECONDS or not self.synced:
                await self._back_off(error)
        except errors.KindAbsent as error:
            if self._cache.essential:
                self.report(error)
            self.state = WatchState.ABSENT
            await asyncio.sleep(_ABSENT_POLL_SECONDS if self._cache.essential else self._resync)
        except Exception as error:
            if _is_outage(error) and self.synced:
                # Each kind comes back in its own time. A controller must not compare one that is
                # from before a restore with one that is from after it.
                self.state = WatchState.SYNCING
            await self._back_off(error)

    async def load(self) -> None:
        while True:
            asked = len(self._reloads)
            await self._cache.load()
            for _ in range(asked):
                self._reloads.pop(0).set_result(None)
            if not self._reloads:  # One that came with the last page was too late to interrupt.
                break
        if not self.synced:
            self._recovered()
        self.state = WatchState.WATCHING
        self._on_progress(None)
        self._changed.fire()

    async def _watch(self) -> None:
        loop = asyncio.get_running_loop()
        seconds = math.ceil(self._watch_timeout * random.uniform(0.75, 1))
        async with self._api.watch(self._scope, self._cache.version, seconds) as lines:
            started, empty = loop.time(), True
            settled = loop.call_later(_SETTLED_SECONDS, self._recovered)
            try:
                async for line in lines:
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
            raise errors.from_response(f"watch {self._scope}", 200, bytes(event.object))
        if event.type == "BOOKMARK":
            self._cache.advance(decoder(Header).decode(event.object).metadata.resource_version)
            self._on_progress(None)
        else:
            self._on_progress(self._cache.apply(event.object, deleted=event.type == "DELETED"))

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
        reason = _REASONS.get(type(error), "error")
        metrics.WATCH_FAILURES.labels(str(self._scope.resource), reason).inc()
        if isinstance(error, errors.KindAbsent):
            self.state = WatchState.ABSENT
            self.problem = f"{self._scope.resource} is not served: its CRD is not installed"
        else:
            if self.state is WatchState.ABSENT:  # We can no longer tell.
                self.state = WatchState.SYNCING
            self.problem = f"cannot read {self._scope}: {error}"
        if reason != self._logged_reason:
            self._logged_reason = reason
            log.warning(
                "cannot watch a resource; retrying",
                resource=str(self._scope),
                reason=reason,
                error=self.problem,
                exc_info=not isinstance(error, errors.Failure),
            )
        self._changed.fire()

    def _recovered(self) -> None:
        if self.problem is not None:
            log.info("watching a resource again", resource=str(self._scope))
            self.problem = self._logged_reason = None
            self._changed.fire()
