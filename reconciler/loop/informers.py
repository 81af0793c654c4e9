"""All informers of a process: one per scope, however many features read it."""

import asyncio
import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from reconciler.kube import errors
from reconciler.kube.client import Client, Scope
from reconciler.kube.objects import Key, Resource
from reconciler.kube.writes import Outcome, Write
from reconciler.loop.backoff import Backoff
from reconciler.loop.informer import Informer
from reconciler.loop.prerequisites import Signal
from reconciler.loop.store import Store
from reconciler.telemetry import metrics
from reconciler.telemetry.logs import log

_PATIENCE_SECONDS = 5

Unseen = list[tuple[Informer, Key, asyncio.Future[None] | None]]
"""Writes that the stores do not show yet. Those without a future need a live read."""


class Informers:
    def __init__(self, api: Client, *, resync: float, watch_timeout: float) -> None:
        self.changed = Signal()
        """Fires when a blocker may have come or gone."""
        self._api = api
        self._resync = resync
        self._watch_timeout = watch_timeout
        self._informers: dict[Resource, dict[Scope, Informer]] = {}

    def __iter__(self) -> Iterator[Informer]:
        for scopes in self._informers.values():
            yield from scopes.values()

    def of(self, resource: Resource) -> Sequence[Informer]:
        return list(self._informers.get(resource, {}).values())

    def feed(self, store: Store[Any], scope: Scope) -> None:
        scopes = self._informers.setdefault(scope.resource, {})
        if scope not in scopes:
            scopes[scope] = Informer(
                self._api,
                scope,
                self.changed,
                resync=self._resync,
                watch_timeout=self._watch_timeout,
            )
        scopes[scope].stores.append(store)
        store.sources.append(scopes[scope])
        if not store.essential:
            return
        metrics.WATCH_UP.labels(str(scope.resource)).set_function(
            lambda: all(each.listed and not each.problem for each in scopes.values())
        )
        metrics.UNDECODABLE.labels(str(scope.resource)).set_function(
            lambda: len({k for each in scopes.values() for s in each.stores for k in s.broken})
        )

    def relist(self) -> None:
        """Block every controller until its stores have been listed again."""
        for informer in self:
            informer.relist()

    async def load(self) -> None:
        """List everything once, for a command. What fails is left as its stores' blocker."""

        async def load_one(informer: Informer) -> None:
            try:
                await informer.load()
            except errors.Failure as error:
                informer.report(error)

        await asyncio.gather(*map(load_one, self))

    def unseen(self, writes: Sequence[Write]) -> Unseen:
        unseen: Unseen = []
        for write in writes:
            for informer in self.of(write.resource):
                if write.outcome is Outcome.UNKNOWN:
                    unseen.append((informer, write.key, None))
                elif (future := informer.expect(write)) is not None:
                    unseen.append((informer, write.key, future))
        return unseen

    async def catch_up(self, unseen: Unseen) -> None:
        """Wait for the streams, and read live what they do not bring in time."""
        if futures := [future for _, _, future in unseen if future is not None]:
            await asyncio.wait(futures, timeout=_PATIENCE_SECONDS)
        # Cancelling succeeds only for a future that the stream has not resolved.
        behind = {(each, key): None for each, key, seen in unseen if seen is None or seen.cancel()}
        for informer, key in behind:
            await _refresh(informer, key)


async def _refresh(informer: Informer, key: Key) -> None:
    backoff = Backoff(0.2, 10)
    for attempt in itertools.count(1):
        try:
            with suppress(errors.KindAbsent):
                await informer.refresh(key)
            return
        except errors.Failure as error:
            # The key is not reconciled meanwhile. A second failure shows that it is no hiccup.
            say = log.warning if attempt == 2 else log.debug
            say("cannot read an object live; its reconciles wait", error=str(error))
            await asyncio.sleep(backoff.delay_after(None, error) or 10)
