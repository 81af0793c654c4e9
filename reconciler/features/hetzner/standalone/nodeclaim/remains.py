"""Reads what is left of a deleted claim: pods, then volumes, then servers."""

import attrs

from reconciler.features.hetzner.cloud.errors import CloudError
from reconciler.features.hetzner.evidence.answers import Evidence
from reconciler.features.hetzner.kinds import keys
from reconciler.features.hetzner.kinds.views import DRAINED, Node
from reconciler.features.hetzner.removal import orders
from reconciler.features.hetzner.removal.cluster import Cluster
from reconciler.features.hetzner.removal.guards import Guards
from reconciler.features.hetzner.scheduling.views import Pdb
from reconciler.features.hetzner.standalone.nodeclaim import termination, volumes
from reconciler.features.hetzner.standalone.nodeclaim.snapshot import Snapshot
from reconciler.kube import errors


class Remains:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._fleet = cluster, cluster.fleet

    async def read(self, snapshot: Snapshot, *, live: bool) -> Snapshot:
        """Read each once those before it are gone. `live` trusts no store for an absence."""
        claim, evidence = snapshot.claim, self._fleet.evidence()
        if keys.FINALIZER not in claim.metadata.finalizers or snapshot.server_gone:
            return snapshot
        if live and orders.owner_uid(claim) and not claim.since(DRAINED):
            # Its pool's deletion comes on another watch, and without it this looks like an order.
            snapshot = await self._with_live_pool(snapshot)
        if claim.status.provider_id and (node := termination.node_to_drain(snapshot)):
            if not node.ready:
                snapshot = having_asked(await self.read_absence(snapshot, evidence), evidence)
            if snapshot.server_gone or termination.awaits_turn(snapshot):
                return snapshot
            snapshot, is_clear = await self._on_node(snapshot, node, live)
            if not is_clear:
                return attrs.evolve(snapshot, servers=None)
        if not (snapshot.servers_fresh and snapshot.servers is not None):
            known = self._fleet.landmarks(claim)
            servers, fresh = await evidence.servers_of(claim, known, fresh=live)
            error = servers if isinstance(servers, CloudError) else None
            snapshot = having_asked(snapshot, evidence) if error else snapshot
            snapshot = attrs.evolve(
                snapshot, servers=servers, servers_fresh=fresh, lookup_error=error
            )
        return snapshot if snapshot.nodes else await self._with_nodes(snapshot, live)

    async def read_absence(self, snapshot: Snapshot, evidence: Evidence) -> Snapshot:
        gone = await evidence.is_gone(snapshot.claim, self._fleet.landmarks(snapshot.claim))
        error = gone if isinstance(gone, CloudError) else None
        return attrs.evolve(snapshot, server_gone=gone is True, lookup_error=error)

    async def _with_live_pool(self, snapshot: Snapshot) -> Snapshot:
        pools, key = self._fleet.pools, snapshot.claim.pool_key
        if key.name and snapshot.node and not termination.awaits_turn(snapshot):
            await pools.refresh(key)
        return attrs.evolve(snapshot, pool=pools.peek(key))

    async def _on_node(self, snapshot: Snapshot, node: Node, live: bool) -> tuple[Snapshot, bool]:
        """With what is on the Node, and whether its server may be asked for."""
        cluster, dead = self._cluster, termination.is_dead(snapshot)
        if live and (dead or termination.is_drained(snapshot)):
            pods = [pod for each in snapshot.nodes for pod in await cluster.live_pods(each)]
            snapshot = attrs.evolve(snapshot, pods=pods)
            if any(pod.comes_back and not pod.per_node for pod in pods):
                snapshot = attrs.evolve(snapshot, guards=Guards(await cluster.api.list(Pdb)))
        if not (dead or termination.is_drained(snapshot)):
            return snapshot, False
        try:
            if termination.keeps_losses(snapshot):
                others = (*cluster.nodes, *cluster.other_nodes)
                data = await volumes.local_data(cluster.api, node, others)
                snapshot = attrs.evolve(snapshot, local_data=data)
            if not dead:
                # The Node is drained, so whichever pods it still has are those that stay.
                attached = await volumes.attached(cluster.api, node, snapshot.pods)
                snapshot = attrs.evolve(snapshot, volumes=attached)
        except errors.Failure:
            if live:
                raise
            return snapshot, False  # A viewer may lack the right, and then no more is predicted.
        return snapshot, not snapshot.local_data and (
            dead or not termination.awaits_volumes(snapshot)
        )

    async def _with_nodes(self, snapshot: Snapshot, live: bool) -> Snapshot:
        """With the Nodes of its servers, which its status may not name."""
        cluster, nodes = self._cluster, []
        for server in snapshot.servers if isinstance(snapshot.servers, list) else ():
            if server.status != "deleting":
                stored = cluster.nodes_by_id[server.provider_id]
                nodes += (
                    await cluster.live_nodes(server.provider_id) if live and not stored else stored
                )
        if not (nodes and snapshot.claim.status.provider_id):
            return attrs.evolve(snapshot, nodes=nodes)
        pods = [pod for node in nodes for pod in await cluster.live_pods(node)]
        return attrs.evolve(snapshot, nodes=nodes, pods=pods)


def having_asked(snapshot: Snapshot, evidence: Evidence) -> Snapshot:
    return attrs.evolve(snapshot, recheck=evidence.recheck, unanswered=evidence.unanswered)
