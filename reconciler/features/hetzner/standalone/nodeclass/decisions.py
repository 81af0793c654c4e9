from datetime import datetime

import attrs
import msgspec

from reconciler.features.hetzner import classes, findings
from reconciler.features.hetzner.views import NodeClass
from reconciler.kube.conditions import Condition
from reconciler.loop.plan import Plan, Retry
from reconciler.loop.steps import UpdateStatus


@attrs.frozen(kw_only=True)
class Snapshot:
    node_class: NodeClass
    facts: classes.Facts | None
    """None without a Hetzner token."""
    user_data: Condition
    new_secret: bool
    """Whether `plan` has laid another `userDataSecretRef` over the class."""
    conclusive: bool
    """False while a failed lookup may be the fault of whoever asks, and not the leader's too."""
    now: datetime
    poll: float
    recheck: float


def validated(snapshot: Snapshot) -> NodeClass:
    """The class with the status that it is to get."""
    if snapshot.facts is None:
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
        findings=list(findings.of_class(after, new_secret=snapshot.new_secret)),
        recheck=snapshot.recheck,
        # Secrets are not watched, and one is often created just after its class.
        retry=None if snapshot.user_data.holds else Retry(min(1, snapshot.poll), snapshot.poll),
    )
