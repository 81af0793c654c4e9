from collections.abc import Sequence

import attrs

from reconciler.features.hetzner.kinds import keys
from reconciler.features.hetzner.kinds.views import Claim, Node
from reconciler.loop.findings import Effect
from reconciler.loop.plan import Plan
from reconciler.loop.steps import RemoveFinalizer


@attrs.frozen(kw_only=True)
class Snapshot:
    node: Node
    claims: Sequence[Claim]
    """The claims that have the Node's provider ID."""


def decide(snapshot: Snapshot) -> Plan:
    node = snapshot.node
    held = node.deleting and keys.FINALIZER in node.metadata.finalizers
    if not held or keys.CLASS not in node.labels or snapshot.claims:
        return Plan()
    release = RemoveFinalizer(
        target=node,
        finalizer=keys.FINALIZER,
        effect=Effect.DELETE,
        reason="NodeClaimGone",
        message="it is being deleted and has no NodeClaim; its server is left alone",
    )
    return Plan(subjects=[node], steps=[release])
