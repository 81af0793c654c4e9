"""The plan for one claim, from its launch to its end."""

from datetime import timedelta

import msgspec
import pytest

from reconciler.features.hetzner.cloud.errors import CloudError
from reconciler.features.hetzner.cloud.records import ActionError
from reconciler.features.hetzner.kinds import keys
from reconciler.features.hetzner.removal.guards import Guards
from reconciler.features.hetzner.scheduling.views import Volume
from reconciler.features.hetzner.settings import HetznerSettings
from reconciler.features.hetzner.standalone.nodeclaim.decisions import decide
from reconciler.features.hetzner.standalone.nodeclaim.snapshot import Snapshot
from reconciler.kube.objects import PAUSED, Meta
from reconciler.settings import read
from tests.features.hetzner.builders import (
    JOINED,
    NOW,
    ago,
    claim,
    condition,
    node,
    node_class,
    pdb,
    pod,
    pool,
    server,
)

SETTINGS = read(
    HetznerSettings, {"RECONCILER_HETZNER": "standalone", "CLUSTER_NAME": "prod"}, serving=False
)
HELD = {"finalizers": [keys.FINALIZER]}
OWNED = {"ownerReferences": [{"kind": "NodePool", "name": "workers", "uid": "uid-workers"}]}
OURS = server(labels={keys.CLUSTER: "prod"})


def plan_for(subject, **more):
    return decide(
        Snapshot(claim=subject, settings=SETTINGS, now=NOW, **{"node_class": node_class()} | more)
    )


def writes(plan):
    return [
        step.changes[0].reason if step.reason == "StatusOutdated" else step.reason
        for step in plan.steps
    ]


def pending(plan):
    return {each.object.resource.kind for each in plan.render() if each.state == "pending"}


def starting(*conditions):
    return claim(conditions=conditions, **HELD)


def unknown(type_, reason, age):
    return condition(type_, "Unknown", age=age) | {"reason": reason}


@pytest.mark.parametrize(
    ("subject", "more", "expected"),
    [
        (claim(conditions=[]), {}, ["FinalizerMissing", "Launch"]),
        (
            claim(conditions=[], **OWNED, **HELD),
            {"node_class": None, "pool": pool()},
            ["NodeClassNotFound"],
        ),
        (starting(unknown("Launched", "LaunchFailed", 9)), {"next_launch": 1}, []),
        (starting(unknown("Launched", "LaunchFailed", 9)), {"next_launch": -1}, ["Launch"]),
        (starting(unknown("Launched", "LaunchFailed", 301)), {"next_launch": 1}, ["GiveUp"]),
        (starting(unknown("Launched", "LaunchFailed", 301)), {}, ["Launch"]),
        (starting(condition("Launched", "False")), {}, ["GiveUp"]),
        (starting("Launched"), {}, ["NodeNotFound"]),
        (starting("Launched"), {"boot_error": ActionError("action_failed")}, ["GiveUp"]),
        (starting("Launched"), {"nodes": [node()]}, ["Register", "Registered"]),
        (
            starting("Launched", unknown("Registered", "NodeNotFound", 901)),
            {},
            ["NodeNotFound", "GiveUp"],
        ),
        (starting("Launched", "Registered"), {"nodes": [node()]}, ["Initialize", "Initialized"]),
        (starting(*JOINED), {"nodes": [node()]}, []),
        (starting(*JOINED), {"server_gone": True}, ["ServerGone"]),
    ],
)
def test_a_claim_starts_stage_by_stage(subject, more, expected):
    assert writes(plan_for(subject, **more)) == expected


