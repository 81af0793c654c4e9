from collections.abc import Iterable
from datetime import timedelta

import attrs

from reconciler.features.hetzner.drift import checks
from reconciler.features.hetzner.evidence.answers import Evidence
from reconciler.features.hetzner.fleet import Assessment, is_checked
from reconciler.features.hetzner.kinds import keys, revisions
from reconciler.features.hetzner.kinds.views import (
    DRIFTED,
    INITIALIZED,
    POOLS,
    Claim,
    NodeClass,
    Pool,
)
from reconciler.features.hetzner.scheduling.views import Pod
from reconciler.features.hetzner.standalone import history, progress
from reconciler.features.hetzner.standalone.cluster import Cluster
from reconciler.features.hetzner.standalone.nodepool import decisions, gate
from reconciler.features.hetzner.standalone.nodepool.snapshot import Member, Snapshot
from reconciler.features.hetzner.standalone.nodepool.surroundings import Surveyor, failure_on_record
from reconciler.kube.objects import Key, now
from reconciler.kube.selectors import Selector
from reconciler.loop.applier import Applied
from reconciler.loop.findings import Effect
from reconciler.loop.plan import Plan
from reconciler.loop.reconciler import Reconciler
from reconciler.turns import in_turns

_NEED_THE_SERVER = ("ServerTypeDrift", "LocationDrift")


class NodePoolReconciler(Reconciler[Snapshot]):
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._fleet = fleet = cluster.fleet
        super().__init__(fleet.ctx, "hetzner-pools", POOLS.kind, threaded=True)
        self._rolling: set[Key] = set()
        """The pools in which a pod or its budget may be what a replacement waits for."""
        self._surveyor = Surveyor(cluster)
        self._awaiting = fleet.claims.index(_awaited_workloads)
        watch = self.controller.watch
        watch(fleet.pools)
        watch(fleet.claims, lambda claim: [claim.pool_key])
        watch(fleet.classes, lambda c: [p.key for p in fleet.pools if p.class_key == c.key])
        watch(cluster.nodes, lambda node: [c.pool_key for c in cluster.claims_of(node)])
        watch(cluster.pods, self._rolling_under)
        self.controller.needs(cluster.other_nodes)
        watch(cluster.pdbs, lambda _: list(self._rolling))

    def _rolling_under(self, pod: Pod) -> Iterable[Key]:
        claims = self._cluster.claims_by_node[pod.spec.node_name]
        gated = self._awaiting[pod.controller.uid] if pod.controller else ()
        rolling = self._rolling.intersection(claim.pool_key for claim in claims)
        return rolling.union(claim.pool_key for claim in gated)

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
        assessments = await self._assess(pool, node_class, claims, evidence)
        catalogue = await evidence.catalogue()
        alive = {claim.uid for claim in claims if not claim.deleting}
        current, members = revisions.of(pool, node_class), []
        async for claim in in_turns(claims):
            node, found = cluster.node_of(claim), assessments.get(claim.key)
            counts = claim.has(DRIFTED) or _is_new(claim, alive)
            members.append(
                Member(
                    claim=claim,
                    node=node,
                    pods=cluster.pods_by_node[node.name] if node else (),
                    drift=found.drift if found and counts else None,
                    seen_running=found.trusted if found else False,
                    verified=found is None
                    or _is_clean(found, claim.annotations.get(keys.REVISION) == current, evidence),
                )
            )
        at = now()
        launches, sold_out = history.with_stored(
            pool, cluster.history.of(pool.key), cluster.sold_out.pairs(), at
        )
        snapshot = Snapshot(
            pool=pool,
            pool_hash=self._fleet.pool_hash(pool),
            node_class=node_class,
            members=members,
            catalogue=catalogue,
            now=at,
            guards=cluster.guards(),
            sold_out=sold_out,
            launches=launches,
            timeout=timedelta(seconds=cluster.settings.replacement_timeout),
            recheck=evidence.recheck,
            unanswered=evidence.unanswered,
        )
        return await self._surveyor.complete(snapshot)

    async def _assess(
        self, pool: Pool, node_class: NodeClass | None, claims: list[Claim], evidence: Evidence
    ) -> dict[Key, Assessment]:
        """The claims whose `Drifted` condition cannot be taken at its word."""
        alive = {claim.uid for claim in claims if not claim.deleting}
        current = revisions.of(pool, node_class)
        # Drift is recorded claim by claim, some time after an edit. Until then no condition tells
        # a node that matches from one whose turn has not come.
        any_drifted = any(claim.has(DRIFTED) for claim in claims)
        edited = not progress.is_rolled_out(pool, node_class)
        found = {}
        async for claim in in_turns(filter(is_checked, claims)):
            is_new = _is_new(claim, alive)
            if (
                is_new
                or any_drifted
                or (edited and claim.annotations.get(keys.REVISION) != current)
            ):
                found[claim.key] = await self._fleet.assess(
                    claim, pool, node_class, claim.drift_reason, evidence, by_id=is_new
                )
        return found

    def decide(self, snapshot: Snapshot) -> Plan:
        return decisions.decide(snapshot)

    async def forecast(self, snapshot: Snapshot) -> Plan:
        """The same plan, with what the nodes whose turn has not come would strand."""
        return await self.plan(attrs.evolve(snapshot, forecast=True))

    async def confirm(self, snapshot: Snapshot, plan: Plan) -> Snapshot | None:
        """Read pool, class and claims live: a step on a claim rests on a count or an absence."""
        pool = snapshot.pool
        if plan.paused:
            return snapshot
        if failure_on_record(pool):
            snapshot = await self._surveyor.complete(snapshot, retry=True)
            plan = await self.plan(snapshot)
        if all(step.ref == pool.ref for step in plan.steps):
            return snapshot
        self._surveyor.forget()
        await self._fleet.pools.refresh(pool.key)
        await self._fleet.classes.refresh(pool.class_key)
        live = await self.ctx.api.list(Claim, labels=Selector.of({keys.POOL: pool.name}))
        fresh = await self._observe(pool.key, [claim for claim in live if claim.ours])
        return fresh and await self._surveyor.complete(fresh, retry=True)

    def record(self, snapshot: Snapshot, plan: Plan, applied: Applied) -> None:
        replacing = any(finding.effect is Effect.REPLACE for finding in plan.findings)
        if replacing or len(snapshot.alive) < len(snapshot.members):
            if snapshot.pool.key not in self._rolling:
                self.controller.wake(snapshot.pool.key)  # A pod may have changed during the pass.
            self._rolling.add(snapshot.pool.key)
        else:
            self._rolling.discard(snapshot.pool.key)

    def forget(self, key: Key) -> None:
        self._rolling.discard(key)
        self._cluster.history.forget(key)


def _is_new(claim: Claim, alive: set[str]) -> bool:
    """A new node gets a last look before the old one is given up for it."""
    return claim.has(INITIALIZED) and claim.annotations.get(keys.REPLACES) in alive


def _is_clean(found: Assessment, is_current: bool, evidence: Evidence) -> bool:
    """A claim that was made from the specs as they are needs no evidence for that."""
    if found.drift or any(isinstance(answer, str) for answer in found.answers.values()):
        return False
    seen = any(found.answers[reason] is checks.CLEAN for reason in _NEED_THE_SERVER)
    return is_current or (seen and not evidence.failed)


def _awaited_workloads(claim: Claim) -> list[str]:
    stored = gate.read(claim)
    return [workload.uid for workload in stored.workloads] if stored else []
