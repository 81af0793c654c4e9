"""Whether the API server would refuse to evict a pod, for the sake of a PodDisruptionBudget."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from reconciler.features.hetzner.scheduling.views import Pdb, Pod
from reconciler.kube.selectors import Selector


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

    def refusal(self, pod: Pod) -> Refusal | None:
        """The answer to evicting this pod now, before any other."""
        if pod.finished or pod.deleting or pod.status.phase == "Pending":
            return None
        near = self._by_namespace.get(pod.namespace, ())
        budgets = tuple(pdb for selector, pdb in near if selector.matches(pod.labels))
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
