from collections.abc import Sequence

import attrs

from reconciler.features.hetzner.kinds.views import Claim, Pool
from reconciler.loop.steps import Step, Update


@attrs.frozen(kw_only=True, eq=False)
class RecordBaseline(Step):
    """Store under `key` when the newest claim of this claim's class was created."""

    key: str
    claim: Claim
    reason: str = "RecordBaseline"
    message: str = "the newest claim is recorded, to tell the nodes that are born drifted"
    minor: bool = True


@attrs.frozen(kw_only=True, eq=False)
class WriteRecord(Update):
    siblings: Sequence[Pool] = ()
    """If it chooses the canary of a whole class: the other pools, as the decision saw them."""
    reason: str = "RollRecorded"
    message: str = "the record of its roll is brought up to date"
    minor: bool = True
