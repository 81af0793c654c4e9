"""The writes that several of standalone mode's controllers make."""

from collections.abc import Mapping, Sequence
from datetime import datetime

import attrs

from reconciler.features.hetzner.kinds import keys, readiness
from reconciler.features.hetzner.kinds.views import STARTUP, Claim, Node
from reconciler.kube import conditions
from reconciler.kube.client import Client
from reconciler.kube.conditions import Condition, Conditions
from reconciler.kube.events import Event
from reconciler.kube.objects import JSON
from reconciler.kube.taints import has_taint, with_taint
from reconciler.loop.findings import Effect
from reconciler.loop.steps import Step, Update


@attrs.frozen(kw_only=True, eq=False)
class SetConditions(Step):
    """It holds changes and not a whole list, so that several can follow each other in one plan."""

    target: Claim
    changes: Sequence[Condition]
    drop: Sequence[str]
    status: JSON
    """The other fields of the status that are written with them."""
    effect: Effect = Effect.UPDATE
    reason: str = "StatusOutdated"
    minor: bool = True

    def result(self, now: datetime) -> Conditions:
        claim = self.target
        dependents = STARTUP if any(each.type in STARTUP for each in self.changes) else ()
        kept = conditions.without(claim.status.conditions, *self.drop)
        return readiness.updated(kept, self.changes, claim.metadata.generation, now, dependents)

    async def send(self, api: Client) -> Claim:
        return await api.patch_status(
            self.target, self.status | {"conditions": self.result(api.now())}
        )


def set_conditions(
    claim: Claim,
    *wanted: Condition,
    drop: Sequence[str] = (),
    status: JSON | None = None,
    event: Event | None = None,
) -> list[Step]:
    """The step that writes these conditions; none if the claim says so already."""
    stored = claim.status.conditions
    changes = [each for each in wanted if readiness.read(stored, each.type) != each]
    drop = [type_ for type_ in drop if conditions.find(stored, type_)]
    if not (changes or drop or status):
        return []
    said = [f"{each.type} is set to {each.status}" for each in changes]
    message = ", ".join([*said, *(f"{type_} is removed" for type_ in drop)])
    return [
        SetConditions(
            target=claim,
            changes=changes,
            drop=drop,
            status=status or {},
            message=message,
            event=event,
        )
    ]


def taint(node: Node, reason: str, labels: Mapping[str, str] | None = None) -> list[Step]:
    """The step that keeps new pods off a Node; none if that is done."""
    labels = labels or {}
    if has_taint(node.spec.taints, keys.DISRUPTED) and labels.keys() <= node.labels.keys():
        return []
    changes = {
        "metadata": {"annotations": {keys.TAINTED: "true"}, "labels": labels},
        "spec": {"taints": with_taint(node.spec.taints, keys.DISRUPTED)},
    }
    message = f"it gets the taint {keys.DISRUPTED['key']}"
    return [Update(target=node, changes=changes, reason=reason, message=message, minor=True)]
