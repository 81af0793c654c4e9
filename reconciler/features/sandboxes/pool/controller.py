import asyncio
import math
from collections.abc import Callable

import attrs

from reconciler.features.sandboxes import metrics, reporting
from reconciler.features.sandboxes.allocation import recycling
from reconciler.features.sandboxes.allocation.ledger import Ledger
from reconciler.features.sandboxes.allocation.recycling import Action
from reconciler.features.sandboxes.allocation.stock import PodState
from reconciler.features.sandboxes.pool import decisions, scaling
from reconciler.features.sandboxes.pool.decisions import Snapshot
from reconciler.features.sandboxes.status_writer import StatusWriter
from reconciler.features.sandboxes.stores import Stores
from reconciler.features.sandboxes.views import Pod, Pool
from reconciler.kube import errors
from reconciler.kube.objects import Key, Object, now
from reconciler.loop.applier import Applied
from reconciler.loop.backoff import Backoff
from reconciler.loop.context import Context
from reconciler.loop.plan import Plan
from reconciler.loop.reconciler import Reconciler
from reconciler.loop.steps import Step, UpdateStatus
from reconciler.words import some

# A burst of sandboxes would otherwise cost a write to the Pool each.
_STATUS_SECONDS = 0.5

# For each reason of a deletion, the reasons of its Events: when it succeeds and when it fails.
_EVENTS = {
    "Evicted": ("PodEvicted", "FailedDelete"),
    "Finished": ("SuccessfulDelete", "FailedDelete"),
    "Outdated": ("PodUpdated", "FailedDelete"),
    "Released": ("PodRecycled", "FailedRecyclePod"),
    "Surplus": ("SuccessfulDelete", "FailedDelete"),
}


@attrs.define
class _Memory:
    room: int | None = None
    status_due: float = -math.inf
    create_due: float = -math.inf


def _clock() -> float:
    return asyncio.get_running_loop().time()


def deleted_pods(plan: Plan) -> dict[Step, Pod]:
    return {step: step.target for step in plan.steps if isinstance(step.target, Pod)}


class PoolController(Reconciler[Snapshot]):
    def __init__(
        self,
        ctx: Context,
        stores: Stores,
        wake_sandbox: Callable[[Key], None],
        wake_restart: Callable[[Key], None],
    ) -> None:
        super().__init__(ctx, "sandbox-pools", "Pool")
        self._stores = stores
        self._ledger = stores.ledger
        self._wake_sandbox = wake_sandbox
        self._wake_restart = wake_restart
        self._status = StatusWriter(ctx.api, stores.settings.condition_retry)
        self._memory: dict[Key, _Memory] = {}
        self._churn = Backoff(0.5, ctx.service.max_backoff)
        # Pods and sandboxes wake a Pool through the ledger, and only when they change its books.
        self.controller.watch(stores.pools)
        self.controller.needs(*stores.ledger_stores)

    def keys(self) -> list[Key]:
        return self._stores.pools.stored_keys()

    async def observe(self, key: Key) -> Snapshot | None:
        pool = self._stores.pools.get(key)
        return None if pool is None or pool.deleting else self.observe_in(self._ledger, pool)

    def observe_in(self, ledger: Ledger, pool: Pool) -> Snapshot:
        self._stores.require_complete(pool.namespace)
        ledger.settle()
        memory = self._memory.get(pool.key) or _Memory()
        stock, revision = ledger.stock(pool), scaling.revision(pool)
        returned = recycling.returned(ledger, pool, now())
        discarded = sum(verdict.action is Action.DELETE for _, verdict in returned)
        return Snapshot(
            pool=pool,
            revision=revision,
            problem=scaling.problem(pool),
            stock=stock,
            counts=scaling.count_pods(stock, revision, ledger.demand(pool.key), discarded),
            returned=returned,
            schema=self._status.schema(),
            create_in=memory.create_due - _clock(),
            status_in=memory.status_due - _clock(),
        )

    def decide(self, snapshot: Snapshot) -> Plan:
        return decisions.decide(snapshot)

    def forget(self, key: Key) -> None:
        self._memory.pop(key, None)
        self._churn.forget(key)

    async def confirm(self, snapshot: Snapshot, plan: Plan) -> Snapshot:
        """Hand out the ready pods first, so that none is deleted that a sandbox waits for."""
        pool, ledger = snapshot.pool, self._ledger
        memory = self._memory.setdefault(pool.key, _Memory())
        freed = recycling.free_orphans(ledger, snapshot.returned)
        for pod, verdict in snapshot.returned:
            if verdict.seconds is not None:
                self._wake_restart(pod.key)
        for sandbox in (served := ledger.offer(pool.key)):
            self._wake_sandbox(sandbox)
        self._wake_on_room(pool, memory)
        if freed or served:
            snapshot = self.observe_in(ledger, pool)

        # Pods that end as soon as they start would be replaced as fast as the server allows.
        if snapshot.counts.ready:
            self._churn.forget(pool.key)
        elif any(pod.revision == snapshot.revision for pod in snapshot.stock[PodState.FINISHED]):
            delay = self._churn.next_delay(pool.key)
            memory.create_due = _clock() + delay
            snapshot = attrs.evolve(snapshot, create_in=delay)
        return snapshot

    def _wake_on_room(self, pool: Pool, memory: _Memory) -> None:
        """Wake the sandboxes for which the Pool has become, or stopped being, too full."""
        before, memory.room = memory.room, max(0, self._ledger.room(pool))
        low, high = sorted((memory.room, math.inf if before is None else before))
        if low < min(high, self._ledger.demand(pool.key)):
            for sandbox, short in self._ledger.waiting(pool.key):
                if low < short <= high:
                    self._wake_sandbox(sandbox)

    async def apply(self, snapshot: Snapshot, plan: Plan) -> Applied:
        ledger, deleted = self._ledger, deleted_pods(plan)
        # Nothing has suspended since the victims were chosen, so none was offered meanwhile.
        chosen = {
            s: pod for s, pod in deleted.items() if ledger.state(pod.key) is not PodState.DELETING
        }
        for pod in chosen.values():
            ledger.reserve_for_deletion(pod)
        applied = await super().apply(snapshot, plan)
        for step, pod in chosen.items():
            error = applied.failed.get(step)
            refused = isinstance(error, errors.ApiError) and error.code < 500
            if refused or (error is None and step not in applied.done):
                ledger.cancel_deletion(pod)

        made = reporting.record_creates(self.ctx.events, snapshot.pool, applied)
        metrics.PODS.labels("created").inc(made)
        metrics.PODS.labels("deleted").inc(sum(step in applied.done for step in deleted))
        self._record_deletes(snapshot.pool, chosen, applied)
        return applied

    def _record_deletes(self, pool: Pool, chosen: dict[Step, Pod], applied: Applied) -> None:
        for reason, (success, failure) in _EVENTS.items():
            steps = [step for step in chosen if step.reason == reason]
            if names := [chosen[step].name for step in steps if step in applied.done]:
                self.ctx.events.normal(pool, success, f"Deleted as {reason.lower()}: {some(names)}")
            if error := next(filter(None, map(applied.failed.get, steps)), None):
                self.ctx.events.warning(pool, failure, str(error))

    async def take(self, step: Step) -> Object | None:
        if isinstance(step, UpdateStatus) and isinstance(step.target, Pool):
            stored = await self._status.write(step.target, step.status)
            self._memory[stored.key].status_due = _clock() + _STATUS_SECONDS
            return stored
        return await super().take(step)
