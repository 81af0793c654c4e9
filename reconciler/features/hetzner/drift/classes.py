"""Whether an HCloudNodeClass can launch servers, and from which images."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime

import attrs
from msgspec.structs import replace

from reconciler.features.hetzner.cloud.errors import CloudError
from reconciler.features.hetzner.cloud.records import Image
from reconciler.features.hetzner.drift import digests, images
from reconciler.features.hetzner.kinds import labels, readiness
from reconciler.features.hetzner.kinds.readiness import false, true
from reconciler.features.hetzner.kinds.specs import ClassSpec
from reconciler.features.hetzner.kinds.views import READY, ClassStatus, NodeClass, ResolvedImage
from reconciler.kube.conditions import Condition

IMAGES = images.CONDITION
NETWORK = "NetworkReady"
RESOURCES = "ResourcesReady"
USER_DATA = digests.CONDITION
DEPENDENTS = (IMAGES, NETWORK, RESOURCES, USER_DATA)


@attrs.frozen
class Facts:
    """What Hetzner says of the things that a class names."""

    matching: Mapping[str, Sequence[Image] | CloudError]
    """By architecture."""
    network: bool | CloudError
    firewalls: Mapping[int, bool | CloudError]
    ssh_keys: Mapping[int, bool | CloudError]
    locations: Sequence[str] | CloudError
    running: Collection[int] = ()
    """The images of its nodes."""


def validated(
    node_class: NodeClass, facts: Facts, user_data: Condition, now: datetime
) -> NodeClass:
    """The class with the status that these facts call for."""
    images_ready, resolved = _images(node_class, facts)
    message = f"{images_ready.message} {images.rule(node_class)}".strip()
    images_ready = images_ready._replace(message=message)
    if facts.network is False and node_class.images:
        # Another project may have answered, and its snapshots must not replace those on record.
        resolved = node_class.status.resolved_images
    spec = node_class.spec
    changes = [images_ready, _network(spec, facts), _resources(spec, facts), user_data]
    if node_class.deleting:
        changes.append(false(READY, "Deleted", "the class is being deleted"))
    stored, generation = node_class.status.conditions, node_class.metadata.generation
    conditions = readiness.updated(stored, changes, generation, now, DEPENDENTS)
    return replace(node_class, status=ClassStatus(conditions, resolved))


def presumed_user_data(node_class: NodeClass, *, new_secret: bool) -> Condition:
    """`UserDataReady` for whoever reads no Secret: what is on record stands, else it holds."""
    recorded = readiness.read(node_class.status.conditions, USER_DATA)
    ready = user_data_ready(node_class)
    stands = recorded.status == "False" or recorded.reason == ready.reason
    return recorded if stands and not new_secret else ready


def with_digest(user_data: Condition, digest: str) -> Condition:
    return user_data._replace(message=digests.MESSAGE + digest) if user_data.holds else user_data


def user_data_ready(node_class: NodeClass) -> Condition:
    from_secret = node_class.spec.user_data_secret_ref
    return true(USER_DATA, "UserDataFromSecret" if from_secret else "UserDataInline")


def why_unready(node_class: NodeClass) -> str:
    if node_class.deleting:
        return f"{node_class.ref} is being deleted"
    unmet = readiness.first_unmet(node_class.status.conditions, (*DEPENDENTS, READY))
    if node_class.readiness != "False" or unmet is None:
        return f"{node_class.ref} has not been validated since its last edit"
    return f"{node_class.ref} is not Ready: {unmet}"


def is_lookup_failure(condition: Condition) -> bool:
    """Whether a dependent is False for want of an answer, and not because the spec is wrong."""
    return condition.reason.endswith("Failed")


def _images(node_class: NodeClass, facts: Facts) -> tuple[Condition, tuple[ResolvedImage, ...]]:
    selector = node_class.spec.image_selector
    if why := images.invalid(selector):
        return false(IMAGES, "ImageSelectorInvalid", why), ()
    resolved = []
    for architecture, matching in sorted(facts.matching.items()):
        if isinstance(matching, CloudError):
            return false(
                IMAGES, "ImageResolutionFailed", str(matching)
            ), node_class.status.resolved_images
        if image := images.resolve(matching, node_class.images.get(architecture), facts.running):
            resolved.append(ResolvedImage(architecture, image))
    if resolved:
        return true(IMAGES, "ImagesResolved"), tuple(resolved)
    words = " and ".join(repr(word) for word in (selector.family, selector.version) if word)
    tagged = f" and labels {labels.selector(selector.selector)}" if selector.selector else ""
    return false(IMAGES, "ImageNotFound", f"no image has {words} in its description{tagged}"), ()


def _network(spec: ClassSpec, facts: Facts) -> Condition:
    if not spec.network_id:
        return false(NETWORK, "NetworkIDMissing", "spec.networkID is not set")
    if isinstance(facts.network, CloudError):
        return false(NETWORK, "NetworkLookupFailed", str(facts.network))
    if not facts.network:
        return false(NETWORK, "NetworkNotFound", f"the project has no network {spec.network_id}")
    return true(NETWORK, "NetworkResolved")


def _resources(spec: ClassSpec, facts: Facts) -> Condition:
    if not spec.locations:
        return false(RESOURCES, "LocationsMissing", "spec.locations is empty")
    known = facts.locations
    places = {p: known if isinstance(known, CloudError) else p in known for p in spec.locations}
    for reason, noun, answers in (
        ("FirewallsNotFound", "firewall", facts.firewalls),
        ("SSHKeysNotFound", "SSH key", facts.ssh_keys),
        ("LocationsNotFound", "location", places),
    ):
        if missing := [str(name) for name, exists in answers.items() if exists is False]:
            return false(RESOURCES, reason, f"the project has no {noun} {', '.join(missing)}")
        for answer in answers.values():
            if isinstance(answer, CloudError):
                return false(RESOURCES, "ResourceLookupFailed", str(answer))
    if why := labels.refused(spec.labels):
        return false(RESOURCES, "LabelsInvalid", f"spec.labels: {why}")
    return true(RESOURCES, "ResourcesResolved")
