"""What either mode leaves on objects, for `reconciler release`."""

from collections.abc import Iterator

from reconciler.features.hetzner.kinds import keys
from reconciler.features.hetzner.kinds.marks import successor, unmarked, untainted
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
)
from reconciler.kube import conditions, errors
from reconciler.kube.client import Client, without_finalizer
from reconciler.kube.objects import Object
from reconciler.kube.owners import owned_view, without_owners
from reconciler.kube.selectors import Selector
from reconciler.loop.feature import Mark


class _Class(Object, frozen=True):
    """Without its spec, which may be past a limit."""

    resource = CLASSES
    status: ClassStatus = ClassStatus()


async def find(api: Client) -> list[Mark]:
    claims = [claim for claim in await api.list_if_served(Claim) if claim.ours]
    pools = await api.list_if_served(Pool)
    on_claims = [mark for claim in claims for mark in _on_claim(claim)]
    found = [
        mark for pool in pools for mark in _annotations(pool, keys.ROLL, keys.PROVEN, keys.LAUNCHES)
    ]
    found += [mark for pool in pools for mark in _progress(pool, pool.status.conditions)]
    for node_class in await api.list_if_served(_Class):
        found += _progress(node_class, node_class.status.conditions)
    try:
        nodes = await api.list_if_served(Node, Selector.parse(keys.CLASS))
    except errors.Forbidden:
        # Companion mode has no right to Nodes, and marks neither them nor pools and classes.
        if found:
            raise
        nodes = ()
    for node in nodes:
        if keys.TAINTED in node.annotations:
            found.append(Mark(node, f"taint {keys.DISRUPTED['key']}", untainted(node)))
        found += _finalizer(node)
    return [*on_claims, *found]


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
