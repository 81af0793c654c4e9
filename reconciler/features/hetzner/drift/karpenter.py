"""Karpenter's own rules, where they differ from ours. They predict it; we never act by them."""

import enum
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from reconciler.features.hetzner.cloud.records import Image
from reconciler.features.hetzner.drift import images
from reconciler.features.hetzner.kinds import keys, readiness, requirements
from reconciler.features.hetzner.kinds.specs import ImageSelector, Requirement
from reconciler.features.hetzner.kinds.views import KUBERNETES_NAME, NodeClass, Pool

_BETA_REGION = "failure-domain.beta.kubernetes.io/region"
_NEVER_SET = (keys.REGION, keys.CSI_LOCATION)


class Provider(enum.Enum):
    ECHOHELLO = enum.auto()
    """It needs an image for both architectures, and takes only snapshots."""
    PAPERCLIP = enum.auto()
    """It takes Hetzner's own Ubuntu images, and reads the CSI driver's location as the zone."""
    UNKNOWN = enum.auto()


def provider(node_classes: Iterable[NodeClass]) -> Provider:
    """Told by how it spells a class's status."""
    for status in (each.status for each in node_classes):
        if any(each.architecture in KUBERNETES_NAME for each in status.resolved_images):
            return Provider.PAPERCLIP
        reason = readiness.read(status.conditions, images.CONDITION).reason
        if reason in ("ImagesResolved", "ImageNotFound"):
            return Provider.ECHOHELLO
    return Provider.UNKNOWN


def image(
    listed: Iterable[Image], selector: ImageSelector, architecture: str, by: Provider
) -> Image | None:
    """What the provider resolves: the newest whose description has the version anywhere."""
    found = [each for each in listed if images.matches(each, selector, architecture, in_part=True)]
    if selector.family == "ubuntu" and by is not Provider.UNKNOWN:
        found = [each for each in found if (each.type == "system") == (by is Provider.PAPERCLIP)]
    return max(found, key=lambda each: (each.created, each.id), default=None)


def unmet(pool: Pool, labels: Mapping[str, str], by: Provider) -> Requirement | None:
    """The first of the pool's requirements that a claim's labels fail, as they are."""
    failed = (t for t in _terms(pool, by) if not requirements.admits(t, labels.get(t.key)))
    return next(failed, None)


def endless(pool: Pool, by: Provider) -> str | None:
    """Why each node that Karpenter launches for the pool would be drifted, if it would."""
    own = pool.spec.template.metadata.labels or {}
    for term in _terms(pool, by):
        if term.key in _NEVER_SET and not requirements.admits(term, own.get(term.key)):
            return (
                f"Karpenter gives no claim the label {term.key}, so a requirement on it has every "
                "node replaced without end"
            )
    return None


def _terms(pool: Pool, by: Provider) -> list[Requirement]:
    aliases = {key: of for key, of in keys.SAME_AS.items() if key not in _NEVER_SET}
    aliases[_BETA_REGION] = keys.REGION
    if by is Provider.PAPERCLIP:
        aliases[keys.CSI_LOCATION] = keys.ZONE
    terms = pool.spec.template.spec.requirements
    return [replace(term, key=aliases.get(term.key, term.key)) for term in terms]
