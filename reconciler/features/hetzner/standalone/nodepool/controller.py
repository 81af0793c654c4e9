import asyncio
from collections.abc import Iterable, Sequence

import attrs

from reconciler.features.hetzner.kinds import keys
from reconciler.features.hetzner.kinds.views import POOLS, Claim, Node, NodeClass, Pool
from reconciler.features.hetzner.removal import gates, gauges, workloads
from reconciler.features.hetzner.removal.cluster import Cluster
from reconciler.features.hetzner.removal.survey import Surveyor
from reconciler.features.hetzner.scheduling.views import Pod
from reconciler.features.hetzner.standalone import journal, progress
from reconciler.features.hetzner.standalone.history import History, SoldOut
from reconciler.features.hetzner.standalone.nodepool import decisions
from reconciler.features.hetzner.standalone.nodepool.gathering import Gatherer
from reconciler.features.hetzner.standalone.nodepool.snapshot import Snapshot
from reconciler.features.hetzner.standalone.nodepool.steps import CreateCanary
from reconciler.kube.objects import Key, Meta, Object
from reconciler.kube.selectors import Selector
from reconciler.loop.applier import Applied, Outdated
from reconciler.loop.findings import Effect
from reconciler.loop.plan import Plan
from reconciler.loop.reconciler import Reconciler
from reconciler.loop.steps import Step
from reconciler.telemetry.logs import log


class NodePoolReconciler(Reconciler[Snapshot]):
    """Its key is a pool's name, which the deleted claims of a pool that is gone still have."""

    def __init__(self, cluster: Cluster, history: History, sold_out: SoldOut) -> None:
        self._cluster, self._history = cluster, history
        self._fleet = fleet = cluster.fleet
        super().__init__(fleet.ctx, "hetzner-pools", POOLS.kind, threaded=True)
        self._rolling: set[Key] = set()
        """The pools with a node to go, which a pod, a budget, a Node or another pool may hold."""
        self._gatherer, self._surveyor = Gatherer(cluster, history, sold_out), Surveyor(cluster)
        self._one_canary = asyncio.Lock()
        self._awaiting = fleet.claims.index(_awaited_workloads)
        watch = self.controller.watch
        watch(fleet.pools, lambda pool: {pool.key, *self._rolling})
        watch(fleet.claims, lambda claim: [claim.pool_key] if claim.pool_key.name else [])
        watch(fleet.classes, lambda c: [p.key for p in fleet.pools if p.class_key == c.key])
        watch(cluster.nodes, lambda node: [c.pool_key for c in cluster.claims_of(node)])
        watch(cluster.nodes, lambda _: list(self._rolling), when=_opens_or_closes)
        cluster.pods.follow(self.controller, self._rolling_under)
        watch(self._gatherer.unscheduled, self._concerned_by)
        self.controller.needs(cluster.other_nodes)
        watch(cluster.pdbs, lambda _: list(self._rolling))

    def _rolling_under(self, pod: Pod) -> Iterable[Key]:
        claims = self._cluster.claims_on(pod.spec.node_name)
        gated = (claim for uid in workloads.uids(pod) for claim in self._awaiting[uid])
        rolling = self._rolling.intersection(claim.pool_key for claim in claims)
        return rolling.union(claim.pool_key for claim in gated)

    def _concerned_by(self, pod: Pod) -> Iterable[Key]:
        """Most pods are without a node only for a moment, and should start no pass."""
        pools = self._fleet.pools
        return [p.key for p in pools if pod.unschedulable or progress.is_stuck(p)]

    def keys(self) -> Iterable[Key]:
        of_deleted = (claim.pool_key for claim in self._fleet.claims if claim.deleting)
        return dict.fromkeys([*self._fleet.pools.stored_keys(), *of_deleted])

    async def observe(self, key: Key) -> Snapshot | None:
        return await self._observe(key, self._fleet.claims_of_pool[key], retry=False)

    async def _observe(self, key: Key, claims: Sequence[Claim], *, retry: bool) -> Snapshot | None:
        if (pool := self._fleet.pools.get(key)) is not None:
            node_class = self._fleet.classes.get(pool.class_key)
            return await self.gather(pool, node_class, claims, retry=retry)
        if key.name and (deleted := [claim for claim in claims if claim.deleting]):
            return await self.gather(Pool(Meta(key.name)), None, deleted)
        return None

    async def gather(
        self, pool: Pool, node_class: NodeClass | None, claims: Sequence[Claim], retry: bool = False
    ) -> Snapshot:
        """The whole snapshot. Without `retry`, a failed read on record stands, as for a viewer."""
        snapshot = await self._gatherer.gather(pool, node_class, claims)
        if any(pod.spec.volumes for pod in snapshot.homeless):
            snapshot = attrs.evolve(snapshot, storage=await self._surveyor.storage())
        return await self._surveyor.complete(snapshot, "" if retry else progress.unreadable(pool))

    def has_rolled_out(self, pool: Pool, node_class: NodeClass) -> bool:
        return self._gatherer.has_rolled_out(pool, node_class)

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
        if progress.unreadable(pool):
            snapshot = await self._surveyor.complete(snapshot)
            plan = await self.plan(snapshot)
        if all(step.ref == pool.ref for step in plan.steps):
            return snapshot
        self._surveyor.forget()
        await self._fleet.pools.refresh(pool.key)
        if snapshot.node_class:
            await self._fleet.classes.refresh(pool.class_key)
        live = await self.ctx.api.list(Claim, labels=Selector.of({keys.POOL: pool.name}))
        return await self._observe(pool.key, [claim for claim in live if claim.ours], retry=True)

    async def take(self, step: Step) -> Object | None:
        if not isinstance(step, CreateCanary):
            return await super().take(step)
        # The pools of a class are decided side by side, and each could think itself the first.
        async with self._one_canary:
            live = await self.ctx.api.list(Claim, labels=Selector.of({keys.CLASS: step.class_name}))
            if any(keys.REPLACES in c.annotations and c.uid not in step.known for c in live):
                raise Outdated
            return await super().take(step)

    def record(self, snapshot: Snapshot, plan: Plan, applied: Applied) -> None:
        key, stored = snapshot.pool.key, applied.latest(snapshot.pool)
        if snapshot.is_gone:
            gauges.forget(key.name)
        else:
            gauges.show(snapshot, stored, stalled=progress.is_stalled(stored))
        for each in journal.ended(journal.read(stored), since=journal.read(snapshot.pool)):
            seconds = {f"{step}_seconds": length for step, length in each.seconds.items()}
            log.info(
                "removed a node",
                node=each.node,
                reason=each.reason,
                successor=each.successor,
                **seconds,
            )
        replacing = any(finding.effect is Effect.REPLACE for finding in plan.findings)
        if not (
            replacing
            or len(snapshot.members) > len(snapshot.alive)
            or len(snapshot.regular) > snapshot.size
        ):
            self._rolling.discard(key)
        elif key not in self._rolling:
            self._rolling.add(key)
            self.controller.wake(key)  # A pod may have changed during the pass.

    def forget(self, key: Key) -> None:
        self._rolling.discard(key)
        self._cluster.pods.release(key)
        self._history.forget(key)
        gauges.forget(key.name)


def _opens_or_closes(old: Node, new: Node) -> bool:
    return (old.ready, old.spec) != (new.ready, new.spec)


def _awaited_workloads(claim: Claim) -> list[str]:
    stored = filter(None, (gates.of_successor(claim), gates.of_removal(claim)))
    return [workload.uid for gate in stored for workload in gate.workloads]
