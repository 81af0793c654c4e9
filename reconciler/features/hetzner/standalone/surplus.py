"""The claims that their pool has no use for, before any server is paid for."""

from collections.abc import Sequence

from reconciler.features.hetzner.kinds import keys, readiness
from reconciler.features.hetzner.kinds.views import LAUNCHED, Claim, Pool
from reconciler.features.hetzner.removal import orders
from reconciler.kube.objects import Object

REASON = "AboveReplicas"
_AFTER_A_SEARCH = (REASON, "NodeClassNotFound", "NodeClassNotReady")


def unlaunched_surplus(pool: Pool, claims: Sequence[Claim]) -> set[str]:
    """The uids of the unlaunched claims that the pool's scale-down takes, once it may.

    It takes those before any node and in the order of their names, so exactly as many are left
    to launch as `replicas` still needs.
    """
    if pool.spec.replicas is None or len(claims) <= pool.spec.replicas:
        return set()
    alive = {claim.uid: claim for claim in claims if not claim.deleting}
    # The new claim of a replacement is above `replicas` on purpose.
    counted = [each for each in alive.values() if each.annotations.get(keys.REPLACES) not in alive]
    unlaunched = [each for each in counted if not (each.has(LAUNCHED) or each.paused)]
    unlaunched.sort(key=lambda claim: claim.name)
    return {claim.uid for claim in unlaunched[: max(0, len(counted) - pool.spec.replicas)]}


def is_held(claim: Claim) -> bool:
    return not claim.deleting and readiness.read(claim.status.conditions, LAUNCHED).reason == REASON


def counts_differently(old: Claim, new: Claim) -> bool:
    """Whether this change to one claim can make another one needed."""
    return (old.deleting, old.labels, old.annotations) != (
        new.deleting,
        new.labels,
        new.annotations,
    )


def is_examined(claim: Claim, pool: Object | None) -> bool:
    """Whether we know if it has a server. A claim from a backup has one, and no status."""
    launched = readiness.read(claim.status.conditions, LAUNCHED)
    made_here = pool is not None and orders.owner_uid(claim) == pool.uid
    return made_here or launched.holds or launched.reason in _AFTER_A_SEARCH
