"""A node that is down has a turn of its own."""

import pytest

from reconciler.features.hetzner.kinds import keys
from reconciler.features.hetzner.removal.failures import RollFailures
from reconciler.features.hetzner.removal.guards import Guards
from tests.features.hetzner.builders import condition, pdb, pool
from tests.features.hetzner.rolls import (
    CURRENT,
    TIMEOUT,
    actions,
    begun,
    leaving,
    member,
    new,
    old,
    planned,
    said,
    web,
    workers,
)
from tests.features.hetzner.scheduling import builders as wire

REPAIR, REPLACE = {keys.REPAIR_AFTER: "10m"}, {keys.REPLACE: "true"}
FREEZE = [{"nodes": "0", "schedule": "0 8 * * mon-fri", "duration": "10h"}]
OTHERS = [member(name) for name in "bcde"]


def frozen(notes=None):
    return pool(replicas=5, budgets=FREEZE, meta={"annotations": notes or {}})


def joined(age):
    stages = ["Launched", condition("Registered", age=age), condition("Initialized", "Unknown")]
    return {"conditions": stages, "down": age}


@pytest.mark.parametrize(
    ("node", "notes", "replaced"),
    [
        (member("a", down=600), REPAIR, True),
        (old("a", down=600), REPAIR, True),
        (member("a", down=599), REPAIR, False),
        (member("a", down=600), {}, False),
        (member("a", down=5, on_node=REPLACE), {}, True),
        (member("a", on_node=REPLACE), {}, False),
        (member("a", **joined(TIMEOUT)), {}, True),
        (member("a", **joined(TIMEOUT - 1)), {}, False),
        (member("a", on_node=REPLACE, **joined(5)), {}, True),
        (member("a", down=600, on_node={"reconciler.internal/paused": "true"}), REPAIR, False),
    ],
)
def test_a_freeze_holds_no_repair(node, notes, replaced):
    assert begun(planned([node, *OTHERS], frozen(notes))) == ["a"] * replaced


def test_neither_the_budget_nor_the_place_of_its_dead_pods_holds_it():
    pod = web(ready=False, nodeSelector={wire.HOSTNAME: "elsewhere"})
    guards = Guards([pdb(namespace="app")])
    assert begun(planned([member("a", pod, down=600), *OTHERS], frozen(REPAIR), guards=guards)) == [
        "a"
    ]


def test_nodes_are_repaired_one_at_a_time_and_not_when_many_are_down():
    dead = [member(name, down=600) for name in "xy"]
    plan = planned([*dead, *OTHERS], workers(6, notes=REPAIR))
    assert (begun(plan), ("y", "Repair") in said(plan)) == (["x"], True)
    plan = planned([*dead, *OTHERS[:3]], workers(5, notes=REPAIR))
    assert (begun(plan), ("x", "TooManyUnhealthy") in said(plan)) == ([], True)
    asked = member("y", down=600, on_node=REPLACE)
    assert begun(planned([dead[0], asked, *OTHERS[:3]], workers(5, notes=REPAIR))) == ["y"]


@pytest.mark.parametrize(
    ("why", "goes"), [({}, True), ({"gate_failed": True}, False), ({"flawed": True}, False)]
)
def test_a_paused_roll_holds_repair_only_if_its_new_nodes_are_bad(why, goes):
    pause = RollFailures(1, 1, ("x", "y", "z"), "why", True, CURRENT, **why).annotation()
    subject = workers(1, notes=REPAIR | {keys.ROLL: pause})
    assert begun(planned([member("a", down=600)], subject)) == ["a"] * goes
    assert actions(planned([leaving(down=600), new()], subject)) == [
        ("Finish" if goes else "CallOff", "a")
    ]


@pytest.mark.parametrize(
    ("on_node", "notes", "named"),
    [
        ({}, {}, {keys.REPLACE, keys.REPAIR_AFTER}),
        ({}, REPAIR, {keys.REPLACE}),
        (REPLACE, REPAIR, set()),
    ],
)
def test_the_advice_for_a_dead_node_names_nothing_that_is_set(on_node, notes, named):
    plan = planned([member("a", down=60, on_node=on_node)], workers(1, notes=notes))
    advice = said(plan)["a", "NodeUnhealthy"].advice
    assert {key for key in (keys.REPLACE, keys.REPAIR_AFTER) if key in advice} == named
