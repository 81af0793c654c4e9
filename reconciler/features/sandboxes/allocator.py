"""The writes that give a sandbox its Pool and its pods."""

from collections.abc import Callable

from reconciler.features.sandboxes import metrics, record, views
from reconciler.features.sandboxes.cluster import Cluster
from reconciler.features.sandboxes.situation import Situation, exhaustion
from reconciler.features.sandboxes.status import Condition
from reconciler.features.sandboxes.views import InvalidSpec, Sandbox, compact
from reconciler.kube import errors
from reconciler.kube.objects import Key
from reconciler.words import some


class Allocator:
    def __init__(self, cluster: Cluster, wake: Callable[[Key], None]) -> None:
        self._cluster = cluster
        self._ledger = cluster.ledger
        self._api = cluster.ctx.api
        self._events = cluster.ctx.events
        self._wake = wake

    async def handle_unreadable(self, sandbox: Sandbox) -> None:
        self._events.warning(sandbox, "InvalidAllocation", record.read(sandbox).error, once=True)
        if not sandbox.deleting:
            return
        # Its deletion must not wait for a repair, so write down what counts as held.
        self._ledger.settle()
        pods = [
            name
            for name in self._ledger.held_by(sandbox)
            if self._ledger.pool_pod(sandbox.sibling(name))
            and not self._ledger.usurped(sandbox, name)
        ]
        annotations = dict.fromkeys(record.ANNOTATIONS) | {
            views.ALLOC_STATUS: compact({"pods": pods})
        }
        await self._api.patch(sandbox, {"metadata": {"annotations": annotations}})

    async def assign(self, sandbox: Sandbox, notes: list[Condition]) -> bool:
        """Choose a Pool for `poolRef: "*"`. Returns whether one was stored."""
        try:
            choice = self._cluster.choose_pool(self._ledger, sandbox)
        except InvalidSpec as error:
            self._events.warning(sandbox, "InvalidSpec", str(error), once=True)
            return False
        if choice.pool:
            await self._api.patch(sandbox, {"spec": {"poolRef": choice.pool}})
            self._events.normal(sandbox, "PoolAssigned", f"Assigned to Pool {choice.pool}")
        elif choice.full:
            notes.append(exhaustion("no Pool that fits has room under poolMax"))
        else:
            self._events.warning(sandbox, "FailedPoolAssign", choice.why_not, once=True)
        return bool(choice.pool)

    def _offer(self, sandbox: Sandbox, pool: Key) -> None:
        for served in self._ledger.offer(pool):
            if served != sandbox.key:
                self._wake(served)

    async def claim(self, seen: Situation, failures: list[errors.Failure]) -> Sandbox:
        """At most one patch, which must be the first: the ledger ties pods to this version."""
        sandbox, pool, ledger = seen.sandbox, seen.pool, self._ledger
        if pool is not None:
            self._offer(sandbox, pool.key)
            if ledger.offered(sandbox) and (lost := ledger.replaceable(sandbox)):
                await self._cluster.confirm_absent(sandbox, lost)
                self._offer(sandbox, pool.key)
            if granted := ledger.take(sandbox):
                return await self._allocate(seen, pool, granted)

        backfill = seen.can_backfill()
        if not backfill and len(seen.finalizers()) == len(sandbox.metadata.finalizers):
            return sandbox
        filled = record.allocated(sandbox, seen.binding.pool, seen.record.pods) if backfill else {}
        if seen.pooled and not seen.slots and not filled:
            return sandbox  # The finalizer will come with the pods.
        try:
            metadata = {"annotations": filled, "finalizers": seen.finalizers()}
            return await self._api.patch(sandbox, {"metadata": metadata})
        except errors.Stale:
            raise
        except errors.ApiError as error:
            failures.append(error)
            return sandbox

    async def _allocate(self, seen: Situation, pool: views.Pool, granted: list[str]) -> Sandbox:
        sandbox = seen.sandbox
        pods = record.extended(seen.record, set(self._ledger.replaceable(sandbox)), granted)
        metadata = {
            "annotations": record.allocated(sandbox, pool.name, pods),
            "finalizers": seen.finalizers(views.POOL_ALLOCATION),
        }
        try:
            sandbox = await self._api.patch(sandbox, {"metadata": metadata})
        except errors.ApiError as error:
            if not isinstance(error, errors.Stale):
                self._events.warning(pool, "AllocationFailed", str(error))
            raise
        metrics.PODS.labels("allocated").inc(len(granted))
        self._events.normal(sandbox, "Scheduled", f"Got {some(granted)} from Pool {pool.name}")
        self._events.normal(pool, "AllocationSucceeded", f"Gave {some(granted)} to {sandbox.name}")
        return sandbox
