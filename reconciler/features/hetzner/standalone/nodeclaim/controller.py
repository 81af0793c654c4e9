import asyncio
from collections.abc import Iterable

import attrs

from reconciler.features.hetzner.cloud.errors import CloudError
from reconciler.features.hetzner.cloud.records import Server
from reconciler.features.hetzner.fleet import keys_of
from reconciler.features.hetzner.kinds import readiness
from reconciler.features.hetzner.kinds.views import (
    CLAIMS,
    DRAINED,
    HEALTHY,
    LAUNCHED,
    REGISTERED,
    Claim,
    NodeClass,
    Pool,
)
from reconciler.features.hetzner.removal import proofs
from reconciler.features.hetzner.removal.cluster import Cluster
from reconciler.features.hetzner.standalone import surplus
from reconciler.features.hetzner.standalone.history import History, SoldOut
from reconciler.features.hetzner.standalone.nodeclaim import (
    decisions,
)
from reconciler.features.hetzner.standalone.nodeclaim.launch import Launcher
from reconciler.features.hetzner.standalone.nodeclaim.remains import Remains, having_asked
from reconciler.features.hetzner.standalone.nodeclaim.snapshot import Refused, Snapshot
from reconciler.features.hetzner.standalone.nodeclaim.steps import (
    DeleteServer,
    GiveUp,
    Launch,
)
from reconciler.features.hetzner.standalone.steps import SetConditions
from reconciler.kube import errors
from reconciler.kube.conditions import Condition
from reconciler.kube.objects import Key, Object
from reconciler.loop.applier import Applied
from reconciler.loop.backoff import Backoff
from reconciler.loop.plan import Plan
from reconciler.loop.reconciler import Reconciler
from reconciler.loop.steps import Evict, Step
from reconciler.telemetry.logs import log


