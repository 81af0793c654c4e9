"""Picks up the replacements that Karpenter had begun, and drops companion mode's record.

Karpenter pairs an old claim with its successor only in memory. It sets the old one's
`DisruptionReason` and then creates the new one, so the times tell the pair.
"""

from collections.abc import Iterator
from datetime import timedelta

import attrs

from reconciler.features.hetzner.kinds import keys, marks
from reconciler.features.hetzner.kinds.views import DISRUPTION
from reconciler.features.hetzner.removal.snapshot import Member
from reconciler.features.hetzner.standalone.nodepool.snapshot import Snapshot
from reconciler.kube.objects import JSON, Object, with_metadata
from reconciler.loop.steps import Step, Update

# The two times are by different clocks, and in whole seconds.
_EARLIEST, _LATEST = timedelta(seconds=-2), timedelta(minutes=1)


def adopt(snapshot: Snapshot) -> tuple[Snapshot, list[Step]]:
    """The steps that record the pairs, and the snapshot as it is after them."""
    steps, adopted = [], {}
    for old, new in _pairs(snapshot):
        notes = {keys.REPLACES: old.claim.uid, keys.REVISION: new.revision or snapshot.revision}
        steps.append(_note(new.claim, notes, f"Karpenter made it to replace {old.claim.name}"))
        claim = with_metadata(new.claim, annotations=new.claim.annotations | notes)
        # Its server was not looked at as a successor's is, so the drain waits for the next pass.
        adopted[claim.uid] = attrs.evolve(new, claim=claim, seen_running=False)
    if keys.MARKS in snapshot.pool.annotations:
        steps.append(_note(snapshot.pool, {keys.MARKS: None}, "companion mode's record is removed"))
    members = [adopted.get(member.claim.uid, member) for member in snapshot.members]
    return attrs.evolve(snapshot, members=members) if adopted else snapshot, steps


def _pairs(snapshot: Snapshot) -> Iterator[tuple[Member, Member]]:
    begun = [
        (since, member)
        for member in snapshot.alive
        if member.claim.has(DISRUPTION) and (since := member.claim.since(DISRUPTION))
        if not (marks.successor(member.claim) or member.claim.uid in snapshot.surges)
    ]
    free = {
        member.claim.uid: (born, member)
        for member in (snapshot.alive if begun else ())
        if not (member.replaces or member.drift or member.paused or member.claim.has(DISRUPTION))
        if (born := member.claim.metadata.creation_timestamp)
    }
    for since, old in sorted(begun, key=lambda each: (each[0], each[1].claim.name)):
        near = [
            (abs(b - since), uid)
            for uid, (b, _) in free.items()
            if _EARLIEST <= b - since <= _LATEST
        ]
        if near:
            yield old, free.pop(min(near)[1])[1]


def _note(target: Object, annotations: JSON, message: str) -> Step:
    changes = {"metadata": {"annotations": annotations}}
    return Update(target=target, changes=changes, reason="TakeOver", message=message, minor=True)
