"""In which order a node is emptied, and which pods its deadline overrules."""

import math
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

import attrs

from reconciler.features.hetzner.scheduling.views import Pod
from reconciler.features.hetzner.standalone.workloads import is_protected, protection_ends

_CRITICAL = ("system-cluster-critical", "system-node-critical")
_SECOND = timedelta(seconds=1)


@attrs.frozen
class Drain:
    remaining: Sequence[Pod]
    """The tier that is being emptied; none once the node is drained."""
    evict: Sequence[Pod]
    delete: Sequence[tuple[Pod, int]]
    """With the seconds of grace that the deadline leaves."""
    recheck: datetime | None


def drain(pods: Iterable[Pod], deadline: datetime | None, stuck: timedelta, now: datetime) -> Drain:
    def tier(pod: Pod) -> tuple[bool, bool]:
        return pod.spec.priority_class_name in _CRITICAL, pod.owned_by("DaemonSet")

    leaving = [pod for pod in pods if not is_left_in_place(pod, stuck, now)]
    moments = [protection_ends(pod) for pod in leaving]
    moments += [at + stuck for pod in leaving if (at := pod.metadata.deletion_timestamp)]
    overdue: dict[str, tuple[Pod, int]] = {}
    for pod in leaving if deadline else ():
        assert deadline
        grace = max(1, math.floor((deadline - now).total_seconds()))
        moments.append(due := deadline - pod.spec.termination_grace_period_seconds * _SECOND)
        ends = pod.metadata.deletion_timestamp
        if now >= due and not pod.paused and (ends is None or ends > now + (grace + 1) * _SECOND):
            overdue[pod.uid] = pod, grace
    first = min(map(tier, leaving), default=None)
    remaining = [pod for pod in leaving if tier(pod) == first]
    evict = [p for p in remaining if not (p.deleting or p.uid in overdue or is_protected(p, now))]
    recheck = min((moment for moment in moments if moment and moment > now), default=None)
    return Drain(remaining, evict, list(overdue.values()), recheck)


def is_left_in_place(pod: Pod, stuck: timedelta, now: datetime) -> bool:
    ended = pod.metadata.deletion_timestamp
    return pod.stays or (ended is not None and now >= ended + stuck)
