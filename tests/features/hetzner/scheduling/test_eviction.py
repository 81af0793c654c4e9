import pytest

from reconciler.features.hetzner.scheduling.eviction import DisruptionBudgets
from tests.features.hetzner.scheduling.builders import pod, stored


def pdb(name, observed=2, allowed=0):
    return {
        "kind": "PodDisruptionBudget",
        "metadata": {"name": name, "namespace": "app", "generation": 2},
        "spec": {"selector": {}},
        "status": {"observedGeneration": observed, "disruptionsAllowed": allowed},
    }


@pytest.mark.parametrize(
    ("pdbs", "cause", "words"),
    [
        ([pdb("a")], "UsedUp", "PodDisruptionBudget app/a allows no disruption"),
        ([pdb("a", 1, 1)], "StaleStatus", "PodDisruptionBudget app/a has an outdated status"),
        ([pdb("b", 2, 1), pdb("a", 2, 1)], "Overlap", "PodDisruptionBudget: a and b"),
    ],
)
def test_a_refusal_names_the_budget_and_the_pod(pdbs, cause, words):
    refusal = DisruptionBudgets(map(stored, pdbs)).refusal(stored(pod("web")))
    assert refusal.cause == cause
    assert words in refusal.message
    assert "pod app/web" in refusal.message
