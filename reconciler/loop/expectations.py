"""Our own writes that the stores of one scope do not show yet, each with a future to wait on."""

import asyncio

from reconciler.kube.client import Scope
from reconciler.kube.objects import Key
from reconciler.kube.writes import Outcome, Write
from reconciler.loop.cache import Cache


class Expectations:
    def __init__(self, cache: Cache, scope: Scope) -> None:
        self._cache = cache
        self._scope = scope
        self._awaited: dict[Key, list[tuple[Write, asyncio.Future[None]]]] = {}

    def expect(self, write: Write) -> asyncio.Future[None] | None:
        if not self._cache.covers(write.key) or self._shown(write):
            return None
        stored = any(write.key in store for store in self._cache.stores)
        if not stored and not self._scope.selects(write.body):
            return None
        future = asyncio.get_running_loop().create_future()
        self._awaited.setdefault(write.key, []).append((write, future))
        return future

    def settle(self, changed: Key | None) -> None:
        """Resolve the writes to `changed` that now show. None stands for every key."""
        for key in list(self._awaited) if changed is None else (changed,):
            for write, future in self._awaited.pop(key, ()):
                if future.done():
                    continue
                if self._shown(write):
                    future.set_result(None)
                else:
                    self._awaited.setdefault(key, []).append((write, future))

    def _shown(self, write: Write) -> bool:
        held = [obj for store in self._cache.stores if (obj := store.peek(write.key)) is not None]
        if write.outcome is Outcome.STORED:
            return self._cache.has_reached(write.key, write.version) or any(
                obj.metadata.resource_version == write.version for obj in held
            )
        terminating_will_do = write.outcome is Outcome.DELETING
        return all(obj.uid != write.uid or (terminating_will_do and obj.deleting) for obj in held)
