"""Nodes and servers that no claim accounts for."""

import asyncio
from collections.abc import Iterable
from datetime import datetime, timedelta

from reconciler.features.hetzner import keys
from reconciler.features.hetzner.cloud.errors import CloudError
from reconciler.features.hetzner.cloud.records import Server
from reconciler.features.hetzner.evidence import Evidence
from reconciler.features.hetzner.standalone.cluster import Cluster
from reconciler.features.hetzner.views import Claim, Node
from reconciler.kube.kinds import NODES
from reconciler.kube.objects import Key, now
from reconciler.telemetry.logs import log

_SERVERS = Key("", "servers")


def orphans(
    servers: Iterable[Server], claims: Iterable[Claim], nodes: Iterable[Node], before: datetime
) -> list[Server]:
    """The servers, created `before` then, that have neither a claim nor a Node."""
    by_name = {claim.name: claim.status.provider_id for claim in claims}
    known = {*by_name.values(), *(node.spec.provider_id for node in nodes)}
    return [
        server
        for server in servers
        if f"{keys.PROVIDER}{server.id}" not in known
        and server.labels.get(keys.CLAIM) not in by_name
        and server.created <= before
    ]


class Strays:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._first_seen: dict[int, float] = {}
        ctx, claims = cluster.fleet.ctx, cluster.fleet.claims
        nodes = ctx.controller("hetzner-nodes", NODES.kind, self._free_node)
        nodes.watch(cluster.nodes)
        nodes.watch(claims, lambda c: [n.key for n in cluster.nodes_by_id[c.status.provider_id]])
        self._servers = ctx.controller("hetzner-orphans", "Server", self._sweep, first_retry=5)
        self._servers.needs(claims, cluster.nodes, cluster.fleet.classes)

    def start(self) -> None:
        self._servers.wake(_SERVERS)

    async def _free_node(self, key: Key) -> None:
        """Let a deleted Node go whose claim went without us. Its server is left alone."""
        cluster, node = self._cluster, self._cluster.nodes.get(key)
        if node is None or not node.deleting or node.paused or keys.CLASS not in node.labels:
            return
        if keys.FINALIZER not in node.metadata.finalizers or cluster.claims_of(node):
            return
        live = await cluster.api.list(Claim)
        if all(claim.status.provider_id != node.spec.provider_id for claim in live):
            await cluster.api.remove_finalizer(node, keys.FINALIZER)

    async def orphans(self, evidence: Evidence) -> list[Server] | None:
        cluster, listed = self._cluster, (await evidence.servers()).value
        if isinstance(listed, CloudError):
            return None
        before = now() - timedelta(seconds=cluster.settings.orphan_age)
        return orphans(listed.values(), cluster.fleet.claims, cluster.nodes, before)

    async def _sweep(self, _: Key) -> float:
        settings, evidence = self._cluster.settings, self._cluster.fleet.evidence()
        if (found := await self.orphans(evidence)) is None:
            return evidence.recheck
        clock = asyncio.get_running_loop().time()
        known = self._first_seen
        self._first_seen = {server.id: known.get(server.id, clock) for server in found}
        for server in found:
            if server.id not in known:
                log.warning("a server has no claim and no Node", server=server.id, host=server.name)
            # An old server may have lost its claim a moment ago, so its age alone is not enough.
            elif settings.delete_orphans and clock - known[server.id] >= settings.orphan_age:
                await self._delete(server)
        return evidence.recheck

    async def _delete(self, listed: Server) -> None:
        api, cloud = self._cluster.api, self._cluster.fleet.cloud
        server = await cloud.server(listed.id)
        if server is None or server.labels.get(keys.CLUSTER) != self._cluster.settings.cluster_name:
            return
        if orphans([server], await api.list(Claim), await api.list(Node), server.created):
            await cloud.delete_server(server.id)
            log.warning("deleted an orphaned server", server=server.id, host=server.name)
