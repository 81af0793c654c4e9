"""The leader's view of the admission gates, from watches.

These are not among the feature's stores: the gates decide no write, so being unable to read them
must hold up neither a controller nor `/readyz`.
"""

import asyncio
from contextlib import suppress
from typing import Any

from reconciler.features.snapshot_cpu.gates import OURS, VIEWS, Gates
from reconciler.kube import errors
from reconciler.kube.client import Scope
from reconciler.loop.context import Context
from reconciler.loop.informer import Informer
from reconciler.loop.prerequisites import Signal
from reconciler.loop.store import Store


class GateWatch:
    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._stores: list[Store[Any]] = [Store(view) for view in VIEWS]
        self._informers: list[Informer] = []
        self._unserved: set[Informer] = set()

    async def run(self) -> None:
        api, settings = self._ctx.api, self._ctx.service
        async with asyncio.TaskGroup() as tasks:
            for store in self._stores:
                informer = Informer(
                    api,
                    Scope(store.view.resource, labels=OURS),
                    Signal(),
                    resync=settings.resync,
                    watch_timeout=settings.watch_timeout,
                )
                informer.stores.append(store)
                self._informers.append(informer)
                tasks.create_task(self._follow(informer))

    async def _follow(self, informer: Informer) -> None:
        # Policies came with Kubernetes 1.30. Only an upgrade brings them, so ask rarely.
        while await _is_unserved(informer):
            self._unserved.add(informer)
            await asyncio.sleep(self._ctx.service.resync)
        self._unserved.discard(informer)
        await informer.run()

    async def read(self) -> Gates:
        """Live, unless every watch works."""
        served = (each for each in self._informers if each not in self._unserved)
        behind = not self._informers or any(each.blocker or each.problem for each in served)
        if behind or any(store.broken for store in self._stores):
            return await Gates.read(self._ctx.api)
        return Gates.of(*self._stores)


async def _is_unserved(informer: Informer) -> bool:
    with suppress(errors.Failure):  # The informer meets it again, and reports it.
        try:
            await informer.load()
        except errors.KindAbsent:
            return True
    return False
