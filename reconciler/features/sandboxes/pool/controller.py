import asyncio
import math
from collections.abc import Callable

import attrs

from reconciler.features.sandboxes import metrics, reporting, views
from reconciler.features.sandboxes.allocation import recycling
from reconciler.features.sandboxes.allocation.ledger import Ledger
from reconciler.features.sandboxes.allocation.recycling import Action
from reconciler.features.sandboxes.allocation.stock import PodState
from reconciler.features.sandboxes.pool import decisions, scaling
from reconciler.features.sandboxes.pool.decisions import Snapshot
from reconciler.features.sandboxes.pool.steps import CreatePod
from reconciler.features.sandboxes.status_writer import StatusWriter
from reconciler.features.sandboxes.stores import Stores
from reconciler.features.sandboxes.views import Pod, Pool
from reconciler.kube import errors
from reconciler.kube.objects import Key, Object, now
from reconciler.loop.applier import Applied, Outdated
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
    alteration: str = ""
    altered_in_this_pass: bool = False
    disowned: dict[str, Pod] = attrs.field(factory=dict)
    """By uid."""


def _clock() -> float:
    return asyncio.get_running_loop().time()


def deleted_pods(plan: Plan) -> dict[Step, Pod]:
    """Those that the ledger knows."""
    return {
        step: step.target
        for step in plan.steps
        if isinstance(step.target, Pod) and step.reason != decisions.DISOWNED
    }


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
        stock, (revision, problem, _) = ledger.stock(pool), self._stores.parsed_pools[pool]
        returned = recycling.returned(ledger, pool, now())
        discarded = sum(verdict.action is Action.DELETE for _, verdict in returned)
        return Snapshot(
            pool=pool,
            revision=revision,
            problem=problem,
            stock=stock,
            counts=scaling.count_pods(stock, revision, ledger.demand(pool.key), discarded),
            returned=returned,
            schema=self._status.schema(),
            alteration=memory.alteration,
            disowned=list(memory.disowned.values()),
            status_in=memory.status_due - _clock(),
        )

    def decide(self, snapshot: Snapshot) -> Plan:
        return decisions.decide(snapshot)

    def forget(self, key: Key) -> None:
        self._memory.pop(key, None)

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
        return self.observe_in(ledger, pool) if freed or served else snapshot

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
        memory = self._memory[snapshot.pool.key]
        memory.altered_in_this_pass = False
        applied = await super().apply(snapshot, plan)
        for step in applied.done:
            if step.reason == decisions.DISOWNED and isinstance(step.target, Pod):
                del memory.disowned[step.target.uid]
        # No store shows a disowned pod, so nothing else would wake the Pool.
        applied.cut_short |= memory.altered_in_this_pass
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
        return await (self._create(step) if isinstance(step, CreatePod) else super().take(step))

    async def _create(self, step: CreatePod) -> Pod:
        memory = self._memory[step.pool.key]
        if memory.altered_in_this_pass:
            raise Outdated  # The others would come out the same.
        pod = await step.send(self.ctx.api)
        memory.alteration = step.alteration(pod)
        memory.altered_in_this_pass |= bool(memory.alteration)
        if not views.owned_by(pod, step.pool):
            memory.disowned[pod.uid] = pod
        return pod
