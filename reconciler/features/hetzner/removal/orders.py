"""Tells a claim that somebody deleted by hand from one that we or the garbage collector did.

A deletion by hand is an order: it drains at once, and gives up what would be stranded or lost.
"""

from reconciler.features.hetzner.kinds import keys, marks
from reconciler.features.hetzner.kinds.views import (
    DRAINED,
    INITIALIZED,
    POOLS,
    TERMINATING,
    Claim,
    Node,
)
from reconciler.features.hetzner.removal import gates, policy
from reconciler.kube.objects import Object


def owner_uid(claim: Claim) -> str | None:
    """Of the pool that made it. A restored claim has none, or that of an earlier pool."""
    owners = claim.metadata.owner_references
    return next((owner.uid for owner in owners if owner.kind == POOLS.kind), None)


def is_left_behind(claim: Claim, pool: Object | None) -> bool:
    """Whether the pool that made it is gone or going."""
    uid = owner_uid(claim)
    return uid is not None and (pool is None or pool.deleting or pool.uid != uid)


def awaits_turn(claim: Claim, node: Node | None, pool: Object | None) -> bool:
    """Whether a deleted claim keeps serving until its pool's controller lets it go."""
    if not (claim.deleting and node and claim.pool_key.name) or _has_deleted_node(claim, node):
        return False
    if claim.since(DRAINED) or claim.has(TERMINATING):
        return False
    if removal := gates.of_removal(claim):
        return removal.phase == "Waiting"
    # Whoever deleted a claim that was not initialised may not have known of its Node.
    return is_left_behind(claim, pool) or not claim.has(INITIALIZED)


def is_ours(claim: Claim, node: Node) -> bool:
    """Whether we began this drain, so that the verdicts hold to its end."""
    marked = keys.REMOVAL in claim.annotations or marks.successor(claim) is not None
    return marked and not _has_deleted_node(claim, node)


def may_lose(claim: Claim, node: Node | None, pool: Object | None) -> bool:
    return policy.is_set(keys.ALLOW_STRANDING, pool, claim, node)


def _has_deleted_node(claim: Claim, node: Node) -> bool:
    # In a deletion in the foreground, as Argo CD does it, the garbage collector takes the Node too.
    return node.deleting and "foregroundDeletion" not in claim.metadata.finalizers
