"""The nodes that go without a successor: in a scale-down, and after their pool's deletion."""

import attrs
import msgspec
import pytest

from reconciler.features.hetzner.kinds import keys
from reconciler.features.hetzner.kinds.views import Pool
from reconciler.features.hetzner.removal.gates import Gate
from reconciler.features.hetzner.removal.guards import Guards
from reconciler.features.hetzner.removal.snapshot import Member
from reconciler.features.hetzner.scheduling.nodes import HOSTNAME
from reconciler.kube.objects import Meta
from tests.features.hetzner.builders import claim, pdb, pool
from tests.features.hetzner.rolls import (
    ALLOW,
    DATABASE,
    DOWN,
    GONE,
    IN_FSN1,
    TIMEOUT,
    UP,
    actions,
    begun,
    gate,
    member,
    old,
    planned,
    said,
    web,
    workers,
    written,
)
from tests.features.hetzner.scheduling import builders as wire

OWNED = {"ownerReferences": [{"kind": "NodePool", "name": "workers", "uid": "uid-workers"}]}


def removed(plan):
    return [name for action, name in actions(plan) if action == "Remove"]


def given_a_turn(plan):
    return [step.target.name for step in plan.steps if step.reason == "GateOutdated"]


def busy(count, **fields):
    return [member(f"n{n:02}", web(f"p{n}"), **fields) for n in range(count)]


def departing(stored, **fields):
    notes = {keys.REMOVAL: msgspec.json.encode(stored).decode()} | fields.pop("notes", {})
    return attrs.evolve(member("a", notes=notes, **GONE, **fields), node=None)


def test_the_cheapest_go_first():
    members = [
        Member(claim("1-unlaunched", conditions=[], **OWNED)),
        member("2-down", web("a"), down=99),
        member("3-empty", web("b", owner="DaemonSet")),
        old("4-drifted", web("c"), web("d"), web("e")),
        member("5-light", web("f")),
        member("6-heavy", web("g"), web("h")),
    ]
    for size in range(1, 6):
        plan = planned(members[::-1], workers(size))
        going = {f.object.key.name for f in plan.render() if f.effect == "delete"}
        assert going == {each.claim.name for each in members[:-size]}


def test_a_claim_that_may_be_from_a_backup_is_not_taken_for_one_without_a_server():
    plan = planned([Member(claim("restored", conditions=[])), member("b")], workers(1))
    assert (actions(plan), said(plan)["restored", "Unconfirmed"].state) == ([], "waiting")


CLOSED = {"nodes": "0", "schedule": "0 8 * * *", "duration": "10h"}


@pytest.mark.parametrize(
    ("budget", "at_once"), [({"nodes": "2"}, 2), ({"nodes": "0"}, 1), (CLOSED, 1)]
)
def test_empty_nodes_go_at_once_and_the_others_within_the_budget(budget, at_once):
    plan = planned([*busy(5), member("x"), member("y")], pool(replicas=1, budgets=[budget]))
    assert removed(plan) == ["x", "y", "n00", "n01"][: 2 + at_once]
    assert [step.reason for step in plan.steps][-2:] == ["GateOutdated", "ScaleDown"]


def test_a_zonal_database_keeps_its_node():
    members = [member("a", DATABASE, zone="fsn1"), member("b", web("p"), web("q"))]
    assert removed(planned(members, workers(1), around=IN_FSN1)) == ["b"]
    plan = planned(members, workers(0), around=IN_FSN1)
    assert (removed(plan), "app/db" in said(plan)["a", "WouldStrandPods"].message) == (["b"], True)
    assert "a" in removed(planned(members, workers(0, notes=ALLOW), around=IN_FSN1))


def test_twelve_nodes_shrink_only_as_far_as_anti_affinity_allows():
    apart = {"meta": {"labels": {"app": "web"}}, "affinity": wire.apart("web")}
    members = [
        member(f"n{n:02}", *[web(f"p{n}", **apart)] * (n < 8), labels={HOSTNAME: f"n{n:02}"})
        for n in range(12)
    ]
    plan = planned(members, workers(5))
    held = [f for f in plan.findings if f.reason == "WouldStrandPods"]
    assert (removed(plan), len(held)) == (["n08", "n09", "n10", "n11"], 3)
    assert "anti-affinity" in held[0].message


def test_a_pool_whose_nodes_have_all_drifted_can_shrink_and_one_that_cannot_still_rolls():
    assert removed(planned([old("a", web("p")), old("b", web("q"))], workers(1))) == ["a"]
    both = [member("a", web("p")), member("b", web("q"))]
    guarded = planned(both, workers(1), guards=Guards([pdb(namespace="app")]))
    assert (actions(guarded), said(guarded)["a", "PodDisruptionBudget"].state) == ([], "held")
    assert begun(planned([old("a", web())], workers(0, "1"))) == ["a"]


@pytest.mark.parametrize(
    ("stored", "pods", "notes", "phase", "blocker"),
    [
        (gate("Draining"), DOWN, {}, "Recovering", "WaitingForWorkloads"),
        (gate("Recovering"), UP, {}, "Passed", None),
        (gate("Recovering", TIMEOUT), DOWN, {}, None, "HealthGateFailed"),
        (gate("Recovering", TIMEOUT), DOWN, ALLOW, "Passed", None),
    ],
)
def test_the_next_node_waits_for_the_workloads_of_the_last(stored, pods, notes, phase, blocker):
    members = [departing(stored, notes=notes), member("b", *pods), member("c", web("r", uid="x"))]
    plan = planned(members, workers(1, "1"))
    after = written(plan, keys.REMOVAL)
    assert (removed(plan), after and msgspec.json.decode(after, type=Gate).phase) == ([], phase)
    assert [reason for name, reason in said(plan) if name == "a"] == [blocker] * bool(blocker)


@pytest.mark.parametrize("subject", [Pool(Meta("workers")), workers(1, meta={"uid": "another"})])
def test_the_nodes_of_a_deleted_pool_go_a_tenth_at_a_time_once_their_pods_have_a_place(subject):
    left = busy(12, **GONE, **OWNED)
    booting = planned([*left, member("spare", down=5)], subject)
    assert (given_a_turn(booting), said(booting)["n00", "WouldStrandPods"].state) == ([], "held")
    assert given_a_turn(planned([*left, member("spare")], subject)) == ["n00", "n01"]


def test_a_turn_that_was_not_used_is_taken_back():
    (step,) = (
        step
        for step in planned([member("a", notes={keys.REMOVAL: '{"phase":"Passed"}'})]).steps
        if step.reason == "GateOutdated"
    )
    assert step.changes == {"metadata": {"annotations": {keys.REMOVAL: None}}}


def test_the_node_of_a_renamed_pool_only_waits_while_new_nodes_are_coming():
    plan = planned(busy(1, **GONE, **OWNED), Pool(Meta("workers")), nodes_are_coming=True)
    assert (given_a_turn(plan), said(plan)["n00", "WouldStrandPods"].state) == ([], "waiting")
