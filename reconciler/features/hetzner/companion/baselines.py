"""Tells a node that was born drifted: marking it would roll for ever.

Before the first mark for a drift, our ConfigMap records when the class's newest claim was made.
"""

from collections.abc import Iterable, Mapping

from reconciler.features.hetzner.drift import checks
from reconciler.features.hetzner.kinds.marks import Annotations
from reconciler.features.hetzner.kinds.views import Claim, NodeClass
from reconciler.kube.objects import timestamp

NAME = "reconciler-hetzner"


def key(claim: Claim, node_class: NodeClass, reason: str) -> str | None:
    """None for a reason that no new server can have."""
    if reason not in checks.PROVIDER:
        return None
    image = checks.resolved_image(claim, node_class) if reason == checks.IMAGE_SELECTOR else None
    return _prefix(node_class) + reason + (f".{image}" if image else "")


def is_born_drifted(claim: Claim, key: str | None, stored: Mapping[str, str]) -> bool:
    return key is not None and key in stored and _created(claim) > stored[key]


def changes(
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
