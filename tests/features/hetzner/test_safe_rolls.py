"""A pool's plan: placement, the fit check, the canary, health gates, reverts and `RolledOut`."""

from datetime import timedelta

import attrs
import msgspec
import pytest

from reconciler.features.hetzner.drift.checks import Drift
from reconciler.features.hetzner.kinds import keys, readiness, revisions
from reconciler.features.hetzner.kinds.views import Node, Pool
from reconciler.features.hetzner.standalone import history
from reconciler.features.hetzner.standalone.classrollout import decisions as class_decisions
from reconciler.features.hetzner.standalone.nodepool.failures import RollFailures
from reconciler.features.hetzner.standalone.nodepool.gate import Gate, Workload
from reconciler.features.hetzner.standalone.nodepool.snapshot import (
    Member,
    Replicas,
    Surroundings,
)
from reconciler.features.hetzner.standalone.workloads import Guards
from reconciler.kube.objects import PAUSED, with_metadata
from reconciler.loop.steps import Create, Delete
from tests.features.hetzner.builders import (
    CATALOGUE,
    JOINED,
    NOW,
    ago,
    claim,
    condition,
    metadata,
    node_class,
    pool,
)
from tests.features.hetzner.scheduling import builders as wire
from tests.features.hetzner.test_standalone import FOUND, actions, pdb, plan_for, term

CURRENT = revisions.of(pool(), node_class())
TIMEOUT = 1200
WEB = Workload("ReplicaSet", "app", "web", "web", 2)
GONE = {"deletionTimestamp": ago(1)}


def workers(replicas, nodes="100%", notes=None, **more):
    meta = {"annotations": notes or {}} | more.pop("meta", {})
    return pool(replicas=replicas, budgets=[{"nodes": nodes}], meta=meta, **more)


def web(name="p", ready=True, owner="ReplicaSet", uid="web", cpu="100m", **spec):
    status = {"phase": "Running", "conditions": [{"type": "Ready", "status": str(ready)}]}
    owners = [{"kind": owner, "name": uid, "uid": uid, "controller": True}] if owner else []
    return wire.pod(name, cpu=cpu, meta={"ownerReferences": owners}, status=status, **spec)


def member(
    name, *pods, zone="nbg1", drift=None, notes=None, on_node=None, down=None, more=(), **fields
):
    """`down` is for how many seconds its Node has not been Ready."""
    labels = {keys.ZONE: zone} | fields.pop("labels", {})
    fields.setdefault("conditions", [*JOINED, *more])
    made = claim(name, labels=labels, annotations=notes or {}, **fields)
    size = {"cpu": made.status.capacity["cpu"], "memory": "4Gi", "pods": "110"}
    node = {
        "metadata": metadata(name, labels=made.labels, annotations=on_node or {}),
        "spec": {"taints": [keys.DISRUPTED] * (made.deleting or made.has("DisruptionReason"))},
        "status": {
            "conditions": [condition("Ready", str(down is None), age=down or 0)],
            "allocatable": size,
            "capacity": size,
        },
    }
    placed = [wire.stored(pod | {"spec": pod["spec"] | {"nodeName": name}}) for pod in pods]
    return Member(made, msgspec.convert(node, Node), placed, drift, seen_running=True)


def old(name, *pods, **fields):
    return member(name, *pods, drift=FOUND, **fields)


def leaving(*pods, **fields):
    return old(
        "a", *pods, more=[condition("DisruptionReason", message="replaced by new")], **fields
    )


def new(*pods, name="new", gate=None, made_from=CURRENT, replaces="uid-a", **fields):
    notes = {keys.REPLACES: replaces, keys.REVISION: made_from}
    if gate:
        notes[keys.GATE] = msgspec.json.encode(gate).decode()
    return member(name, *pods, notes=notes, **fields)


def gate(phase, age=0, soaked=None, left=0):
    soaking = None if soaked is None else NOW - timedelta(seconds=soaked)
    return Gate(phase, (WEB,), "a", left, NOW - timedelta(seconds=age), soaking)


def planned(members, subject=None, *, around=(), wanted=None, unreadable="", **more):
    def of_kind(kind):
        return [wire.stored(each) for each in around if each["kind"] == kind]

    pods = [pod for each in members for pod in each.pods]
    surroundings = Surroundings(
        usable=[each.node for each in members if each.serving],
        pods=pods,
        daemon_sets=of_kind("DaemonSet"),
        volume_claims=of_kind("PersistentVolumeClaim"),
        volumes=of_kind("PersistentVolume"),
        unreadable=unreadable,
    )
    ours = [pod for pod in pods if pod.controller and pod.controller.uid == "web"]
    if subject is None:
        alive = {each.claim.uid for each in members if not each.claim.deleting}
        surges = sum(each.claim.annotations.get(keys.REPLACES) in alive for each in members)
        subject = workers(len(alive) - surges)
    replicas = {"web": Replicas(pods=ours, wanted=wanted)}
    return plan_for(members, subject, surroundings=surroundings, replicas=replicas, **more)


