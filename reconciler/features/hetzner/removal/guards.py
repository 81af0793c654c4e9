"""What keeps a pod from being evicted: an annotation, or its PodDisruptionBudget."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from reconciler.features.hetzner.kinds import keys
from reconciler.features.hetzner.kinds.views import period
from reconciler.features.hetzner.scheduling.eviction import DisruptionBudgets
from reconciler.features.hetzner.scheduling.views import Pdb, Pod
from reconciler.kube.objects import PAUSED


def protection_ends(pod: Pod) -> datetime | None:
    """When a do-not-disrupt that was given as a duration runs out."""
    length = period(pod.annotations.get(keys.DO_NOT_DISRUPT, ""))
    return pod.status.start_time + length if length and pod.status.start_time else None


def is_protected(pod: Pod, now: datetime) -> bool:
    unsafe = pod.paused or pod.annotations.get(keys.SAFE_TO_EVICT) == "false"
    value = "true" if unsafe else pod.annotations.get(keys.DO_NOT_DISRUPT)
    if value is None or pod.deleting:
        return False
    ends = protection_ends(pod)
    return value == "true" or (bool(period(value)) and (ends is None or now < ends))


class Obstacle(NamedTuple):
    reason: str
    message: str
    advice: str
    budget: Pdb | None = None
    """The PodDisruptionBudget, if the obstacle is that it is used up."""
    may_yield: bool = False
    """Whether an operator may lift it once the pod's node is cordoned."""


_ADVICE = {
    "Overlap": "let only one PodDisruptionBudget select the pod",
    "StaleStatus": "if this lasts, look at kube-controller-manager",
    "UsedUp": "give the workload a spare replica, or loosen the PodDisruptionBudget",
}


class Guards:
    def __init__(self, pdbs: Iterable[Pdb]) -> None:
        self.budgets = DisruptionBudgets(pdbs)

    def obstacle(self, pods: Iterable[Pod], now: datetime) -> Obstacle | None:
        return next(self.obstacles(pods, now), None)

    def obstacles(self, pods: Iterable[Pod], now: datetime) -> Iterator[Obstacle]:
        """What would keep each of these pods from being evicted."""
        for pod in sorted(pods, key=lambda each: each.key):
            if is_protected(pod, now):
                message = f"pod {pod.key} has {_protection(pod)}"
                yield Obstacle("DoNotDisrupt", message, "wait for it, or remove the annotation")
            elif not pod.stays and (refusal := self.budgets.refusal(pod)):
                used_up = refusal.budgets[0] if refusal.cause == "UsedUp" else None
                advice = _ADVICE[refusal.cause]
                if used_up and not _is_whole(used_up):
                    advice = "get its other pods ready, or loosen the PodDisruptionBudget"
                may_yield = used_up is not None and _is_deliberate(used_up, pod)
                yield Obstacle("PodDisruptionBudget", refusal.message, advice, used_up, may_yield)

    def against_losing(self, pods: Sequence[Pod], now: datetime) -> str | None:
        """Why these pods, which have come back to a drained node, may not end all at once."""
        if obstacle := self.obstacle(pods, now):
            return obstacle.message
        covering = [pdb for pod in pods if pod.ready for pdb in self.budgets.of(pod)]
        for pdb in covering:
            if (count := covering.count(pdb)) > pdb.status.disruptions_allowed:
                return f"{count} pods have come back to it, more than {pdb.ref} lets go at once"
        return None


def _is_whole(pdb: Pdb) -> bool:
    return pdb.status.current_healthy >= pdb.status.expected_pods


def _is_deliberate(pdb: Pdb, pod: Pod) -> bool:
    """Whether it allows nothing with all its pods up, for a pod that an operator may look after."""
    return _is_whole(pdb) and pod.controller is not None and not pod.owned_by("ReplicaSet")


def _protection(pod: Pod) -> str:
    if pod.annotations.get(keys.SAFE_TO_EVICT) == "false":
        return f"{keys.SAFE_TO_EVICT}=false"
    return PAUSED if pod.paused else keys.DO_NOT_DISRUPT
