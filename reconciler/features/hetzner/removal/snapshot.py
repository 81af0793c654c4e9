"""One pool at one moment, as far as the removal of its nodes goes."""

import math
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from functools import cached_property
from typing import ClassVar

import attrs

from reconciler.features.hetzner.drift.checks import USER_DATA, Drift
from reconciler.features.hetzner.kinds import keys, revisions
from reconciler.features.hetzner.kinds.views import (
    DISRUPTION,
    INITIALIZED,
    REGISTERED,
    Claim,
    Node,
    NodeClass,
    Pool,
)
from reconciler.features.hetzner.removal import gates, orders, policy, workloads
from reconciler.features.hetzner.removal.gates import Gate
from reconciler.features.hetzner.removal.guards import Guards
from reconciler.features.hetzner.removal.outcomes import Blocker
from reconciler.features.hetzner.removal.policy import Policy
from reconciler.features.hetzner.removal.workloads import Replicas, Workload
from reconciler.features.hetzner.scheduling.nodes import node_info
from reconciler.features.hetzner.scheduling.storage import Storage
from reconciler.features.hetzner.scheduling.views import DaemonSet, Pod, Volume
from reconciler.kube.conditions import Condition
from reconciler.kube.objects import timestamp
from reconciler.kube.taints import has_taint

# Karpenter's limit. When more nodes are down, the cause is rarely the nodes.
_MOST_DOWN_PERCENT = 20
_REQUESTED = Drift("Requested", f"it has the annotation {keys.REPLACE}")
_UNHEALTHY = Drift("Unhealthy", "it has not been Ready for too long")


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
    differs_from_class: bool = False
    """Whether one of the checks against its class fires, on record or not."""

    @property
    def serving(self) -> bool:
        return self.claim.has(INITIALIZED) and self.node is not None and self.node.ready

    @property
    def unready_since(self) -> datetime | None:
        """Since when its Node is down. For one that has never worked, since it joined."""
        if self.node is None or self.node.ready:
            return None
        if self.has_worked:
            return self.node.unready_since
        return self.claim.since(REGISTERED) if self.claim.has(REGISTERED) else None

    @property
    def has_worked(self) -> bool:
        """A claim from a backup is not initialised, though its Node may be."""
        labelled = self.node is not None and keys.INITIALIZED in self.node.labels
        return labelled or self.claim.has(INITIALIZED)

    @property
    def asked(self) -> bool:
        """Whether it has been cordoned for an operator's sake, now or before."""
        return self.node is not None and keys.ASKED in self.node.annotations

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
    def tainted(self) -> bool:
        return self.node is not None and has_taint(self.node.spec.taints, keys.DISRUPTED)

    @property
    def empty(self) -> bool:
        return all(pod.per_node for pod in self.pods)

    @property
    def revision(self) -> str:
        return self.claim.annotations.get(keys.REVISION, "")

    @property
    def replaces(self) -> str:
        """The uid of the claim that it was made to replace, if any."""
        return self.claim.annotations.get(keys.REPLACES, "")

    @property
    def has_old_user_data(self) -> bool:
        """An edit of the Secret is the one change to new nodes that no revision shows."""
        return (self.drift.reason if self.drift else self.claim.drift_reason) == USER_DATA

    @cached_property
    def workload_pods(self) -> list[tuple[Pod, Workload]]:
        """The pods that a gate would follow."""
        found = ((pod, workloads.of(pod)) for pod in self.pods if not pod.deleting)
        return [(pod, workload) for pod, workload in found if workload]

    @cached_property
    def gate(self) -> Gate | None:
        """Of the node that it replaces."""
        return gates.of_successor(self.claim)

    @cached_property
    def removal(self) -> Gate | None:
        """Its own, if it goes without a successor."""
        return gates.of_removal(self.claim)


@attrs.frozen(kw_only=True)
class Surroundings:
    """The rest of the cluster. It is gathered only while a node is to go."""

    nodes: Sequence[Node] = ()
    due: frozenset[str] = frozenset()
    """The names of the nodes that other pools are about to replace."""
    deleted: frozenset[str] = frozenset()
    """The names of the nodes whose claims are deleted."""
    pods: Sequence[Pod] = ()
    foreign_pods: Mapping[str, Sequence[Pod]] = attrs.field(factory=dict)
    """By node, outlines of all the other pods."""
    daemon_sets: Sequence[DaemonSet] = ()
    storage: Storage = attrs.field(factory=Storage)
    unreadable: str = ""
    """Why the last two are missing."""

    @cached_property
    def local_data(self) -> Mapping[str, Sequence[Volume]]:
        return self.storage.local_data(list(map(node_info, self.nodes)))


