import random
from functools import cache

import attrs
import pytest

from reconciler.features.hetzner.scheduling.constraints import daemon_sets_on
from reconciler.features.hetzner.scheduling.nodes import HOSTNAME, NEW_NODE, imagine
from reconciler.features.hetzner.scheduling.resources import amounts
from tests.features.hetzner.scheduling.builders import (
    BETA_ZONE,
    ZONE,
    affinity,
    bound_volume,
    container,
    fit_of,
    mounts,
    node,
    pod,
    stored,
    term,
    workload,
)

OLD = node("old", {ZONE: "fsn1", "rank": "5", "lvm/node": "old"})
SAME = imagine(OLD, taints=())
MOVED = imagine(OLD, taints=(), labels={ZONE: "nbg1"})
TAINT = {"key": "team", "value": "db", "effect": "NoSchedule"}
SIDECAR = container(cpu="1") | {"restartPolicy": "Always"}
NAMES_NODE = {"managedFields": [{"fieldsV1": {"f:spec": {"f:nodeName": {}}}}]}
DELETING = {"deletionTimestamp": "2026-01-01T00:00:00Z"}


def causes(move):
    return {each.pod.name: each.cause for each in move.stranded}


def daemon_set(name, cpu="1", **spec):
    made = workload("DaemonSet", name, {"containers": [container(cpu=cpu)], **spec})
    made["metadata"]["uid"] = name
    return made


@pytest.mark.parametrize(
    ("spec", "millicores"),
    [
        ({"containers": [container(cpu="1"), container(cpu="250m")]}, 1250),
        ({"containers": [{"resources": {"limits": {"cpu": "2"}}}]}, 2000),
        ({"initContainers": [container(cpu="3"), container(cpu="2")]}, 3000),
        ({"initContainers": [SIDECAR]}, 2000),
        ({"initContainers": [SIDECAR, container(cpu="3")]}, 4000),
        ({"initContainers": [container(cpu="3"), SIDECAR]}, 3000),
        ({"resources": {"requests": {"cpu": "3"}}, "overhead": {"cpu": "100m"}}, 3100),
        ({"resources": {"limits": {"cpu": "3"}}}, 1000),
        ({"resources": {"limits": {"cpu": "3"}}, "containers": [{}]}, 3000),
        ({"cpu": "1e100"}, 2**63),
    ],
)
def test_requests_add_up_as_in_the_scheduler(spec, millicores):
    assert stored(pod("web", **spec)).spec.requests == (("cpu", millicores), ("pods", 1))


