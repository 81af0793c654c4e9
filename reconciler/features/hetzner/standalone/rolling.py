"""Gathers a pool's situation, and carries out its plan."""

from collections.abc import Iterable
from datetime import timedelta

import msgspec

from reconciler.features.hetzner import keys, marks
from reconciler.features.hetzner.evidence import Evidence
from reconciler.features.hetzner.fleet import Assessment, is_checked
from reconciler.features.hetzner.outcomes import Outcome
from reconciler.features.hetzner.standalone import planning, pools
from reconciler.features.hetzner.standalone.cluster import Cluster
from reconciler.features.hetzner.standalone.drifting import recorded
from reconciler.features.hetzner.standalone.launch import Launcher
from reconciler.features.hetzner.standalone.situation import (
    Add,
    Begin,
    CallOff,
    Finish,
    Member,
    Plan,
    Remove,
    Situation,
    Step,
)
from reconciler.features.hetzner.standalone.workloads import Guards, Pod
from reconciler.features.hetzner.views import (
    DISRUPTION,
    DRIFTED,
    INITIALIZED,
    POOLS,
    Claim,
    NodeClass,
    Pool,
)
from reconciler.kube.objects import Key, now
from reconciler.kube.selectors import Selector
from reconciler.kube.taints import has_taint
from reconciler.telemetry.logs import log


