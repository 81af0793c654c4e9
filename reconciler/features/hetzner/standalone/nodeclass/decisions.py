from collections.abc import Iterator, Sequence
from datetime import datetime

import attrs
import msgspec

from reconciler.features.hetzner import findings
from reconciler.features.hetzner.cloud.errors import CloudError
from reconciler.features.hetzner.cloud.records import Image
from reconciler.features.hetzner.drift import classes, digests
from reconciler.features.hetzner.kinds import keys
from reconciler.features.hetzner.kinds.views import Claim, NodeClass
from reconciler.kube import conditions
from reconciler.kube.conditions import Condition
from reconciler.loop.findings import Finding, State
from reconciler.loop.plan import Plan, Retry
from reconciler.loop.steps import UpdateStatus
from reconciler.words import counted


@attrs.frozen(kw_only=True)
class Snapshot:
    node_class: NodeClass
    claims: Sequence[Claim] = ()
    facts: classes.Facts | None
    """None without a Hetzner token."""
    user_data: Condition
    new_secret: bool
    """Whether `plan` has given the class user data from a Secret that it cannot see."""
    conclusive: bool
    """False while a failed lookup may be the fault of whoever asks, and not the leader's too."""
    record_stands: bool = False
    """Whether the service's own token has failed it, which another token cannot disprove."""
    now: datetime
    poll: float
    recheck: float
    unanswered: Sequence[str] = ()
    """Why questions to Hetzner got no answer."""


def hetzner_refused(node_class: NodeClass) -> bool:
    """Whether Hetzner's answers to the service, or the lack of them, have left it not Ready."""
    asked = (classes.IMAGES, classes.NETWORK, classes.RESOURCES)
    stored = (conditions.status_of(node_class.status.conditions, each) for each in asked)
    return node_class.readiness == "False" and "False" in stored


def validated(snapshot: Snapshot) -> NodeClass:
    """The class with the status that it is to get."""
    if snapshot.facts is None or snapshot.record_stands:
        return snapshot.node_class
    return classes.validated(snapshot.node_class, snapshot.facts, snapshot.user_data, snapshot.now)


def decide(snapshot: Snapshot) -> Plan:
    before, after = snapshot.node_class, validated(snapshot)
    steps = []
    if snapshot.conclusive and after.status != before.status:
        steps.append(UpdateStatus(target=before, status=msgspec.to_builtins(after.status)))
    return Plan(
        subjects=[before],
        steps=steps,
        findings=[
            *findings.of_class(after, new_secret=snapshot.new_secret),
            *findings.partial_matches(after, _images(snapshot)),
            *_stale_nodes(snapshot, after),
            *findings.unavailable(snapshot.unanswered),
        ],
        recheck=snapshot.recheck,
        # Secrets are not watched, and one is often created just after its class.
        retry=None if snapshot.user_data.holds else Retry(min(1, snapshot.poll), snapshot.poll),
    )


def _images(snapshot: Snapshot) -> Iterator[Image]:
    for matching in snapshot.facts.matching.values() if snapshot.facts else ():
        yield from () if isinstance(matching, CloudError) else matching


def _stale_nodes(snapshot: Snapshot, node_class: NodeClass) -> Iterator[Finding]:
    claims = [each for each in snapshot.claims if digests.of_claim(each) and not each.deleting]
    if digests.is_opted_in(node_class):
        if snapshot.new_secret and node_class.spec.user_data_secret_ref and claims:
            message = (
                f"if the Secret's data differs, {counted(len(claims), 'node')} will be replaced"
            )
            yield Finding(node_class.ref, State.UNKNOWN, "EffectUnknown", message)
    elif stale := sum(bool(digests.is_stale(claim, node_class)) for claim in claims):
        message = f"{counted(stale, 'node')} got user data that has changed since"
        advice = f'to replace such nodes, annotate the class {keys.ROLL_ON_USER_DATA}: "true"'
        yield Finding(node_class.ref, State.WARNING, "UserDataStale", message, advice=advice)
