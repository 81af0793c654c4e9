"""In which order a node is emptied, and which pods its deadline overrules."""

import math
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

import attrs

from reconciler.features.hetzner.removal import verdicts
from reconciler.features.hetzner.removal.guards import Guards, is_protected, protection_ends
from reconciler.features.hetzner.removal.verdicts import Verdict
from reconciler.features.hetzner.scheduling.views import Pod
from reconciler.words import some

_CRITICAL = ("system-cluster-critical", "system-node-critical")
_SECOND = timedelta(seconds=1)


@attrs.frozen(kw_only=True)
class Terms:
    """Of one drain. Its times are by the API server's clock."""

    began: datetime
    stuck: timedelta
    """How long past its grace period a pod is waited for."""
    deadline: datetime | None = None
    jobs_until: datetime | None = None
    keeps_losses: bool = False
    """Whether a pod that would be lost, or would leave data behind, holds it."""


@attrs.frozen
class Drain:
    remaining: Sequence[Pod]
    """The tier that is being emptied; none once the node is drained."""
    evict: Sequence[Pod]
    delete: Sequence[tuple[Pod, int]]
    """With the seconds of grace that the deadline leaves."""
    recheck: datetime | None
    waits_for: str | None = None
    """Why one of `remaining` is not evicted, where no annotation of its own says so."""


def drain(pods: Iterable[Pod], terms: Terms, guards: Guards, now: datetime) -> Drain:
    def tier(pod: Pod) -> tuple[bool, bool]:
        return pod.spec.priority_class_name in _CRITICAL, pod.owned_by("DaemonSet")

    deadline, pods = terms.deadline, [pod for pod in pods if not _is_left(pod, terms.stuck, now)]
    kept = {pod.uid for pod in pods if terms.keeps_losses and verdicts.is_kept(pod)}
    # To evict these again would bring more, so they end with the server if their budget allows.
    returned = {pod.uid: pod for pod in pods if _has_returned(pod, terms) and pod.uid not in kept}
    over = deadline is not None and now >= deadline
    refusal = None if over else guards.against_losing(list(returned.values()), now)
    leaving = [pod for pod in pods if refusal or pod.uid not in returned]
    moments = [deadline, terms.jobs_until, *map(protection_ends, leaving)]
    moments += [ends + terms.stuck for pod in leaving if (ends := pod.metadata.deletion_timestamp)]
    overdue: dict[str, tuple[Pod, int]] = {}
    for pod in leaving if deadline else ():
        assert deadline
        grace = max(1, math.floor((deadline - now).total_seconds()))
        moments.append(due := deadline - pod.spec.termination_grace_period_seconds * _SECOND)
        ends, spared = (
            pod.metadata.deletion_timestamp,
            pod.paused or pod.uid in kept or pod.uid in returned,
        )
        if now >= due and not spared and (ends is None or ends > now + (grace + 1) * _SECOND):
            overdue[pod.uid] = pod, grace
    first = min(map(tier, leaving), default=None)
    remaining = [pod for pod in leaving if tier(pod) == first]
    waits = terms.jobs_until is not None and now < terms.jobs_until
    jobs = [pod for pod in remaining if waits and verdicts.of(pod) is Verdict.FINISHES]
    passed_over = {*kept, *returned, *overdue, *(pod.uid for pod in jobs)}
    evict = [
        p for p in remaining if not (p.deleting or p.uid in passed_over or is_protected(p, now))
    ]
    recheck = min((moment for moment in moments if moment and moment > now), default=None)
    for_jobs = (
        f"waiting for the pods of Jobs: {some(sorted(str(p.key) for p in jobs))}" if jobs else None
    )
    return Drain(remaining, evict, list(overdue.values()), recheck, refusal or for_jobs)


def _is_left(pod: Pod, stuck: timedelta, now: datetime) -> bool:
    ended = pod.metadata.deletion_timestamp
    return pod.stays or (ended is not None and now >= ended + stuck)


def _has_returned(pod: Pod, terms: Terms) -> bool:
    born = pod.metadata.creation_timestamp
    new = born is not None and born >= terms.began.replace(microsecond=0)
    return new and pod.comes_back and pod.controller is not None and not pod.deleting
