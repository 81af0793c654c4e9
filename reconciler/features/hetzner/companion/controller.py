import asyncio
import math
from collections.abc import Iterable

from reconciler.features.hetzner.companion import baselines, classes, decisions, record
from reconciler.features.hetzner.companion.gathering import Gatherer
from reconciler.features.hetzner.companion.snapshot import Snapshot
from reconciler.features.hetzner.companion.steps import RecordBaseline, WriteRecord
from reconciler.features.hetzner.kinds import keys
from reconciler.features.hetzner.kinds.views import POOLS, Pool
from reconciler.features.hetzner.removal import gauges, workloads
from reconciler.features.hetzner.removal.cluster import Cluster
from reconciler.features.hetzner.scheduling.views import Pod
from reconciler.kube.objects import Key, Object
from reconciler.kube.views import ConfigMap
from reconciler.loop.applier import Applied, Outdated
from reconciler.loop.plan import Plan
from reconciler.loop.reconciler import Reconciler
from reconciler.loop.steps import Step


class MarkReconciler(Reconciler[Snapshot]):
    """Its key is a pool's name."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._fleet = cluster, (fleet := cluster.fleet)
        super().__init__(fleet.ctx, "hetzner-marks", POOLS.kind, threaded=True)
        self._gatherer = Gatherer(cluster)
        self._one_at_a_time = asyncio.Lock()
        self._rolling: set[Key] = set()
        """The pools with a node to go, which a pod, a budget, a Node or another pool may hold."""
        self._secret_read: dict[Key, tuple[int, float]] = {}
        """By pool: the class's generation, and the time, when the record was last found true."""
        self._awaiting = fleet.pools.index(_awaited_workloads)
        watch = self.controller.watch
        watch(fleet.pools, lambda pool: {pool.key, *self._rolling})
        watch(fleet.claims, lambda claim: {claim.pool_key, *self._rolling})
        watch(fleet.classes, lambda c: [p.key for p in fleet.pools if p.class_key == c.key])
        watch(cluster.nodes, lambda node: [claim.pool_key for claim in cluster.claims_of(node)])
        cluster.pods.follow(self.controller, self._rolling_under)
        watch(cluster.pdbs, lambda _: list(self._rolling))
        watch(self._gatherer.maps, lambda _: list(self._rolling))
        self.controller.needs(cluster.other_nodes)

    def _rolling_under(self, pod: Pod) -> Iterable[Key]:
        hosts = (claim.pool_key for claim in self._cluster.claims_on(pod.spec.node_name))
        gated = (pool.key for uid in workloads.uids(pod) for pool in self._awaiting[uid])
        return self._rolling.intersection(hosts).union(gated)

    def keys(self) -> Iterable[Key]:
        return self._fleet.pools.stored_keys()

    async def observe(self, key: Key) -> Snapshot | None:
        return await self._observe(key, live=False)

    async def _observe(self, key: Key, *, live: bool) -> Snapshot | None:
        fleet = self._fleet
        while (pool := fleet.pools.get(key)) and not pool.deleting:
            node_class = fleet.classes.get(pool.class_key)
            snapshot = await self._gatherer.gather(pool, live=live)
            # The class may have been edited or paused while Hetzner answered.
            if fleet.classes.get(pool.class_key) == node_class:
                return snapshot
        return None

    def decide(self, snapshot: Snapshot) -> Plan:
        return decisions.decide(snapshot)

    async def confirm(self, snapshot: Snapshot, plan: Plan) -> Snapshot | None:
        """Read what only the leader can: the class's Secret, and whatever it could not before."""
        pool, stale = snapshot.pool, self._is_secret_due(snapshot)
        if plan.paused or not (plan.steps or stale or snapshot.record.unreadable):
            return snapshot
        if plan.steps:
            self._gatherer.surveyor.forget()
            await self._fleet.classes.refresh(pool.class_key)
        confirmed = await self._observe(pool.key, live=True)
        if confirmed and confirmed.record.user_data == snapshot.record.user_data:
            now = asyncio.get_running_loop().time()
            self._secret_read[pool.key] = confirmed.class_generation, now
        return confirmed

    def _is_secret_due(self, snapshot: Snapshot) -> bool:
        generation, at = self._secret_read.get(snapshot.pool.key, (0, -math.inf))
        # Half, so that the pass of each poll finds it due.
        old = asyncio.get_running_loop().time() - at > self._fleet.settings.poll / 2
        edited = generation != snapshot.class_generation
        return classes.reads_secret(snapshot.node_class) and (old or edited)

    async def take(self, step: Step) -> Object | None:
        if isinstance(step, RecordBaseline):
            async with self._one_at_a_time:
                await self._record_baseline(step)
            return None
        if not (isinstance(step, WriteRecord) and step.siblings):
            return await super().take(step)
        # The pools of a class are decided side by side, and each could think itself the first.
        async with self._one_at_a_time:
            for known in step.siblings:
                live = await self.ctx.api.get(Pool, known.key)
                if live and live.annotations.get(keys.MARKS) != known.annotations.get(keys.MARKS):
                    await self._fleet.pools.refresh(known.key)
                    raise Outdated
            return await super().take(step)

    async def _record_baseline(self, step: RecordBaseline) -> None:
        fleet, maps, key = self._fleet, self._gatherer.maps, self._gatherer.map_key
        stored = maps.get(key)
        known = stored.data if stored else {}
        if step.key in known:
            return
        peers = [step.claim, *fleet.claims_of_class[step.claim.class_key]]
        data = baselines.changes(step.key, known, peers, fleet.classes)
        if stored:
            await self.ctx.api.patch(stored, {"data": data})
        else:
            metadata = {"namespace": key.namespace, "name": key.name}
            await self.ctx.api.create(ConfigMap, {"metadata": metadata, "data": data})
        await maps.refresh(key)

    def record(self, snapshot: Snapshot, plan: Plan, applied: Applied) -> None:
        key, stored = snapshot.pool.key, applied.latest(snapshot.pool)
        # All that is left is held. A closed budget window opens again by itself.
        held = any(each.state.blocks for each in plan.findings)
        gauges.show(
            snapshot, stored, stalled=held and (record.read(stored) or snapshot.record).stuck
        )
        if not (snapshot.record.removals or any(map(snapshot.due, snapshot.alive))):
            self._rolling.discard(key)
        elif key not in self._rolling:
            self._rolling.add(key)
            self.controller.wake(key)  # A pod may have changed during the pass.

    def forget(self, key: Key) -> None:
        self._rolling.discard(key)
        self._cluster.pods.release(key)
        self._secret_read.pop(key, None)
        gauges.forget(key.name)


def _awaited_workloads(pool: Pool) -> list[str]:
    removals = stored.removals if (stored := record.read(pool)) else ()
    return [workload.uid for each in removals for workload in each.gate.workloads]