class NodeClaimReconciler(Reconciler[Snapshot]):
    def __init__(self, cluster: Cluster, history: History, sold_out: SoldOut) -> None:
        self._cluster, self._history, self._sold_out = cluster, history, sold_out
        self._fleet = fleet = cluster.fleet
        super().__init__(fleet.ctx, "hetzner-claims", CLAIMS.kind, first_retry=1)
        self._remains = Remains(cluster)
        self._launcher = Launcher(cluster, sold_out, self._is_surplus)
        # Our own report of a failure wakes the claim too, so a requeue's delay would not hold.
        longest = cluster.settings.launch_retry
        self._launch_backoff = Backoff(min(1, longest), longest)
        self._next_launch: dict[Key, tuple[float, NodeClass | None]] = {}
        self._launched: dict[Key, Server | Condition] = {}
        """What each `Launch` came to, until its follow-up."""
        draining = fleet.claims.index(lambda claim: [claim.deleting and not claim.has(DRAINED)])
        self._held_as_surplus = fleet.claims.index(
            lambda claim: [claim.pool_key] if surplus.is_held(claim) else []
        )
        watch = self.controller.watch
        watch(fleet.claims)
        watch(
            fleet.claims, lambda c: self._needed_again(c.pool_key), when=surplus.counts_differently
        )
        watch(fleet.pools, lambda pool: self._needed_again(pool.key))
        watch(fleet.pools, lambda p: [c.key for c in draining[True] if c.pool_key == p.key])
        fleet.follow_classes(self.controller)
        watch(cluster.nodes, lambda node: keys_of(cluster.claims_of(node)))
        watch(cluster.pdbs, lambda _: keys_of(draining[True]))
        watch(
            cluster.pods.store,
            lambda pod: [c.key for c in cluster.claims_on(pod.spec.node_name) if c.deleting],
        )

    def _surplus_of(self, pool_key: Key) -> set[str]:
        pool = self._readable_pool(pool_key)
        claims = self._fleet.claims_of_pool[pool_key]
        return surplus.unlaunched_surplus(pool, claims) if pool else set()

    def _is_surplus(self, claim: Claim) -> bool:
        return claim.uid in self._surplus_of(claim.pool_key)

    def _needed_again(self, pool_key: Key) -> list[Key]:
        held = self._held_as_surplus[pool_key]
        still = self._surplus_of(pool_key) if held else ()
        return [claim.key for claim in held if claim.uid not in still]

    def _readable_pool(self, key: Key) -> Pool | None:
        return None if key in self._fleet.pools.broken else self._fleet.pools.get(key)

    def keys(self) -> Iterable[Key]:
        return self._fleet.claims.stored_keys()

    async def observe(self, key: Key) -> Snapshot | None:
        if (claim := self._fleet.claims.get(key)) is None:
            return None
        snapshot = Snapshot(
            claim=claim,
            settings=self._cluster.settings,
            now=self.ctx.api.now(),
            pool=self._fleet.pools.peek(claim.pool_key),
            nodes=self._cluster.nodes_by_id[claim.status.provider_id],
        )
        if claim.deleting:
            return await self._observe_deleted(snapshot)
        if decisions.may_have_lost_server(snapshot):
            evidence = self._fleet.evidence()
            if isinstance(listed := (await evidence.servers()).value, CloudError):
                snapshot = attrs.evolve(snapshot, lookup_error=listed)
            elif claim.server_id not in listed:
                snapshot = await self._remains.read_absence(snapshot, evidence)
            return having_asked(snapshot, evidence)
        if claim.has(LAUNCHED):
            return snapshot  # It needs no class, so an unreadable one must not hold it up.
        node_class = self._fleet.classes.get(claim.class_key)
        snapshot = attrs.evolve(snapshot, node_class=node_class, surplus=self._is_surplus(claim))
        if (failed := self._next_launch.get(key)) and failed[1] == node_class:
            snapshot = attrs.evolve(snapshot, next_launch=failed[0] - _clock())
        return snapshot

    async def _observe_deleted(self, snapshot: Snapshot) -> Snapshot:
        cluster, claim = self._cluster, snapshot.claim
        if not snapshot.nodes and (node := await cluster.live_node(claim)):
            snapshot = attrs.evolve(snapshot, nodes=[node])
        pods = [pod for node in snapshot.nodes for pod in await cluster.pods.on(node)]
        snapshot = attrs.evolve(snapshot, pods=pods, guards=cluster.guards())
        return await self._remains.read(snapshot, live=False)

    def decide(self, snapshot: Snapshot) -> Plan:
        return decisions.decide(snapshot)

    async def confirm(self, snapshot: Snapshot, plan: Plan) -> Snapshot:
        claim, actions = snapshot.claim, self._launcher.actions
        if plan.paused or snapshot.outcome is not None:
            return snapshot
        if claim.deleting:
            return await self._remains.read(snapshot, live=True)
        if claim.has(REGISTERED) or not claim.has(LAUNCHED):
            return snapshot
        timed_out = any(isinstance(step, GiveUp) for step in plan.steps)
        if timed_out and not snapshot.nodes and (provider_id := claim.status.provider_id):
            snapshot = attrs.evolve(snapshot, nodes=await self._cluster.live_nodes(provider_id))
        if decisions.joined_node(snapshot):
            return snapshot
        error = await actions.failure(claim.key)
        return attrs.evolve(snapshot, boot_error=error, recheck=actions.recheck(claim.key))

    def record(self, snapshot: Snapshot, plan: Plan, applied: Applied) -> None:
        claim = snapshot.claim
        if claim.deleting or claim.has(REGISTERED):
            self.forget(claim.key)
        if isinstance(snapshot.outcome, Condition):
            if plan.steps:
                log.warning("cannot launch a server", why=str(snapshot.outcome))
            delay = self._launch_backoff.next_delay(claim.key)
            self._next_launch[claim.key] = _clock() + delay, snapshot.node_class

    def follow_up(self, snapshot: Snapshot, plan: Plan, applied: Applied) -> Snapshot | None:
        """Has the claim record what became of its launch, or what its termination was refused."""
        claim = applied.latest(snapshot.claim)
        if (launched := self._launched.pop(claim.key, None)) is not None:
            nodes = (
                self._cluster.nodes_by_id[launched.provider_id]
                if isinstance(launched, Server)
                else ()
            )
            return attrs.evolve(snapshot, claim=claim, nodes=nodes, outcome=launched)
        if not claim.deleting or plan.paused or applied.cut_short:
            return None
        evictions: dict[Step, errors.ApiError] = {
            step: error
            for step, error in applied.failed.items()
            if isinstance(step, Evict) and isinstance(error, errors.ApiError)
        }
        failures = (snapshot.servers, *applied.failed.values())
        by_hetzner = next((each for each in failures if isinstance(each, CloudError)), None)
        if not (evictions or by_hetzner):
            return None
        return attrs.evolve(snapshot, claim=claim, outcome=Refused(evictions, by_hetzner))

    async def take(self, step: Step) -> Object | None:
        history, now = self._history, self.ctx.api.now
        match step:
            case Launch():
                self._launched[step.target.key] = await self._launcher.launch(step)
                return None
            case DeleteServer():
                await proofs.delete_server(
                    self._fleet.cloud, step.proof, self._fleet.settings.cluster_name
                )
                return None
            case GiveUp():
                # Before the deletion, which wakes the pool that asks why.
                history.record(step.target, step.failure, now())
                if step.sold_out:
                    self._sold_out.add(step.sold_out)
        stored = await super().take(step)
        if isinstance(step, SetConditions) and readiness.true(REGISTERED) in step.changes:
            history.record(step.target, readiness.true(HEALTHY), now())
        return stored

    def forget(self, key: Key) -> None:
        self._launch_backoff.forget(key)
        self._next_launch.pop(key, None)
        self._launched.pop(key, None)
        self._launcher.actions.forget(key)


def _clock() -> float:
    return asyncio.get_running_loop().time()