class Rolling:
    def __init__(self, cluster: Cluster, launcher: Launcher) -> None:
        self._cluster = cluster
        self._fleet = fleet = cluster.fleet
        self._launcher = launcher
        self._blocked: set[Key] = set()
        """The pools in which a pod or its budget may be what a replacement waits for."""
        controller = fleet.ctx.controller("hetzner-pools", POOLS.kind, self._reconcile)
        controller.watch(fleet.pools)
        controller.watch(fleet.claims, lambda claim: [claim.pool_key])
        controller.watch(
            fleet.classes, lambda c: [p.key for p in fleet.pools if p.class_key == c.key]
        )
        controller.watch(cluster.nodes, lambda node: [c.pool_key for c in cluster.claims_of(node)])
        controller.watch(cluster.pods, self._blocked_on)
        controller.watch(cluster.pdbs, lambda _: list(self._blocked))

    def _blocked_on(self, pod: Pod) -> Iterable[Key]:
        claims = self._cluster.claims_by_node[pod.spec.node_name]
        return self._blocked.intersection(claim.pool_key for claim in claims)

    async def observe(
        self,
        pool: Pool,
        node_class: NodeClass | None,
        claims: Iterable[Claim],
        evidence: Evidence,
        *,
        ahead: bool = False,
    ) -> tuple[Situation, dict[Key, Assessment]]:
        """With `ahead`, drift counts before it is on record.

        Otherwise it must be on record and is checked once more, since a condition can outlive
        the edit that caused it.
        """
        cluster, claims = self._cluster, list(claims)
        alive = {claim.uid for claim in claims if not claim.deleting}
        assessments = {}
        for claim in filter(is_checked, claims):
            # The last look at a new node, before the old one is given up for it.
            vet = claim.has(INITIALIZED) and claim.annotations.get(keys.REPLACES) in alive
            if ahead or vet or claim.has(DRIFTED):
                assessments[claim.key] = await self._fleet.assess(
                    claim, pool, node_class, recorded(claim), evidence, by_id=vet
                )
        catalogue = await evidence.catalogue()
        members = []
        for claim in claims:
            node, found = cluster.node_of(claim), assessments.get(claim.key)
            pods = cluster.pods_by_node[node.name] if node else ()
            drift, vetted = (found.drift, found.trusted) if found else (None, False)
            members.append(Member(claim, node, pods, drift, vetted))
        situation = Situation(
            pool,
            node_class,
            members,
            catalogue,
            now(),
            Guards(cluster.pdbs),
            self._launcher.sold_out(),
            cluster.history.of(pool.key),
            timedelta(seconds=cluster.settings.replacement_timeout),
        )
        return situation, assessments

    async def _decide(
        self, key: Key, claims: Iterable[Claim], evidence: Evidence
    ) -> tuple[Situation, Plan] | None:
        pool = self._fleet.pools.get(key)
        if pool is None or pool.paused:
            return None
        situation, _ = await self.observe(
            pool, self._fleet.classes.get(pool.class_key), claims, evidence
        )
        plan = planning.plan(situation)
        self._blocked = self._blocked | {key} if plan.blockers else self._blocked - {key}
        return situation, plan

    async def _reconcile(self, key: Key) -> float | None:
        fleet, cluster, evidence = self._fleet, self._cluster, self._fleet.evidence()
        if key not in fleet.pools:
            self._blocked.discard(key)
            cluster.history.forget(key)
            return None
        decided = await self._decide(key, fleet.claims_of_pool[key], evidence)
        if decided and decided[1].steps:
            # Every step rests on a count or an absence, and other controllers write claims too.
            await fleet.pools.refresh(key)
            await fleet.classes.refresh(decided[0].pool.class_key)
            live = await cluster.api.list(Claim, labels=Selector.of({keys.POOL: key.name}))
            decided = await self._decide(key, (claim for claim in live if claim.ours), evidence)
        if decided is None:
            return None
        situation, plan = decided
        pool = await self._annotate(situation.pool, plan)
        await self._report(pool, situation)
        for step in plan.steps:
            await self._take(step, pool)
        for member in situation.members:
            blocker = plan.blockers.get(member.claim.name)
            if blocker and blocker.reason not in ("Replacing", "Paused"):
                cluster.events.normal(member.claim, "DisruptionBlocked", blocker.message, once=True)
        waits = ((moment - situation.now).total_seconds() for moment in plan.moments if moment)
        return min([evidence.recheck, *(wait for wait in waits if wait > 0)])

    async def _annotate(self, pool: Pool, plan: Plan) -> Pool:
        wanted = {keys.ROLL: plan.roll.annotation()}
        if stamp := self._fleet.pool_hash(pool):
            wanted |= {keys.HASH: stamp[0], keys.HASH_VERSION: stamp[1]}
        changes = {k: value for k, value in wanted.items() if pool.annotations.get(k) != value}
        if changes:
            pool = await self._cluster.api.patch(pool, {"metadata": {"annotations": changes}})
        if keys.ROLL in changes and plan.roll.paused:
            self._cluster.events.warning(pool, "RollPaused", plan.roll.last_failure)
            log.error("paused a roll", why=plan.roll.last_failure)
        return pool

    async def _report(self, pool: Pool, situation: Situation) -> None:
        sizes = [m.node.status.capacity for m in situation.alive if m.node]
        status = pools.status(pool, situation.node_class, sizes, situation.launches.health, now())
        if status != pool.status:
            patch = msgspec.to_builtins(status)
            patch["resources"] = dict.fromkeys(pool.status.resources) | status.resources
            await self._cluster.api.patch_status(pool, patch)

    async def _take(self, step: Step, pool: Pool) -> None:
        cluster, api = self._cluster, self._cluster.api
        match step:
            case Add(body):
                log.info("added a claim", claim=(await api.create(Claim, body)).name)
            case Remove(old):
                await api.delete(old.claim, unchanged=True)
                cluster.events.normal(old.claim, "ScaledDown", f"{pool.ref} is above its replicas")
                log.info("removed a claim", claim=old.claim.name)
            case Begin(old, successor, reason, body):
                if old.node:
                    await cluster.taint(old.node)
                if body:
                    await api.create(Claim, body)
                # Last, so that a named successor that does not exist is one that failed.
                word = reason if reason == "Expired" else DRIFTED
                outcome = Outcome("True", word, marks.REPLACED_BY + successor)
                await cluster.report(old.claim, {DISRUPTION: outcome})
                cluster.events.normal(old.claim, "Replacing", f"{reason}: launching {successor}")
                log.info("replacing a node", claim=old.claim.name, reason=reason, by=successor)
            case Finish(old, successor):
                await api.delete(old.claim, unchanged=True)
                cluster.events.normal(old.claim, "Replaced", f"{successor} is ready; draining")
                log.info("replaced a node", claim=old.claim.name, by=successor)
            case CallOff(old, surge, why):
                # First, or the new claim's deletion would look like a failure of its own.
                await cluster.report(old.claim, {}, drop=[DISRUPTION])
                if surge:
                    await api.delete(surge)
                if old.node and has_taint(old.node.spec.taints, keys.DISRUPTED):
                    await api.patch(old.node, marks.untainted(old.node))
                cluster.events.warning(old.claim, "ReplacementCalledOff", why)
                log.warning("called off a replacement", claim=old.claim.name, why=why)
