"""The health gates, before and after a drain."""

from datetime import timedelta

import msgspec
import pytest

from reconciler.features.hetzner.kinds import keys
from reconciler.features.hetzner.removal.gates import Gate
from reconciler.features.hetzner.removal.guards import Guards
from reconciler.features.hetzner.removal.workloads import Workload
from reconciler.features.hetzner.scheduling.views import Pod
from tests.features.hetzner.builders import (
    JOINED,
    NOW,
    ago,
    condition,
    pdb,
)
from tests.features.hetzner.rolls import (
    DOWN,
    GONE,
    PASSED,
    SOAK,
    TIMEOUT,
    UP,
    WEB,
    actions,
    begun,
    gate,
    gate_after,
    leaving,
    member,
    new,
    old,
    planned,
    rest,
    roll_after,
    said,
    web,
    workers,
)
from tests.features.hetzner.scheduling import builders as wire


def daemon_set(**spec):
    made = wire.workload("DaemonSet", "cni", {"containers": [wire.container()], **spec})
    return made | {"metadata": made["metadata"] | {"uid": "cni"}}


def cni(ready=True):
    return web("cni", ready, "DaemonSet", "cni")


@pytest.mark.parametrize(
    ("before", "after", "spec", "finishes"),
    [
        ([cni()], [], {}, False),
        ([cni()], [cni(ready=False)], {}, False),
        ([cni()], [cni()], {}, True),
        ([cni(ready=False)], [], {}, True),
        ([cni()], [], {"nodeSelector": {"only": "old"}}, True),
    ],
)
def test_the_drain_waits_for_the_daemon_sets_of_the_old_node(before, after, spec, finishes):
    plan = planned([leaving(*before), new(*after)], around=[daemon_set(**spec)])
    assert actions(plan) == [("Finish", "a")] * finishes
    assert (("a", "WaitingForDaemonSets") in said(plan)) != finishes


def test_a_daemon_set_that_never_gets_ready_pauses_the_roll_and_keeps_the_old_node():
    joined = [condition(each, age=TIMEOUT) for each in JOINED]
    plan = planned([leaving(cni()), new(conditions=joined)], around=[daemon_set()])
    assert (actions(plan), roll_after(plan).paused) == ([("CallOff", "a")], True)
    assert "DaemonSet app/cni" in roll_after(plan).last_failure


def test_the_gate_is_stored_before_the_drain_begins():
    plan = planned([leaving(web("p"), web("job", owner="Job", uid="j")), new(), old("b", web("q"))])
    assert [step.reason for step in plan.steps][-2:] == ["GateOutdated", "Replaced"]
    assert gate_after(plan).workloads == (WEB,)


@pytest.mark.parametrize(
    ("stored", "pods", "notes", "wanted", "phase", "reason"),
    [
        (gate("Draining"), DOWN, {}, None, "Recovering", "WaitingForWorkloads"),
        (gate("Draining", TIMEOUT), DOWN, {}, None, "Recovering", "WaitingForWorkloads"),
        (gate("Draining"), UP, {}, None, "Passed", None),
        (gate("Recovering"), DOWN, {}, 1, "Passed", None),
        (gate("Recovering", TIMEOUT - 1), DOWN, {}, 5, None, "WaitingForWorkloads"),
        (gate("Recovering", TIMEOUT), DOWN, {}, None, "Failed", None),
        (gate("Recovering"), UP, SOAK, None, "Soaking", "Soaking"),
        (gate("Soaking", 9999, soaked=299), UP, SOAK, None, None, "Soaking"),
        (gate("Soaking", soaked=300), UP, SOAK, None, "Passed", None),
        (gate("Soaking", TIMEOUT, 299), DOWN, SOAK, None, "Recovering", "WaitingForWorkloads"),
        (gate("Recovering", soaked=400), UP, SOAK, None, "Soaking", "Soaking"),
        (gate("Recovering", TIMEOUT + 300, 400), DOWN, SOAK, None, "Failed", None),
        (gate("Soaking", soaked=9999), UP, {keys.SOAK: "1d"}, None, None, "Soaking"),
    ],
)
def test_a_gate_follows_the_workloads(stored, pods, notes, wanted, phase, reason):
    plan = planned([new(*pods, gate=stored)], workers(1, notes=notes), wanted=wanted)
    assert (gate_after(plan) and gate_after(plan).phase) == phase
    assert [why for name, why in said(plan) if name == "new"] == [reason] * bool(reason)
    if phase == "Failed":
        assert "ReplicaSet app/web (1 of 2 ready)" in said(plan)["workers", "RollPaused"].message


