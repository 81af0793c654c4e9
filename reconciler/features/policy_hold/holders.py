"""Which pods hold a deleted policy.

Every deadline comes from an object's timestamp, so a restart changes none.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from reconciler.features.policy_hold.settings import HoldSettings
from reconciler.features.policy_hold.views import Pod, Policy
from reconciler.kube.kinds import FINISHED_PHASES
from reconciler.kube.objects import JSON, Key
from reconciler.kube.selectors import EVERYTHING, Selector

# Each peer is matched against each pod. Beyond this many, every pod counts.
_MOST_PEERS = 32


class Holder(NamedTuple):
    pod: Key
    why: str
    until: datetime | None
    """None if only the cap limits it."""

    def __str__(self) -> str:
        return f"{self.pod.name} ({self.why})"


def selectors(policy: Policy, namespace_labels: Mapping[str, str]) -> list[Selector]:
    """For the pods of its namespace that need it: those that it selects, and its rules' peers."""
    ingress, egress = (policy.spec.get(way) or () for way in ("ingress", "egress"))
    peers = [
        # An ingress rule that names nobody admits everybody.
        *(peer for rule in ingress for peer in rule.get("from") or [{}]),
        *(peer for rule in egress for peer in rule.get("to") or ()),
    ]
    peers = [peer for peer in peers if "ipBlock" not in peer]
    if len(peers) > _MOST_PEERS:
        return [EVERYTHING]
    nearby = (p for p in peers if _selector(p, "namespaceSelector").matches(namespace_labels))
    return list(dict.fromkeys(_selector(each, "podSelector") for each in (policy.spec, *nearby)))


def _selector(parent: JSON, field: str) -> Selector:
    try:
        return Selector.from_spec(parent.get(field) or {})
    except ValueError:
        # It is too large, or an older server let in an invalid value. Anything may be meant.
        return EVERYTHING


def candidates(needing: Sequence[Selector], pods: Iterable[Pod]) -> list[Pod]:
    """Those of a namespace's pods that match one of the `selectors`, and that policies apply to."""
    return [
        pod
        for pod in pods
        if pod.spec.node_name
        and not pod.spec.host_network
        and pod.status.phase not in FINISHED_PHASES
        and any(selector.matches(pod.labels) for selector in needing)
    ]


def holders(
    pods: Iterable[Pod],
    deleted_at: datetime,
    now: datetime,
    settings: HoldSettings,
    *,
    namespace_terminating: bool = False,
    abandoned: Collection[Key] = (),
) -> Iterator[Holder]:
    """Those of the candidates that hold. `abandoned` pods have a controller that is going."""
    settled_at = deleted_at + timedelta(seconds=settings.settle)
    for pod in sorted(pods, key=lambda pod: pod.key):
        # A pod's deletionTimestamp is already the end of its grace period.
        if grace_ends := pod.metadata.deletion_timestamp:
            if now < (overdue_at := grace_ends + timedelta(seconds=settings.overdue)):
                yield Holder(pod.key, "terminating", overdue_at)
        elif namespace_terminating:
            yield Holder(pod.key, "its namespace is terminating", None)
        elif pod.key in abandoned:
            yield Holder(pod.key, "its controller is being deleted", None)
        elif now < settled_at:
            yield Holder(pod.key, "it may be about to stop", settled_at)


def seconds_to_cap(deleted_at: datetime, now: datetime, settings: HoldSettings) -> float:
    return settings.cap - (now - deleted_at).total_seconds()
