"""Follows an edit through three controllers: a class's status, a claim's drift, a pool's plan.

Each one's plan is shown as it is now. Where an earlier one is about to change what a later one
sees, the later one decides again on the imagined result.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import suppress
from typing import TypeVar

import attrs
from msgspec.structs import replace

from reconciler.features.hetzner.findings import unavailable
from reconciler.features.hetzner.kinds.views import Claim, NodeClass
from reconciler.features.hetzner.removal import revert
from reconciler.features.hetzner.standalone.drift.controller import DriftReconciler
from reconciler.features.hetzner.standalone.drift.decisions import restamped
from reconciler.features.hetzner.standalone.nodeclass.controller import NodeClassReconciler
from reconciler.features.hetzner.standalone.nodeclass.decisions import validated
from reconciler.features.hetzner.standalone.nodepool.controller import NodePoolReconciler
from reconciler.features.hetzner.standalone.nodepool.snapshot import Snapshot
from reconciler.features.hetzner.standalone.steps import SetConditions
from reconciler.kube.objects import Key, now, with_metadata
from reconciler.loop.findings import Finding, State
from reconciler.loop.plan import Plan
from reconciler.loop.reconciler import Reconciler
from reconciler.loop.steps import Create, Delete
from reconciler.loop.store import BrokenObject
from reconciler.turns import in_turns

T = TypeVar("T")


async def preview(
    classes: NodeClassReconciler, drift: DriftReconciler, pools: NodePoolReconciler
) -> list[Finding]:
    found: list[Finding] = []
    next_classes: dict[Key, NodeClass] = {}
    async for of_class, plan in _plans(classes):
        found += plan.render()
        if (node_class := validated(of_class)) != of_class.node_class:
            next_classes[node_class.key] = node_class

    next_claims: dict[Key, Claim] = {}
    async for of_claim, plan in _plans(drift):
        found += plan.render()
        claim, steps = of_claim.claim, plan.steps
        if next_class := next_classes.get(claim.class_key):
            later_claim = await drift.gather(claim, of_claim.pool, next_class)
            steps = drift.decide(later_claim).steps
            found += unavailable(later_claim.unanswered)
        if steps:
            claim = restamped(claim, of_claim.pool_hash)
            for step in steps:
                if isinstance(step, SetConditions):
                    status = replace(claim.status, conditions=step.result(now()))
                    claim = replace(claim, status=status)
            next_claims[claim.key] = claim

    async for of_pool, plan in _plans(pools, pools.forecast):
        next_class = next_classes.get(of_pool.pool.class_key)
        if next_class or any(member.claim.key in next_claims for member in of_pool.members):
            claims = _claims_after(of_pool, plan, next_claims)
            later = await pools.gather(of_pool.pool, next_class or of_pool.node_class, claims)
            found += revert.marked(_render_both(plan, await pools.forecast(later)), later)
        else:
            found += revert.marked(plan.render(), of_pool)
    return found


async def _plans(
    reconciler: Reconciler[T], decide: Callable[[T], Awaitable[Plan]] | None = None
) -> AsyncIterator[tuple[T, Plan]]:
    async for key in in_turns(reconciler.keys()):
        snapshot = None
        with suppress(BrokenObject):  # `Feature.findings` reports it.
            snapshot = await reconciler.observe(key)
        if snapshot is not None:
            yield snapshot, await (decide or reconciler.plan)(snapshot)


def _claims_after(snapshot: Snapshot, plan: Plan, changed: Mapping[Key, Claim]) -> list[Claim]:
    deleted = {step.ref for step in plan.steps if isinstance(step, Delete) and not plan.paused}
    claims = (changed.get(member.claim.key, member.claim) for member in snapshot.members)
    return [
        with_metadata(claim, deletion_timestamp=snapshot.now) if claim.ref in deleted else claim
        for claim in claims
    ]


def _render_both(first: Plan, second: Plan) -> list[Finding]:
    """The writes of the first plan, and then the second plan without repeating them."""
    counted = [each for each in first.findings if each.state is State.PENDING]
    found = attrs.evolve(first, findings=counted).render()
    created = {step.ref for step in first.steps if isinstance(step, Create)}
    steps = [step for step in second.steps if not step.minor and step.ref not in created]
    for finding in attrs.evolve(second, steps=steps).render(later=True):
        if finding.state is not State.PENDING:
            found.append(finding)
        elif finding.object not in created:
            found.append(attrs.evolve(finding, state=State.WAITING))
    return found
