"""Pools and classes of any size that the API server admits cost little, and keep their nodes."""

import json
import random

import msgspec
import pytest

from reconciler.features.hetzner.drift import checks
from reconciler.features.hetzner.kinds import poolhash
from tests.features.hetzner.builders import claim, node_class, pool, server
from tests.features.hetzner.rolls import actions, plan_for
from tests.features.hetzner.standalone.nodepool.test_decisions import fine, old
from tests.work import STALL, LineCounter

LARGEST = 1_500_000


def numbered(count):
    return [f"k{n}" for n in range(count)]


def requirements(count, values=1):
    terms = [{"key": key, "operator": "In", "values": numbered(values)} for key in numbered(count)]
    return {"template": {"requirements": terms}}


def taints(count, field="taints"):
    return {"template": {field: [{"key": key, "effect": "NoSchedule"} for key in numbered(count)]}}


def budgets(count):
    return {"budgets": [{"nodes": "1", "schedule": "0 8 * * *", "duration": "1h"}] * count}


def contradiction(count):
    terms = [{"key": "a", "operator": op, "values": numbered(count)} for op in ("In", "NotIn")]
    return {"template": {"requirements": terms}}


POOLS = [
    requirements,
    lambda n: requirements(1, n),
    contradiction,
    taints,
    lambda n: taints(n, "startupTaints"),
    budgets,
    lambda n: {"budgets": [{"nodes": "1", "schedule": f"{'0,' * n}0 8 * * *", "duration": "1h"}]},
    lambda n: {"labels": dict.fromkeys(numbered(n), "v")},
    lambda n: {"labels": {"a": "v" * n}},
    lambda n: {"limits": dict.fromkeys(numbered(n), 1), "replicas": None},
    lambda n: {"template": {"resources": {"requests": dict.fromkeys(numbered(n), 0)}}},
    lambda n: {"template": {"expireAfter": "1h" * n}},
    lambda n: {"replicas": n},
]
CLASSES = [
    lambda n: {"locations": ["nbg1", *numbered(n)]},
    lambda n: {"firewallIDs": list(range(n))},
    lambda n: {"sshKeyIDs": list(range(n))},
    lambda n: {"labels": dict.fromkeys(numbered(n), "v")},
    lambda n: {"imageSelector": {"family": "talos", "version": "v" * n}},
]


def sized(shape, chance):
    count = int(10 ** chance.uniform(0, 5.5))
    while len(json.dumps(fields := shape(count))) > LARGEST:
        count //= 2
    return fields


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 9))]
)
def test_no_spec_that_the_server_admits_blocks_the_loop(seed):
    chance, machine = random.Random(seed), server()
    members = [old(f"n{n}") for n in range(10)]
    shapes = [*((each, lambda _: {}) for each in POOLS), *((POOLS[-1], each) for each in CLASSES)]
    for number, (of_pool, of_class) in enumerate(shapes):
        pool_fields, class_fields = sized(of_pool, chance), sized(of_class, chance)
        with LineCounter() as work:
            subject = pool(**{"replicas": 10} | pool_fields)
            try:
                used = node_class(**class_fields)
            except msgspec.ValidationError as error:
                used, refusal = None, str(error)
            plan = plan_for(members, subject, node_class=used)
            found = plan.render()
            checks.examine(checks.Case(claim(), subject, ("1", poolhash.VERSION), used, machine))
        assert work.lines < STALL, number
        assert used or "past the limit of" in refusal
        assert len(found) < 150
        assert not (actions(plan) and (subject.spec.excess or not used))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"replicas": 1_000_000}, "replicas is 1000000, past the limit of 5000"),
        (requirements(201), "requirements has 201 entries, past the limit of 200"),
        (taints(201), "taints has 201 entries, past the limit of 200"),
        (budgets(101), "budgets has 101 entries, past the limit of 100"),
        ({"labels": {"a": "v" * 40_000}}, "past the limit of 32768"),
        ({"labels": dict.fromkeys(numbered(201), "v")}, "past the limit of 200"),
    ],
)
def test_a_pool_past_a_limit_is_invalid_and_keeps_its_nodes(fields, message):
    plan = plan_for([old(), fine("b")], pool(**{"replicas": 1} | fields))
    (invalid,) = (each for each in plan.render() if each.state == "invalid")
    assert (invalid.reason, invalid.message.endswith(message)) == ("InvalidSpec", True)
    assert actions(plan) == []
    assert not [each for each in plan.render() if each.effect in ("create", "delete")]
