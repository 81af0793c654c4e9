from collections.abc import Iterable
from datetime import timedelta

from reconciler.features.hetzner import keys
from reconciler.features.hetzner.fleet import is_checked
from reconciler.features.hetzner.scheduling.views import Pod
from reconciler.features.hetzner.standalone.cluster import Cluster
from reconciler.features.hetzner.standalone.nodepool import decisions
from reconciler.features.hetzner.standalone.nodepool.snapshot import Member, Snapshot
from reconciler.features.hetzner.standalone.workloads import Guards
from reconciler.features.hetzner.views import DRIFTED, INITIALIZED, POOLS, Claim, NodeClass, Pool
from reconciler.kube.objects import Key, now
from reconciler.kube.selectors import Selector
from reconciler.loop.applier import Applied
from reconciler.loop.findings import Effect
from reconciler.loop.plan import Plan
from reconciler.loop.reconciler import Reconciler


class NodePoolReconciler(Reconciler[Snapshot]):
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._fleet = fleet = cluster.fleet
        super().__init__(fleet.ctx, "hetzner-pools", POOLS.kind)
        self._rolling: set[Key] = set()
        """The pools in which a pod or its budget may be what a replacement waits for."""
        watch = self.controller.watch
        watch(fleet.pools)
        watch(fleet.claims, lambda claim: [claim.pool_key])
        watch(fleet.classes, lambda c: [p.key for p in fleet.pools if p.class_key == c.key])
        watch(cluster.nodes, lambda node: [c.pool_key for c in cluster.claims_of(node)])
        watch(cluster.pods, self._rolling_under)
        watch(cluster.pdbs, lambda _: list(self._rolling))

    def _rolling_under(self, pod: Pod) -> Iterable[Key]:
        claims = self._cluster.claims_by_node[pod.spec.node_name]
        return self._rolling.intersection(claim.pool_key for claim in claims)

    def keys(self) -> Iterable[Key]:
        return self._fleet.pools.stored_keys()

    async def observe(self, key: Key) -> Snapshot | None:
        return await self._observe(key, self._fleet.claims_of_pool[key])

    async def _observe(self, key: Key, claims: list[Claim]) -> Snapshot | None:
        if (pool := self._fleet.pools.get(key)) is None:
            return None
        return await self.gather(pool, self._fleet.classes.get(pool.class_key), claims)

    async def gather(
        self, pool: Pool, node_class: NodeClass | None, claims: list[Claim]
    ) -> Snapshot:
        cluster, evidence = self._cluster, self._fleet.evidence()
        alive = {claim.uid for claim in claims if not claim.deleting}
        assessments = {}
        for claim in filter(is_checked, claims):
            # A new node gets a last look before the old one is given up for it. Drift on record is
            # checked once more, since a condition can outlive the edit that caused it.
            is_new = claim.has(INITIALIZED) and claim.annotations.get(keys.REPLACES) in alive
            if is_new or claim.has(DRIFTED):
                assessments[claim.key] = await self._fleet.assess(
                    claim, pool, node_class, claim.drift_reason, evidence, by_id=is_new
                )
        catalogue = await evidence.catalogue()
        members = []
        for claim in claims:
            node, found = cluster.node_of(claim), assessments.get(claim.key)
            members.append(
                Member(
                    claim=claim,
                    node=node,
                    pods=cluster.pods_by_node[node.name] if node else (),
                    drift=found.drift if found else None,
                    seen_running=found.trusted if found else False,
                )
            )
        return Snapshot(
            pool=pool,
            pool_hash=self._fleet.pool_hash(pool),
            node_class=node_class,
            members=members,
            catalogue=catalogue,
            now=now(),
            guards=Guards(cluster.pdbs),
            sold_out=cluster.sold_out.pairs(),
            launches=cluster.history.of(pool.key),
            timeout=timedelta(seconds=cluster.settings.replacement_timeout),
            recheck=evidence.recheck,
        )

    def decide(self, snapshot: Snapshot) -> Plan:
        return decisions.decide(snapshot)

    async def confirm(self, snapshot: Snapshot, plan: Plan) -> Snapshot | None:
        """A step on a claim rests on a count or an absence, and others write claims too."""
        pool = snapshot.pool
        if plan.paused or all(step.ref == pool.ref for step in plan.steps):
            return snapshot
        await self._fleet.pools.refresh(pool.key)
        await self._fleet.classes.refresh(pool.class_key)
        live = await self.ctx.api.list(Claim, labels=Selector.of({keys.POOL: pool.name}))
        return await self._observe(pool.key, [claim for claim in live if claim.ours])

    async def apply(self, snapshot: Snapshot, plan: Plan) -> Applied:
        if any(finding.effect is Effect.REPLACE for finding in plan.findings):
            self._rolling.add(snapshot.pool.key)
        else:
            self._rolling.discard(snapshot.pool.key)
        return await super().apply(snapshot, plan)

    def forget(self, key: Key) -> None:
        self._rolling.discard(key)
        self._cluster.history.forget(key)
