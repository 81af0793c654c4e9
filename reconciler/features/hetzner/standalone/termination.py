"""Ends a deleted claim: drain its Node, wait for its volumes, delete its server, let both go."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta

from reconciler.features.hetzner import keys, outcomes
from reconciler.features.hetzner.cloud.errors import CloudError
from reconciler.features.hetzner.outcomes import false, unknown
from reconciler.features.hetzner.standalone import volumes
from reconciler.features.hetzner.standalone.cluster import Cluster
from reconciler.features.hetzner.standalone.draining import Drain, drain
from reconciler.features.hetzner.standalone.launch import Launcher
from reconciler.features.hetzner.standalone.workloads import Guards
from reconciler.features.hetzner.views import (
    DISRUPTION,
    DRAINED,
    INITIALIZED,
    REGISTERED,
    TERMINATING,
    VOLUMES_DETACHED,
    Claim,
    Node,
    period,
)
from reconciler.kube import errors
from reconciler.kube.objects import Key, now, timestamp
from reconciler.loop.backoff import Backoff
from reconciler.telemetry.logs import log

_POLL_SECONDS = 5


def deadline_of(claim: Claim) -> datetime | None:
    with suppress(KeyError, ValueError):
        return datetime.fromisoformat(claim.annotations[keys.DEADLINE]).astimezone(UTC)
    grace, deleted = period(claim.spec.termination_grace_period), claim.metadata.deletion_timestamp
    return deleted + grace if deleted and grace is not None else None


class Termination:
    def __init__(self, cluster: Cluster, launcher: Launcher) -> None:
        self._cluster = cluster
        self._api = cluster.api
        self._launcher = launcher
        self._stuck = timedelta(seconds=cluster.settings.stuck_pod_age)
        # It is timed from a condition, whose timestamp drops up to a second.
        self._shortest = timedelta(seconds=cluster.settings.shortest_drain + 1)
        self._eviction_backoff = Backoff(0.1, 10)

    def forget(self, claim: Key) -> None:
        self._eviction_backoff.forget(claim)

    async def advance(self, claim: Claim) -> float | None:
        cluster = self._cluster
        if keys.FINALIZER not in claim.metadata.finalizers:
            return None
        if (deadline := deadline_of(claim)) and keys.DEADLINE not in claim.annotations:
            annotations = {keys.DEADLINE: timestamp(deadline)}
            claim = await self._api.patch(claim, {"metadata": {"annotations": annotations}})
        node = cluster.node_of(claim) or await cluster.live_node(claim)
        if node and claim.has(REGISTERED) and not claim.has(TERMINATING):
            if not node.ready and (await cluster.fleet.evidence().server(claim)).value is None:
                await self._release(claim, node)
                return None
            node = await cluster.taint(node, {keys.NO_LOAD_BALANCERS: "karpenter"})
            for step in (self._drain, self._await_volumes):
                claim, delay = await step(claim, node, deadline)
                if delay is not None:
                    return delay
        try:
            return await self._delete_servers(claim, node)
        except CloudError as error:
            if not claim.has(TERMINATING):
                await cluster.report(claim, {TERMINATING: unknown("DeleteFailed", str(error))})
            raise

    async def _drain(
        self, claim: Claim, node: Node, deadline: datetime | None
    ) -> tuple[Claim, float | None]:
        cluster, at = self._cluster, now()
        plan = drain(cluster.pods_by_node[node.name], deadline, self._stuck, at)
        earliest = (claim.since(DRAINED) or at) + self._shortest
        if not plan.remaining and (at >= earliest or claim.has(DRAINED)):
            plan = drain(await cluster.live_pods(node), deadline, self._stuck, at)
            if not plan.remaining:
                return await cluster.report(claim, {DRAINED: outcomes.TRUE}), None
        refusal = await self._remove_pods(plan)
        obstacle = Guards(cluster.pdbs).obstacle(plan.remaining, at)
        message = obstacle.message if obstacle else refusal or "waiting for its pods to end"
        claim = await cluster.report(claim, {DRAINED: unknown("Draining", message)})
        moments = [moment for moment in (plan.recheck, earliest) if moment and moment > at]
        retry = self._eviction_backoff.next_delay(claim.key)
        return claim, min([retry, *((moment - at).total_seconds() for moment in moments)])

    async def _remove_pods(self, plan: Drain) -> str | None:
        """Returns the first refusal. One pod's must not keep the others from leaving."""
        refusal = None
        for pod, grace in plan.delete:
            with suppress(errors.Stale):
                await self._api.delete(pod, grace_seconds=grace)
                log.warning("deleted a pod at the node's deadline", pod=str(pod.key))
        for pod in plan.evict:
            try:
                await self._api.evict(pod)
            except errors.Stale:
                continue
            except errors.ApiError as error:
                refusal = refusal or f"pod {pod.key} cannot be evicted: {error.message}"
        return refusal

    async def _await_volumes(
        self, claim: Claim, node: Node, deadline: datetime | None
    ) -> tuple[Claim, float | None]:
        # The node is drained, so whichever pods it still has are those that stay.
        names = await volumes.attached(self._api, node, self._cluster.pods_by_node[node.name])
        outcome, delay = outcomes.TRUE, None
        if names and deadline and now() >= deadline:
            outcome = false("TerminationGracePeriodElapsed", f"volume {names[0]} is still attached")
        elif names:
            outcome = unknown("AwaitingVolumeDetachment", f"volume {names[0]} is still attached")
            delay = _POLL_SECONDS
        return await self._cluster.report(claim, {VOLUMES_DETACHED: outcome}), delay

    async def _delete_servers(self, claim: Claim, node: Node | None) -> float | None:
        cluster, cloud = self._cluster, self._cluster.fleet.cloud
        if claim.server_id is None:
            servers = await self._launcher.existing(claim)
        else:
            servers = [server] if (server := await cloud.server(claim.server_id)) else []
        if not servers:
            await self._release(claim, node)
            return None
        name = cluster.settings.cluster_name
        for server in servers:
            if server.labels.get(keys.CLUSTER) != name:
                message = f"server {server.id} lacks the label {keys.CLUSTER}={name}, so it is kept"
                await cluster.report(claim, {TERMINATING: false("ServerNotOwned", message)})
                cluster.events.warning(claim, "ServerNotOwned", message, once=True)
                return cluster.settings.poll
            if server.status != "deleting":
                await cloud.delete_server(server.id)
                log.info("deleted a server", server=server.id)
        await cluster.report(claim, {TERMINATING: outcomes.TRUE})
        return _POLL_SECONDS

    async def _release(self, claim: Claim, node: Node | None) -> None:
        """The Node is deleted only now, so a drain that is interrupted leaves a whole one."""
        if node and not node.deleting:
            await self._api.delete(node)
            node = await self._api.get(Node, node.key)
        if node:
            await self._api.remove_finalizer(node, keys.FINALIZER)
        await self._api.remove_finalizer(claim, keys.FINALIZER)
        pool = self._cluster.fleet.pools.get(claim.pool_key)
        peers = self._cluster.fleet.claims_of_pool[claim.pool_key]
        was_extra = any(peer.uid == claim.annotations.get(keys.REPLACES) for peer in peers)
        lost = claim.has(INITIALIZED) and not (claim.has(DISRUPTION) or was_extra)
        if lost and pool and pool.spec.replicas is None and not pool.deleting:
            message = f"{claim.ref} is gone, and a pool without spec.replicas is not refilled"
            self._cluster.events.warning(pool, "NodeLost", message)
