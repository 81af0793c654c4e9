"""Which snapshot an image selector means."""

from collections.abc import Iterable

from reconciler.features.hetzner.cloud.records import ARCHITECTURES, Image
from reconciler.features.hetzner.kinds import labels
from reconciler.features.hetzner.kinds.specs import ImageSelector

FAMILIES = ("talos", "ubuntu")


def invalid(selector: ImageSelector) -> str | None:
    if selector.family not in FAMILIES:
        return f"imageSelector.family is {selector.family!r}, not {' or '.join(FAMILIES)}"
    why = labels.refused(selector.selector)
    return why and f"imageSelector.selector: {why}"


def matches(image: Image, selector: ImageSelector, architecture: str) -> bool:
    description = (image.description or "").lower()
    return (
        (image.type, image.status) == ("snapshot", "available")
        and image.architecture == ARCHITECTURES[architecture]
        and (image.deleted, image.deprecated, image.deprecation) == (None, None, None)
        and selector.selector.items() <= image.labels.items()
        and selector.family in description
        and selector.version.strip().lower() in description
    )


def resolve(matching: Iterable[Image], recorded: int | None) -> int | None:
    """The recorded image while it still matches, so that publishing a snapshot rolls nothing."""
    best = max(matching, key=lambda i: (i.id == recorded, i.created, i.id), default=None)
    return best.id if best else None
