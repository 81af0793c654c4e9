"""Which pods hold a deleted policy.

Every deadline comes from an object's timestamp, so a restart changes none.
"""

from collections.abc import Collection, Iterable, Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from reconciler.features.policy_hold.settings import HoldSettings
from reconciler.features.policy_hold.views import Pod, Policy
from reconciler.kube.kinds import FINISHED_PHASES
from reconciler.kube.objects import Key


class Holder(NamedTuple):
    pod: Key
    why: str
    until: datetime | None
    """None if only the cap limits it."""

    def __str__(self) -> str:
        return f"{self.pod.name} ({self.why})"


def candidates(policy: Policy, pods: Iterable[Pod]) -> list[Pod]:
    selector = policy.selector
    return [
        pod
        for pod in pods
        if pod.namespace == policy.namespace
        and pod.spec.node_name
        and not pod.spec.host_network
        and pod.status.phase not in FINISHED_PHASES
        and selector.matches(pod.labels)
    ]


def holders(
    pods: Iterable[Pod],
    deleted_at: datetime,
    now: datetime,
    limits: HoldSettings,
    *,
    namespace_terminating: bool = False,
    abandoned: Collection[Key] = (),
) -> Iterator[Holder]:
    """Those of the candidates that hold. `abandoned` pods have a controller that is going."""
    settled_at = deleted_at + timedelta(seconds=limits.settle)
    for pod in sorted(pods, key=lambda pod: pod.key):
        # A pod's deletionTimestamp is already the end of its grace period.
        if grace_ends := pod.metadata.deletion_timestamp:
            if now < (overdue_at := grace_ends + timedelta(seconds=limits.overdue)):
                yield Holder(pod.key, "terminating", overdue_at)
        elif namespace_terminating:
            yield Holder(pod.key, "its namespace is terminating", None)
        elif pod.key in abandoned:
            yield Holder(pod.key, "its controller is being deleted", None)
        elif now < settled_at:
            yield Holder(pod.key, "it may be about to stop", settled_at)


def seconds_to_cap(deleted_at: datetime, now: datetime, limits: HoldSettings) -> float:
    return limits.cap - (now - deleted_at).total_seconds()
