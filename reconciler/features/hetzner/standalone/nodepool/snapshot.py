"""One pool at one moment, with what it takes to launch its nodes."""

import math
from collections.abc import Mapping, Sequence
from datetime import datetime

import attrs

from reconciler.features.hetzner.cloud.errors import CloudError
from reconciler.features.hetzner.cloud.records import ServerType
from reconciler.features.hetzner.removal import snapshot as removal
from reconciler.features.hetzner.standalone.history import Launches, Pair
from reconciler.features.hetzner.standalone.nodepool import pools
from reconciler.kube.conditions import Condition


def _why_unready(snapshot: removal.Snapshot) -> Condition | None:
    return pools.why_unready(snapshot.pool, snapshot.node_class, snapshot.now)


@attrs.frozen(kw_only=True)
class Snapshot(removal.Snapshot):
    unready: Condition | None = attrs.Factory(_why_unready, takes_self=True)
    catalogue: Sequence[ServerType] | CloudError
    sold_out: Mapping[Pair, datetime] = attrs.field(factory=dict)
    """Each with the time until which it is avoided."""
    launches: Launches = attrs.field(factory=Launches)
    nodes_are_coming: bool = False
    """Whether a pool that has not stalled is short of working nodes. Read if a claim is deleted."""
    pool_hash: tuple[str, str] | None = None
    recheck: float = math.inf
    """Seconds until Hetzner is due to be asked again."""
    unanswered: Sequence[str] = ()
    """Why questions to Hetzner got no answer."""

    @property
    def is_gone(self) -> bool:
        """Whether the pool is gone or going, so that only its deleted claims matter."""
        return self.pool.deleting or not self.pool.uid
