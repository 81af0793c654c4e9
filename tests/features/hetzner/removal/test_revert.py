"""What resumes a paused roll, and how a revert gets out."""

import msgspec
import pytest

from reconciler.features.hetzner.drift.checks import Drift
from reconciler.features.hetzner.kinds import keys
from reconciler.features.hetzner.removal.failures import RollFailures
from reconciler.features.hetzner.removal.guards import Guards
from reconciler.loop.steps import Delete
from tests.features.hetzner.builders import condition, node_class, pdb
from tests.features.hetzner.rolls import (
    CURRENT,
    DOWN,
    EDITED,
    FOUND,
    GONE,
    PAUSE,
    WEB,
    begun,
    gate,
    gate_after,
    member,
    new,
    old,
    paused,
    planned,
    roll_after,
    said,
    web,
    workers,
    written,
)
from tests.features.hetzner.scheduling import builders as wire

PAUSE_OF_0_1_0 = {
    keys.ROLL: '{"poolGeneration":1,"classGeneration":1,"failed":["x"],"lastFailure":"why","paused":true}'  # noqa: E501
}


@pytest.mark.parametrize(
    ("subject", "used", "resumes"),
    [
        (workers(1, "5", PAUSE, meta=EDITED, limits={"nodes": 9}), node_class(), False),
        (workers(None, notes=PAUSE, meta=EDITED), node_class(), False),
        (workers(1, notes=PAUSE, meta=EDITED, labels={"a b": "c"}), node_class(), False),
        (workers(1, notes=PAUSE), node_class(images={}, ready=None), False),
        (workers(1, notes=PAUSE_OF_0_1_0), node_class(), False),
        (workers(1, notes=PAUSE, meta=EDITED, labels={"a": "b"}), node_class(), True),
        (workers(1, notes=PAUSE), node_class(images={"amd64": 2}), True),
        (workers(1, notes=PAUSE), node_class(userData="mended"), True),
    ],
)
def test_only_an_edit_of_what_a_new_node_would_be_resumes_a_roll(subject, used, resumes):
    plan = planned([old("a")], subject, node_class=used)
    assert (bool(begun(plan)), ("workers", "RollPaused") not in said(plan)) == (resumes, resumes)


def test_a_pause_of_0_1_0_is_tied_to_the_revision():
    assert (
        written(planned([old("a")], workers(1, notes=PAUSE_OF_0_1_0)), keys.ROLL)
        == PAUSE[keys.ROLL]
    )


def test_a_class_keeps_no_user_data():
    assert "token" not in repr(node_class(userData="token"))


def test_a_mended_secret_resumes_the_roll_with_the_node_that_failed():
    failed = new(name="x", gate=gate("Failed"), drift=Drift("UserDataDrift", ""))
    assert begun(planned([old("b"), failed], workers(2, notes=PAUSE))) == ["x"]


@pytest.mark.parametrize(
    ("made_from", "notes", "deleted", "pauses"),
    [("earlier", {}, True, False), (CURRENT, {}, True, True), (CURRENT, PAUSE, False, False)],
)
def test_a_drifted_claim_that_has_not_joined_goes_at_once(made_from, notes, deleted, pauses):
    late = old("a", conditions=["Launched"], notes={keys.REVISION: made_from})
    plan = planned([late], workers(1, notes=notes))
    assert ("DriftedBeforeJoining" in [step.reason for step in plan.steps]) == deleted
    assert bool(roll_after(plan)) == pauses


def bad(phase="Failed", **fields):
    fields = {"drift": FOUND} | fields
    return new(web("q", ready=False), gate=gate(phase), made_from="bad", **fields)


@pytest.mark.parametrize(
    "members",
    [
        [bad()],
        [bad("Recovering")],
        [bad(drift=None)],
        [bad(down=99), old("b", more=[condition("Drifted", age=999)])],
        [bad("Draining"), old("a", web(), **GONE)],
    ],
)
def test_a_revert_takes_the_bad_node_first_whatever_it_has_used_up(members):
    size = sum(not each.claim.deleting for each in members)
    subject = workers(size, "1", paused(revision="bad"), limits={"nodes": size + 1})
    plan = planned(members, subject, guards=Guards([pdb(namespace="app")]))
    assert (begun(plan), roll_after(plan).paused) == (["new"], False)


def test_the_replacement_of_a_bad_node_must_restore_what_the_bad_one_cost():
    reason = condition("DisruptionReason", message="replaced by next")
    plan = planned([bad(more=[reason]), new(name="next", replaces="uid-new")])
    assert gate_after(plan).workloads == (WEB,)


@pytest.mark.parametrize(("ready", "started"), [(False, ["twin"]), (True, [])])
def test_a_gate_that_bad_nodes_hold_open_holds_only_healthy_ones_back(ready, started):
    twin = old("twin", web(ready=ready), notes={keys.REVISION: "bad"})
    record = {keys.ROLL: RollFailures(1, 1, revision=CURRENT, abandoned=("bad",)).annotation()}
    plan = planned([new(gate=gate("Recovering")), twin], workers(2, "1", record))
    assert begun(plan) == started


@pytest.mark.parametrize(("made_from", "deleted"), [("bad", ["q"]), (CURRENT, [])])
def test_only_broken_pods_on_a_reverted_node_are_deleted_past_their_budget(made_from, deleted):
    draining = new(*DOWN, gate=gate("Failed"), made_from=made_from, **GONE)
    plan = planned([draining], guards=Guards([pdb(namespace="app")]))
    assert [step.target.name for step in plan.steps if isinstance(step, Delete)] == deleted


def broken(*pods, name="bad", **fields):
    """A node of a revision that has been taken back."""
    return new(*pods, name=name, made_from="bad", replaces="gone", drift=FOUND, **fields)


BACK = {keys.PROVEN: CURRENT, keys.UNPROVEN: "bad"}
USED_UP = Guards([pdb(namespace="app")])


def test_a_drain_that_a_scale_down_began_does_not_hold_a_revert():
    draining = {keys.REMOVAL: msgspec.json.encode(gate("Draining")).decode()}
    members = [
        broken(web(ready=False), gate=gate("Failed")),
        member("b", web("q"), notes=draining, **GONE),
    ]
    subject = workers(1, "1", limits={"nodes": 2})
    assert begun(planned(members, subject, guards=USED_UP)) == ["bad"]


def test_a_pod_that_is_down_on_a_bad_node_needs_no_place():
    stuck = web(ready=False, topologySpreadConstraints=[wire.spread("web", "no-such-label")])
    assert begun(planned([broken(stuck, gate=gate("Failed"))])) == ["bad"]


@pytest.mark.parametrize(("notes", "goes"), [(BACK, True), ({keys.PROVEN: CURRENT}, False)])
def test_the_nodes_that_a_scale_up_gave_an_unproven_revision_get_out_too(notes, goes):
    plan = planned([broken(web(ready=False))], workers(1, notes=notes), guards=USED_UP)
    assert begun(plan) == ["bad"] * goes