@pytest.mark.parametrize(("left", "phase"), [(2, "Draining"), (1, "Failed")])
def test_a_drain_times_out_only_once_it_has_stopped_evicting(left, phase):
    members = [
        old("a", web(), **GONE),
        new(web("q", False), gate=gate("Draining", TIMEOUT, left=left)),
    ]
    assert gate_after(planned(members)).phase == phase


def test_deleting_a_canary_that_has_not_passed_pauses_the_roll():
    plan = planned([new(*DOWN, gate=gate("Recovering"), **GONE), *rest()])
    assert (begun(plan), roll_after(plan).paused) == ([], True)


def test_no_advice_says_to_loosen_a_budget_that_the_roll_uses_up():
    guards = Guards([pdb(namespace="app")])
    alone = planned([old("b", web())], guards=guards)
    rolling = planned(
        [old("b", web()), new(web("q", False), gate=gate("Recovering"))], guards=guards
    )
    assert "loosen" in said(alone)["b", "PodDisruptionBudget"].advice
    assert "loosen" not in said(rolling)["b", "PodDisruptionBudget"].advice


def of_deployment(name, hash="1", **fields):
    return web(name, uid=f"web-{hash}", meta={"labels": {"pod-template-hash": hash}}, **fields)


DEPLOYMENT = Workload("Deployment", "app", "web", "app/web", 2)
CLUSTER = Workload("Cluster", "app", "web", "web", 2, by_pod=True)


def waiting_for(workload, age=0, **changes):
    began, workload = NOW - timedelta(seconds=age), msgspec.structs.replace(workload, **changes)
    return Gate("Recovering", (workload,), "a", since=began, began=began)


@pytest.mark.parametrize(
    ("pods", "workload"),
    [
        ([of_deployment("p"), of_deployment("q", "2")], DEPLOYMENT),
        ([web("p", owner="Cluster"), web("q", owner="Cluster")], CLUSTER),
    ],
)
def test_a_gate_follows_a_deployment_and_any_other_controller(pods, workload):
    assert gate_after(planned([leaving(*pods), new()])).workloads == (workload,)


ELSEWHERE = member("b", of_deployment("p", "2"), of_deployment("q", "2"))


def test_a_pod_that_is_unready_on_the_canary_is_remembered():
    plan = planned([new(of_deployment("x", ready=False), gate=waiting_for(DEPLOYMENT)), ELSEWHERE])
    assert gate_after(plan) == waiting_for(DEPLOYMENT, doubted=True)


@pytest.mark.parametrize(
    ("doubted", "age", "on_canary", "after"),
    [
        (True, 0, [], None),
        (True, TIMEOUT, [], "Failed"),
        (True, 0, [of_deployment("x")], PASSED),
        (False, 0, [], Gate("Passed")),
    ],
)
def test_only_a_pod_that_is_ready_on_a_new_node_proves_it(doubted, age, on_canary, after):
    stored = waiting_for(DEPLOYMENT, age, doubted=doubted)
    found = gate_after(planned([new(*on_canary, gate=stored), ELSEWHERE]))
    assert (found.phase if after == "Failed" else found) == after


def made(phase="Pending", on="", age=0):
    meta = {"creationTimestamp": ago(age)}
    return msgspec.convert(wire.pod("x", on, meta=meta, status={"phase": phase}), Pod)


@pytest.mark.parametrize(
    ("listed", "age", "phase", "noted"),
    [
        ([made()], 61, None, False),
        ([made("Failed")], TIMEOUT, "Failed", False),
        ([made("Succeeded")], 0, "Passed", False),
        ([], 59, None, False),
        ([], 60, "Passed", True),
        ([made(on="a"), made(age=999)], 60, "Passed", True),
    ],
)
def test_the_pods_that_an_operator_makes_must_get_ready(listed, age, phase, noted):
    members = [new(gate=waiting_for(CLUSTER, age)), member("b", web(owner="Cluster"))]
    plan = planned(members, listed=listed)
    assert (gate_after(plan) and gate_after(plan).phase) == phase
    assert ("PodsNotRecreated" in [s.event.reason for s in plan.steps if s.event]) == noted


def test_nothing_launches_a_revision_that_has_failed_its_gate():
    plan = planned([new(*DOWN, gate=gate("Recovering", TIMEOUT))], workers(3))
    assert (actions(plan), said(plan)["workers", "RollHeld"].state) == ([], "held")
