"""One scope, as the rest of the loop sees it.

A `Reflector` follows the list and the watch, a `Cache` keeps the stores up to date, and
`Expectations` tell when those show our own writes.
"""

import asyncio

from reconciler.kube.client import Client, Scope
from reconciler.kube.objects import Key
from reconciler.kube.transport import flow
from reconciler.kube.writes import Write
from reconciler.loop.cache import Cache, HistoryWentBack
from reconciler.loop.expectations import Expectations
from reconciler.loop.prerequisites import Signal, first_blocker
from reconciler.loop.reflector import Reflector, WatchState
from reconciler.telemetry.logs import log


class Informer:
    def __init__(
        self, api: Client, scope: Scope, changed: Signal, *, resync: float, watch_timeout: float
    ) -> None:
        self.scope = scope
        self._changed = changed
        self._cache = Cache(api, scope)
        self.stores = self._cache.stores
        self._expectations = Expectations(self._cache, scope)
        self._reflector = Reflector(
            api,
            scope,
            self._cache,
            changed=changed,
            on_progress=self._expectations.settle,
            resync=resync,
            watch_timeout=watch_timeout,
        )

    @property
    def listed(self) -> bool:
        """Whether a list has ever succeeded."""
        return bool(self._cache.version)

    @property
    def essential(self) -> bool:
        return self._cache.essential

    @property
    def absent(self) -> bool:
        return self._reflector.state is WatchState.ABSENT

    @property
    def problem(self) -> str | None:
        return self._reflector.problem

    @property
    def blocker(self) -> str | None:
        return None if self._reflector.synced else self.problem or f"{self.scope} are being listed"

    async def run(self) -> None:
        """List and watch for ever, whatever fails."""
        while first_blocker(store.after for store in self.stores if store.after is not None):
            await self._changed.wait()
        with flow("informers", reserved=True):
            await self._reflector.run()

    async def load(self) -> None:
        """List once."""
        await self._reflector.load()

    def relist(self) -> None:
        """Block dependent controllers until a list that starts after now is in the stores."""
        self._reflector.relist()

    def reload(self) -> asyncio.Future[None]:
        """Done once a list that starts after now is in the stores. Controllers carry on."""
        return self._reflector.reload()

    def report(self, error: Exception) -> None:
        """Record a failure, and log it unless it is the one that we logged last."""
        self._reflector.report(error)

    def covers(self, key: Key) -> bool:
        """Whether an object of this name could be in scope."""
        return self._cache.covers(key)

    def lay_over(self, key: Key, body: bytes | None) -> None:
        """Pretend that the cluster holds `body`, or nothing. Not for a running informer."""
        self._cache.lay_over(key, body)

    async def refresh(self, key: Key) -> None:
        """Read one object live, into the stores."""
        try:
            await self._cache.refresh(key)
        except HistoryWentBack:
            log.warning("the server's history went back; listing again", resource=str(self.scope))
            self.relist()
        else:
            self._expectations.settle(key)

    def expect(self, write: Write) -> asyncio.Future[None] | None:
        """A future for the stores showing `write`, or None if there is nothing to wait for."""
        return self._expectations.expect(write)
