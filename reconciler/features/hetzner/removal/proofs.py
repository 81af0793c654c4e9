"""The only code that deletes a server, and the proofs that it demands."""

from collections.abc import Iterable
from typing import Literal

import attrs

from reconciler.features.hetzner.cloud.client import Cloud
from reconciler.features.hetzner.cloud.records import Server
from reconciler.features.hetzner.kinds import keys
from reconciler.features.hetzner.kinds.views import Claim, Node
from reconciler.kube import errors
from reconciler.telemetry.logs import log

ELSEWHERE = "ServerElsewhere"


@attrs.frozen
class Proof:
    """That nothing is lost with this server. Only this module makes one."""

    kind: Literal["Drained", "Dead", "NeverJoined", "Orphan"]
    server: Server


async def delete_server(cloud: Cloud, proof: Proof, cluster: str) -> None:
    if not is_owned(proof.server, cluster):
        raise errors.Failure(f"server {proof.server.id} is not of cluster {cluster}")
    await cloud.delete_server(proof.server.id)
    log.info("deleted a server", server=proof.server.id, host=proof.server.name, proof=proof.kind)


def is_owned(server: Server, cluster: str) -> bool:
    return server.labels.get(keys.CLUSTER) == cluster


def is_elsewhere(claim: Claim, server: Server, node: Node | None) -> bool:
    """Whether the server may serve another cluster, as when this one was restored from a backup.

    A Node that no kubelet has reported on may be from that backup too.
    """
    return not (_was_launched_for(claim, server) or (node and node.reported))


def _was_launched_for(claim: Claim, server: Server) -> bool:
    if uid := server.labels.get(keys.CLAIM_UID):
        return uid == claim.uid
    born = claim.metadata.creation_timestamp
    return born is not None and server.created >= born


def of_claim(
    claim: Claim, server: Server, node: Node | None, *, drained: bool, dead: bool
) -> Proof | None:
    """`node` has the server's provider ID, and is None only if a live list has no such Node."""
    if is_elsewhere(claim, server, node):
        return None
    if node is None:
        return Proof("NeverJoined", server)
    if drained or dead:
        return Proof("Drained" if drained else "Dead", server)
    return None


def of_orphans(
    servers: Iterable[Server], claims: Iterable[Claim], nodes: Iterable[Node]
) -> list[Proof]:
    """For the servers that have neither a claim nor a Node. To use one takes the opt-in."""
    by_name = {claim.name: claim.status.provider_id for claim in claims}
    known = {*by_name.values(), *(node.spec.provider_id for node in nodes)}
    return [
        Proof("Orphan", server)
        for server in servers
        if server.provider_id not in known and server.labels.get(keys.CLAIM) not in by_name
    ]
