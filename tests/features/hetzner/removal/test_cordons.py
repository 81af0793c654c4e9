"""A node whose pod only an operator can release is cordoned for a while, and launches nothing."""

import attrs
import pytest
from msgspec.structs import replace

from reconciler.features.hetzner.kinds import keys
from reconciler.features.hetzner.removal.guards import Guards
from tests.features.hetzner.builders import ago, pdb
from tests.features.hetzner.rolls import actions, begun, member, old, planned, said, web, workers

PRIMARY = web("db", owner="Cluster")
HOLDS = Guards([pdb(namespace="app")])


def asked(age, *, cordoned=True, ours=True, make=old):
    notes = {keys.ASKED: ago(age)} | ({keys.CORDONED: "true"} if cordoned and ours else {})
    made = make("a", PRIMARY, on_node=notes)
    spec = replace(made.node.spec, taints=[keys.DISRUPTED] * cordoned, unschedulable=cordoned)
    return attrs.evolve(made, node=replace(made.node, spec=spec))


def cordons(plan):
    steps = (step for step in plan.steps if step.reason in ("Cordoned", "Uncordoned"))
    return [(step.reason, step.changes["spec"].get("unschedulable", "as it is")) for step in steps]


@pytest.mark.parametrize(
    ("node", "expected", "starts"),
    [
        (old("a", PRIMARY), [("Cordoned", True)], []),
        (asked(299), [], []),
        (asked(300), [("Uncordoned", None)], ["b"]),
        (asked(300, ours=False), [("Uncordoned", "as it is")], ["b"]),
        (asked(3599, cordoned=False), [], ["b"]),
        (asked(3600, cordoned=False), [("Cordoned", True)], []),
        (old("a", web()), [], ["b"]),
    ],
)
def test_it_has_the_turn_for_five_minutes_in_an_hour(node, expected, starts):
    plan = planned([node, old("b")], workers(2, "1"), guards=HOLDS)
    assert (cordons(plan), begun(plan)) == (expected, starts)


def test_once_the_budget_yields_the_node_goes_and_stays_cordoned():
    plan = planned([asked(10), old("b")], workers(2, "1"))
    assert (cordons(plan), begun(plan)) == ([], ["a"])


def test_no_node_is_cordoned_outside_its_turn_or_once_it_is_to_stay():
    assert cordons(planned([old("a", PRIMARY)], workers(1, "0"), guards=HOLDS)) == []
    assert cordons(planned([asked(10, make=member)], guards=HOLDS)) == [("Uncordoned", None)]


def test_a_scale_down_asks_too():
    pinned = member("b", on_node={keys.DO_NOT_DISRUPT: "true"})
    plan = planned([member("a", PRIMARY), pinned], workers(0), guards=HOLDS)
    assert (cordons(plan), actions(plan)) == ([("Cordoned", True)], [])


def test_a_hold_that_no_cordon_would_lift_is_named_first():
    primary = web("db", owner="Cluster", meta={"labels": {"role": "primary"}})
    guards = Guards([pdb(namespace="app", selector={"matchLabels": {"role": "primary"}})])
    plan = planned([old("a", primary, web("bare", owner=None))], guards=guards)
    assert (cordons(plan), ("a", "PodDisruptionBudget") in said(plan)) == ([], False)


def test_a_budget_that_lacks_a_healthy_pod_gets_other_advice_and_no_cordon():
    short = pdb(namespace="app")
    short = replace(short, status=replace(short.status, expected_pods=2, current_healthy=1))
    plan = planned([old("a", PRIMARY)], guards=Guards([short]))
    assert cordons(plan) == []
    assert said(plan)["a", "PodDisruptionBudget"].advice.startswith("get its other pods ready")
