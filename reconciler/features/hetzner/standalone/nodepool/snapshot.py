"""One pool at one moment."""

import math
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from functools import cached_property

import attrs

from reconciler.features.hetzner.cloud.errors import CloudError
from reconciler.features.hetzner.cloud.records import ServerType
from reconciler.features.hetzner.drift.checks import USER_DATA, Drift
from reconciler.features.hetzner.kinds import keys, revisions
from reconciler.features.hetzner.kinds.views import INITIALIZED, Claim, Node, NodeClass, Pool
from reconciler.features.hetzner.scheduling.views import DaemonSet, Pod, Volume, VolumeClaim
from reconciler.features.hetzner.standalone.history import Launches, Pair
from reconciler.features.hetzner.standalone.nodepool import gate, policy, pools
from reconciler.features.hetzner.standalone.nodepool.gate import Gate
from reconciler.features.hetzner.standalone.nodepool.policy import Policy
from reconciler.features.hetzner.standalone.workloads import Guards
from reconciler.kube.conditions import Condition
from reconciler.kube.objects import timestamp


@attrs.frozen
class Member:
    claim: Claim
    node: Node | None = None
    pods: Sequence[Pod] = ()
    drift: Drift | None = None
    """Only drift that is on record, except on the new claim of a replacement."""
    seen_running: bool = False
    """Whether its server has been seen running since the claim was initialised."""
    verified: bool = True
    """False if it may have drifted: the evidence is missing, or the drift is yet to be recorded."""

    @property
    def serving(self) -> bool:
        return self.claim.has(INITIALIZED) and self.node is not None and self.node.ready

    @property
    def unready_since(self) -> datetime | None:
        """Of a node that once worked."""
        return self.node.unready_since if self.node and self.claim.has(INITIALIZED) else None

    @property
    def paused(self) -> bool:
        return self.claim.paused or bool(self.node and self.node.paused)

    @property
    def pinned(self) -> bool:
        return policy.is_set(keys.DO_NOT_DISRUPT, self.node)

    @property
    def requested(self) -> bool:
        return policy.is_set(keys.REPLACE, self.claim, self.node)

    @property
    def revision(self) -> str:
        return self.claim.annotations.get(keys.REVISION, "")

    @property
    def has_old_user_data(self) -> bool:
        """An edit of the Secret is the one change to new nodes that no revision shows."""
        return (self.drift.reason if self.drift else self.claim.drift_reason) == USER_DATA

    @property
    def workload_pods(self) -> list[Pod]:
        return [pod for pod in self.pods if is_replica(pod)]

    @cached_property
    def gate(self) -> Gate | None:
        return gate.read(self.claim)


def is_replica(pod: Pod) -> bool:
    owner = pod.controller
    return bool(owner and owner.kind in ("ReplicaSet", "StatefulSet") and not pod.deleting)


@attrs.frozen(kw_only=True)
class Surroundings:
    """The rest of the cluster. It is gathered only while a node is to go."""

    usable: Sequence[Node] = ()
    """The ready, schedulable nodes that no other pool is about to take away."""
    pods: Sequence[Pod] = ()
    daemon_sets: Sequence[DaemonSet] = ()
    volume_claims: Sequence[VolumeClaim] = ()
    volumes: Sequence[Volume] = ()
    unreadable: str = ""
    """Why the last three are missing."""


@attrs.frozen(kw_only=True)
class Replicas:
    """A workload as it is now."""

    pods: Sequence[Pod] = ()
    wanted: int | None = None
    """Read only while it has fewer ready pods than a gate waits for."""
    unreadable: str = ""


