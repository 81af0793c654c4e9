import attrs

from reconciler.features.sandboxes import templates, views
from reconciler.features.sandboxes.allocation import recycling
from reconciler.features.sandboxes.allocation.ledger import Ledger
from reconciler.features.sandboxes.pod import decisions
from reconciler.features.sandboxes.pod.decisions import Snapshot
from reconciler.features.sandboxes.stores import Stores
from reconciler.features.sandboxes.views import Pod, Sandbox
from reconciler.kube.objects import Key, Object, metadata_view, now
from reconciler.loop.context import Context
from reconciler.loop.findings import Effect
from reconciler.loop.plan import Plan
from reconciler.loop.reconciler import Reconciler


def _former_owners(pod: Pod) -> list[Key]:
    names = () if pod.controller else (views.POOL_NAME, views.SANDBOX_NAME)
    return [Key(pod.namespace, pod.labels[name]) for name in names if name in pod.labels]


class PodReconciler(Reconciler[Snapshot]):
    """Marks pods. A sandbox's pass wakes it once the pods are delivered, a Pool's once recycled."""

    decide = staticmethod(decisions.decide)

    def __init__(self, ctx: Context, stores: Stores) -> None:
        super().__init__(ctx, "sandbox-pods", "Pod", one_pass=True)
        self._stores = stores
        self._ownerless = stores.pods.index(_former_owners)
        self.controller.watch(stores.pods)
        self.controller.watch(stores.sandboxes, self._labelled_for)
        self.controller.watch(stores.pools, self._labelled_for, even_if_absent=True)

    def _labelled_for(self, owner: Object) -> list[Key]:
        return [pod.key for pod in self._ownerless[owner.key]]

    def keys(self) -> list[Key]:
        return self._stores.pods.stored_keys()

    async def observe(self, key: Key) -> Snapshot | None:
        pod = self._stores.pods.get(key)
        return self.observe_in(self._stores.ledger, pod) if pod and not pod.deleting else None

    def observe_in(self, ledger: Ledger, pod: Pod) -> Snapshot:
        if not pod.pooled:
            return Snapshot(pod=pod, now=now(), sandbox=self._made_for(ledger, pod))
        self._stores.require_complete(pod.namespace)
        ledger.settle()
        user, holders, moment = ledger.user(pod.key), ledger.holders(pod.key), now()
        # An offer may be withdrawn, and an unreadable record may not mean this pod at all.
        certain = user and user.key in holders and not ledger.record(user).error
        return Snapshot(
            pod=pod,
            now=moment,
            sandbox=user if certain else None,
            verdict=recycling.judge(ledger, pod, moment),
            has_pool=ledger.pool_of(pod) is not None,
            claimed=bool(holders or user),
            labelled_pool=ledger.pool(Key(pod.namespace, pod.labels.get(views.POOL_NAME, ""))),
            ownerless_timeout=self._stores.settings.ownerless_timeout,
        )

    def _made_for(self, ledger: Ledger, pod: Pod) -> Sandbox | None:
        name = pod.controller.name if pod.controller else pod.labels.get(views.SANDBOX_NAME, "")
        if (sandbox := self._stores.sandboxes.get(Key(pod.namespace, name))) is None:
            return None
        if pod.controller:
            return sandbox if views.owned_by(pod, sandbox) else None
        # A restored sandbox has had endpoints. A new one of that name is another tenant's.
        restored = views.ENDPOINTS in sandbox.annotations and not ledger.binding(sandbox).pool
        index = pod.labels.get(views.POD_INDEX, "")
        replica = index.isdecimal() and pod.name == templates.replica_name(sandbox, int(index))
        return sandbox if restored and replica else None

    async def confirm(self, snapshot: Snapshot, plan: Plan) -> Snapshot:
        """Before an ownerless pod is deleted, look live for a sandbox that was just restored."""
        pod = snapshot.pod
        if snapshot.claimed or not any(step.effect is Effect.DELETE for step in plan.steps):
            return snapshot
        live = await self.ctx.api.list(metadata_view(views.SANDBOXES), pod.namespace)
        if any(pod.name in each.annotations.get(views.ALLOC_STATUS, "") for each in live):
            return attrs.evolve(snapshot, claimed=True)
        return snapshot
