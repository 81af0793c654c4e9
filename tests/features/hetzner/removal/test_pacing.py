"""The canary and the budget."""

import attrs
import msgspec
import pytest

from reconciler.features.hetzner.kinds import keys
from reconciler.features.hetzner.removal.gates import Gate
from reconciler.features.hetzner.removal.outcomes import Blocker
from reconciler.features.hetzner.standalone.nodepool.snapshot import Snapshot
from reconciler.features.hetzner.standalone.nodepool.steps import CreateCanary
from reconciler.kube.objects import with_metadata
from reconciler.loop.findings import State
from tests.features.hetzner.builders import (
    CATALOGUE,
    NOW,
    condition,
    node_class,
)
from tests.features.hetzner.rolls import (
    CURRENT,
    DATABASE,
    IN_FSN1,
    PASSED,
    PAUSE,
    begun,
    gate,
    leaving,
    member,
    new,
    old,
    planned,
    rest,
    said,
    web,
    workers,
)


@pytest.mark.parametrize(
    ("members", "started"),
    [
        (rest(3), ["n0"]),
        ([leaving(), new(conditions=["Launched"]), *rest()], []),
        ([new(gate=gate("Recovering")), *rest()], []),
        ([new(gate=PASSED), *rest()], ["n0", "n1"]),
        # None of these has shown that the specs work.
        ([new(), *rest()], ["n0"]),
        ([new(gate=PASSED, made_from="earlier"), *rest()], ["n0"]),
        ([new(gate=PASSED, down=5), *rest()], ["n0"]),
        ([new(gate=gate("Failed")), *rest()], ["n0"]),
        ([new(gate=Gate("Passed")), *rest()], ["n0"]),
        ([new(web("q"), gate=PASSED), old("n0", web()), old("n1")], ["n0", "n1"]),
        # Version 0.1.0 began this roll.
        ([new(made_from="1/1/1"), *rest()], ["n0", "n1"]),
    ],
)
def test_the_budget_opens_once_a_canary_has_passed(members, started):
    assert begun(planned(members)) == started


@pytest.mark.parametrize(("proven", "started"), [(None, 2), (CURRENT, 2), ("earlier", 1)])
def test_nodes_that_merely_expire_need_a_canary_only_after_an_edit(proven, started):
    members = [member(name, spec={"expireAfter": "1s"}) for name in "ab"]
    subject = workers(2, notes={keys.PROVEN: proven} if proven else {})
    assert len(begun(planned(members, subject))) == started


@pytest.mark.parametrize("replicas", [24, None])
def test_a_quarter_of_24_is_6_whatever_the_surge(replicas):
    busy = [condition("DisruptionReason", message=f"replaced by s{n}") for n in range(5)]
    members = [new(gate=PASSED), *(old(f"n{n}", more=busy[n : n + 1]) for n in range(23))]
    members += [new(name=f"s{n}", replaces=f"uid-n{n}") for n in range(5)]
    assert len(begun(planned(members, workers(replicas, "25%")))) == 1


def test_an_open_gate_keeps_its_place_in_the_budget():
    members = [new(name="x", replaces="uid-z", gate=PASSED), new(gate=gate("Recovering")), *rest()]
    plan = planned(members, workers(4, "2"))
    assert (begun(plan), ("n1", "Budget") in said(plan)) == (["n0"], True)


def test_the_canary_is_a_node_with_pods_to_test_and_no_volume():
    members = [old("a"), old("b", DATABASE, zone="fsn1"), old("c", web())]
    assert begun(planned(members, around=IN_FSN1)) == ["c"]
    assert begun(planned(members[:2], around=IN_FSN1)) == ["b"]


@pytest.mark.parametrize(("order", "started"), [("xab", ["n0"]), ("abx", ["n0", "n1"])])
def test_a_node_with_a_pod_that_cannot_be_checked_goes_alone(order, started):
    pods = {"x": web(schedulerName="volcano"), "a": web("a"), "b": web("b")}
    plan = planned([new(gate=PASSED), *(old(f"n{n}", pods[x]) for n, x in enumerate(order))])
    assert begun(plan) == started
    assert "the scheduler volcano" in said(plan)[f"n{order.index('x')}", "GoesAlone"].message


def outdated(name, *pods, **fields):
    return attrs.evolve(old(name, *pods, **fields), differs_from_class=True)


def sibling(*members, notes=None, **more):
    other = with_metadata(workers(len(members), notes=notes), name="other")
    usual = {"node_class": node_class(), "catalogue": CATALOGUE, "now": NOW}
    return Snapshot(pool=other, members=members, **usual | more)


IDLE, WITH_WEB = outdated("n"), outdated("n", web())
WITH_DATABASE = outdated("n", DATABASE, zone="fsn1")
FAILED = msgspec.json.encode(gate("Failed")).decode()
AFTER = Blocker(State.WAITING, "RollAfter", "")


@pytest.mark.parametrize(
    ("own", "other", "blocker"),
    [
        (IDLE, sibling(WITH_WEB), ("Canary", "waiting")),
        (WITH_DATABASE, sibling(WITH_WEB), ("Canary", "waiting")),
        (WITH_WEB, sibling(WITH_WEB), ("Canary", "waiting")),  # By name.
        (WITH_WEB, sibling(WITH_DATABASE), None),
        (WITH_WEB, sibling(IDLE), None),
        (outdated("n", notes={keys.GATE: FAILED}), sibling(IDLE), None),
        (WITH_WEB, sibling(IDLE, new(gate=gate("Recovering"))), ("Canary", "waiting")),
        (IDLE, sibling(WITH_WEB, new(gate=PASSED)), None),
        (WITH_WEB, sibling(new(gate=gate("Failed")), notes=PAUSE), ("RollHeld", "held")),
        (WITH_DATABASE, sibling(WITH_WEB, stuck=True), None),
        (IDLE, sibling(WITH_WEB, stuck=True), ("Canary", "held")),
        (IDLE, sibling(WITH_WEB, roll_after=AFTER), None),
        (old("n"), sibling(WITH_WEB, notes=PAUSE), None),  # Only its own template has changed.
    ],
)
def test_the_pools_of_a_class_try_its_edit_on_one_node_in_all(own, other, blocker):
    plan = planned([own], around=IN_FSN1, siblings=[other])
    found = [(f.reason, f.state) for f in plan.findings if f.reason in ("Canary", "RollHeld")]
    assert (begun(plan), found) == (([], [blocker]) if blocker else (["n"], []))


def test_the_canary_of_a_class_is_made_only_if_no_other_pool_has_just_made_one():
    plan = planned([WITH_WEB], siblings=[sibling(outdated("idle"))])
    (create,) = (step for step in plan.steps if isinstance(step, CreateCanary))
    assert create.known == {"uid-n", "uid-idle"}


@pytest.mark.parametrize(("down", "started"), [(None, []), (99, ["a"])])
def test_a_pool_that_rolls_after_another_still_replaces_a_node_that_is_down(down, started):
    assert begun(planned([old("a", down=down)], roll_after=AFTER)) == started
