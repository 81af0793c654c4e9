"""Keeps each claim's `Drifted` condition, and its hash annotations fit for comparing."""

from reconciler.features.hetzner import keys, outcomes
from reconciler.features.hetzner.companion.decisions import Annotations, unmarked
from reconciler.features.hetzner.fleet import is_checked
from reconciler.features.hetzner.outcomes import Outcome
from reconciler.features.hetzner.standalone.cluster import Cluster
from reconciler.features.hetzner.views import CLAIMS, DRIFTED, Claim
from reconciler.kube.objects import Key
from reconciler.telemetry.logs import log


def recorded(claim: Claim) -> str | None:
    return outcomes.read(claim.status.conditions, DRIFTED).reason if claim.has(DRIFTED) else None


def restamped(claim: Claim, pool_hash: tuple[str, str] | None) -> Annotations:
    """Strips companion mode's mark, and moves a hash of another version to ours."""
    changes = unmarked(claim)
    if pool_hash and claim.annotations.get(keys.HASH_VERSION) != pool_hash[1]:
        changes[keys.HASH_VERSION] = pool_hash[1]
        if not claim.has(DRIFTED):
            changes[keys.HASH] = pool_hash[0]
    return changes


class Drifting:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        fleet = cluster.fleet
        fleet.follow_claims(fleet.ctx.controller("hetzner-drift", CLAIMS.kind, self._reconcile))

    async def _reconcile(self, key: Key) -> float | None:
        cluster, fleet = self._cluster, self._cluster.fleet
        claim = fleet.claims.get(key)
        if claim is None or claim.paused or not is_checked(claim):
            return None
        if (pool := fleet.pools.get(claim.pool_key)) is None:
            return None
        if annotations := restamped(claim, fleet.pool_hash(pool)):
            claim = await cluster.api.patch(claim, {"metadata": {"annotations": annotations}})
        node_class, evidence = fleet.classes.get(claim.class_key), fleet.evidence()
        before = recorded(claim)
        found = (await fleet.assess(claim, pool, node_class, before, evidence)).drift
        paused = pool.paused or bool(node_class and node_class.paused)
        if found is None:
            await cluster.report(claim, {}, drop=[DRIFTED])
        elif found.reason != before and (before or not paused):
            await cluster.report(claim, {DRIFTED: Outcome("True", found.reason, found.reason)})
            cluster.events.normal(claim, found.reason, found.detail)
            log.info("a node has drifted", reason=found.reason, detail=found.detail)
        return evidence.recheck
