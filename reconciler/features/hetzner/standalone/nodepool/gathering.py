"""Gathers a pool's snapshot: its members and their drift, and the pools that it waits for."""

from collections.abc import Sequence
from datetime import timedelta

import attrs

from reconciler.features.hetzner.drift import checks, digests
from reconciler.features.hetzner.evidence.answers import Evidence
from reconciler.features.hetzner.fleet import Assessment, is_checked
from reconciler.features.hetzner.kinds import keys, revisions
from reconciler.features.hetzner.kinds.views import DRIFTED, INITIALIZED, Claim, NodeClass, Pool
from reconciler.features.hetzner.removal import sequence
from reconciler.features.hetzner.removal.cluster import Cluster
from reconciler.features.hetzner.removal.outcomes import Blocker
from reconciler.features.hetzner.removal.snapshot import Member
from reconciler.features.hetzner.scheduling.views import (
    UNFINISHED,
    Pod,
    awaits_a_node,
    trim_unscheduled,
)
from reconciler.features.hetzner.standalone import history, progress
from reconciler.features.hetzner.standalone.history import History, SoldOut
from reconciler.features.hetzner.standalone.nodepool.snapshot import Snapshot
from reconciler.kube.selectors import Field
from reconciler.loop.findings import State
from reconciler.turns import in_turns

_NEED_THE_SERVER = ("ServerTypeDrift", "LocationDrift")
_AGAINST_THE_CLASS = (*checks.PROVIDER, checks.USER_DATA)


class Gatherer:
    def __init__(self, cluster: Cluster, launches: History, sold_out: SoldOut) -> None:
        self._cluster, self._fleet = cluster, cluster.fleet
        self._history, self._sold_out = launches, sold_out
        self.unscheduled = self._fleet.ctx.watch(
            Pod,
            fields=(Field("spec.nodeName", ""), *UNFINISHED),
            keep=awaits_a_node,
            trim=trim_unscheduled,
        )

    async def gather(
        self, pool: Pool, node_class: NodeClass | None, claims: Sequence[Claim]
    ) -> Snapshot:
        """All but the surroundings."""
        fleet = self._fleet
        snapshot = await self._one(pool, node_class, claims, thorough=False)
        if not any(member.differs_from_class for member in snapshot.members):
            return snapshot
        others = (p for p in fleet.pools if p.class_key == pool.class_key and p.key != pool.key)
        siblings = [
            await self._one(other, node_class, fleet.claims_of_pool[other.key], thorough=True)
            for other in sorted(others, key=lambda each: each.name)
            if not other.deleting
        ]
        return attrs.evolve(snapshot, siblings=siblings)

    async def _one(
        self, pool: Pool, node_class: NodeClass | None, claims: Sequence[Claim], *, thorough: bool
    ) -> Snapshot:
        cluster, evidence = self._cluster, self._fleet.evidence()
        members = await self._members(pool, node_class, claims, evidence, thorough)
        catalogue, now = await evidence.catalogue(node_class), cluster.api.now()
        remembered = self._history.of(pool.key), self._sold_out.pairs()
        launches, sold_out = history.with_stored(pool, *remembered, now)
        return Snapshot(
            pool=pool,
            pool_hash=self._fleet.pool_hash(pool),
            node_class=node_class,
            members=members,
            catalogue=catalogue,
            now=now,
            guards=cluster.guards(),
            sold_out=sold_out,
            launches=launches,
            timeout=timedelta(seconds=cluster.settings.replacement_timeout),
            job_wait=timedelta(seconds=cluster.settings.job_wait),
            unscheduled=list(self.unscheduled),
            stuck=progress.is_stuck(pool),
            roll_after=self._roll_after(pool, node_class),
            nodes_are_coming=any(c.deleting for c in claims)
            and any(map(self._grows, self._fleet.pools)),
            recheck=evidence.recheck,
            unanswered=evidence.unanswered,
        )

    async def _members(
        self,
        pool: Pool,
        node_class: NodeClass | None,
        claims: Sequence[Claim],
        evidence: Evidence,
        thorough: bool,
    ) -> list[Member]:
        """Runs the checks on the claims whose `Drifted` cannot be taken at its word, or on all."""
        alive = {claim.uid for claim in claims if not claim.deleting}
        current, members = revisions.of(pool, node_class), []
        # Drift is recorded claim by claim, some time after an edit. Until then no condition tells
        # a node that matches from one whose turn has not come.
        thorough = thorough or any(claim.has(DRIFTED) for claim in claims)
        edited = not progress.is_rolled_out(pool, node_class)
        async for claim in in_turns(claims):
            is_current = claim.annotations.get(keys.REVISION) == current
            # A new node gets a last look before the old one is given up for it.
            is_new = claim.has(INITIALIZED) and claim.annotations.get(keys.REPLACES) in alive
            found = None
            if (
                pool.uid
                and is_checked(claim)
                and (is_new or thorough or (edited and not is_current))
            ):
                found = await self._fleet.assess(
                    claim, pool, node_class, claim.drift_reason, evidence, by_id=is_new
                )
            node = self._cluster.node_of(claim)
            member = Member(claim, node, await self._cluster.pods.on(node))
            if found:
                member = attrs.evolve(
                    member,
                    drift=found.drift if is_new or claim.has(DRIFTED) else None,
                    seen_running=found.trusted,
                    verified=_is_clean(found, is_current, evidence),
                    differs_from_class=any(
                        isinstance(found.answers[r], str) for r in _AGAINST_THE_CLASS
                    ),
                )
            members.append(member)
        return members

    def _grows(self, pool: Pool) -> bool:
        claims = self._fleet.claims_of_pool[pool.key]
        working = sum(claim.has(INITIALIZED) and not claim.deleting for claim in claims)
        return working < (pool.spec.replicas or 0) and not (
            pool.deleting or progress.is_stalled(pool)
        )

    def _roll_after(self, pool: Pool, node_class: NodeClass | None) -> Blocker | None:
        def unfinished(other: Pool) -> State | None:
            same = other.class_key == pool.class_key
            used = node_class if same else self._fleet.classes.peek(other.class_key)
            if isinstance(used, NodeClass) and self.has_rolled_out(other, used):
                return None
            return State.HELD if progress.is_stalled(other) else State.WAITING

        return sequence.roll_after(pool, self._fleet.pools, unfinished)

    def has_rolled_out(self, pool: Pool, node_class: NodeClass) -> bool:
        # New user data in a Secret changes no generation, so the record may not show it yet.
        claims = self._fleet.claims_of_pool[pool.key] if digests.is_opted_in(node_class) else ()
        stale = any(digests.is_stale(claim, node_class) for claim in claims)
        return progress.is_rolled_out(pool, node_class) and not stale


def _is_clean(found: Assessment, is_current: bool, evidence: Evidence) -> bool:
    """Whether no check fires. A claim made from the specs as they are needs no evidence for it."""
    if found.drift or any(isinstance(answer, str) for answer in found.answers.values()):
        return False
    answered = any(found.answers[reason] is checks.CLEAN for reason in _NEED_THE_SERVER)
    return is_current or (answered and not evidence.failed)
