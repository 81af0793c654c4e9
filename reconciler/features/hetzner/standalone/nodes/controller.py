from collections.abc import Iterable

from reconciler.features.hetzner.fleet import keys_of
from reconciler.features.hetzner.kinds.views import Claim
from reconciler.features.hetzner.removal.cluster import Cluster
from reconciler.features.hetzner.standalone.nodes import decisions
from reconciler.features.hetzner.standalone.nodes.decisions import Snapshot
from reconciler.kube.kinds import NODES
from reconciler.kube.objects import Key
from reconciler.loop.plan import Plan
from reconciler.loop.reconciler import Reconciler


class NodeReconciler(Reconciler[Snapshot]):
    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster.fleet.ctx, "hetzner-nodes", NODES.kind)
        self._cluster = cluster
        self.controller.watch(cluster.nodes)
        self.controller.watch(
            cluster.fleet.claims, lambda c: keys_of(cluster.nodes_by_id[c.status.provider_id])
        )

    def keys(self) -> Iterable[Key]:
        return self._cluster.nodes.stored_keys()

    async def observe(self, key: Key) -> Snapshot | None:
        node = self._cluster.nodes.get(key)
        return Snapshot(node=node, claims=self._cluster.claims_of(node)) if node else None

    def decide(self, snapshot: Snapshot) -> Plan:
        return decisions.decide(snapshot)

    async def confirm(self, snapshot: Snapshot, plan: Plan) -> Snapshot:
        if plan.paused or not plan.steps:
            return snapshot
        node, live = snapshot.node, await self.ctx.api.list(Claim)
        claims = [claim for claim in live if claim.status.provider_id == node.spec.provider_id]
        return Snapshot(node=node, claims=claims)
