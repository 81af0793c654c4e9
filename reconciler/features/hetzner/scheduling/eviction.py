"""Whether the API server would refuse to evict a pod, for the sake of a PodDisruptionBudget."""

import re
from collections.abc import Iterable
from typing import Literal, NamedTuple

from msgspec.structs import replace

from reconciler.features.hetzner.scheduling.views import Pdb, PdbStatus, Pod
from reconciler.kube import errors
from reconciler.kube.selectors import Selector
from reconciler.words import quoted


class Refusal(NamedTuple):
    pod: Pod
    budgets: tuple[Pdb, ...]
    """One, unless the cause is `Overlap`."""
    cause: Literal["Overlap", "StaleStatus", "UsedUp"]

    @property
    def message(self) -> str:
        if self.cause == "Overlap":
            names = " and ".join(pdb.name for pdb in self.budgets)
            return f"pod {self.pod.key} is under more than one PodDisruptionBudget: {names}"
        state = "allows no disruption" if self.cause == "UsedUp" else "has an outdated status"
        return f"{self.budgets[0].ref} {state}, so pod {self.pod.key} cannot be evicted"


class DisruptionBudgets:
    """The PodDisruptionBudgets, with their selectors built once.

    An empty selector covers its whole namespace, although a 1.22 server would let those pods go.
    """

    def __init__(self, pdbs: Iterable[Pdb]) -> None:
        self._by_namespace: dict[str, list[tuple[Selector, Pdb]]] = {}
        for pdb in sorted(pdbs, key=lambda each: each.key):
            if pdb.spec.selector is None:
                continue
            try:
                selector = Selector.from_spec(pdb.spec.selector)
            except ValueError:
                continue  # Older servers admit it, and it matches nothing in an eviction either.
            self._by_namespace.setdefault(pdb.namespace, []).append((selector, pdb))

    def of(self, pod: Pod) -> tuple[Pdb, ...]:
        near = self._by_namespace.get(pod.namespace, ())
        return tuple(pdb for selector, pdb in near if selector.matches(pod.labels))

    def refusal(self, pod: Pod) -> Refusal | None:
        """The answer to evicting this pod now, before any other."""
        if pod.finished or pod.deleting or pod.status.phase == "Pending":
            return None
        budgets = self.of(pod)
        if len(budgets) != 1:
            return Refusal(pod, budgets, "Overlap") if budgets else None
        (pdb,) = budgets
        if not pod.ready and _lets_unready_pods_go(pdb):
            return None
        if pdb.status.observed_generation < pdb.metadata.generation:
            return Refusal(pod, budgets, "StaleStatus")
        return Refusal(pod, budgets, "UsedUp") if pdb.status.disruptions_allowed <= 0 else None


def _lets_unready_pods_go(pdb: Pdb) -> bool:
    healthy = pdb.status.current_healthy >= pdb.status.desired_healthy > 0
    return healthy or pdb.spec.unhealthy_pod_eviction_policy == "AlwaysAllow"


def recounted(pdb: Pdb, pods: Iterable[Pod], *, same_pods: bool) -> Pdb:
    """With the status that the disruption controller would give its spec.

    That controller asks each pod's owner for its scale. We count the pods that have a node, and
    with `same_pods` the last status tells of those that have none.
    """
    spec, covered = pdb.spec, DisruptionBudgets([pdb])
    selected = [pod for pod in pods if covered.of(pod) and not pod.deleting]
    by_scale = not isinstance(spec.min_available, int)
    expected = sum(bool(pod.controller) or not by_scale for pod in selected)
    if same_pods:
        expected += max(0, pdb.status.expected_pods - len(selected))
    if spec.max_unavailable is not None:
        desired = max(0, expected - _scaled(spec.max_unavailable, expected))
    elif spec.min_available is not None:
        desired = _scaled(spec.min_available, expected)
    else:
        expected = desired = 0
    healthy = sum(pod.ready for pod in selected)
    status = PdbStatus(
        disruptions_allowed=max(0, healthy - desired) if expected else 0,
        current_healthy=healthy,
        desired_healthy=desired,
        expected_pods=expected,
        observed_generation=pdb.metadata.generation,
    )
    return replace(pdb, status=status)


def _scaled(amount: int | str, total: int) -> int:
    if isinstance(amount, int):
        return amount
    if not re.fullmatch("[0-9]{1,3}%", amount):
        raise errors.Failure(
            f"a PodDisruptionBudget has {quoted(amount)} for a count or a percentage"
        )
    return -(-total * int(amount[:-1]) // 100)