DRAINED = claim(conditions=[*JOINED, "Drained"], deletionTimestamp=ago(60), **HELD)
TAINTED = node(taints=[keys.DISRUPTED], labels={keys.NO_LOAD_BALANCERS: "karpenter"}, **HELD)


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        ({"pods": [pod()], "volumes": [], "servers": [OURS]}, ["Draining", "Draining"]),
        ({"volumes": None, "servers": [OURS]}, []),
        ({"volumes": ["data"], "servers": [OURS]}, ["AwaitingVolumeDetachment"]),
        ({"volumes": [], "servers": CloudError("no token")}, ["VolumesDetached"]),
        ({"volumes": [], "servers": [server(labels={})]}, ["VolumesDetached", "ServerNotOwned"]),
        (
            {"volumes": [], "servers": [OURS]},
            ["VolumesDetached", "DeleteServer", "InstanceTerminating"],
        ),
        ({"server_gone": True}, ["Terminated"] * 3),
    ],
)
def test_a_server_is_deleted_only_once_its_pods_and_volumes_are_known_to_be_gone(more, expected):
    assert writes(plan_for(DRAINED, nodes=[TAINTED], **more)) == expected


def test_an_eviction_that_a_budget_forbids_is_tried_but_is_not_pending():
    free = plan_for(DRAINED, nodes=[TAINTED], pods=[pod()])
    guarded = plan_for(DRAINED, nodes=[TAINTED], pods=[pod()], guards=Guards([pdb()]))
    assert writes(free) == writes(guarded)
    assert (pending(free), pending(guarded)) == ({"Pod", "NodeClaim"}, {"NodeClaim"})


def test_a_paused_node_holds_every_step_of_its_claim():
    plan = plan_for(DRAINED, nodes=[node(annotations={PAUSED: "true"})], pods=[pod()])
    assert (plan.paused, pending(plan)) == (True, set())


def deleted(*conditions, **fields):
    return claim(conditions=conditions, deletionTimestamp=ago(60), **HELD | fields)


def marked(phase):
    return {"annotations": {keys.REMOVAL: f'{{"phase":"{phase}"}}'}}


FOREGROUND = {"finalizers": [keys.FINALIZER, "foregroundDeletion"]}
GOING = node(deletionTimestamp=ago(1), **HELD)


@pytest.mark.parametrize(
    ("subject", "its_pool", "its_node", "drains"),
    [
        (deleted(*JOINED, **OWNED), pool(), node(), True),
        (deleted(*JOINED), None, node(), True),
        (deleted(*JOINED, **OWNED), None, node(), False),
        (deleted(*JOINED, **OWNED), pool(meta={"uid": "another"}), node(), False),
        (deleted(*JOINED, **OWNED), pool(meta={"deletionTimestamp": ago(1)}), node(), False),
        (deleted(*JOINED, **OWNED), None, GOING, True),
        (deleted(*JOINED, **OWNED, **FOREGROUND), None, GOING, False),
        (deleted(*JOINED, **OWNED, **marked("Draining")), None, node(), True),
        (deleted(*JOINED, **marked("Waiting")), pool(), node(), False),
        (deleted("Launched"), pool(), node(), False),
    ],
)
def test_only_an_order_drains_out_of_turn(subject, its_pool, its_node, drains):
    plan = plan_for(subject, pool=its_pool, nodes=[its_node], pods=[pod()], servers=[OURS])
    assert writes(plan)[:1] == ["Draining"] * drains


def test_the_node_of_a_claim_without_a_status_is_found_by_its_server():
    joined = msgspec.structs.replace(node(), spec=type(node().spec)(OURS.provider_id))
    plan = plan_for(deleted(status={"providerID": ""}), nodes=[joined], servers=[OURS])
    assert writes(plan) == ["Launch", "Launched"]


def launched_for(uid):
    return server(labels={keys.CLUSTER: "prod", keys.CLAIM_UID: uid})


def down_for(seconds):
    ready = type(TAINTED.status.conditions[0])(
        "Ready", "Unknown", "", NOW - timedelta(seconds=seconds)
    )
    return msgspec.structs.replace(TAINTED, status=type(TAINTED.status)((ready,)))


