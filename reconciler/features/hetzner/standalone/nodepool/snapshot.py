"""One pool at one moment, with what it takes to launch its nodes."""

import math
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from functools import cached_property
from typing import ClassVar

import attrs

from reconciler.features.hetzner.cloud.errors import CloudError
from reconciler.features.hetzner.cloud.records import ServerType
from reconciler.features.hetzner.removal import snapshot as removal
from reconciler.features.hetzner.removal import workloads
from reconciler.features.hetzner.scheduling.storage import Storage
from reconciler.features.hetzner.scheduling.views import Pod
from reconciler.features.hetzner.standalone.history import Launches, Pair
from reconciler.features.hetzner.standalone.nodepool import pools
from reconciler.kube.conditions import Condition


def _why_unready(snapshot: removal.Snapshot) -> Condition | None:
    return pools.why_unready(snapshot.pool, snapshot.node_class, snapshot.now)


@attrs.frozen(kw_only=True)
class Snapshot(removal.Snapshot):
    repairs: ClassVar[bool] = True

    unready: Condition | None = attrs.Factory(_why_unready, takes_self=True)
    catalogue: Sequence[ServerType] | CloudError
    sold_out: Mapping[Pair, datetime] = attrs.field(factory=dict)
    """Each with the time until which it is avoided."""
    launches: Launches = attrs.field(factory=Launches)
    nodes_are_coming: bool = False
    """Whether a pool that has not stalled is short of working nodes. Read if a claim is deleted."""
    unscheduled: Sequence[Pod] = ()
    """The cluster's pods that have no node."""
    storage: Storage = attrs.field(factory=Storage)
    """Read only if one of `homeless` has a volume."""
    job_wait: timedelta = timedelta(hours=1)
    pool_hash: tuple[str, str] | None = None
    recheck: float = math.inf
    """Seconds until Hetzner is due to be asked again."""
    unanswered: Sequence[str] = ()
    """Why questions to Hetzner got no answer."""

    @cached_property
    def homeless(self) -> list[Pod]:
        """The pods that have no node, and while the pool is short those that lose theirs."""
        lost = self.draining if len(self.regular) < self.size else ()
        moving = (pod for member in lost for pod in member.pods if workloads.of(pod))
        return [*self.unscheduled, *moving]

    @property
    def is_gone(self) -> bool:
        """Whether the pool is gone or going, so that only its deleted claims matter."""
        return self.pool.deleting or not self.pool.uid
