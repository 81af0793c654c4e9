import attrs

from reconciler.features.hetzner.kinds.views import Claim
from reconciler.loop.steps import Step


@attrs.frozen(kw_only=True, eq=False)
class RecordBaseline(Step):
    """Store under `key` when the newest claim of this claim's class was created."""

    key: str
    claim: Claim
    reason: str = "RecordBaseline"
    message: str = "the newest claim is recorded, to tell the nodes that are born drifted"
    minor: bool = True
