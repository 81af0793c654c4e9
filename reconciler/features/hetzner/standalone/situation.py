"""One pool at one moment, and the steps that can be taken for it."""

from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from functools import cached_property

import attrs

from reconciler.features.hetzner import keys
from reconciler.features.hetzner.budgets import Allowed
from reconciler.features.hetzner.cloud.errors import CloudError
from reconciler.features.hetzner.cloud.records import ServerType
from reconciler.features.hetzner.drift import Drift
from reconciler.features.hetzner.standalone.history import Launches
from reconciler.features.hetzner.standalone.roll import Roll, revision
from reconciler.features.hetzner.standalone.workloads import Guards, Pod
from reconciler.features.hetzner.views import INITIALIZED, Claim, Node, NodeClass, Pool
from reconciler.kube.objects import JSON
from reconciler.loop.findings import State


@attrs.frozen
class Member:
    claim: Claim
    node: Node | None = None
    pods: Sequence[Pod] = ()
    drift: Drift | None = None
    vetted: bool = False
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


@attrs.frozen
class Situation:
    pool: Pool
    node_class: NodeClass | None
    members: Sequence[Member]
    catalogue: Sequence[ServerType] | CloudError
    now: datetime
    guards: Guards = attrs.field(factory=lambda: Guards(()))
    sold_out: Collection[tuple[str, str]] = ()
    launches: Launches = attrs.field(factory=Launches)
    timeout: timedelta = timedelta(minutes=20)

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


@attrs.frozen
class Blocker:
    state: State
    reason: str
    message: str
    advice: str = ""


@attrs.frozen
class Add:
    body: JSON


@attrs.frozen
class Remove:
    old: Member


@attrs.frozen
class Begin:
    """Taint the old node and name its successor; with `body`, create that in between."""

    old: Member
    successor: str
    reason: str
    body: JSON | None = None


@attrs.frozen
class Finish:
    old: Member
    successor: str


@attrs.frozen
class CallOff:
    old: Member
    surge: Claim | None
    why: str


Step = Add | Remove | Begin | Finish | CallOff


@attrs.define
class Plan:
    """What to do now, and for `explain` what is left to do and why that waits."""

    roll: Roll
    steps: list[Step] = attrs.field(factory=list)
    allowed: Allowed = attrs.field(factory=Allowed)
    missing: int = 0
    surplus: list[Member] = attrs.field(factory=list)
    scale_blocker: Blocker | None = None
    blockers: dict[str, Blocker] = attrs.field(factory=dict)
    """By the name of a claim that is due to be replaced."""
    images: dict[str, int] = attrs.field(factory=dict)
    """Likewise: what its replacement would boot."""
    moments: list[datetime | None] = attrs.field(factory=list)
    """When time alone changes something."""
