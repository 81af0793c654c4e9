import asyncio
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import attrs

from reconciler.features.sandboxes import metrics, reporting, views
from reconciler.features.sandboxes.allocation import recycling
from reconciler.features.sandboxes.allocation.ledger import Ledger
from reconciler.features.sandboxes.allocation.recycling import Action
from reconciler.features.sandboxes.allocation.stock import PodState
from reconciler.features.sandboxes.pool import decisions, health, scaling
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
from reconciler.loop.steps import Delete, Step, UpdateStatus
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
    """The pods that the plan deletes, of those that the ledger knows."""
    return {
        step: step.target
        for step in plan.steps
        if isinstance(step.target, Pod) and step.reason != decisions.DISOWNED
    }


class PoolReconciler(Reconciler[Snapshot]):
    decide = staticmethod(decisions.decide)

    def __init__(
        self,
        ctx: Context,
        stores: Stores,
        wake_sandbox: Callable[[Key], None],
        wake_restart: Callable[[Key], None],
        wake_pod: Callable[[Key], None],
    ) -> None:
        super().__init__(ctx, "sandbox-pools", "Pool")
        self._stores = stores
        self._ledger = stores.ledger
        self._wake_sandbox = wake_sandbox
        self._wake_restart = wake_restart
        self._wake_pod = wake_pod
        self._status = StatusWriter(ctx.api, stores.settings.condition_retry)
        self._memory: dict[Key, _Memory] = {}
        # Pods and sandboxes wake a Pool through the ledger, and only when they change its books.
        self.controller.watch(stores.pools)
        self.controller.needs(*stores.ledger_stores)

    def keys(self) -> list[Key]:
        return self._stores.pools.stored_keys()

    @contextmanager
    def reserve(self, key: Key) -> Iterator[None]:
        """Hand out the ready pods first, so that none is deleted that a sandbox waits for."""
        if (pool := self._stores.pools.get(key)) and not pool.deleting:
            self._stores.require_complete(pool.namespace)
            memory = self._memory.setdefault(key, _Memory())
            memory.altered_in_this_pass = False
            recycling.free_orphans(self._ledger, pool, now())
            for sandbox in self._ledger.offer(key):
                self._wake_sandbox(sandbox)
            self._wake_on_room(pool, memory)
            if pool.spec.recycle_strategy.type != "Delete":
                for pod, verdict in recycling.returned(self._ledger, pool, now()):
                    if verdict.seconds is not None:
                        self._wake_restart(pod.key)
                    elif verdict.action is Action.UNMARK:
                        self._wake_pod(pod.key)
        yield

    def _wake_on_room(self, pool: Pool, memory: _Memory) -> None:
        """Wake the sandboxes for which the Pool has become, or stopped being, too full."""
        before, memory.room = memory.room, max(0, self._ledger.room(pool))
        low, high = sorted((memory.room, math.inf if before is None else before))
        if low < min(high, self._ledger.demand(pool.key)):
            for sandbox, short in self._ledger.waiting(pool.key):
                if low < short <= high:
                    self._wake_sandbox(sandbox)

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
            unsupported=self._stores.unsupported.left_alone(pool),
            failing=health.failing(stock, now(), self._stores.settings.start_timeout),
            stock=stock,
            counts=scaling.count_pods(stock, revision, ledger.demand(pool.key), discarded),
            returned=returned,
            schema=self._status.schema(),
            alteration=memory.alteration,
            disowned=list(memory.disowned.values()),
            status_in=memory.status_due - _clock(),
        )

    async def take(self, step: Step) -> Object | None:
        match step:
            case UpdateStatus(target=Pool() as pool):
                stored = await self._status.write(pool, step.status)
                self._memory[pool.key].status_due = _clock() + _STATUS_SECONDS
                return stored
            case CreatePod():
                return await self._create(step)
            case Delete(target=Pod() as pod) if step.reason != decisions.DISOWNED:
                await self._delete(step, pod)
                return None
        return await super().take(step)

    async def _delete(self, step: Delete, pod: Pod) -> None:
        self._ledger.settle()
        if self._ledger.user(pod.key):
            raise Outdated  # It was offered since we decided, and the sandbox goes first.
        first_attempt = self._ledger.state(pod.key) is not PodState.DELETING
        self._ledger.reserve_for_deletion(pod)
        try:
            await step.send(self.ctx.api)
        except errors.ApiError as error:
            if first_attempt and error.code < 500:
                self._ledger.cancel_deletion(pod)
            raise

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

    def record(self, snapshot: Snapshot, plan: Plan, applied: Applied) -> None:
        pool, events, deleted = snapshot.pool, self.ctx.events, deleted_pods(plan)
        memory = self._memory[pool.key]
        for step in applied.done:
            if step.reason == decisions.DISOWNED and isinstance(step.target, Pod):
                del memory.disowned[step.target.uid]
        if memory.altered_in_this_pass:
            self.controller.wake(pool.key)  # No store shows a disowned pod.
        metrics.PODS.labels("created").inc(reporting.record_creates(events, pool, applied))
        metrics.PODS.labels("deleted").inc(sum(step in applied.done for step in deleted))
        for reason, (success, failure) in _EVENTS.items() if deleted else ():
            steps = [step for step in deleted if step.reason == reason]
            if names := [deleted[step].name for step in steps if step in applied.done]:
                events.normal(pool, success, f"Deleted as {reason.lower()}: {some(names)}")
            if error := next(filter(None, map(applied.failed.get, steps)), None):
                events.warning(pool, failure, str(error))

    def forget(self, key: Key) -> None:
        self._memory.pop(key, None)
