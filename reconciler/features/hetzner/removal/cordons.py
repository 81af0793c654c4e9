"""Cordons a node for a while, so that an operator moves the pod whose budget holds that node.

CloudNativePG switches its primary over, and Longhorn lets an instance manager go, only once the
node is tainted or cordoned. Nothing is launched meanwhile.
"""

from collections.abc import Iterator
from datetime import datetime, timedelta

import msgspec

from reconciler.features.hetzner.kinds import keys, marks
from reconciler.features.hetzner.kinds.views import Time
from reconciler.features.hetzner.removal.outcomes import Blocker, Outcome
from reconciler.features.hetzner.removal.snapshot import Member, Snapshot
from reconciler.kube.events import Event
from reconciler.kube.objects import JSON, timestamp
from reconciler.kube.taints import with_taint
from reconciler.loop.steps import Step, Update


def _lengths(snapshot: Snapshot) -> tuple[timedelta, timedelta]:
    """Of one try, and from one to the next: by default five minutes and an hour."""
    return snapshot.timeout / 4, snapshot.timeout * 3


def _first_try(member: Member, snapshot: Snapshot) -> datetime:
    text = member.node.annotations.get(keys.ASKED) if member.node else None
    try:
        return min(msgspec.convert(text, Time), snapshot.now)
    except msgspec.ValidationError:
        return snapshot.now


def _into_round(member: Member, snapshot: Snapshot) -> timedelta:
    return (snapshot.now - _first_try(member, snapshot)) % _lengths(snapshot)[1]


def is_time(member: Member, snapshot: Snapshot) -> bool:
    return _into_round(member, snapshot) < _lengths(snapshot)[0]


def ask(member: Member, snapshot: Snapshot, blocker: Blocker) -> Outcome:
    """Use the node's turn for a try. Only the first counts as progress."""
    node, first, steps = member.node, _first_try(member, snapshot), []
    assert node
    if not (member.tainted and node.annotations.get(keys.ASKED) == timestamp(first)):
        changes = marks.cordoned(node)
        changes["metadata"]["annotations"] |= {keys.TAINTED: "true", keys.ASKED: timestamp(first)}
        changes["spec"]["taints"] = with_taint(node.spec.taints, keys.DISRUPTED)
        why = f"it is cordoned, so that an operator may give way: {blocker.message}"
        steps.append(_update(member, changes, "Cordoned", why))
    return Outcome(
        steps=steps,
        blockers={member.claim.name: blocker},
        moving=snapshot.now - first < _lengths(snapshot)[0],
        turns=frozenset([member.claim.uid]),
    )


def end(snapshot: Snapshot, decided: Outcome) -> Outcome:
    """Put the nodes whose try is over back into service, and forget those that are to stay."""
    asked = [m for m in (*snapshot.regular, *snapshot.awaiting) if m.asked and not m.paused]
    idle = [m for m in asked if not (m.claim.uid in decided.turns or snapshot.is_under_way(m))]
    return Outcome(
        steps=[step for member in idle for step in _undo(member, decided)],
        moments=[
            snapshot.now - _into_round(member, snapshot) + length
            for member in asked
            for length in _lengths(snapshot)
        ],
    )


def _undo(member: Member, decided: Outcome) -> Iterator[Step]:
    assert member.node
    changes = marks.untainted(member.node)
    if stays := member.claim.name not in decided.blockers:
        changes["metadata"]["annotations"][keys.ASKED] = None
    if stays or member.tainted or keys.CORDONED in member.node.annotations:
        yield _update(member, changes, "Uncordoned", "it goes back into service")


def _update(member: Member, changes: JSON, reason: str, message: str) -> Step:
    assert member.node
    event = Event(member.claim, reason, message)
    return Update(
        target=member.node, changes=changes, reason=reason, message=message, minor=True, event=event
    )
