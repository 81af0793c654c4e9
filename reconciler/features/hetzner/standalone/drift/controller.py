from collections.abc import Iterable

from reconciler.features.hetzner.fleet import Fleet, is_checked
from reconciler.features.hetzner.kinds.views import CLAIMS, Claim, NodeClass, Pool
from reconciler.features.hetzner.standalone.drift import decisions
from reconciler.features.hetzner.standalone.drift.decisions import Snapshot
from reconciler.kube.objects import Key
from reconciler.loop.plan import Plan
from reconciler.loop.reconciler import Reconciler


class DriftReconciler(Reconciler[Snapshot]):
    def __init__(self, fleet: Fleet) -> None:
        super().__init__(fleet.ctx, "hetzner-drift", CLAIMS.kind)
        self._fleet = fleet
        fleet.follow_claims(self.controller)

    def keys(self) -> Iterable[Key]:
        return self._fleet.claims.stored_keys()

    async def observe(self, key: Key) -> Snapshot | None:
        fleet = self._fleet
        if (claim := fleet.claims.get(key)) is None or not is_checked(claim):
            return None
        if (pool := fleet.pools.get(claim.pool_key)) is None:
            return None
        return await self.gather(claim, pool, fleet.classes.get(claim.class_key))

    async def gather(self, claim: Claim, pool: Pool, node_class: NodeClass | None) -> Snapshot:
        fleet, evidence = self._fleet, self._fleet.evidence()
        pool_hash = fleet.pool_hash(pool)
        restamped = decisions.restamped(claim, pool_hash)
        assessment = await fleet.assess(restamped, pool, node_class, claim.drift_reason, evidence)
        return Snapshot(
            claim=claim,
            pool=pool,
            pool_hash=pool_hash,
            node_class=node_class,
            assessment=assessment,
            recheck=evidence.recheck,
            unanswered=evidence.unanswered,
        )

    def decide(self, snapshot: Snapshot) -> Plan:
        return decisions.decide(snapshot)
