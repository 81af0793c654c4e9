"""Which claims are marked, which marks are taken back, and what becomes of each gate."""

from datetime import timedelta

import pytest
from msgspec.structs import replace

from reconciler.features.hetzner.companion import baselines, classes, decisions, gates, record
from reconciler.features.hetzner.companion.record import Record, Removal
from reconciler.features.hetzner.companion.snapshot import Snapshot
from reconciler.features.hetzner.drift.checks import Drift
from reconciler.features.hetzner.kinds import keys
from reconciler.features.hetzner.removal import workloads
from reconciler.features.hetzner.removal.gates import Gate
from reconciler.features.hetzner.removal.guards import Guards
from reconciler.features.hetzner.removal.snapshot import Surroundings
from reconciler.features.hetzner.removal.workloads import Replicas
from reconciler.kube.objects import PAUSED, Meta, with_metadata
from reconciler.kube.views import ConfigMap
from tests.features.hetzner.builders import NOW, ago, claim, condition, node_class, pdb, pool
from tests.features.hetzner.rolls import CURRENT, GONE, WEB, member, paused, said, web, written

FOUND = Drift("PublicIPv4Drift", "")
KEY = "uid-default.1.PublicIPv4Drift"
STAMP = {keys.HASH: "1", keys.HASH_VERSION: "v3"}
MARK = STAMP | {keys.HASH: "1-drifted", keys.DRIFT: FOUND.reason}
TAKEN = [condition("DisruptionReason", reason="Drifted")]
PAUSE = {PAUSED: "true"}
HOUR = 3600


def old(name, *pods, notes=STAMP, drift=FOUND, **fields):
    return member(name, *pods, notes=notes, drift=drift, creationTimestamp=ago(9 * HOUR), **fields)


def new(*pods, revision=CURRENT, **fields):
    return member("new", *pods, notes=STAMP | {keys.REVISION: revision}, **fields)


def removal(phase, name="a", age=100, revision=CURRENT, **fields):
    then = NOW - timedelta(seconds=age)
    return Removal(name, revision, Gate(phase, (WEB,), name, since=then, began=then), **fields)


def workers(nodes="100%", notes=None):
    return pool(budgets=[{"nodes": nodes}], meta={"annotations": notes or {}})


def planned(members, *removals, subject=None, used=None, known=None, data=None, **more):
    pods, used = [pod for each in members for pod in each.pods], used or node_class()
    usual = {
        "pool_hash": ("1", "v3"),
        "surroundings": Surroundings(nodes=[each.node for each in members], pods=pods),
    }
    snapshot = Snapshot(
        pool=subject or workers(),
        node_class=used,
        unready=classes.why_unready(used, "default"),
        members=members,
        now=NOW,
        record=Record(removals, **known or {}),
        config_map=ConfigMap(metadata=Meta(name="baselines"), data=data or {}),
        replicas={"web": Replicas(pods=[p for p in pods if "web" in workloads.uids(p)])},
        **usual | more,
    )
    return decisions.decide(gates.with_gates(snapshot))


def marks(plan):
    """+name for each mark that is set, and -name for each that is taken back."""
    notes = (
        (s, getattr(s, "changes", {}).get("metadata", {}).get("annotations", {}))
        for s in plan.steps
    )
    return [f"{'+' if n[keys.DRIFT] else '-'}{s.target.name}" for s, n in notes if keys.DRIFT in n]


def stored(plan):
    return record.read(with_metadata(pool(), annotations={keys.MARKS: written(plan, keys.MARKS)}))


def phases(plan):
    return {each.claim: each.gate.phase for each in stored(plan).removals}


def test_the_canary_has_pods_and_is_on_record_before_its_mark():
    plan = planned([old("a"), old("b", web("p")), old("c", web("q"))])
    assert [step.reason for step in plan.steps] == ["RollRecorded", "RecordBaseline", FOUND.reason]
    assert (marks(plan), plan.steps[-1].after) == (["+b"], plan.steps[:2])
    assert stored(plan).removals[0].gate.workloads == (WEB,)
    assert {("a", "Canary"), ("c", "Canary")} <= said(plan).keys()


@pytest.mark.parametrize(
    ("budget", "expected"), [("100%", "bcd"), ("2", "b"), ("1", ""), ("0", "")]
)
def test_after_the_proof_an_open_gate_keeps_its_place_in_the_budget(budget, expected):
    members = [new(web("p")), old("b"), old("c"), old("d")]
    plan = planned(
        members, removal("Recovering"), subject=workers(budget), known={"proved": CURRENT}
    )
    assert marks(plan) == [f"+{name}" for name in expected]


