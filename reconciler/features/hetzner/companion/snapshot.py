"""One pool at one moment, with Karpenter's replacements in the terms of `removal`."""

import math
from collections.abc import Mapping, Sequence
from datetime import timedelta
from functools import cached_property

import attrs
import msgspec

from reconciler.features.hetzner.companion.record import Record
from reconciler.features.hetzner.drift import digests
from reconciler.features.hetzner.drift.checks import Drift
from reconciler.features.hetzner.drift.karpenter import Provider
from reconciler.features.hetzner.kinds import keys, marks, revisions
from reconciler.features.hetzner.kinds.views import DISRUPTION, INITIALIZED, Claim, NodeClass, Pool
from reconciler.features.hetzner.removal import snapshot as removal
from reconciler.features.hetzner.removal.gates import Gate
from reconciler.features.hetzner.removal.snapshot import Member
from reconciler.kube.objects import Meta, Ref, with_metadata
from reconciler.kube.views import ConfigMap
from reconciler.loop.findings import Finding


def revision_of(pool: Pool, node_class: NodeClass | None) -> str:
    """It includes user data in a Secret, since a failed gate outlives the claim that had it."""
    revision = revisions.of(pool, node_class)
    if node_class and node_class.spec.user_data_secret_ref and digests.is_opted_in(node_class):
        return f"{revision}-{(digests.of_class(node_class) or '')[-8:]}"
    return revision


def noted(member: Member, annotations: Mapping[str, str]) -> Member:
    """As if its claim had these annotations too."""
    claim = with_metadata(member.claim, annotations={**member.claim.annotations, **annotations})
    return attrs.evolve(member, claim=claim)


def gate_note(gate: Gate) -> dict[str, str]:
    return {keys.GATE: msgspec.json.encode(gate).decode()}


def is_taken(member: Member) -> bool:
    """Whether Karpenter has begun to replace it, which no change of a mark calls off."""
    return member.claim.has(DISRUPTION) or member.tainted


@attrs.frozen(kw_only=True)
class Snapshot(removal.Snapshot):
    """A member's `drift` is only that which Karpenter would not find by itself."""

    record: Record
    """With the user data and the version rule as they are now."""
    damaged: bool = False
    """Whether the stored record is unreadable."""
    pool_hash: tuple[str, str] | None = None
    provider: Provider = Provider.UNKNOWN
    theirs: Mapping[str, Drift] = attrs.field(factory=dict)
    """By claim, why Karpenter replaces it with no mark."""
    stamps: Mapping[str, Mapping[str, str]] = attrs.field(factory=dict)
    """By claim, the annotations that its member has and that are yet to be written."""
    config_map: ConfigMap | Ref
    """It holds the baselines. A `Ref` until the first is recorded."""
    job_wait: timedelta = timedelta(hours=1)
    doubts: Sequence[Finding] = ()
    recheck: float = math.inf
    """Seconds until Hetzner is due to be asked again."""

    @property
    def baselines(self) -> Mapping[str, str]:
        return self.config_map.data if isinstance(self.config_map, ConfigMap) else {}

    @cached_property
    def by_name(self) -> dict[str, Member]:
        return {member.claim.name: member for member in self.members}

    @cached_property
    def stand_ins(self) -> list[Member]:
        """For each removal, a successor with no Node. It stands for wherever the pods go."""
        found = []
        for each in self.record.removals:
            old = self.by_name.get(each.claim)
            notes = {keys.REPLACES: old.claim.uid if old else each.claim, **gate_note(each.gate)}
            notes[keys.REVISION] = each.revision
            meta = Meta(each.claim, uid=f"after {each.claim}", annotations=notes)
            found.append(Member(Claim(meta)))
        return found

    @cached_property
    def surges(self) -> dict[str, Member]:
        return {m.replaces: m for m in self.stand_ins if m.gate and m.gate.phase == "Waiting"}

    @cached_property
    def gated(self) -> list[tuple[Member, Gate]]:
        return [(m, m.gate) for m in self.stand_ins if m.gate and m.gate.open]

    @cached_property
    def awaiting(self) -> list[Member]:
        return []  # Karpenter drains a deleted claim at once.

    @cached_property
    def revision(self) -> str:
        return revision_of(self.pool, self.node_class)

    @property
    def size(self) -> int:
        replicas = self.pool.spec.replicas
        return sum(m.claim.has(INITIALIZED) for m in self.alive) if replicas is None else replicas

    def is_under_way(self, old: Member) -> bool:
        marked = marks.marked_reason(old.claim) is not None
        return marked or old.claim.uid in self.surges or is_taken(old)

    def due(self, member: Member) -> Drift | None:
        """Why it is to be marked. Expiry and repair are Karpenter's."""
        found = super().due(member)
        if member.claim.name in self.theirs:
            return None
        return member.drift if found and found.reason in ("Expired", "Unhealthy") else found

    @property
    def rolled_out(self) -> bool:
        gates = self.surges or self.gated
        left = self.theirs or any(self.due(m) or not m.verified for m in self.alive)
        return not (self.unready or gates or left or self.draining)
