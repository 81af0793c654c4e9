from collections.abc import Sequence

import attrs

from reconciler.features.hetzner import findings
from reconciler.features.hetzner.fleet import Assessment
from reconciler.features.hetzner.kinds import keys, marks
from reconciler.features.hetzner.kinds.marks import Annotations
from reconciler.features.hetzner.kinds.views import DRIFTED, Claim, NodeClass, Pool
from reconciler.features.hetzner.standalone.steps import set_conditions
from reconciler.kube.conditions import Condition
from reconciler.kube.events import Event
from reconciler.kube.objects import Object, with_metadata
from reconciler.loop.plan import Plan
from reconciler.loop.steps import Step, Update


@attrs.frozen(kw_only=True)
class Snapshot:
    claim: Claim
    pool: Pool
    pool_hash: tuple[str, str] | None
    node_class: NodeClass | None
    assessment: Assessment
    """Of the claim as it is once restamped."""
    recheck: float
    unanswered: Sequence[str] = ()
    """Why questions to Hetzner got no answer."""


def decide(snapshot: Snapshot) -> Plan:
    claim, found = snapshot.claim, snapshot.assessment.drift
    subjects: list[Object] = [claim]
    steps: list[Step] = []
    if annotations := _restamp(claim, snapshot.pool_hash):
        changes = {"metadata": {"annotations": annotations}}
        message = "its hash is made comparable with its pool's"
        steps.append(
            Update(target=claim, changes=changes, reason="Restamp", message=message, minor=True)
        )
    if found is None:
        steps += set_conditions(claim, drop=[DRIFTED])
    elif found.reason != claim.drift_reason:
        drifted = Condition(DRIFTED, "True", found.reason, found.reason)
        steps += set_conditions(claim, drifted, event=Event(claim, found.reason, found.detail))
        if not claim.drift_reason:
            # Pausing the pool or class stops new drift, while drift on record is kept up to date.
            subjects += filter(None, (snapshot.pool, snapshot.node_class))
    doubts = [
        *findings.doubts(claim, snapshot.assessment),
        *findings.unavailable(snapshot.unanswered),
    ]
    return Plan(subjects=subjects, steps=steps, findings=doubts, recheck=snapshot.recheck)


def restamped(claim: Claim, pool_hash: tuple[str, str] | None) -> Claim:
    if not (changes := _restamp(claim, pool_hash)):
        return claim
    merged = {**claim.annotations, **changes}
    return with_metadata(claim, annotations={k: v for k, v in merged.items() if v is not None})


def _restamp(claim: Claim, pool_hash: tuple[str, str] | None) -> Annotations:
    """Strips companion mode's mark, and moves a hash of another version to ours."""
    changes = marks.unmarked(claim)
    if pool_hash and claim.annotations.get(keys.HASH_VERSION) != pool_hash[1]:
        changes[keys.HASH_VERSION] = pool_hash[1]
        if not claim.has(DRIFTED):
            changes[keys.HASH] = pool_hash[0]
    return changes
