"""Tells a wait that goes on from one that has come to stand still.

The pool stores a digest of how far it has come, and since when that has been so. Retries, such as
one more launch that fails, change nothing in it.
"""

import hashlib
from datetime import datetime, timedelta
from typing import NamedTuple

import msgspec

from reconciler.features.hetzner.kinds import keys
from reconciler.features.hetzner.kinds.views import INITIALIZED, TERMINATING, Time
from reconciler.features.hetzner.removal.outcomes import Blocker
from reconciler.features.hetzner.standalone.nodepool.snapshot import Snapshot
from reconciler.kube.objects import View
from reconciler.loop.findings import State

# These end with a window, which may be monthly, or with another pool's roll, which has a deadline.
_BY_THE_CALENDAR = ("BudgetWindow", "RollAfter", "Canary")
_A_MONTH = timedelta(days=32)


class _Stored(View, frozen=True):
    digest: str
    since: Time


class Deadline(NamedTuple):
    annotation: str | None = None
    passed: bool = False
    since: datetime | None = None
    recheck: datetime | None = None


def of(snapshot: Snapshot, leading: Blocker | None) -> Deadline:
    if leading is None or leading.state not in (State.WAITING, State.UNKNOWN):
        return Deadline()
    text, patient = snapshot.pool.annotations.get(keys.PROGRESS), leading.reason in _BY_THE_CALENDAR
    digest, now = _digest(snapshot, patient), snapshot.now
    try:
        stored = msgspec.json.decode(text or "", type=_Stored)
    except msgspec.DecodeError:
        stored = None
    if stored and stored.digest == digest:
        end = stored.since + (_A_MONTH if patient else _length(snapshot))
        return Deadline(text, now >= end, stored.since, end)
    # Progress is stored only now and then, since each evicted pod is some.
    pause = snapshot.timeout / 4
    if stored and now < stored.since + pause:
        return Deadline(text, recheck=stored.since + pause)
    return Deadline(msgspec.json.encode(_Stored(digest, now)).decode())


def _length(snapshot: Snapshot) -> timedelta:
    """Longer than any one step may take, so that a step's own timeout comes first."""
    has_jobs = any(pod.of_job for member in snapshot.draining for pod in member.pods)
    soak = snapshot.policy.soak or timedelta()
    return 2 * snapshot.timeout + soak + snapshot.job_wait * has_jobs


def _digest(snapshot: Snapshot, patient: bool) -> str:
    nodes = sorted(
        (m.claim.uid, m.claim.deleting, m.claim.has(TERMINATING), bool(m.gate and m.gate.open))
        for m in snapshot.members
        if m.claim.has(INITIALIZED)
    )
    pods = sum(len(member.pods) for member in snapshot.draining)
    state = snapshot.revision, snapshot.size, patient, nodes, pods
    return hashlib.sha256(msgspec.json.encode(state)).hexdigest()[:12]
