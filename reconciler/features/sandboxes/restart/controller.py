from contextlib import AbstractContextManager

import attrs

from reconciler.features.sandboxes import metrics
from reconciler.features.sandboxes.allocation import recycling
from reconciler.features.sandboxes.allocation.recycling import Action
from reconciler.features.sandboxes.allocation.stock import PodState
from reconciler.features.sandboxes.restart import decisions
from reconciler.features.sandboxes.restart.decisions import Snapshot
from reconciler.features.sandboxes.stores import Stores
from reconciler.kube.objects import Key, now
from reconciler.loop.applier import Applied
from reconciler.loop.context import Context
from reconciler.loop.plan import Plan
from reconciler.loop.reconciler import Reconciler


class RestartReconciler(Reconciler[Snapshot]):
    """Restarts returned pods. It watches nothing: a Pool's pass wakes it for each."""

    decide = staticmethod(decisions.decide)

    def __init__(self, ctx: Context, stores: Stores) -> None:
        super().__init__(ctx, "sandbox-restarts", "Pod")
        self._stores = stores
        self._ledger = stores.ledger
        self.controller.needs(*stores.ledger_stores)

    def keys(self) -> list[Key]:
        stocks = map(self._ledger.stock, self._stores.pools)
        return [pod.key for stock in stocks for pod in stock[PodState.RETURNED]]

    def reserve(self, key: Key) -> AbstractContextManager[None]:
        return self._ledger.restarting(key)

    async def observe(self, key: Key) -> Snapshot | None:
        self._ledger.settle()
        pod = self._stores.pods.get(key)
        if pod is None or self._ledger.state(key) is not PodState.RETURNED:
            return None
        if (pool := self._ledger.pool_of(pod)) is None:
            return None
        return Snapshot(pod=pod, pool=pool, verdict=recycling.judge(self._ledger, pod, now()))

    def record(self, snapshot: Snapshot, plan: Plan, applied: Applied) -> None:
        pod, pool, verdict = snapshot.pod, snapshot.pool, snapshot.verdict
        if snapshot.forbidden:
            self._ledger.reserve_for_deletion(pod)
        if snapshot.forbidden or verdict.action is Action.DELETE:
            self._ledger.on_change(pool.key)  # The Pool deletes what cannot be restarted.
        if verdict.containers and not snapshot.failed and len(applied.done) == len(plan.steps):
            metrics.PODS.labels("restarted").inc()
            self.ctx.events.normal(pool, "PodRecycled", f"Restarting the containers of {pod.name}")

    def follow_up(self, snapshot: Snapshot, plan: Plan, applied: Applied) -> Snapshot | None:
        return attrs.evolve(snapshot, failed=applied.failed) if applied.failed else None
