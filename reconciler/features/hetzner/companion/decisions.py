"""When to mark a claim, so that Karpenter replaces its node.

Karpenter removes a `Drifted` condition that it did not compute. But it compares each claim's hash
annotation with its pool's, so we signal by spoiling the claim's.
"""

from collections.abc import Iterable, Mapping

import attrs

from reconciler.features.hetzner import classes, drift, keys
from reconciler.features.hetzner.drift import Drift
from reconciler.features.hetzner.views import Claim, NodeClass, Pool
from reconciler.kube.objects import timestamp
from reconciler.loop.findings import State

Annotations = dict[str, str | None]


@attrs.frozen
class Mark:
    annotations: Annotations
    """Empty if the claim is marked already."""
    baseline: str
    """The key under which the newest claim must be on record before the mark is written."""


@attrs.frozen
class Unmark:
    annotations: Annotations


@attrs.frozen
class Withhold:
    state: State
    reason: str
    message: str
    advice: str = ""


def recorded(claim: Claim) -> str | None:
    spoiled = claim.annotations.get(keys.HASH, "").endswith(keys.DRIFTED_SUFFIX)
    return claim.annotations.get(keys.DRIFT) or ("Drifted" if spoiled else None)


def unmarked(claim: Claim) -> Annotations:
    """The changes that take our mark off; none if there is none."""
    if recorded(claim) is None:
        return {}
    own = claim.annotations.get(keys.HASH)
    return {keys.DRIFT: None, keys.HASH: own and own.removesuffix(keys.DRIFTED_SUFFIX)}


def decide(
    claim: Claim,
    pool: Pool,
    pool_hash: tuple[str, str] | None,
    node_class: NodeClass,
    found: Drift | None,
    baselines: Mapping[str, str],
) -> Mark | Unmark | Withhold | None:
    marked = recorded(claim) is not None
    if claim.paused or (found and not found.confirmed) or not (found or marked):
        return None
    if node_class.readiness in ("False", "Stale"):
        return Withhold(State.WAITING, "NodeClassNotReady", classes.why_unready(node_class))
    if found is None:
        return Unmark(unmarked(claim))
    if (hashes := drift.hashes(claim, pool_hash)) is None:
        return Withhold(
            State.REFUSED,
            "CannotSignal",
            f"{found.reason}, but Karpenter cannot be told: the claim and its pool do not both "
            f"carry {keys.HASH} of one version",
            "see that Karpenter is running, or delete the NodeClaim yourself",
        )
    key = baseline_key(claim, node_class, found.reason)
    if not marked and (paused := next((obj for obj in (pool, node_class) if obj.paused), None)):
        return Withhold(State.PAUSED, "Paused", f"{paused.ref} is paused")
    if not marked and key in baselines and _created(claim) > baselines[key]:
        return Withhold(
            State.HELD,
            "BornDrifted",
            f"{found.reason} on a node made after that roll began: its replacement would be too",
            "make Karpenter's provider launch what the class asks for, or skip this check",
        )
    wanted = {keys.HASH: hashes[0] + keys.DRIFTED_SUFFIX, keys.DRIFT: found.reason}
    return Mark({k: v for k, v in wanted.items() if claim.annotations.get(k) != v}, key)


def baseline_key(claim: Claim, node_class: NodeClass, reason: str) -> str:
    image = drift.resolved_image(claim, node_class) if reason == drift.IMAGE_SELECTOR else None
    return _prefix(node_class) + reason + (f".{image}" if image else "")


def baseline_changes(
    key: str, stored: Iterable[str], claims: Iterable[Claim], node_classes: Iterable[NodeClass]
) -> Annotations:
    """Record the newest claim under `key`, and drop the keys of specs that are no more."""
    current = tuple(map(_prefix, node_classes))
    outdated: Annotations = {each: None for each in stored if not each.startswith(current)}
    return outdated | {key: max(map(_created, claims))}


def _prefix(node_class: NodeClass) -> str:
    return f"{node_class.uid}.{node_class.metadata.generation}."


def _created(claim: Claim) -> str:
    """In a form that sorts as time does."""
    born = claim.metadata.creation_timestamp
    return timestamp(born) if born else ""
