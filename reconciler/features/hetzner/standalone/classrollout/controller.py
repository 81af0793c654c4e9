from collections.abc import Iterable

from reconciler.features.hetzner.fleet import Fleet
from reconciler.features.hetzner.kinds.views import CLASSES
from reconciler.features.hetzner.standalone.classrollout import decisions
from reconciler.features.hetzner.standalone.classrollout.decisions import Snapshot
from reconciler.kube.objects import Key, now
from reconciler.loop.plan import Plan
from reconciler.loop.reconciler import Reconciler


class ClassRolloutReconciler(Reconciler[Snapshot]):
    def __init__(self, fleet: Fleet) -> None:
        super().__init__(fleet.ctx, "hetzner-class-rollouts", CLASSES.kind)
        self._fleet = fleet
        self._pools_of = fleet.pools.index(lambda pool: [pool.class_key])
        self.controller.watch(fleet.classes)
        self.controller.watch(fleet.pools, lambda pool: [pool.class_key])

    def keys(self) -> Iterable[Key]:
        return self._fleet.classes.stored_keys()

    async def observe(self, key: Key) -> Snapshot | None:
        fleet = self._fleet
        if (node_class := fleet.classes.get(key)) is None:
            return None
        claims = fleet.claims_of_class[key] if fleet.pools.broken else ()
        broken = {claim.pool_key.name for claim in claims if claim.pool_key in fleet.pools.broken}
        return Snapshot(
            node_class=node_class, pools=self._pools_of[key], unreadable=sorted(broken), now=now()
        )

    def decide(self, snapshot: Snapshot) -> Plan:
        return decisions.decide(snapshot)