def begun(plan):
    return [name for action, name in (a for a in actions(plan) if a != "Add") if action == "Begin"]


def said(plan):
    return {(f.object.key.name, f.reason): f for f in plan.findings}


def written(plan, key):
    changes = (getattr(step, "changes", None) for step in plan.steps)
    notes = (each["metadata"].get("annotations", {}) for each in changes if isinstance(each, dict))
    return next((each[key] for each in notes if key in each), None)


def gate_after(plan):
    return (text := written(plan, keys.GATE)) and msgspec.json.decode(text, type=Gate)


def roll_after(plan):
    return (text := written(plan, keys.ROLL)) and msgspec.json.decode(text, type=RollFailures)


def pins(plan):
    bodies = (step.body for step in plan.steps if isinstance(step, Create))
    terms = (body["spec"]["requirements"] for body in bodies)
    return [[t["values"][0] for t in each if t["key"] in (keys.TYPE, keys.ZONE)] for each in terms]


def rest(count=2):
    return [old(f"n{n}") for n in range(count)]


# The canary and the budget.

PASSED = Gate("Passed")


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
        ([new(gate=PASSED), old("n0", web()), old("n1")], ["n0"]),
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


# Health gates.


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


UP, DOWN = [web("p"), web("q")], [web("p"), web("q", ready=False)]
SOAK = {keys.SOAK: "5m"}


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


# What resumes a roll, and reverts.


def paused(**fields):
    return {keys.ROLL: RollFailures(1, 1, ("x",), "why", True, **fields).annotation()}


PAUSE, EDITED = paused(revision=CURRENT), {"generation": 2}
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


# Placement.

IN_FSN1 = wire.bound_volume("data", wire.term(keys.ZONE, "In", "fsn1"))
DATABASE = web("db", volumes=wire.mounts("data"))
ALL_OF_FSN1 = [(kind.name, "fsn1") for kind in CATALOGUE]


@pytest.mark.parametrize(
    ("replicas", "pods", "sold_out", "expected"),
    [
        (1, [], [], [["fsn1"]]),
        (1, [], [("cx23", "fsn1")], [["fsn1"]]),
        (None, [], [("cx23", "fsn1")], [["cx33", "fsn1"]]),
        (1, [web()], ALL_OF_FSN1, [["nbg1"]]),
        (None, [web()], ALL_OF_FSN1, [["cx23", "nbg1"]]),
        (1, [DATABASE], ALL_OF_FSN1, []),
    ],
)
def test_a_replacement_keeps_its_location(replicas, pods, sold_out, expected):
    members, avoided = [old("a", *pods, zone="fsn1")], dict.fromkeys(sold_out, NOW)
    assert pins(planned(members, workers(replicas), around=IN_FSN1, sold_out=avoided)) == expected


def test_a_scale_up_fills_the_emptiest_location_and_a_scale_down_empties_the_fullest():
    members = [member("a", zone="fsn1"), *(member(name) for name in "bcd")]
    assert pins(planned(members, workers(8))) == [["fsn1"], ["fsn1"], ["nbg1"], ["fsn1"]]
    assert actions(planned(members, workers(2))) == [("Remove", "b"), ("Remove", "c")]


def test_a_sell_out_is_no_failure_of_the_roll():
    failure = readiness.false("NodeRegistrationHealthy", "InsufficientCapacity", "")
    plan = planned([leaving()], launches=history.Launches(latest={"new": failure}))
    assert (actions(plan), roll_after(plan)) == ([("CallOff", "a")], None)


def test_what_holds_launches_back_is_stored_for_those_who_do_not_remember_it():
    later = NOW + timedelta(minutes=1)
    launches = history.Launches(hold_until=later, revision=CURRENT, why="it did not join")
    sold_out = dict.fromkeys(ALL_OF_FSN1, later)
    text = written(planned([], workers(1), launches=launches, sold_out=sold_out), keys.LAUNCHES)
    stored = workers(1, notes={keys.LAUNCHES: text})
    assert history.with_stored(stored, history.Launches(), {}, NOW) == (launches, sold_out)
    assert history.with_stored(stored, history.Launches(), {}, later)[1] == {}


# Somewhere to go.

ONLY_NBG1 = node_class(locations=["nbg1"])
ALLOW = {keys.ALLOW_STRANDING: "true"}
BIG = {"labels": {keys.TYPE: "cx33"}, "status": {"capacity": {"cpu": "4", "memory": "8Gi"}}}
TIERED = {"labels": {"tier": "a"}, "spec": term("tier", "In", "a")}


