from collections.abc import Iterator

import attrs

from reconciler.features.hetzner import findings
from reconciler.features.hetzner.companion.controller import BASELINES, MarkReconciler
from reconciler.features.hetzner.companion.decisions import decide
from reconciler.features.hetzner.drift import checks, classes
from reconciler.features.hetzner.evidence.answers import Evidence
from reconciler.features.hetzner.fleet import Fleet, is_checked
from reconciler.features.hetzner.kinds import budgets
from reconciler.features.hetzner.kinds.views import (
    CLAIMS,
    CLASSES,
    INITIALIZED,
    POOLS,
    Claim,
    NodeClass,
    Pool,
)
from reconciler.kube.kinds import CONFIG_MAPS
from reconciler.kube.objects import now
from reconciler.loop.feature import READ, Right
from reconciler.loop.findings import Effect, Finding, State, paused
from reconciler.turns import in_turns


class Companion:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._ctx = fleet.ctx
        self._marks = MarkReconciler(fleet)

    def rights(self) -> Iterator[Right]:
        yield Right(CLASSES, READ)
        yield Right(POOLS, READ)
        yield Right(CLAIMS, (*READ, "patch"))
        yield Right(CONFIG_MAPS, ("create",), namespace=self._ctx.namespace)
        yield Right(CONFIG_MAPS, (*READ, "patch"), namespace=self._ctx.namespace, name=BASELINES)

    async def preview(self) -> list[Finding]:
        return []  # `notices` has our plans too, since Karpenter's own checks overrule them.

    async def notices(self) -> list[Finding]:
        """What we mark, and what Karpenter does by itself, from the answers of the last poll."""
        fleet, evidence = self._fleet, self._fleet.evidence()
        found = [paused(o) for o in (*fleet.classes, *fleet.pools, *fleet.claims) if o.paused]
        node_classes = {each.key: await self._validated(each, evidence) for each in fleet.classes}
        for each in node_classes.values():
            found += findings.of_class(each, new_secret=fleet.switches_secret(each))
        for pool in fleet.pools:
            claims = list(filter(is_checked, fleet.claims_of_pool[pool.key]))
            about_claims = [
                finding
                async for claim in in_turns(claims)
                for finding in await self._about(
                    claim, pool, node_classes.get(claim.class_key), evidence
                )
            ]
            found += [*about_claims, *self._resized(pool)]
            if due := sum(finding.effect is Effect.REPLACE for finding in about_claims):
                total = sum(claim.has(INITIALIZED) for claim in claims)
                allowed = budgets.allowed(pool.spec.disruption.budgets, total, now())
                found.append(findings.rolling(pool, allowed, due=due, total=len(claims)))
        return found + findings.unavailable(evidence.unanswered)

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

    async def _validated(self, node_class: NodeClass, evidence: Evidence) -> NodeClass:
        """An edited class with the status that Karpenter's provider would give it."""
        fleet = self._fleet
        if node_class.ref not in self._ctx.edited or not fleet.settings.has_token:
            return node_class
        new_secret = fleet.switches_secret(node_class)
        user_data = classes.presumed_user_data(node_class, new_secret=new_secret)
        facts = await evidence.about(node_class)
        return classes.validated(node_class, facts, user_data, now())

    async def _about(
        self, claim: Claim, pool: Pool, node_class: NodeClass | None, evidence: Evidence
    ) -> list[Finding]:
        fleet = self._fleet
        plan = decide(await self._marks.gather(claim, pool, node_class))
        if node_class is None:
            return plan.render()
        # Karpenter runs the checks on the pool itself, and needs no mark to act on them.
        theirs = await fleet.assess(claim, pool, node_class, None, evidence)
        if theirs.drift and theirs.drift.reason in checks.CORE:
            image = checks.resolved_image(claim, node_class)
            replacement = findings.replacement(claim, theirs.drift, findings.Order(image))
            plan = attrs.evolve(plan, findings=[*findings.doubts(claim, theirs), replacement])
        return plan.render(later=node_class.ref in self._ctx.edited)
