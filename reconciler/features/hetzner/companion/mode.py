import asyncio
from collections.abc import Iterator, Sequence

from reconciler.features.hetzner import budgets, drift, findings
from reconciler.features.hetzner.companion import decisions
from reconciler.features.hetzner.companion.decisions import Mark, Unmark, Withhold
from reconciler.features.hetzner.evidence import Evidence
from reconciler.features.hetzner.fleet import Fleet, is_checked
from reconciler.features.hetzner.views import (
    CLAIMS,
    CLASSES,
    INITIALIZED,
    POOLS,
    Claim,
    NodeClass,
    Pool,
)
from reconciler.kube.kinds import CONFIG_MAPS
from reconciler.kube.objects import Key, now
from reconciler.kube.selectors import named
from reconciler.kube.views import ConfigMap
from reconciler.loop.feature import READ, Right
from reconciler.loop.findings import Effect, Finding, Progress, State
from reconciler.telemetry.logs import log

BASELINES = "reconciler-hetzner"


class Companion:
    def __init__(self, fleet: Fleet) -> None:
        self.progress: list[Progress] = []
        self._fleet = fleet
        self._ctx = ctx = fleet.ctx
        self._key = Key(ctx.namespace, BASELINES)
        self._maps = ctx.watch(ConfigMap, namespaces=[ctx.namespace], fields=[named(BASELINES)])
        self._recording = asyncio.Lock()
        controller = ctx.controller("hetzner-marks", CLAIMS.kind, self._reconcile)
        fleet.follow_claims(controller)
        controller.needs(self._maps)

    def rights(self) -> Iterator[Right]:
        yield Right(CLASSES, READ)
        yield Right(POOLS, READ)
        yield Right(CLAIMS, (*READ, "patch"))
        yield Right(CONFIG_MAPS, ("create",), namespace=self._ctx.namespace)
        yield Right(CONFIG_MAPS, (*READ, "patch"), namespace=self._ctx.namespace, name=BASELINES)

    @property
    def _baselines(self) -> dict[str, str]:
        stored = self._maps.get(self._key)
        return stored.data if stored else {}

    async def _reconcile(self, key: Key) -> float | None:
        fleet, ctx = self._fleet, self._ctx
        claim = fleet.claims.get(key)
        if claim is None or not is_checked(claim):
            return None
        pool, node_class = fleet.pools.get(claim.pool_key), fleet.classes.get(claim.class_key)
        if pool is None or node_class is None:
            return None
        evidence, recorded = fleet.evidence(), decisions.recorded(claim)
        found = (await fleet.assess(claim, pool, node_class, recorded, evidence, core=False)).drift
        if fleet.classes.get(claim.class_key) != node_class:
            return 0  # Edited or paused while Hetzner answered.
        pool_hash = fleet.pool_hash(pool)
        match decisions.decide(claim, pool, pool_hash, node_class, found, self._baselines):
            case Mark(annotations, baseline) if annotations and found:
                await self._record(baseline, claim)
                await ctx.api.patch(claim, {"metadata": {"annotations": annotations}})
                ctx.events.normal(claim, found.reason, f"marked for replacement: {found.detail}")
                log.info("marked a drifted node", reason=found.reason, detail=found.detail)
            case Unmark(annotations):
                await ctx.api.patch(claim, {"metadata": {"annotations": annotations}})
                ctx.events.normal(claim, "DriftCleared", f"{recorded} no longer holds")
                log.info("took a mark back", reason=recorded)
            case Withhold(State.REFUSED | State.HELD, reason, message):
                ctx.events.warning(claim, reason, message, once=True)
        return evidence.recheck

    async def _record(self, baseline: str, claim: Claim) -> None:
        # Every worker gets here at once after an edit, and one write serves them all.
        async with self._recording:
            if baseline in self._baselines:
                return
            fleet, stored = self._fleet, self._maps.get(self._key)
            peers = [claim, *fleet.claims_of_class[claim.class_key]]
            data = decisions.baseline_changes(baseline, self._baselines, peers, fleet.classes)
            if stored:
                await self._ctx.api.patch(stored, {"data": data})
            else:
                metadata = {"namespace": self._key.namespace, "name": self._key.name}
                await self._ctx.api.create(ConfigMap, {"metadata": metadata, "data": data})
            await self._maps.refresh(self._key)

    async def explain(self, evidence: Evidence) -> list[Finding]:
        fleet = self._fleet
        node_classes = {
            each.key: await fleet.foresee(each, evidence) if each.ref in self._ctx.edited else each
            for each in fleet.classes
        }
        found = findings.of_objects(fleet, node_classes.values())
        progress = []
        for pool in fleet.pools:
            claims = list(filter(is_checked, fleet.claims_of_pool[pool.key]))
            about_claims = [
                finding
                for claim in claims
                for finding in await self._about(
                    claim, pool, node_classes.get(claim.class_key), evidence
                )
            ]
            found += about_claims
            if due := sum(finding.effect is Effect.REPLACE for finding in about_claims):
                total = sum(claim.has(INITIALIZED) for claim in claims)
                allowed = budgets.allowed(pool.spec.disruption.budgets, total, now())
                found.append(findings.rolling(pool, allowed))
                progress.append(Progress(pool.ref, len(claims) - due, len(claims)))
        self.progress = progress
        return found

    async def _about(
        self, claim: Claim, pool: Pool, node_class: NodeClass | None, evidence: Evidence
    ) -> Sequence[Finding]:
        if node_class is None:
            message = f"HCloudNodeClass {claim.class_key} does not exist"
            return [Finding(claim.ref, State.UNKNOWN, "NodeClassNotFound", message)]
        fleet, recorded = self._fleet, decisions.recorded(claim)
        ours = await fleet.assess(claim, pool, node_class, recorded, evidence, core=False)
        decision = decisions.decide(
            claim, pool, fleet.pool_hash(pool), node_class, ours.drift, self._baselines
        )
        found = list(findings.doubts(claim, ours))
        image = drift.resolved_image(claim, node_class)
        # Karpenter runs the checks on the pool itself, and needs no mark to act on them.
        theirs = (await fleet.assess(claim, pool, node_class, None, evidence)).drift
        if theirs and theirs.reason in drift.CORE:
            return [*found, findings.replacement(claim, theirs, image)]
        if ours.drift:
            will = isinstance(decision, Mark) or recorded is not None
            found.append(findings.replacement(claim, ours.drift, image, will=will))
        match decision:
            case Unmark():
                message = f"{recorded} no longer holds, so its mark is taken back"
                found.append(
                    Finding(claim.ref, State.PENDING, "DriftCleared", message, Effect.UPDATE)
                )
            case Withhold(state, reason, message, advice):
                found.append(Finding(claim.ref, state, reason, message, advice=advice))
        return found
