"""Takes each claim from launch to a working Node, and hands a deleted one to termination."""

import asyncio

from reconciler.features.hetzner import classes, keys, outcomes
from reconciler.features.hetzner.cloud.errors import CloudError, lacks_capacity
from reconciler.features.hetzner.fleet import keys_of
from reconciler.features.hetzner.outcomes import Outcome, false
from reconciler.features.hetzner.standalone import joining
from reconciler.features.hetzner.standalone.cluster import Cluster
from reconciler.features.hetzner.standalone.launch import Launcher
from reconciler.features.hetzner.standalone.termination import Termination
from reconciler.features.hetzner.views import (
    CLAIMS,
    DRAINED,
    INITIALIZED,
    LAUNCHED,
    REGISTERED,
    Claim,
    Node,
    NodeClass,
)
from reconciler.kube import conditions
from reconciler.kube.client import Patch
from reconciler.kube.objects import Key, now
from reconciler.loop.backoff import Backoff
from reconciler.telemetry.logs import log


class Lifecycle:
    def __init__(self, cluster: Cluster, launcher: Launcher) -> None:
        self._cluster = cluster
        self._settings = settings = cluster.settings
        self._launcher = launcher
        self._termination = Termination(cluster, launcher)
        self._launch_backoff = Backoff(min(1, settings.launch_retry), settings.launch_retry)
        self._next_launch: dict[Key, tuple[float, NodeClass | None]] = {}
        fleet = cluster.fleet
        draining = fleet.claims.index(lambda claim: [claim.deleting and not claim.has(DRAINED)])
        controller = fleet.ctx.controller(
            "hetzner-claims", CLAIMS.kind, self._reconcile, first_retry=1
        )
        controller.watch(fleet.claims)
        controller.watch(fleet.classes, lambda each: keys_of(fleet.claims_of_class[each.key]))
        controller.watch(cluster.nodes, lambda node: keys_of(cluster.claims_of(node)))
        controller.watch(cluster.pdbs, lambda _: keys_of(draining[True]))
        controller.watch(
            cluster.pods,
            lambda pod: [c.key for c in cluster.claims_by_node[pod.spec.node_name] if c.deleting],
        )
        controller.needs(fleet.pools)

    async def _reconcile(self, key: Key) -> float | None:
        cluster, claim = self._cluster, self._cluster.fleet.claims.get(key)
        if claim is None or claim.deleting or claim.has(REGISTERED):
            self._launch_backoff.forget(key)
            self._next_launch.pop(key, None)
            self._launcher.actions.forget(key)
        if claim is None:
            self._termination.forget(key)
            return None
        if cluster.is_paused(claim):
            return None
        if claim.deleting:
            return await self._termination.advance(claim)
        claim = await cluster.api.add_finalizer(claim, keys.FINALIZER)
        if not claim.has(LAUNCHED):
            return await self._launch(claim)
        if not claim.has(REGISTERED):
            return await self._register(claim)
        return await self._tend(claim, cluster.node_of(claim))

    async def _launch(self, claim: Claim) -> float | None:
        clock = asyncio.get_running_loop().time
        node_class = self._cluster.fleet.classes.get(claim.class_key)
        outcome = outcomes.read(claim.status.conditions, LAUNCHED)
        due, tried_with = self._next_launch.get(claim.key, (0, None))
        # Our own report of a failure wakes the claim too, and must not cut its backoff short.
        if outcome.status != "False" and (clock() >= due or node_class != tried_with):
            result = await self._launcher.launch(claim)
            if isinstance(result, Claim):
                return await self._register(result)
            if result != outcome:
                log.warning("cannot launch a server", why=str(result))
            outcome = result
            claim = await self._cluster.report(claim, {LAUNCHED: outcome})
            due = clock() + self._launch_backoff.next_delay(claim.key)
            self._next_launch[claim.key] = due, node_class
        left = _time_left(claim, LAUNCHED, self._settings.launch_timeout)
        if outcome.status == "False" or left <= 0:
            await self._give_up(claim, false(outcome.reason, outcome.message))
            return None
        return max(0.01, min(left, due - clock()))

    async def _register(self, claim: Claim) -> float | None:
        cluster, actions = self._cluster, self._launcher.actions
        timeout, provider_id = self._settings.registration_timeout, claim.status.provider_id
        nodes = cluster.nodes_by_id[provider_id]
        if not nodes and provider_id and _time_left(claim, REGISTERED, timeout) <= 0:
            nodes = await cluster.live_nodes(provider_id)
        if len(nodes) == 1 and not nodes[0].deleting:
            node = nodes[0]
            if patch := joining.registration(claim, node):
                node = await cluster.api.patch(node, patch, kind=Patch.STRATEGIC)
            cluster.history.record(claim, outcomes.TRUE, now())
            status = {"nodeName": node.name}
            claim = await cluster.report(claim, {REGISTERED: outcomes.TRUE}, status=status)
            return await self._tend(claim, node)

        if error := await actions.failure(claim.key):
            if lacks_capacity(error.code):
                self._launcher.bar((claim.labels[keys.TYPE], claim.labels[keys.ZONE]))
            message = f"Hetzner could not start the server: {error.code}: {error.message}"
            await self._give_up(claim, false("LaunchFailed", message))
            return None
        outcome = joining.NO_NODE
        if len(nodes) > 1:
            listed = ", ".join(sorted(node.name for node in nodes))
            outcome = false("MultipleNodesFound", f"{listed} all have provider ID {provider_id}")
        claim = await cluster.report(claim, {REGISTERED: outcome})
        if (left := _time_left(claim, REGISTERED, timeout)) > 0:
            return min(left, actions.recheck(claim.key))
        message = f"image {claim.status.image_id} did not join in {timeout:g}s: {outcome.message}"
        await self._give_up(claim, false("RegistrationFailed", message))
        return None

    async def _give_up(self, claim: Claim, why: Outcome) -> None:
        cluster = self._cluster
        cluster.history.record(claim, why, now())
        await cluster.api.delete(claim, unchanged=True)
        cluster.events.warning(claim, why.reason, why.message)
        log.warning("gave up on a claim", why=str(why))

    async def _tend(self, claim: Claim, node: Node | None) -> float | None:
        cluster = self._cluster
        if node and node.deleting:
            await cluster.api.delete(claim)
            return None
        if not claim.has(INITIALIZED):
            outcome = joining.initialization(claim, node)
            if node and outcome.holds and node.labels.get(keys.INITIALIZED) != "true":
                await cluster.api.patch(node, {"metadata": {"labels": {keys.INITIALIZED: "true"}}})
            claim = await cluster.report(claim, {INITIALIZED: outcome})
        return None if node and node.ready else await self._collect(claim)

    async def _collect(self, claim: Claim) -> float | None:
        """Delete the claim if its server is gone."""
        cluster, evidence = self._cluster, self._cluster.fleet.evidence()
        node_class = cluster.fleet.classes.get(claim.class_key)
        # A token of another project finds no server, and no network either.
        if (
            node_class
            and conditions.status_of(node_class.status.conditions, classes.NETWORK) == "False"
        ):
            return None
        listed = (await evidence.servers()).value
        if isinstance(listed, CloudError) or claim.server_id in listed:
            return evidence.recheck
        if (await evidence.server(claim)).value is not None:
            return evidence.recheck
        await cluster.api.delete(claim)
        cluster.events.warning(claim, "ServerGone", f"{claim.status.provider_id} no longer exists")
        log.warning("deleted a claim whose server is gone", server=claim.server_id)
        return None


def _time_left(claim: Claim, step: str, timeout: float) -> float:
    since = claim.since(step)
    return timeout - (now() - since).total_seconds() if since else timeout
