"""What either mode leaves on objects, for `reconciler release`."""

from collections.abc import Iterator, Sequence

from reconciler.features.hetzner.drift import karpenter
from reconciler.features.hetzner.drift.karpenter import Provider
from reconciler.features.hetzner.kinds import keys
from reconciler.features.hetzner.kinds.marks import successor, unmarked, untainted
from reconciler.features.hetzner.kinds.specs import ImageSelector
from reconciler.features.hetzner.kinds.views import (
    CLASSES,
    DISRUPTION,
    OF_A_ROLL,
    RECONCILING,
    ROLLED_OUT,
    SERVER_GONE,
    STALLED,
    Claim,
    ClassStatus,
    Node,
    Pool,
    period,
)
from reconciler.kube import conditions
from reconciler.kube.client import Client, without_finalizer
from reconciler.kube.objects import PAUSED, Object, View
from reconciler.kube.owners import owned_view, without_owners
from reconciler.kube.selectors import Selector
from reconciler.loop.feature import Caution, Mark
from reconciler.words import some


class _ImageSpec(View, frozen=True):
    image_selector: ImageSelector = ImageSelector()


class _Class(Object, frozen=True):
    """Without the rest of its spec, which may be past a limit."""

    resource = CLASSES
    spec: _ImageSpec = _ImageSpec()
    status: ClassStatus = ClassStatus()


async def find(api: Client) -> list[Mark]:
    claims = [claim for claim in await api.list_if_served(Claim) if claim.ours]
    pools = await api.list_if_served(Pool)
    on_claims = [mark for claim in claims for mark in _on_claim(claim)]
    found = [
        mark
        for pool in pools
        for mark in _annotations(
            pool, keys.ROLL, keys.PROVEN, keys.LAUNCHES, keys.MARKS, *keys.RECORDS
        )
    ]
    found += [mark for pool in pools for mark in _progress(pool, pool.status.conditions)]
    for node_class in await api.list_if_served(_Class):
        found += _progress(node_class, node_class.status.conditions)
    for node in await api.list_if_served(Node, Selector.parse(keys.CLASS)):
        if keys.TAINTED in node.annotations:
            found.append(Mark(node, f"taint {keys.DISRUPTED['key']}", untainted(node)))
        found += _annotations(node, keys.ASKED)
        found += _finalizer(node)
    return [*on_claims, *found]


async def cautions(api: Client) -> list[Caution]:
    """What Karpenter would read differently in the pools that standalone mode has run."""
    pools = await api.list_if_served(Pool)
    if not (
        pools := [each for each in pools if conditions.find(each.status.conditions, ROLLED_OUT)]
    ):
        return []
    claims, used = await api.list_if_served(Claim), {pool.class_key for pool in pools}
    node_classes = [each for each in await api.list_if_served(_Class) if each.key in used]
    return [
        *(caution for pool in pools for caution in _of_pool(pool, claims)),
        *(Caution(f"{each.ref}: {why}") for each in node_classes for why in _of_class(each)),
    ]


def _of_pool(pool: Pool, claims: Sequence[Claim]) -> Iterator[Caution]:
    spec, by = pool.spec.template.spec, Provider.UNKNOWN
    said = []
    if why := karpenter.endless(pool, by):
        yield Caution(f"{pool.ref}: {why}; require {keys.ZONE} instead", grave=True)
    elif drifted := sorted(
        claim.name
        for claim in claims
        if claim.pool_key == pool.key and claim.status.provider_id
        if karpenter.unmet(pool, claim.labels, by)
    ):
        said.append(f"Karpenter will replace {some(drifted)}, whose labels fail a requirement")
    if pool.spec.replicas is not None:
        said.append("Karpenter keeps `replicas` only with its feature gate StaticCapacity on")
    if spec.resources.requests:
        said.append("Karpenter ignores the template's resources.requests")
    if period(spec.expire_after) is not None:
        said.append(f"Karpenter deletes each node at {spec.expire_after}, whatever the budgets")
    if ignored := [key for key in (*keys.ON_POOLS, PAUSED) if key in pool.annotations]:
        said.append(f"Karpenter does not read {' or '.join(ignored)}")
    yield from (Caution(f"{pool.ref}: {each}") for each in said)


def _of_class(node_class: _Class) -> Iterator[str]:
    selector = node_class.spec.image_selector
    if len(node_class.status.resolved_images) == 1:
        yield (
            "it has an image for one architecture, and echohello-dev's provider launches nothing "
            "without both"
        )
    if selector.family == "ubuntu":
        yield (
            "ubuntu means a snapshot to echohello-dev's provider, and Hetzner's own image to "
            "paperclipinc's"
        )
    longer = f", such as {selector.version}0" if selector.version[-1:].isdigit() else ""
    yield f"Karpenter launches the newest image that matches{longer}, not the one on record"


async def ties(api: Client) -> list[Mark]:
    """What would make deleting the CRDs hang, or take the Nodes along."""
    claims = [claim for claim in await api.list_if_served(Claim) if claim.ours]
    uids, found = {claim.uid for claim in claims}, []
    finalizer = f"finalizer {keys.FINALIZER}"
    for node in await api.list(owned_view(Node.resource)):
        disowned = without_owners(node, uids)
        if keys.FINALIZER in node.metadata.finalizers and (disowned or keys.CLASS in node.labels):
            patch = without_finalizer(node, keys.FINALIZER)
            if disowned:
                patch["metadata"] |= disowned["metadata"]
            found.append(Mark(node, finalizer + " and owner reference" * bool(disowned), patch))
        elif disowned:
            found.append(Mark(node, "owner reference", disowned))
    # A claim that is being deleted goes with its finalizer, and would take a Node that it owns.
    return found + [
        Mark(claim, finalizer, without_finalizer(claim, keys.FINALIZER), last=True)
        for claim in claims
        if keys.FINALIZER in claim.metadata.finalizers
    ]


def _on_claim(claim: Claim) -> Iterator[Mark]:
    if annotations := unmarked(claim):
        yield Mark(claim, f"drift mark {keys.DRIFT}", {"metadata": {"annotations": annotations}})
    ours = [DISRUPTION] if successor(claim) else []
    if ours := ours + ([SERVER_GONE] if claim.since(SERVER_GONE) else []):
        status = {"conditions": conditions.without(claim.status.conditions, *ours)}
        yield Mark(claim, f"condition {' and '.join(ours)}", {"status": status}, "status")
    yield from _annotations(
        claim, keys.REPLACES, keys.USER_DATA, keys.REVISION, keys.GATE, keys.REMOVAL
    )
    yield from _finalizer(claim)


def _progress(obj: Object, stored: conditions.Conditions) -> Iterator[Mark]:
    if conditions.find(stored, ROLLED_OUT):
        status = {"conditions": conditions.without(stored, *OF_A_ROLL)}
        what = f"conditions {ROLLED_OUT}, {RECONCILING} and {STALLED}"
        yield Mark(obj, what, {"status": status}, "status")


def _annotations(obj: Object, *names: str) -> Iterator[Mark]:
    if present := [name for name in names if name in obj.annotations]:
        undo = {"metadata": {"annotations": dict.fromkeys(present)}}
        yield Mark(obj, f"annotation {' and '.join(present)}", undo)


def _finalizer(obj: Object) -> Iterator[Mark]:
    if keys.FINALIZER in obj.metadata.finalizers:
        yield Mark(obj, f"finalizer {keys.FINALIZER}")