@pytest.mark.parametrize(
    ("spec", "new", "named"),
    [
        ({"nodeSelector": {ZONE: "fsn1"}}, SAME, None),
        ({"nodeSelector": {ZONE: "fsn1"}}, MOVED, f"its nodeSelector ({ZONE}=fsn1)"),
        ({"nodeSelector": {HOSTNAME: "old"}}, SAME, "its nodeSelector"),
        ({"nodeSelector": {"rank": "5"}}, imagine(OLD, taints=(), without=["rank"]), "rank=5"),
        ({"meta": NAMES_NODE}, SAME, "its nodeName"),
        ({"affinity": affinity(term("metadata.name", "In", "old", of="matchFields"))}, SAME, "old"),
        ({"affinity": affinity(term(ZONE, "NotIn", "nbg1"))}, MOVED, "its node affinity"),
        ({"affinity": affinity(term("a", "Exists"), term("rank", "Gt", "4"))}, SAME, None),
        ({"affinity": affinity(term("rank", "Lt", "5"))}, SAME, "rank<5"),
        ({"affinity": affinity({}, term("rank", "Gt", "x"))}, SAME, "its node affinity"),
        ({}, imagine(OLD, taints=[TAINT]), "the taint team=db:NoSchedule"),
        ({}, imagine(OLD, taints=[TAINT | {"effect": "PreferNoSchedule"}]), None),
        ({"tolerations": [TAINT]}, imagine(OLD, taints=[TAINT]), None),
        ({"volumes": mounts("zonal")}, SAME, None),
        ({"volumes": mounts("zonal")}, MOVED, "node affinity of PersistentVolume zonal"),
        ({"volumes": mounts("local")}, SAME, "node affinity of PersistentVolume local"),
        ({"volumes": mounts("legacy")}, SAME, None),
        ({"volumes": mounts("legacy")}, MOVED, f"label {BETA_ZONE} of PersistentVolume legacy"),
        ({"volumes": mounts("absent")}, SAME, "PersistentVolumeClaim app/absent is unknown"),
        ({"volumes": mounts("lost")}, SAME, "volume of PersistentVolumeClaim app/lost is unknown"),
        ({"cpu": "5"}, SAME, "(cpu 5); the new node is short of cpu"),
        ({"containers": [container(**{"x.io/gpu": "1"})]}, SAME, "short of x.io/gpu"),
        ({}, node(NEW_NODE, pods="0"), "short of pods"),
        ({}, None, "no other node"),
    ],
)
def test_a_pod_without_a_place_names_the_constraint(spec, new, named):
    volumes = [
        *bound_volume("zonal", term(ZONE, "In", "fsn1")),
        *bound_volume("local", term("lvm/node", "In", "old")),
        *bound_volume("legacy", labels={BETA_ZONE: "hel1__fsn1"}),
        bound_volume("lost")[0],
    ]
    move = fit_of([], [pod("web", **spec), *volumes]).check(OLD, new)
    assert [named in each.message for each in move.stranded] == ([True] if named else [])
    assert len(move.placed) == (0 if named else 1)


def test_only_pods_that_come_back_need_a_place():
    pods = [
        pod("bare", owner=None),
        pod("job", owner="Job"),
        pod("daemon", owner="DaemonSet"),
        pod("static", owner="Node"),
        pod("done", status={"phase": "Succeeded"}),
        pod("replaced", meta=DELETING),
        pod("restarting", owner="StatefulSet", meta=DELETING),
        pod("tolerant", tolerations=[{"operator": "Exists"}]),
    ]
    move = fit_of([OLD], pods).check(OLD)
    assert causes(move).keys() == {"restarting", "tolerant"}


def test_a_full_node_is_replaced_by_its_like_but_not_beside_one_more_daemon():
    old = attrs.evolve(OLD, capacity={"cpu": "4100m", "memory": "9Gi"})
    size = {"cpu": 5, "memory": "10G"}
    new = imagine(old, taints=(), old_size=size, new_size=size)
    full = [pod("a", cpu="1900m"), pod("b", cpu="100m"), pod("static", owner="Node")]
    full += [pod("logs", owner="DaemonSet"), daemon_set("logs", "0"), daemon_set("huge", "9")]
    assert not fit_of([], full).check(old, new).stranded
    assert causes(fit_of([], [*full, daemon_set("more", "1m")]).check(old, new))


@pytest.mark.parametrize(("cores", "millicores"), [(8, 7000), (4, 3500), (2, 1500)])
def test_a_resized_node_keeps_its_share_and_at_least_its_reserve(cores, millicores):
    old = attrs.evolve(node("old", cpu="3500m"), capacity={"cpu": "4"})
    new = imagine(old, taints=(), old_size={"cpu": 4}, new_size={"cpu": cores})
    assert amounts(new.allocatable) == {"cpu": millicores, "memory": 8 << 30, "pods": 110}


def test_beta_labels_follow_their_modern_keys():
    new = imagine(node("old", {BETA_ZONE: "fsn1"}), taints=(), labels={ZONE: "nbg1"})
    assert new.labels == {HOSTNAME: NEW_NODE, ZONE: "nbg1", BETA_ZONE: "nbg1"}


