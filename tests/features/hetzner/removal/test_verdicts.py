"""Everything on a node is accounted for before it goes."""

import pytest

from reconciler.features.hetzner.kinds import keys
from reconciler.features.hetzner.scheduling.nodes import HOSTNAME
from tests.features.hetzner.builders import (
    node_class,
    term,
)
from tests.features.hetzner.rolls import (
    ALLOW,
    DATABASE,
    IN_FSN1,
    actions,
    begun,
    gate_after,
    leaving,
    member,
    new,
    old,
    planned,
    roll_after,
    said,
    web,
    workers,
)
from tests.features.hetzner.scheduling import builders as wire

ONLY_NBG1 = node_class(locations=["nbg1"])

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
    assert "app/bare" in said(plan)["c", "WouldLosePods"].message


@pytest.mark.parametrize(("notes", "finishes"), [({}, False), (ALLOW, True)])
def test_the_real_new_node_is_checked_before_the_drain(notes, finishes):
    plan = planned([leaving(DATABASE, zone="fsn1", notes=notes), new()], around=IN_FSN1)
    assert actions(plan) == [("Finish", "a")] * finishes
    assert not finishes or gate_after(plan).workloads == ()


@pytest.mark.parametrize("members", [[old("a")], [leaving(), new()]])
def test_without_the_evidence_a_roll_waits_and_says_why(members):
    plan = planned(members, unreadable="the right to list daemonsets.apps is missing")
    assert (actions(plan), said(plan)["a", "CannotRead"].state) == ([], "unknown")


def volume(*terms, phase="Bound", claimed=True, ephemeral=False, **spec):
    claim, made = wire.bound_volume("disk", *terms)
    claim["metadata"]["ownerReferences"] = [wire.owned_by("Pod", "p")] * ephemeral
    made |= {"spec": made["spec"] | spec, "status": {"phase": phase}}
    return [made, claim] if claimed else [made]


def mounting(path, **mount):
    main = wire.container() | {"volumeMounts": [{"name": "v", **mount}]}
    return {"containers": [main], "volumes": [{"name": "v", "hostPath": path}]}


def noted(value, key=keys.SAFE_TO_EVICT):
    return {"meta": {"annotations": {key: value}}}


HERE, DIRECTORY = wire.term(HOSTNAME, "In", "a"), {"path": "/var/db"}
RELEASED = {"phase": "Released", "claimed": False}


@pytest.mark.parametrize(
    ("pods", "around", "reason"),
    [
        ([web(owner="Cluster")], [], None),
        ([web(owner="DaemonSet", **mounting(DIRECTORY))], [], None),
        ([web(owner="Job", cpu="99")], [], None),
        ([web(owner=None)], [], "WouldLosePods"),
        ([web(owner=None, **noted("true"))], [], None),
        ([web(cpu="99", **noted("true"))], [], None),
        ([web(**noted("false"))], [], "DoNotDisrupt"),
        ([web(**mounting(DIRECTORY))], [], "WouldLoseData"),
        ([web(**mounting(DIRECTORY), **noted("true"))], [], None),
        ([web(**mounting(DIRECTORY, readOnly=True))], [], None),
        ([web(**mounting({"path": "/run/a.sock", "type": "Socket"}))], [], None),
        ([web(volumes=[{"name": "v", "emptyDir": {}}])], [], None),
        ([web(volumes=wire.mounts("disk"))], volume(hostPath=DIRECTORY), "WouldLoseData"),
        ([], volume(HERE), "WouldLoseData"),
        ([], volume(wire.term(HOSTNAME, "In", "a", "b")), "WouldLoseData"),
        ([], volume(wire.term("disk-id", "In", "7")), "WouldLoseData"),
        ([], volume(wire.term(keys.ZONE, "In", "nbg1"), local=DIRECTORY), "WouldLoseData"),
        ([], volume(HERE, **RELEASED, persistentVolumeReclaimPolicy="Retain"), "WouldLoseData"),
        ([], volume(HERE, phase="Novel", claimed=False), "WouldLoseData"),
        ([], volume(HERE, **RELEASED, persistentVolumeReclaimPolicy="Delete"), None),
        ([], volume(HERE, phase="Available", claimed=False), None),
        ([], volume(HERE, ephemeral=True), None),
        ([], volume(wire.term(HOSTNAME, "In", "b")), None),
        ([], volume(wire.term(keys.ZONE, "In", "nbg1")), None),
    ],
)
def test_each_pod_and_volume_has_a_verdict_whatever_wants_the_node_gone(pods, around, reason):
    labels = {"labels": {HOSTNAME: "a", "disk-id": "7"}}
    expired = member("a", *pods, spec={"expireAfter": "1s"}, **labels)
    replaced = planned([expired], around=around)
    spare = member("b", web("bare", owner=None))
    shrunk = planned([member("a", *pods, **labels), spare], workers(0), around=around)
    for plan in (replaced, shrunk):
        holds = [f.reason for f in plan.findings if f.state == "held" and f.object.key.name == "a"]
        assert set(holds) - {"ScaleDown"} == ({reason} if reason else set())
        assert bool(actions(plan)) == (reason is None)


def test_all_that_is_at_stake_is_named_with_the_command_that_gives_it_up():
    on_it = {"labels": {HOSTNAME: "a"}}
    found = said(planned([old("a", web("bare", owner=None), **on_it)], around=volume(HERE)))
    assert "PersistentVolume disk" in found["a", "WouldLoseData"].message
    command = f"kubectl annotate node a {keys.ALLOW_STRANDING}=true"
    assert found["a", "WouldLosePods"].advice.endswith(command)
    allowed = planned([old("a", on_node=ALLOW, **on_it)], around=volume(HERE))
    assert (begun(allowed), said(allowed)["a", "WouldLoseData"].state) == (["a"], "warning")


@pytest.mark.parametrize("pod", [web(**noted("true", keys.DO_NOT_DISRUPT)), web(owner=None)])
def test_what_comes_to_hold_a_node_while_its_successor_boots_calls_the_replacement_off(pod):
    plan = planned([leaving(pod), new()])
    assert (actions(plan), roll_after(plan)) == ([("CallOff", "a")], None)