@pytest.mark.parametrize(
    ("held", "template", "named"),
    [
        (old("a", DATABASE, zone="fsn1"), None, "PersistentVolume data"),
        (old("a", web(cpu="3"), **BIG), None, "cpu 3"),
        (old("a", web(nodeSelector={"tier": "a"}), **TIERED), None, "tier"),
        (old("a", web()), {"taints": [{"key": "gpu", "effect": "NoSchedule"}]}, "gpu:NoSchedule"),
    ],
)
def test_a_node_whose_pods_have_no_place_is_held_and_the_others_go_on(held, template, named):
    subject = workers(2, template=template)
    plan = planned([held, old("b")], subject, around=IN_FSN1, node_class=ONLY_NBG1)
    finding = said(plan)["a", "WouldStrandPods"]
    assert (begun(plan), finding.state, named in finding.message) == (["b"], "held", True)


@pytest.mark.parametrize("where", ["pool", "notes", "on_node"])
def test_stranding_can_be_allowed_and_is_still_named(where):
    held = old("a", DATABASE, zone="fsn1", **({} if where == "pool" else {where: ALLOW}))
    subject = workers(1, notes=ALLOW if where == "pool" else {})
    plan = planned([held], subject, around=IN_FSN1, node_class=ONLY_NBG1)
    assert (begun(plan), said(plan)["a", "WouldStrandPods"].state) == (["a"], "warning")


def test_a_forecast_names_the_pods_of_nodes_whose_turn_has_not_come():
    members = [old("a"), old("b", DATABASE, zone="fsn1"), old("c", web("bare", owner=None))]
    plan = planned(members, around=IN_FSN1, node_class=ONLY_NBG1, forecast=True)
    assert (begun(plan), said(plan)["b", "WouldStrandPods"].state) == (["a"], "held")
    assert "app/bare" in said(plan)["c", "UnmanagedPods"].message


@pytest.mark.parametrize(("notes", "finishes"), [({}, False), (ALLOW, True)])
def test_the_real_new_node_is_checked_before_the_drain(notes, finishes):
    plan = planned([leaving(DATABASE, zone="fsn1", notes=notes), new()], around=IN_FSN1)
    assert actions(plan) == [("Finish", "a")] * finishes
    assert not finishes or gate_after(plan).workloads == ()


def test_a_scale_down_strands_pods_last_and_names_them():
    members = [member("a", DATABASE, zone="fsn1"), member("b", web("p"), web("q"))]
    assert actions(planned(members, workers(1), around=IN_FSN1)) == [("Remove", "b")]
    plan = planned(members, workers(0), around=IN_FSN1)
    assert (len(actions(plan)), "app/db" in said(plan)["a", "WouldStrandPods"].message) == (2, True)


@pytest.mark.parametrize("members", [[old("a")], [leaving(), new()]])
def test_without_the_evidence_a_roll_waits_and_says_why(members):
    plan = planned(members, unreadable="the right to list daemonsets.apps is missing")
    assert (actions(plan), said(plan)["a", "CannotRead"].state) == ([], "unknown")


# Replacing on purpose.

REPLACE, REPAIR = {keys.REPLACE: "true"}, {keys.REPAIR_AFTER: "10m"}


@pytest.mark.parametrize(
    ("subject", "notes", "reasons"),
    [
        (member("a", notes=REPLACE), {}, {"Requested"}),
        (member("a", on_node=REPLACE), {}, {"Requested"}),
        (member("a", on_node={keys.REPLACE: "false"}), {}, set()),
        (member("a"), {keys.REPLACE_OLDER_THAN: ago(59)}, {"Requested"}),
        (member("a"), {keys.REPLACE_OLDER_THAN: ago(61)}, set()),
        (member("a"), {keys.REPLACE_OLDER_THAN: ago(-60)}, set()),
        (member("a", down=59), {}, set()),
        (member("a", down=9999), {}, {"NodeUnhealthy"}),
        (member("a", down=599), REPAIR, {"NodeUnhealthy"}),
        (member("a", down=600), REPAIR, {"NodeUnhealthy", "Unhealthy"}),
    ],
)
def test_a_node_is_replaced_on_request_or_for_repair(subject, notes, reasons):
    plan = planned([subject], workers(1, "1", notes))
    assert {reason for name, reason in said(plan) if name == "a"} == reasons
    assert begun(plan) == ["a"] * bool(reasons - {"NodeUnhealthy"})


@pytest.mark.parametrize(("down", "started"), [(2, ["n0"]), (3, [])])
def test_repair_stops_when_over_a_fifth_of_the_pool_is_down(down, started):
    members = [member(f"n{n}", down=999 if n < down else None) for n in range(6)]
    plan = planned(members, workers(6, "1", REPAIR))
    assert (begun(plan), ("n0", "TooManyUnhealthy") in said(plan)) == (started, not started)