@attrs.frozen(kw_only=True)
class Snapshot:
    repairs: ClassVar[bool] = False
    """Whether we delete a dead node's server ourselves, so that repair can have its own turn."""

    pool: Pool
    """For one that is gone, a stand-in with no uid."""
    node_class: NodeClass | None
    members: Sequence[Member]
    now: datetime
    """By the API server's clock."""
    unready: Condition | None = None
    """Why the specs cannot be acted on, if they cannot."""
    guards: Guards = attrs.field(factory=lambda: Guards(()))
    surroundings: Surroundings = attrs.field(factory=Surroundings)
    replicas: Mapping[str, Replicas] = attrs.field(factory=dict)
    """By uid: the workloads that a gate waits for, or is about to."""
    timeout: timedelta = timedelta(minutes=20)
    siblings: Sequence["Snapshot"] = ()
    """The class's other pools, without surroundings. Gathered while a node differs from it."""
    stuck: bool = False
    """Whether it is on record as unable to start a replacement."""
    roll_after: Blocker | None = None
    """The other pool's roll that its own waits for."""
    forecast: bool = False
    """Whether to check the pods of nodes whose turn has not come, too. It adds only findings."""

    @cached_property
    def alive(self) -> list[Member]:
        return [member for member in self.members if not member.claim.deleting]

    @cached_property
    def awaiting(self) -> list[Member]:
        """The deleted claims that serve on until it is their turn."""
        return [m for m in self.members if orders.awaits_turn(m.claim, m.node, self.pool)]

    @cached_property
    def draining(self) -> list[Member]:
        """The other deleted claims."""
        awaiting = {member.claim.uid for member in self.awaiting}
        return [m for m in self.members if m.claim.deleting and m.claim.uid not in awaiting]

    @cached_property
    def surges(self) -> dict[str, Member]:
        """The new claims of the replacements whose drain has not begun, by the uid of the old."""
        uids = {member.claim.uid for member in self.alive}
        return {uid: member for uid, member in self.successors.items() if uid in uids}

    @cached_property
    def successors(self) -> dict[str, Member]:
        """The claims that were made to replace another, by its uid."""
        return {member.replaces: member for member in self.alive if member.replaces}

    @cached_property
    def regular(self) -> list[Member]:
        """Those that count towards `replicas`."""
        extra = {member.claim.uid for member in self.surges.values()}
        return [member for member in self.alive if member.claim.uid not in extra]

    @cached_property
    def gated(self) -> list[tuple[Member, Gate]]:
        """The new nodes whose health gate is open."""
        return [(m, m.gate) for m in self.regular if m.gate and m.gate.open]

    @cached_property
    def departing(self) -> list[tuple[Member, Gate]]:
        """The claims that go without a successor, and whose health gate is open."""
        return [(m, m.removal) for m in self.draining if m.removal and m.removal.open]

    @cached_property
    def up_to_date(self) -> list[Member]:
        """Those that are what the specs now ask for, and were made from them."""
        return [m for m in self.alive if self.is_current(m) and m.verified and not m.drift]

    @property
    def size(self) -> int:
        """What a percentage is of. It stays the same from the start of a roll to its end."""
        return len(self.regular) if self.pool.spec.replicas is None else self.pool.spec.replicas

    @cached_property
    def policy(self) -> Policy:
        return policy.read(self.pool)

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
        """Whether it was made from the specs as they are. An older claim says nothing of them."""
        same = member.revision in (self.revision, self.old_style_revision)
        return same and not member.has_old_user_data

    def is_superseded(self, member: Member) -> bool:
        """Whether the specs have changed since. Invalid or unvalidated ones supersede nothing."""
        return not (self.unready or self.is_current(member))

    def is_under_way(self, old: Member) -> bool:
        """Whether a replacement of it is under way, or has left something behind."""
        begun = old.claim.uid in self.surges or old.claim.has(DISRUPTION)
        return begun or (old.tainted and not old.asked)

    def may_lose(self, member: Member) -> bool:
        return orders.may_lose(member.claim, member.node, self.pool)

    def due(self, member: Member) -> Drift | None:
        """Why it is to be replaced."""
        return self._due[member.claim.uid]

    @cached_property
    def _due(self) -> dict[str, Drift | None]:
        return {member.claim.uid: self._why_due(member) for member in self.members}

    def _why_due(self, member: Member) -> Drift | None:
        claim, cutoff = member.claim, self.policy.replace_older_than
        if self.is_repair(member):
            return _REQUESTED if member.requested else _UNHEALTHY
        if member.drift and member.drift.confirmed:
            return member.drift
        if member.gate and member.gate.phase == "Failed" and self.is_superseded(member):
            return Drift("FailedRevision", "it failed its health gate, and the specs have changed")
        if member.requested:
            return _REQUESTED
        # Before that time has come, every replacement would be too old as well.
        if cutoff and (claim.metadata.creation_timestamp or self.now) < cutoff <= self.now:
            return Drift("Requested", f"it was made before {timestamp(cutoff)}")
        if (expiry := claim.expiry) and self.now >= expiry:
            return Drift("Expired", f"it is older than expireAfter, {claim.spec.expire_after}")
        return _UNHEALTHY if self._needs_repair(member) else member.drift

    def is_repair(self, member: Member) -> bool:
        """Whether it is down and gets repair's own turn, whatever else it may be due for."""
        if not self.repairs or member.unready_since is None:
            return False
        return member.requested or (self._needs_repair(member) and self.down <= self.most_down)

    def _needs_repair(self, member: Member) -> bool:
        return (moment := self.repair_at(member)) is not None and self.now >= moment

    @cached_property
    def down(self) -> int:
        """How many nodes are not Ready, but for those that are still starting up."""
        unready = (member for member in self.regular if member.unready_since)
        return sum(member.has_worked or self._needs_repair(member) for member in unready)

    @property
    def most_down(self) -> int:
        return math.ceil(len(self.regular) * _MOST_DOWN_PERCENT / 100)

    def repair_at(self, member: Member) -> datetime | None:
        since, after = member.unready_since, self.policy.repair_after
        if self.repairs and not member.has_worked:  # It has run nothing, so it takes no opt-in.
            after = self.timeout if after is None else min(after, self.timeout)
        return since + after if since and after is not None else None