@pytest.mark.parametrize(
    ("subject", "given", "reason"),
    [
        (old("a", web(owner=None)), {}, "WouldLosePods"),
        (
            old("a", web(nodeSelector={keys.HOSTNAME: "a"}), labels={keys.HOSTNAME: "a"}),
            {},
            "WouldStrandPods",
        ),
        (old("a", web(owner="Job")), {}, "WaitsForJobs"),
        (old("a", on_node={keys.DO_NOT_DISRUPT: "true"}), {}, "DoNotDisrupt"),
        (old("a", notes=STAMP | PAUSE), {}, "Paused"),
        (old("a"), {"subject": workers(notes=PAUSE)}, "Paused"),
        (old("a"), {"used": node_class(meta={"annotations": PAUSE})}, "Paused"),
        (old("a"), {"used": node_class(ready="False")}, "NodeClassNotReady"),
        (old("a"), {"used": node_class(meta={"generation": 2})}, "NodeClassNotReady"),
        (old("a"), {"pool_hash": None}, "CannotSignal"),
        (old("a"), {"data": {KEY: ago(10 * HOUR)}}, "BornDrifted"),
        (old("a"), {"surroundings": Surroundings(unreadable="no")}, "CannotRead"),
        (old("a"), {"subject": workers(notes=paused(revision=CURRENT))}, "RollHeld"),
        (old("a", drift=Drift(FOUND.reason, "", confirmed=False)), {}, "Unconfirmed"),
        (old("a"), {"theirs": {"a": Drift("LabelsDrift", "")}}, "LabelsDrift"),
    ],
)
def test_what_keeps_a_node_from_its_mark(subject, given, reason):
    plan = planned([subject], **given)
    assert (marks(plan), ("a", reason) in said(plan)) == ([], True)


@pytest.mark.parametrize(
    ("subject", "given"),
    [
        (old("a", web(owner=None), on_node={keys.ALLOW_STRANDING: "true"}), {}),
        (old("a", web(cpu="64")), {}),  # Karpenter finds the room.
        (old("a", web(owner="Job")), {"known": {"job_waits": {"a": NOW - timedelta(hours=1)}}}),
        (old("a", drift=None, on_node={keys.REPLACE: "true"}), {}),
        (old("a", drift=None), {"subject": workers(notes={keys.REPLACE_OLDER_THAN: ago(1)})}),
    ],
)
def test_what_lets_a_node_go(subject, given):
    assert marks(planned([subject], **given)) == ["+a"]


@pytest.mark.parametrize(
    ("subject", "recorded", "expected", "kept"),
    [
        (old("a", notes=MARK), removal("Waiting"), [], "Waiting"),
        (old("a"), removal("Waiting"), ["+a"], "Waiting"),
        (old("a", notes=MARK, drift=None), removal("Waiting"), ["-a"], "Waiting"),
        (old("a", notes=MARK), removal("Waiting", revision="earlier"), ["-a"], "Waiting"),
        (old("a", web(owner=None), notes=MARK), removal("Waiting"), ["-a"], "Waiting"),
        (old("a", drift=None, more=[condition("Drifted")]), removal("Waiting"), [], "Waiting"),
        (old("a", drift=None, more=TAKEN), removal("Waiting"), [], "Waiting"),
        (old("a", drift=None), removal("Waiting"), [], None),
        (old("a", notes=MARK, **GONE), removal("Waiting"), [], "Draining"),
        # Marks of 0.2.0 stay, and get a gate once Karpenter acts on them.
        (old("a", web(owner=None), notes=MARK), None, [], None),
        (old("a", web(), notes=MARK, more=TAKEN), None, [], "Waiting"),
        (old("a", notes=MARK, drift=None), None, ["-a"], None),
    ],
)
def test_a_mark_stands_until_its_reason_goes_and_its_record_until_karpenter_has_seen_that(
    subject, recorded, expected, kept
):
    plan = planned([subject], *filter(None, [recorded]))
    assert (marks(plan), phases(plan).get("a")) == (expected, kept)


@pytest.mark.parametrize("canary", [[old("a", web("p"), notes=MARK, **GONE)], []])
def test_the_canary_keeps_its_turn_from_the_moment_that_karpenter_deletes_it(canary):
    assert marks(planned([*canary, old("b", web("q"))], removal("Waiting"))) == []


def test_a_workload_that_arrives_after_the_mark_joins_the_gate():
    earlier = replace(removal("Waiting"), gate=Gate("Waiting"))
    plan = planned([old("a", web("p"), web("q"), notes=MARK)], earlier)
    assert stored(plan).removals[0].gate.workloads == (WEB,)


