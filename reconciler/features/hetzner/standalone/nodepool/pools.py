"""A NodePool's own status, and the claims that its template gives."""

from collections.abc import Iterator, Sequence
from datetime import datetime

import msgspec
from msgspec.structs import replace

from reconciler.features.hetzner.drift import classes
from reconciler.features.hetzner.kinds import (
    budgets,
    keys,
    labels,
    poolhash,
    readiness,
    requirements,
)
from reconciler.features.hetzner.kinds.readiness import false, true
from reconciler.features.hetzner.kinds.specs import ClaimSpec, Quantities, Requirement
from reconciler.features.hetzner.kinds.views import READY, NodeClass, Pool, PoolStatus, period
from reconciler.kube import quantities
from reconciler.kube.conditions import Condition
from reconciler.kube.objects import JSON

VALIDATED = "ValidationSucceeded"
CLASS_READY = "NodeClassReady"
DEPENDENTS = (VALIDATED, CLASS_READY)

# With `karpenter-` in front and a suffix behind, a name must still fit one DNS label.
_STEM = 44
_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")


def conditions_of(
    pool: Pool, node_class: NodeClass | None, now: datetime
) -> tuple[Condition, Condition]:
    if pool.spec.excess:
        return false(VALIDATED, "InvalidSpec", pool.spec.excess), _class_ready(pool, node_class)
    problem = next(filter(None, _problems(pool, now)), None)
    valid = false(VALIDATED, "NodePoolValidationFailed", problem) if problem else true(VALIDATED)
    return valid, _class_ready(pool, node_class)


def why_unready(pool: Pool, node_class: NodeClass | None, now: datetime) -> Condition | None:
    """The blocker that the pool's `Ready` stands for."""
    valid, class_ready = conditions_of(pool, node_class, now)
    if not valid.holds:
        return valid
    if node_class and not class_ready.holds:
        return false(CLASS_READY, "NodeClassNotReady", classes.why_unready(node_class))
    return None if class_ready.holds else class_ready


def status(
    pool: Pool,
    node_class: NodeClass | None,
    capacities: Sequence[Quantities],
    more: Sequence[Condition],
    now: datetime,
) -> PoolStatus:
    changes = [*conditions_of(pool, node_class, now), *more]
    generation = pool.metadata.generation
    stored = readiness.updated(pool.status.conditions, changes, generation, now, DEPENDENTS)
    total = quantities.total([*capacities, {"nodes": len(capacities)}])
    return PoolStatus(stored, {k: quantities.show(v) for k, v in total.items()}, len(capacities))


def _class_ready(pool: Pool, node_class: NodeClass | None) -> Condition:
    if node_class is None:
        return false(
            CLASS_READY, "NodeClassNotFound", f"HCloudNodeClass {pool.class_key} does not exist"
        )
    if node_class.deleting:
        return false(CLASS_READY, "NodeClassTerminating", classes.why_unready(node_class))
    if node_class.readiness == "False":
        return readiness.read(node_class.status.conditions, READY)._replace(type=CLASS_READY)
    if not node_class.ready:
        return false(CLASS_READY, "NodeClassReadinessUnknown", classes.why_unready(node_class))
    return true(CLASS_READY)


def _problems(pool: Pool, now: datetime) -> Iterator[str | None]:
    spec, own = pool.spec.template.spec, pool.spec.template.metadata.labels or {}
    for key, value in _labels(pool).items():
        yield labels.malformed(key, value)
    for key in (*own, *(term.key for term in spec.requirements)):
        if key in (keys.POOL, "kubernetes.io/hostname"):
            yield f"the label {key} is reserved"
    if keys.REPLACE in (pool.spec.template.metadata.annotations or {}):
        yield f"the annotation {keys.REPLACE} in the template would replace every new node too"
    for term in spec.requirements:
        yield (why := requirements.malformed(term)) and f"requirement: {why}"
        yield requirements.unknowable(term, own)
    taints = (*(spec.taints or ()), *(spec.startup_taints or ()))
    for taint in taints:
        yield (why := labels.malformed(taint.key, taint.value)) and f"taint: {why}"
        if taint.effect not in _EFFECTS:
            yield f"taint {taint.key}: {taint.effect!r} is not an effect"
        if sum((each.key, each.effect) == (taint.key, taint.effect) for each in taints) > 1:
            yield f"taint {taint.key}:{taint.effect} is given twice"
    if spec.expire_after not in ("", "Never") and period(spec.expire_after) is None:
        yield f"expireAfter is {spec.expire_after!r}, not a duration or Never"
    if spec.termination_grace_period and period(spec.termination_grace_period) is None:
        yield f"terminationGracePeriod is {spec.termination_grace_period!r}, not a duration"
    for budget in pool.spec.disruption.budgets:
        yield budgets.malformed(budget, now)
    if pool.spec.replicas is not None and pool.spec.limits.keys() - {"nodes"}:
        yield "a pool with replicas can limit only nodes"
    try:
        quantities.total([pool.spec.limits, spec.resources.requests])
    except ValueError as error:
        yield f"limits: {error}"


def _labels(pool: Pool) -> dict[str, str]:
    own = pool.spec.template.metadata.labels or {}
    return own | {keys.POOL: pool.name, keys.CLASS: pool.class_key.name}


def claim_spec(pool: Pool, *pins: Requirement) -> ClaimSpec:
    spec = pool.spec.template.spec
    fixed = tuple(Requirement(key, "In", (value,)) for key, value in _labels(pool).items())
    return replace(spec, requirements=spec.requirements + fixed + pins)


def stem(pool: Pool) -> str:
    return pool.name[:_STEM].rstrip("-.") + "-"


def claim_labels(pool: Pool, spec: ClaimSpec) -> dict[str, str]:
    custom = {term.key for term in spec.requirements} - set(keys.OFFERED)
    chosen = {key: requirements.witness(spec.requirements, key) for key in sorted(custom)}
    return {key: value for key, value in chosen.items() if value is not None} | _labels(pool)


def new_claim(pool: Pool, spec: ClaimSpec, annotations: dict[str, str], name: str = "") -> JSON:
    template = pool.spec.template
    if poolhash.is_reproducible(template):
        annotations = annotations | {
            keys.HASH: poolhash.of(template),
            keys.HASH_VERSION: poolhash.VERSION,
        }
    metadata = {
        **({"name": name} if name else {"generateName": stem(pool)}),
        "labels": claim_labels(pool, spec),
        "annotations": (template.metadata.annotations or {}) | annotations,
        "ownerReferences": [pool.as_owner()],
        "finalizers": [keys.FINALIZER],
    }
    return {"metadata": metadata, "spec": msgspec.to_builtins(spec)}