def test_a_pod_whose_only_gap_another_may_take_is_not_placed():
    pods = [pod("large", cpu="3"), pod("small", cpu="1")]
    move = fit_of([node("x", cpu="3"), node("y", cpu="1")], pods).check(OLD)
    assert causes(move) == {"large": "Contended"}


def test_a_reserved_move_uses_up_room_and_closes_its_node():
    spare, second = node("spare"), node("second")
    fit = fit_of([OLD, spare], [pod("a", cpu="3"), pod("b", "second", cpu="3")])
    assert not fit.check(second).stranded
    fit.reserve(fit.check(OLD))
    assert causes(fit.check(second)) == {"b": "NoRoom"}
    assert causes(fit.check(spare)) == {"a": "Constraint"}
    assert not fit.check(second, SAME).stranded


def test_a_contended_pod_uses_up_room_if_its_node_goes_anyway():
    pods = [pod("a", cpu="3"), pod("b", cpu="3"), pod("c", "second", cpu="3")]
    fit = fit_of([node("spare")], pods)
    move = fit.check(OLD)
    assert causes(move) == {"a": "Contended", "b": "Contended"}
    fit.reserve(move)
    assert causes(fit.check(node("second"))) == {"c": "NoRoom"}


def test_a_replacement_that_has_joined_counts_once_with_its_pods():
    joined = node("joined")
    fit = fit_of([joined], [pod("a", cpu="3"), pod("early", "joined", cpu="2")])
    assert causes(fit.check(OLD, joined)) == {"a": "NoRoom"}


@pytest.mark.parametrize(
    ("spec", "taint", "belongs"),
    [
        ({}, "unschedulable", True),
        ({}, "not-ready", False),
        ({}, "network-unavailable", False),
        ({"hostNetwork": True}, "network-unavailable", True),
        ({"nodeSelector": {ZONE: "nbg1"}}, "unschedulable", False),
        ({"nodeName": "old"}, "unschedulable", False),
    ],
)
def test_which_daemon_sets_belong_on_a_node(spec, taint, belongs):
    new = imagine(OLD, taints=[{"key": f"node.kubernetes.io/{taint}", "effect": "NoSchedule"}])
    assert bool(daemon_sets_on(new, [stored(daemon_set("logs", **spec))])) == belongs


def strandable(rooms, pods):
    """The pods that some order and some choice of nodes leave without a place."""

    @cache
    def explore(rooms, waiting):
        found = set()
        for name in waiting:
            cpu, memory, allowed = pods[name]
            fitting = [n for n in allowed if rooms[n][0] >= cpu and rooms[n][1] >= memory]
            found |= set() if fitting else {name}
            for n in fitting:
                left = (rooms[n][0] - cpu, rooms[n][1] - memory)
                found |= explore((*rooms[:n], left, *rooms[n + 1 :]), waiting - {name})
        return found

    return explore(rooms, frozenset(pods))


def test_no_order_or_choice_of_nodes_strands_a_placed_pod():
    placed = 0
    for seed in range(400):
        pick = random.Random(seed)
        rooms = tuple((pick.randint(2, 9), pick.randint(2, 9)) for _ in range(3))
        pods = {
            name: (
                pick.randint(1, 4),
                pick.randint(1, 4),
                pick.sample(range(3), pick.randint(2, 3)),
            )
            for name in "abcde"
        }
        nodes = [node(str(n), cpu=cpu, memory=memory) for n, (cpu, memory) in enumerate(rooms)]
        objects = [
            pod(
                name,
                containers=[container(cpu=cpu, memory=memory)],
                affinity=affinity(term(HOSTNAME, "In", *map(str, allowed))),
            )
            for name, (cpu, memory, allowed) in pods.items()
        ]
        move = fit_of(nodes, objects).check(OLD)
        assert strandable(rooms, pods) <= causes(move).keys(), seed
        assert len(move.placed) + len(move.stranded) == len(pods), seed
        placed += len(move.placed)
    assert placed > 400
