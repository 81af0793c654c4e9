from reconciler.features.sandboxes import metrics
from reconciler.features.sandboxes.allocation import recycling
from reconciler.features.sandboxes.allocation.recycling import Action
from reconciler.features.sandboxes.allocation.stock import PodState
from reconciler.features.sandboxes.restart import decisions
from reconciler.features.sandboxes.restart.decisions import Snapshot
from reconciler.features.sandboxes.restart.steps import ExecFailed
from reconciler.features.sandboxes.stores import Stores
from reconciler.kube import errors
from reconciler.kube.objects import Key, now
from reconciler.loop.applier import Applied
from reconciler.loop.context import Context
from reconciler.loop.plan import Plan
from reconciler.loop.reconciler import Reconciler

_FORBIDDEN = (
    "Restart may not exec into or annotate pods, so released pods are deleted;"
    " the component sandboxes-exec grants that"
)


class RestartController(Reconciler[Snapshot]):
    """It watches nothing: a Pool's pass wakes it for each pod that is to be restarted."""

    def __init__(self, ctx: Context, stores: Stores) -> None:
        super().__init__(ctx, "sandbox-restarts", "Pod")
        self._stores = stores
        self._ledger = stores.ledger
        self.controller.needs(*stores.ledger_stores)

    def keys(self) -> list[Key]:
        stocks = map(self._ledger.stock, self._stores.pools)
        return [pod.key for stock in stocks for pod in stock[PodState.RETURNED]]

    async def observe(self, key: Key) -> Snapshot | None:
        pod = self._stores.pods.get(key)
        if pod is None or self._ledger.state(key) is not PodState.RETURNED:
            return None
        if (pool := self._ledger.pool_of(pod)) is None:
            return None
        return Snapshot(pod=pod, pool=pool, verdict=recycling.judge(self._ledger, pod, now()))

    def decide(self, snapshot: Snapshot) -> Plan:
        return decisions.decide(snapshot)

    async def apply(self, snapshot: Snapshot, plan: Plan) -> Applied:
        pod, pool, ledger, events = snapshot.pod, snapshot.pool, self._ledger, self.ctx.events
        if snapshot.verdict.action is Action.DELETE:
            ledger.on_change(pool.key)  # The last attempt has timed out, and the Pool deletes it.
        if not plan.steps:
            return Applied()
        with ledger.restarting(pod):
            applied = await super().apply(snapshot, plan)
            if any(isinstance(error, errors.Forbidden) for error in applied.failed.values()):
                events.warning(pool, "FailedRecyclePod", _FORBIDDEN, once=True)
                ledger.reserve_for_deletion(pod)
                ledger.on_change(pool.key)
                return Applied(done=applied.done)
            if failures := [str(e) for e in applied.failed.values() if isinstance(e, ExecFailed)]:
                # The next attempt waits for `retryInterval`, not for the backoff.
                failure = decisions.record_failure(snapshot, "; ".join(failures))
                return await super().apply(snapshot, failure)
        if snapshot.verdict.containers and len(applied.done) == len(plan.steps):
            metrics.PODS.labels("restarted").inc()
            events.normal(pool, "PodRecycled", f"Restarting the containers of {pod.name}")
        return applied