@pytest.mark.parametrize(
    ("on_pool", "on_node", "message", "rolls"),
    [
        ({keys.SOAK: "1d"}, {}, 'soak is "1d"; expected a duration', False),
        ({keys.REPAIR_AFTER: "-1m"}, {}, "expected a duration", True),
        ({keys.REPLACE_OLDER_THAN: "2030-01-01"}, {}, "expected a time", True),
        (REPLACE, {}, "belongs on a Node or NodeClaim", True),
        ({}, {keys.REPLACE: "yes"}, 'expected "true" or "false"', True),
        ({}, SOAK, "belongs on a NodePool", True),
    ],
)
def test_a_malformed_annotation_is_a_finding(on_pool, on_node, message, rolls):
    plan = planned([old("a", on_node=on_node)], workers(1, notes=on_pool))
    (invalid,) = (each for each in plan.findings if each.state == "invalid")
    assert (message in invalid.message, bool(begun(plan))) == (True, rolls)


def test_a_new_node_that_asks_to_be_replaced_pauses_the_roll():
    assert roll_after(planned([leaving(), new(on_node=REPLACE)])).paused


# Saying how it goes.


def with_status(subject, plan):
    (status,) = (
        step.status for step in plan.steps if hasattr(step, "status") and step.target is subject
    )
    return msgspec.convert(msgspec.to_builtins(subject) | {"status": status}, Pool)


def progress(conditions):
    by_type = {each["type"]: each for each in conditions}
    true = [t for t in ("RolledOut", "Reconciling", "Stalled") if by_type[t]["status"] == "True"]
    return (
        *true,
        by_type["RolledOut"]["reason"],
        by_type["RolledOut"]["message"].split(" replaced")[0],
    )


def reported(members, subject, **more):
    return with_status(subject, planned(members, subject, **more))


UNVERIFIED = attrs.evolve(member("a"), verified=False)


@pytest.mark.parametrize(
    ("members", "subject", "expected"),
    [
        ([member("a")], workers(1), ("RolledOut", "RolledOut", "1 of 1")),
        ([UNVERIFIED], workers(1), ("Reconciling", "Unconfirmed", "0 of 1")),
        ([member("a")], workers(2), ("Reconciling", "ScaleUp", "1 of 2")),
        ([old("a"), member("b")], workers(2), ("Reconciling", "Replacing", "1 of 2")),
        (
            [new(gate=gate("Draining"))],
            workers(1),
            ("Reconciling", "WaitingForWorkloads", "0 of 1"),
        ),
        (
            [new(gate=PASSED), old("a", **GONE)],
            workers(1),
            ("Reconciling", "Terminating", "1 of 1"),
        ),
        ([old("a")], workers(1, "0"), ("Stalled", "Budget", "0 of 1")),
        ([member("a")], workers(1, notes=PAUSE), ("Stalled", "RollPaused", "1 of 1")),
        ([], workers(1, limits={"nodes": 0}), ("Stalled", "Limit", "0 of 1")),
    ],
)
def test_a_pool_says_how_its_roll_goes(members, subject, expected):
    assert progress(reported(members, subject).status.conditions) == expected


def test_an_outage_leaves_a_pool_rolled_out_but_a_class_edit_does_not():
    done = reported([member("a")], workers(1))
    outage = reported([UNVERIFIED], done, node_class=node_class(ready="False"))
    edited = reported([member("a")], done, node_class=node_class(meta=EDITED))
    assert progress(outage.status.conditions)[0] == "RolledOut"
    assert progress(edited.status.conditions)[:2] == ("Reconciling", "NodeClassNotReady")


def test_a_class_sums_up_the_pools_that_have_seen_its_generation():
    def of_class(*pools, generation=1):
        used = with_metadata(node_class(), generation=generation)
        ready = (condition("Ready", observedGeneration=generation),)
        used = msgspec.structs.replace(used, status=type(used.status)(ready))
        named = [with_metadata(each, name=f"p{n}") for n, each in enumerate(pools)]
        plan = class_decisions.decide(
            class_decisions.Snapshot(node_class=used, pools=named, now=NOW)
        )
        return progress(plan.steps[0].status["conditions"])

    done, held = reported([member("a")], workers(1)), reported([old("a")], workers(1, "0"))
    unseen = ("Reconciling", "AwaitingReconciliation", "0 of 1")
    assert of_class() == ("RolledOut", "RolledOut", "0 of 0")
    assert of_class(done, done) == ("RolledOut", "RolledOut", "2 of 2")
    assert of_class(done, held) == ("Stalled", "Budget", "1 of 2")
    assert of_class(done, generation=2) == of_class(with_metadata(done, generation=2)) == unseen
    stopped = with_metadata(done, annotations={PAUSED: "true"})
    assert of_class(stopped, generation=2)[:2] == ("Stalled", "Paused")
