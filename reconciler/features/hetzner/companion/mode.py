from collections.abc import Iterator
from contextlib import suppress

import attrs

from reconciler.features.hetzner import findings
from reconciler.features.hetzner.companion import baselines, classes, outlook
from reconciler.features.hetzner.companion.controller import MarkReconciler
from reconciler.features.hetzner.fleet import Fleet
from reconciler.features.hetzner.kinds.views import CLAIMS, CLASSES, POOLS, Pool
from reconciler.features.hetzner.removal import revert
from reconciler.features.hetzner.removal.cluster import Cluster
from reconciler.features.hetzner.scheduling.views import CSI_NODES, PDBS, VOLUME_CLAIMS, VOLUMES
from reconciler.kube.kinds import (
    CONFIG_MAPS,
    DAEMON_SETS,
    DEPLOYMENTS,
    NODES,
    PODS,
    REPLICA_SETS,
    SECRETS,
    STATEFUL_SETS,
)
from reconciler.kube.objects import Ref
from reconciler.loop.feature import READ, Right
from reconciler.loop.findings import Effect, Finding, RolloutState, State, paused
from reconciler.loop.store import BrokenObject


class Companion:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._ctx = fleet.ctx
        self.cluster = Cluster(fleet)
        self._marks = MarkReconciler(self.cluster)

    def rights(self) -> Iterator[Right]:
        ours = self._ctx.namespace
        for watched in (CLASSES, NODES, PODS, PDBS):
            yield Right(watched, READ)
        for annotated in (POOLS, CLAIMS):
            yield Right(annotated, (*READ, "patch"))
        for listed in (VOLUME_CLAIMS, VOLUMES, DAEMON_SETS, CSI_NODES):
            yield Right(listed, ("list",))
        for workload in (DEPLOYMENTS, REPLICA_SETS, STATEFUL_SETS):
            yield Right(workload, ("get",))
        yield Right(CONFIG_MAPS, ("create",), namespace=ours)
        yield Right(CONFIG_MAPS, (*READ, "patch"), namespace=ours, name=baselines.NAME)
        yield Right(SECRETS, ("get",), namespace=ours)

    async def preview(self) -> list[Finding]:
        """Each pool's plan, with what the nodes whose turn has not come would strand."""
        found: list[Finding] = []
        for pool in self._fleet.pools:
            with suppress(BrokenObject):  # `Feature.findings` reports it.
                if snapshot := await self._marks.observe(pool.key):
                    plan = await self._marks.plan(attrs.evolve(snapshot, forecast=True))
                    later = bool(
                        snapshot.node_class and snapshot.node_class.ref in self._ctx.edited
                    )
                    found += [
                        *revert.marked(plan.render(later=later), snapshot),
                        *self._resized(pool),
                    ]
        return found

    async def notices(self) -> list[Finding]:
        """What there is to say of each class, whose status is the provider's, and of each drain."""
        fleet, evidence = self._fleet, self._fleet.evidence()
        found = [paused(each) for each in fleet.classes if each.paused]
        for each in fleet.classes:
            node_class = await classes.predicted(fleet, each, evidence)
            unseen = await classes.has_unseen_secret(fleet, each)
            found += findings.of_class(node_class, new_secret=unseen)
            if unseen and classes.reads_secret(each):
                message = "if the Secret's data differs, its nodes will be replaced"
                found.append(Finding(each.ref, State.UNKNOWN, "EffectUnknown", message))
        return [*found, *self._drains(), *findings.unavailable(evidence.unanswered)]

    def _drains(self) -> Iterator[Finding]:
        """Also of the claims whose pool is gone."""
        cluster = self.cluster
        guards, now = cluster.guards(), cluster.api.now()
        for claim in (each for each in self._fleet.claims if each.deleting):
            pods = cluster.pods.by_node[node.name] if (node := cluster.node_of(claim)) else ()
            obstacle = outlook.karpenters_obstacle(pods, guards, now)
            yield Finding(
                claim.ref,
                State.WAITING,
                "Draining",
                "Karpenter is draining it" + (f": {obstacle.message}" if obstacle else ""),
                Effect.DELETE,
                advice=obstacle.advice if obstacle else "",
                since=claim.metadata.deletion_timestamp,
            )

    async def rollouts(self) -> list[RolloutState]:
        """By the plans, since a pool's status is Karpenter's. Without a token they see no drift."""
        found, states = [*await self.preview(), *findings.no_token(self._fleet)], []
        for pool in self._fleet.pools:
            own = {None, pool.ref, *(c.ref for c in self._fleet.claims_of_pool[pool.key])}
            left = [f for f in found if f.object in own and f.state is not State.WARNING]
            state = RolloutState(pool.ref, "done")
            if left:
                first = min(left, key=lambda each: each.state is not State.PAUSED)
                why = f"{pool.ref}: {first.reason}: {first.message}"
                state = RolloutState(
                    pool.ref, "stalled" if first.state is State.PAUSED else "going", why
                )
            states += [state, attrs.evolve(state, object=Ref(CLASSES, pool.class_key))]
        return states

    def _resized(self, pool: Pool) -> Iterator[Finding]:
        before, wanted = self._ctx.unedited.get(pool.ref), pool.spec.replicas
        unchanged = isinstance(before, Pool) and before.spec.replicas == wanted
        if pool.ref not in self._ctx.edited or wanted is None or unchanged:
            return
        present = sum(not claim.deleting for claim in self._fleet.claims_of_pool[pool.key])
        if present != wanted:
            grows = wanted > present
            yield Finding(
                findings.some_claims(pool),
                State.WAITING,
                "ScaleUp" if grows else "ScaleDown",
                f"from {present} to {wanted} nodes, if Karpenter's StaticCapacity gate is on",
                Effect.CREATE if grows else Effect.DELETE,
                count=abs(wanted - present),
                subject=pool,
            )
