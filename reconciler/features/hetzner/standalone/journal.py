"""A pool's latest removals: which node went, why, for which other, and how long each step took."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

import msgspec
from msgspec.structs import replace

from reconciler.features.hetzner.kinds import keys, readiness
from reconciler.features.hetzner.kinds.views import (
    DISRUPTION,
    DRIFTED,
    INITIALIZED,
    TERMINATING,
    Time,
)
from reconciler.features.hetzner.removal import orders
from reconciler.features.hetzner.removal.snapshot import Member, Snapshot
from reconciler.kube.objects import Object, View

_KEPT = 20
# All annotations of an object together may take 256 KiB.
_MOST_OPEN = 300


class Removal(View, frozen=True, omit_defaults=True):
    uid: str
    """Of the claim."""
    node: str
    reason: str
    began: Time
    """When the drain did."""
    successor: str = ""
    launch_seconds: int = 0
    drained: Time | None = None
    ended: Time | None = None
    failed: bool = False
    """Whether its health gate did."""

    @property
    def seconds(self) -> dict[str, int]:
        """How long each step took, of a removal that has ended."""
        assert self.drained
        assert self.ended
        return ({"launch": self.launch_seconds} if self.successor else {}) | {
            "drain": _seconds(self.began, self.drained),
            "recovery": _seconds(self.drained, self.ended),
        }

    def __str__(self) -> str:
        fate = f"replaced by {self.successor}" if self.successor else "removed"
        steps = ", ".join(f"{step} {seconds}s" for step, seconds in self.seconds.items())
        failed = "; its workloads did not recover" if self.failed else ""
        return f"{self.node} was {fate} ({self.reason}): {steps}{failed}"


def _seconds(start: datetime, end: datetime) -> int:
    return max(0, round((end - start).total_seconds()))


def read(pool: Object) -> list[Removal]:
    try:
        return msgspec.json.decode(pool.annotations.get(keys.REMOVALS, "[]"), type=list[Removal])
    except msgspec.DecodeError:
        return []  # Nothing rests on it.


def ended(removals: Sequence[Removal], since: Sequence[Removal] = ()) -> list[Removal]:
    """Those that have ended, but had not in `since`."""
    known = {each.uid for each in since if each.ended}
    return [each for each in removals if each.drained and each.ended and each.uid not in known]


def annotation(removals: Sequence[Removal]) -> str | None:
    kept = [*ended(removals)[-_KEPT:], *[each for each in removals if not each.ended][:_MOST_OPEN]]
    return msgspec.json.encode(kept).decode() if kept else None


def updated(snapshot: Snapshot, deleting: Mapping[str, str]) -> list[Removal]:
    """`deleting` has the reason for each claim that this pass deletes, by its uid."""
    members = {member.claim.uid: member for member in snapshot.members}
    going = {*deleting, *(member.claim.uid for member in snapshot.draining)}
    stored = {each.uid: each for each in read(snapshot.pool)}
    # A removal is recorded before the deletion, which may then have failed.
    kept = [r for uid, r in stored.items() if r.ended or uid in going or uid not in members]
    new = (members[uid] for uid in sorted(going - stored.keys()))
    return [
        *(_advanced(each, members.get(each.uid), snapshot) for each in kept),
        *(each for member in new for each in _begun(member, snapshot, deleting)),
    ]


def _begun(old: Member, snapshot: Snapshot, deleting: Mapping[str, str]) -> Iterator[Removal]:
    claim = old.claim
    if not claim.status.node_name or claim.has(TERMINATING):
        return
    reason = deleting.get(claim.uid) or ("ScaleDown" if old.removal else "Deleted")
    if orders.is_left_behind(claim, snapshot.pool):
        reason = "PoolDeleted"
    began = (old.removal and old.removal.began) or claim.metadata.deletion_timestamp or snapshot.now
    removal = Removal(claim.uid, claim.status.node_name, reason, began)
    if new := snapshot.successors.get(claim.uid):
        reason = readiness.read(claim.status.conditions, DISRUPTION).reason
        born = new.claim.metadata.creation_timestamp or began
        removal = replace(
            removal,
            reason=(claim.drift_reason or reason) if reason == DRIFTED else reason,
            successor=new.claim.status.node_name or new.claim.name,
            launch_seconds=_seconds(born, new.claim.since(INITIALIZED) or began),
        )
    yield removal


def _advanced(removal: Removal, old: Member | None, snapshot: Snapshot) -> Removal:
    if removal.ended or (old and not old.claim.has(TERMINATING)):
        return removal
    new = snapshot.successors.get(removal.uid)
    gate = (new and new.gate) or (old and old.removal) or None
    return replace(
        removal,
        drained=removal.drained or snapshot.now,
        ended=None if gate and gate.open else snapshot.now,
        failed=bool(gate and gate.phase == "Failed"),
    )
