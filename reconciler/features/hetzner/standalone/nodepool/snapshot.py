"""One pool at one moment."""

import math
from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from functools import cached_property

import attrs

from reconciler.features.hetzner import keys
from reconciler.features.hetzner.cloud.errors import CloudError
from reconciler.features.hetzner.cloud.records import ServerType
from reconciler.features.hetzner.drift import Drift
from reconciler.features.hetzner.scheduling.views import Pod
from reconciler.features.hetzner.standalone.history import Launches
from reconciler.features.hetzner.standalone.nodepool.failures import revision
from reconciler.features.hetzner.standalone.workloads import Guards
from reconciler.features.hetzner.views import INITIALIZED, Claim, Node, NodeClass, Pool


@attrs.frozen
class Member:
    claim: Claim
    node: Node | None = None
    pods: Sequence[Pod] = ()
    drift: Drift | None = None
    seen_running: bool = False
    """Whether its server has been seen running since the claim was initialised."""

    @property
    def serving(self) -> bool:
        return self.claim.has(INITIALIZED) and self.node is not None and self.node.ready

    @property
    def paused(self) -> bool:
        return self.claim.paused or bool(self.node and self.node.paused)

    @property
    def pinned(self) -> bool:
        return self.node is not None and self.node.annotations.get(keys.DO_NOT_DISRUPT) == "true"

    def due(self, now: datetime) -> Drift | None:
        """Why it is to be replaced."""
        expired = (expiry := self.claim.expiry) is not None and now >= expiry
        if expired and not (self.drift and self.drift.confirmed):
            return Drift("Expired", f"it is older than expireAfter, {self.claim.spec.expire_after}")
        return self.drift


@attrs.frozen(kw_only=True)
class Snapshot:
    pool: Pool
    node_class: NodeClass | None
    members: Sequence[Member]
    catalogue: Sequence[ServerType] | CloudError
    now: datetime
    guards: Guards = attrs.field(factory=lambda: Guards(()))
    sold_out: Collection[tuple[str, str]] = ()
    launches: Launches = attrs.field(factory=Launches)
    timeout: timedelta = timedelta(minutes=20)
    pool_hash: tuple[str, str] | None = None
    recheck: float = math.inf
    """Seconds until Hetzner is due to be asked again."""

    @cached_property
    def alive(self) -> list[Member]:
        return [member for member in self.members if not member.claim.deleting]

    @cached_property
    def surges(self) -> dict[str, Member]:
        """The new claims of the replacements under way, by the uid of the old."""
        uids = {member.claim.uid for member in self.alive}
        pairs = ((member.claim.annotations.get(keys.REPLACES, ""), member) for member in self.alive)
        return {uid: member for uid, member in pairs if uid in uids}

    @cached_property
    def regular(self) -> list[Member]:
        """Those that count towards `replicas`."""
        extra = {member.claim.uid for member in self.surges.values()}
        return [member for member in self.alive if member.claim.uid not in extra]

    @property
    def revision(self) -> str:
        return revision(self.pool, self.node_class)
