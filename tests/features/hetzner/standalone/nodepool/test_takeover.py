"""Which new claim is taken for the successor that Karpenter had launched."""

import pytest

from reconciler.features.hetzner.kinds import keys
from tests.features.hetzner.builders import ago, condition, pool
from tests.features.hetzner.rolls import actions, member, old, planned


def taken(name, age):
    return old(name, more=[condition("DisruptionReason", age=age, message="Drifted")])


def born(name, age):
    return member(name, creationTimestamp=ago(age))


@pytest.mark.parametrize(
    ("members", "pairs"),
    [
        ([taken("a", 300), born("x", 299), born("scaled", 280)], {"x": "uid-a"}),
        (
            [taken("a", 300), taken("b", 290), born("y", 290), born("x", 300)],
            {"x": "uid-a", "y": "uid-b"},
        ),
        ([taken("a", 300), born("before", 310), born("later", 100)], {}),
    ],
)
def test_the_claim_that_was_made_right_after_is_the_successor(members, pairs):
    plan = planned(members, pool(budgets=[{"nodes": "100%"}]))
    adoptions = (step for step in plan.steps if step.reason == "TakeOver")
    found = {s.target.name: s.changes["metadata"]["annotations"][keys.REPLACES] for s in adoptions}
    assert found == pairs
    assert (("CallOff", "a") in actions(plan)) == (not pairs)


def test_companion_modes_record_is_dropped():
    plan = planned([member("a")], pool(meta={"annotations": {keys.MARKS: "{}"}}))
    assert plan.steps[0].changes == {"metadata": {"annotations": {keys.MARKS: None}}}