def test_a_failed_gate_pauses_the_roll_and_takes_back_the_other_marks():
    members = [new(web("p", ready=False)), old("b", web("q"), notes=MARK), old("c")]
    plan = planned(members, removal("Recovering", age=HOUR), removal("Waiting", "b"))
    assert (marks(plan), phases(plan)["a"]) == (["-b"], "Failed")
    assert "ReplicaSet app/web (1 of 2 ready)" in said(plan)["workers", "RollPaused"].message


@pytest.mark.parametrize(
    ("members", "proved"),
    [([new(web("p"), web("q")), old("b")], CURRENT), ([old("b", web("p"), web("q"))], "")],
)
def test_pods_that_move_to_old_nodes_pass_the_gate_and_prove_nothing(members, proved):
    after = stored(planned(members, removal("Recovering")))
    assert (after.removals, after.proved) == ((), proved)


@pytest.mark.parametrize(("age", "phase"), [(100, "Recovering"), (HOUR, "Failed")])
def test_a_daemon_set_that_is_down_on_the_new_node_holds_the_gate(age, phase):
    agent = web("agent", ready=False, owner="DaemonSet", uid="agent")
    gate = removal("Recovering", age=age, daemon_sets=("agent",))
    plan = planned([new(web("p"), web("q"), agent), old("b")], gate)
    assert (phases(plan), stored(plan).proved) == ({"a": phase}, "")


def test_a_soak_holds_the_gate():
    subject = workers(notes={keys.SOAK: "5m"})
    plan = planned([new(web("p"), web("q")), old("b")], removal("Recovering"), subject=subject)
    assert (phases(plan), marks(plan)) == ({"a": "Soaking"}, [])


@pytest.mark.parametrize("phase", ["Recovering", "Failed"])
def test_a_revert_marks_the_failed_node_first_and_its_gate_owes_the_missing_pod(phase):
    bad = new(web("p", ready=False), revision="bad", drift=FOUND)
    members = [old("b", web("q")), bad]
    plan = planned(members, removal(phase, revision="bad"), subject=workers("1"))
    assert (marks(plan), stored(plan).removals[-1].gate.workloads) == (["+new"], (WEB,))


@pytest.mark.parametrize(("revision", "left"), [(CURRENT, {"a": "Recovering"}), ("bad", {})])
def test_a_doubt_about_a_revision_ends_with_that_revision(revision, left):
    doubting = removal("Recovering", revision=revision)
    gate = replace(doubting.gate, workloads=(replace(WEB, doubted=True),))
    plan = planned([old("b", web("p"), web("q"), drift=None)], replace(doubting, gate=gate))
    assert phases(plan) == left


@pytest.mark.parametrize(
    ("subject", "given", "reasons"),
    [
        (old("a", web()), {"guards": Guards([pdb(namespace="app")])}, {"PodDisruptionBudget"}),
        (old("a", on_node={keys.DO_NOT_DISRUPT: "true"}), {}, {"DoNotDisrupt"}),
        (old("a"), {"subject": workers("0")}, {"Budget"}),
        (old("a", web(meta={"annotations": {keys.SAFE_TO_EVICT: "false"}})), {}, set()),
        (old("a", web(owner=None)), {"subject": workers(notes=PAUSE)}, set()),
    ],
)
def test_only_karpenters_own_brakes_hold_what_it_replaces_by_itself(subject, given, reasons):
    found = said(planned([subject], theirs={"a": Drift("LabelsDrift", "")}, **given))
    assert {reason for name, reason in found if name == "a"} == {"LabelsDrift", *reasons}
    assert found["a", "LabelsDrift"].effect == "replace"


def test_the_record_stays_within_an_annotation(monkeypatch):
    monkeypatch.setattr(record, "MAX_BYTES", 400)
    members = [new(), *(old(f"n{n}") for n in range(9))]
    plan = planned(members, known={"proved": CURRENT})
    assert 0 < len(marks(plan)) == len(stored(plan).removals) < 9


def test_an_unreadable_record_holds_everything():
    plan = planned([old("a"), old("b", notes=MARK, drift=None)], damaged=True)
    assert (plan.steps, ("workers", "InvalidAnnotation") in said(plan)) == ((), True)


def test_a_baseline_is_the_newest_claim_and_outdated_ones_go():
    edited = node_class({"amd64": 2}, meta={"generation": 2})
    key = baselines.key(claim(), edited, "ImageSelectorDrift")
    claims = [claim(), claim(creationTimestamp=ago(5))]
    changes = baselines.changes(key, [KEY, "uid-default.2.LabelsDrift"], claims, [edited])
    assert changes == {KEY: None, "uid-default.2.ImageSelectorDrift.2": ago(5)}