YOUNGER = msgspec.structs.replace(OURS, created=NOW)
GHOST = msgspec.structs.replace(TAINTED, status=type(TAINTED.status)())
REPAIRED = deleted(
    *JOINED, condition("DisruptionReason", reason="Unhealthy", message="replaced by b")
)
SHRUNK = deleted(*JOINED, "Drained", **marked("Passed"))
ENDING = [pod(deletionTimestamp=ago(-86400))]
DISK = [Volume(Meta("disk"))]


@pytest.mark.parametrize(
    ("subject", "more", "proof"),
    [
        (deleted("Launched"), {"servers": [launched_for("uid-a")]}, "NeverJoined"),
        (deleted("Launched"), {"servers": [YOUNGER]}, "NeverJoined"),
        (deleted("Launched"), {"servers": [launched_for("uid-of-the-original")]}, None),
        (deleted(*JOINED), {}, None),
        (SHRUNK, {"nodes": [GHOST]}, None),
        (SHRUNK, {"nodes": [TAINTED]}, "Drained"),
        (SHRUNK, {"nodes": [TAINTED], "local_data": DISK}, None),
        (SHRUNK, {"nodes": [TAINTED], "local_data": None}, None),
        (DRAINED, {"nodes": [TAINTED], "local_data": DISK}, "Drained"),
        (REPAIRED, {"nodes": [down_for(60)], "pods": ENDING}, "Dead"),
        (REPAIRED, {"nodes": [down_for(59)], "pods": ENDING}, None),
        (REPAIRED, {"nodes": [down_for(60)], "local_data": DISK}, None),
        (DRAINED, {"nodes": [down_for(60)], "pods": ENDING}, None),
    ],
)
def test_a_server_is_deleted_only_on_a_proof(subject, more, proof):
    plan = plan_for(subject, **{"servers": [OURS], "volumes": [], "local_data": []} | more)
    assert [step.proof.kind for step in plan.steps if hasattr(step, "proof")] == [proof] * bool(
        proof
    )


def test_deleting_a_claim_whose_server_is_elsewhere_ends_only_the_claim():
    assert writes(plan_for(deleted("Launched"), servers=[OURS])) == ["Terminated"]


@pytest.mark.parametrize(
    ("phase", "last"), [("Recovering", "InstanceTerminating"), ("Passed", "Terminated")]
)
def test_a_claim_without_a_successor_stays_until_its_gate_has_passed(phase, last):
    assert writes(plan_for(deleted(*JOINED, **marked(phase)), servers=[])) == [last]


@pytest.mark.parametrize(("owner", "cordons"), [("Cluster", True), ("ReplicaSet", False)])
def test_a_drain_cordons_its_node_for_an_operators_budget(owner, cordons):
    held = pod(ownerReferences=[{"kind": owner, "name": "db", "uid": "db", "controller": True}])
    deleted = claim(deletionTimestamp=ago(5), **HELD)
    plan = plan_for(deleted, nodes=[node()], pods=[held], guards=Guards([pdb()]))
    assert ("Cordoned" in writes(plan)) == cordons


@pytest.mark.parametrize(("notes", "is_dead"), [({keys.REPAIR_AFTER: "10m"}, True), ({}, False)])
def test_repair_ends_the_drain_of_a_node_that_died_on_its_way_out(notes, is_dead):
    down = node(ready=False)
    ready = msgspec.structs.replace(
        down.status.conditions[0], last_transition_time=NOW - timedelta(minutes=10)
    )
    down = msgspec.structs.replace(
        down, status=msgspec.structs.replace(down.status, conditions=(ready,))
    )
    deleted, owner = claim(deletionTimestamp=ago(5), **HELD), pool(meta={"annotations": notes})
    ours = server(labels={keys.CLUSTER: "prod", keys.CLAIM_UID: deleted.uid})
    plan = plan_for(deleted, nodes=[down], pods=[pod()], pool=owner, servers=[ours])
    assert ("DeleteServer" in writes(plan)) == is_dead