@attrs.frozen(kw_only=True)
class Snapshot:
    pool: Pool
    node_class: NodeClass | None
    members: Sequence[Member]
    catalogue: Sequence[ServerType] | CloudError
    now: datetime
    guards: Guards = attrs.field(factory=lambda: Guards(()))
    surroundings: Surroundings = attrs.field(factory=Surroundings)
    replicas: Mapping[str, Replicas] = attrs.field(factory=dict)
    """By uid: the workloads that a gate waits for, or is about to."""
    sold_out: Mapping[Pair, datetime] = attrs.field(factory=dict)
    """Each with the time until which it is avoided."""
    launches: Launches = attrs.field(factory=Launches)
    timeout: timedelta = timedelta(minutes=20)
    pool_hash: tuple[str, str] | None = None
    recheck: float = math.inf
    """Seconds until Hetzner is due to be asked again."""
    unanswered: Sequence[str] = ()
    """Why questions to Hetzner got no answer."""
    forecast: bool = False
    """Whether to check the pods of nodes whose turn has not come, too. It adds only findings."""

    @cached_property
    def alive(self) -> list[Member]:
        return [member for member in self.members if not member.claim.deleting]

    @cached_property
    def surges(self) -> dict[str, Member]:
        """The new claims of the replacements whose drain has not begun, by the uid of the old."""
        uids = {member.claim.uid for member in self.alive}
        return {uid: member for uid, member in self.successors.items() if uid in uids}

    @cached_property
    def successors(self) -> dict[str, Member]:
        """The claims that were made to replace another, by its uid."""
        pairs = ((member.claim.annotations.get(keys.REPLACES), member) for member in self.alive)
        return {uid: member for uid, member in pairs if uid}

    @cached_property
    def regular(self) -> list[Member]:
        """Those that count towards `replicas`."""
        extra = {member.claim.uid for member in self.surges.values()}
        return [member for member in self.alive if member.claim.uid not in extra]

    @cached_property
    def gated(self) -> list[tuple[Member, Gate]]:
        """The new nodes whose health gate is open."""
        return [(m, m.gate) for m in self.regular if m.gate and m.gate.open]

    @property
    def size(self) -> int:
        """What a percentage is of. It stays the same from the start of a roll to its end."""
        return len(self.regular) if self.pool.spec.replicas is None else self.pool.spec.replicas

    @cached_property
    def policy(self) -> Policy:
        return policy.read(self.pool)

    @cached_property
    def unready(self) -> Condition | None:
        return pools.why_unready(self.pool, self.node_class, self.now)

    @property
    def class_generation(self) -> int:
        return self.node_class.metadata.generation if self.node_class else 0

    @cached_property
    def revision(self) -> str:
        return revisions.of(self.pool, self.node_class)

    @cached_property
    def old_style_revision(self) -> str:
        """The revision as version 0.1.0 wrote it, which any edit changes."""
        images = self.node_class.images.values() if self.node_class else ()
        return "/".join(map(str, (self.pool.metadata.generation, self.class_generation, *images)))

    def is_current(self, member: Member) -> bool:
        """A claim made before the latest edit says nothing about the specs as they are now."""
        same = member.revision in (self.revision, self.old_style_revision)
        return same and not member.has_old_user_data

    def due(self, member: Member) -> Drift | None:
        """Why it is to be replaced."""
        return self._due[member.claim.uid]

    @cached_property
    def _due(self) -> dict[str, Drift | None]:
        return {member.claim.uid: self._why_due(member) for member in self.members}

    def _why_due(self, member: Member) -> Drift | None:
        claim, cutoff = member.claim, self.policy.replace_older_than
        if member.drift and member.drift.confirmed:
            return member.drift
        if member.gate and member.gate.phase == "Failed" and self.is_superseded(member):
            return Drift("FailedRevision", "it failed its health gate, and the specs have changed")
        if member.requested:
            return Drift("Requested", f"it has the annotation {keys.REPLACE}")
        # Before that time has come, every replacement would be too old as well.
        if cutoff and (claim.metadata.creation_timestamp or self.now) < cutoff <= self.now:
            return Drift("Requested", f"it was made before {timestamp(cutoff)}")
        if (expiry := claim.expiry) and self.now >= expiry:
            return Drift("Expired", f"it is older than expireAfter, {claim.spec.expire_after}")
        if (repair := self.repair_at(member)) and self.now >= repair:
            return Drift("Unhealthy", f"it has not been Ready for the pool's {keys.REPAIR_AFTER}")
        return member.drift

    def is_superseded(self, member: Member) -> bool:
        """Specs that are invalid, or have yet to be validated, supersede nothing."""
        return not (self.unready or self.is_current(member))

    def repair_at(self, member: Member) -> datetime | None:
        since, after = member.unready_since, self.policy.repair_after
        return since + after if since and after is not None else None
