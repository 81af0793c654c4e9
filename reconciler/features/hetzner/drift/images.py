"""Which image a selector means.

A version matches whole: `v1.9.1` is not `v1.9.10`. Karpenter's providers and our 0.2.0 took any
substring, so an image that is in use by that rule stays until the selector is next edited. The
message of the class's `ImagesReady` records which rule holds.
"""

import hashlib
import re
from collections.abc import Collection, Iterable

import msgspec

from reconciler.features.hetzner.cloud.records import ARCHITECTURES, Image
from reconciler.features.hetzner.kinds import labels
from reconciler.features.hetzner.kinds.specs import ImageSelector
from reconciler.features.hetzner.kinds.views import NodeClass
from reconciler.kube import conditions

CONDITION = "ImagesReady"
FAMILIES = ("talos", "ubuntu")
_WHOLE = "(the version matches whole)"
_IN_PART = "(an image in use may match the version in part, under selector "


def invalid(selector: ImageSelector) -> str | None:
    if selector.family not in FAMILIES:
        return f"imageSelector.family is {selector.family!r}, not {' or '.join(FAMILIES)}"
    why = labels.refused(selector.selector)
    return why and f"imageSelector.selector: {why}"


def types(selector: ImageSelector) -> tuple[str, ...]:
    """Hetzner has images of its own for Ubuntu. They have no labels."""
    has_system = selector.family == "ubuntu" and not selector.selector
    return ("snapshot", "system") if has_system else ("snapshot",)


def matches(
    image: Image, selector: ImageSelector, architecture: str, *, in_part: bool = False
) -> bool:
    description, version = (image.description or "").lower(), selector.version.strip().lower()
    ending = "(?![0-9])" if rules_differ(selector) and not in_part else ""
    return (
        image.type in types(selector)
        and (image.status, image.architecture) == ("available", ARCHITECTURES[architecture])
        and (image.deleted, image.deprecated, image.deprecation) == (None, None, None)
        and selector.selector.items() <= image.labels.items()
        and selector.family in description
        and re.search(re.escape(version) + ending, description) is not None
    )


def resolve(
    matching: Iterable[Image], recorded: int | None, running: Collection[int] = ()
) -> int | None:
    """The recorded image while it still matches, so that publishing a snapshot rolls nothing.

    Next comes a system image that nodes are `running`, and then the newest snapshot.
    """

    def rank(image: Image) -> tuple[object, ...]:
        system = image.type == "system"
        in_use = system and image.id in running
        return image.id == recorded, in_use, not system, image.created, image.id

    best = max(matching, key=rank, default=None)
    return best.id if best else None


def may_match_in_part(node_class: NodeClass) -> bool:
    """Whether its selector is still the one that it had when we met it with images resolved.

    An edit from before we met it may have been to any field, so it ends nothing.
    """
    stored = conditions.find(node_class.status.conditions, CONDITION) or {}
    message = str(stored.get("message", ""))
    if _WHOLE in message or _IN_PART in message:
        return message.endswith(_in_part(node_class.spec.image_selector))
    return bool(node_class.images)


def rules_differ(selector: ImageSelector) -> bool:
    return selector.version.strip()[-1:].isdigit()


def rule(node_class: NodeClass) -> str:
    """How the message of its `ImagesReady` is to end."""
    selector = node_class.spec.image_selector
    lenient = rules_differ(selector) and may_match_in_part(node_class)
    return _in_part(selector) if lenient else _WHOLE


def _in_part(selector: ImageSelector) -> str:
    named = selector.family, selector.version, selector.selector
    digest = hashlib.sha256(msgspec.json.encode(named, order="sorted")).hexdigest()
    return f"{_IN_PART}{digest[:8]})"
