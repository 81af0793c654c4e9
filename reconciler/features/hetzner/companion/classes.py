"""A class as companion mode sees it: its status is the provider's, with our record laid over it."""

from datetime import datetime

import attrs
from msgspec.structs import replace

from reconciler.features.hetzner.cloud.errors import CloudError
from reconciler.features.hetzner.companion.record import Record, UserData
from reconciler.features.hetzner.drift import classes, digests, images, karpenter, userdata
from reconciler.features.hetzner.drift.karpenter import Provider
from reconciler.features.hetzner.evidence.answers import Evidence
from reconciler.features.hetzner.fleet import Fleet
from reconciler.features.hetzner.kinds import readiness
from reconciler.features.hetzner.kinds.specs import OVERSIZED
from reconciler.features.hetzner.kinds.views import READY, NodeClass
from reconciler.kube import conditions
from reconciler.kube.conditions import Condition


async def predicted(fleet: Fleet, node_class: NodeClass, evidence: Evidence) -> NodeClass:
    """A class that `plan` has edited gets the status that Karpenter's provider would give it."""
    if node_class.ref not in fleet.ctx.edited or not fleet.settings.has_token:
        return node_class
    facts, by = await evidence.about(node_class), karpenter.provider(fleet.classes)
    selector, matching = node_class.spec.image_selector, dict(facts.matching)
    for architecture in matching:
        if not isinstance(listed := await evidence.images(node_class, architecture), CloudError):
            found = karpenter.image(listed, selector, architecture, by)
            matching[architecture] = [found] if found else []
    user_data = classes.presumed_user_data(node_class, new_secret=fleet.switches_secret(node_class))
    now = fleet.ctx.api.now()
    after = classes.validated(node_class, attrs.evolve(facts, matching=matching), user_data, now)
    lacking = [architecture for architecture, found in matching.items() if not found]
    if by is not Provider.ECHOHELLO or len(lacking) != 1:
        return after
    message = (
        f"no {lacking[0]} snapshot matches, and Karpenter's provider needs one for both "
        "architectures: it would launch no node of this class, not even to scale up"
    )
    unready = [readiness.false(classes.IMAGES, "ImageNotFound", message)]
    generation = node_class.metadata.generation
    stored = readiness.updated(
        after.status.conditions, unready, generation, now, classes.DEPENDENTS
    )
    return replace(after, status=replace(after.status, conditions=stored, resolved_images=()))


def why_unready(node_class: NodeClass | None, name: str) -> Condition | None:
    if node_class is None:
        return readiness.false(READY, "NodeClassNotFound", f"HCloudNodeClass {name} does not exist")
    if node_class.ready:
        return None
    status = "False" if node_class.readiness == "False" else "Unknown"
    return Condition(READY, status, "NodeClassNotReady", classes.why_unready(node_class))


def reads_secret(node_class: NodeClass | None) -> bool:
    return bool(
        node_class and node_class.spec.user_data_secret_ref and digests.is_opted_in(node_class)
    )


async def has_unseen_secret(fleet: Fleet, node_class: NodeClass) -> bool:
    """Whether `plan` gives the class a Secret, and its input has no usable one of that name."""
    if fleet.switches_secret(node_class) and fleet.has_edited_secret(node_class):
        return not (await fleet.user_data(node_class))[0].holds
    return fleet.switches_secret(node_class)


async def user_data(
    fleet: Fleet, node_class: NodeClass, known: UserData, now: datetime, *, live: bool
) -> UserData:
    """A Secret is read only `live`, by the leader, or where `plan` has it in its input."""
    fingerprint = node_class.spec.user_data_digest
    if node_class.spec.user_data_secret_ref:
        if not digests.is_opted_in(node_class):
            return UserData()
        if not (live or fleet.has_edited_secret(node_class)):
            return known
        condition, text = await fleet.user_data(node_class)
        if not condition.holds:
            return replace(known, problem=condition.message)
        fingerprint = digests.fingerprint(text.value)
    elif fingerprint == OVERSIZED:
        return replace(known, problem=userdata.TOO_LARGE.message)
    digest = await fleet.digest(node_class, fingerprint)
    return UserData(digest, known.changed if known.digest in ("", digest) else now)


def with_record(node_class: NodeClass, record: Record, now: datetime) -> NodeClass:
    """With the two messages in which standalone mode keeps the same facts."""
    stored, digest = node_class.status.conditions, record.user_data.digest
    ours = [classes.with_digest(readiness.true(digests.CONDITION), digest)] if digest else []
    # Without a record, the provider's own message says that its rule still holds.
    if record.version_rule:
        ours.append(readiness.true(images.CONDITION)._replace(message=record.version_rule))
    holding = [each for each in ours if conditions.status_of(stored, each.type) != "False"]
    laid = conditions.updated(stored, *holding, now=now, generation=node_class.metadata.generation)
    return replace(node_class, status=replace(node_class.status, conditions=laid))
