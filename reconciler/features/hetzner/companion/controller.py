import asyncio
from collections.abc import Iterable

from reconciler.features.hetzner.companion import decisions
from reconciler.features.hetzner.companion.decisions import Snapshot
from reconciler.features.hetzner.companion.steps import RecordBaseline
from reconciler.features.hetzner.fleet import Fleet, is_checked
from reconciler.features.hetzner.kinds import marks
from reconciler.features.hetzner.kinds.views import CLAIMS, Claim, NodeClass, Pool
from reconciler.kube.kinds import CONFIG_MAPS
from reconciler.kube.objects import Key, Object, Ref
from reconciler.kube.selectors import named
from reconciler.kube.views import ConfigMap
from reconciler.loop.plan import Plan
from reconciler.loop.reconciler import Reconciler
from reconciler.loop.steps import Step

BASELINES = "reconciler-hetzner"


class MarkReconciler(Reconciler[Snapshot]):
    def __init__(self, fleet: Fleet) -> None:
        ctx = fleet.ctx
        super().__init__(ctx, "hetzner-marks", CLAIMS.kind)
        self._fleet = fleet
        self._key = Key(ctx.namespace, BASELINES)
        self._maps = ctx.watch(ConfigMap, namespaces=[ctx.namespace], fields=[named(BASELINES)])
        self._recording = asyncio.Lock()
        fleet.follow_claims(self.controller)
        self.controller.watch(
            self._maps, lambda _: self.keys(), when=lambda old, new: old.paused != new.paused
        )

    def keys(self) -> Iterable[Key]:
        return self._fleet.claims.stored_keys()

    async def observe(self, key: Key) -> Snapshot | None:
        fleet = self._fleet
        while (claim := fleet.claims.get(key)) and is_checked(claim):
            if (pool := fleet.pools.get(claim.pool_key)) is None:
                break
            snapshot = await self.gather(claim, pool, fleet.classes.get(claim.class_key))
            # The class may have been edited or paused while Hetzner answered.
            if fleet.classes.get(claim.class_key) == snapshot.node_class:
                return snapshot
        return None

    async def gather(self, claim: Claim, pool: Pool, node_class: NodeClass | None) -> Snapshot:
        fleet, evidence, assessment = self._fleet, self._fleet.evidence(), None
        if node_class:
            marked = marks.marked_reason(claim)
            assessment = await fleet.assess(claim, pool, node_class, marked, evidence, core=False)
        return Snapshot(
            claim=claim,
            pool=pool,
            pool_hash=fleet.pool_hash(pool),
            node_class=node_class,
            assessment=assessment,
            config_map=self._maps.get(self._key) or Ref(CONFIG_MAPS, self._key),
            recheck=evidence.recheck,
            unanswered=evidence.unanswered,
        )

    def decide(self, snapshot: Snapshot) -> Plan:
        return decisions.decide(snapshot)

    async def take(self, step: Step) -> Object | None:
        if not isinstance(step, RecordBaseline):
            return await super().take(step)
        # Every worker gets here at once after an edit, and one write serves them all.
        async with self._recording:
            fleet, stored = self._fleet, self._maps.get(self._key)
            baselines = stored.data if stored else {}
            if step.key in baselines:
                return None
            peers = [step.claim, *fleet.claims_of_class[step.claim.class_key]]
            data = decisions.baseline_changes(step.key, baselines, peers, fleet.classes)
            if stored:
                await self.ctx.api.patch(stored, {"data": data})
            else:
                metadata = {"namespace": self._key.namespace, "name": self._key.name}
                await self.ctx.api.create(ConfigMap, {"metadata": metadata, "data": data})
            await self._maps.refresh(self._key)
        return None
