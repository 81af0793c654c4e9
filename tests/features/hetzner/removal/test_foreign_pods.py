"""Outlines of foreign pods must give the same answers as the pods themselves."""

import random
import tracemalloc
from collections import Counter

import msgspec
import pytest

from reconciler.features.hetzner.kinds.views import Node, trim_foreign_node
from reconciler.features.hetzner.removal import workloads
from reconciler.features.hetzner.removal.foreign_pods import ForeignPods
from reconciler.features.hetzner.scheduling.nodes import imagine, node_info
from reconciler.features.hetzner.scheduling.views import Pod
from tests.features.hetzner.scheduling.builders import (
    ZONE,
    apart,
    bound_volume,
    csi_node,
    fit_of,
    mounts,
    near,
    node,
    on_port,
    owned_by,
    pod,
    spread,
)

APPS, FOREIGN = ("web", "db", "log"), ("a", "b", "c")
READY = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}


def some_pod(rng, name, on):
    app, other = rng.choice(APPS), rng.choice(APPS)
    meta = {"uid": name, "labels": {"app": app}, "ownerReferences": [owned_by("ReplicaSet", app)]}
    if rng.random() < 0.1:
        meta["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    spec = rng.choice(
        [
            {},
            {"affinity": apart(other)},
            {"affinity": near(other, ZONE)},
            {"topologySpreadConstraints": [spread(app, ZONE)]},
            {"containers": [on_port(80)]},
            {"volumes": mounts(f"{name}-data")},
            {"volumes": [{"name": "data", "ephemeral": {}}] if on in FOREIGN else []},
        ]
    )
    cpu = rng.choice(["100m", "1", "2"])
    return pod(name, on, cpu, meta=meta, status=rng.choice([READY, None]), **spec)


def test_the_fit_check_decides_alike_on_outlines():
    swayed = 0
    for seed in range(300):
        rng = random.Random(seed)
        old, *others = [node(name, {ZONE: rng.choice("xy")}) for name in ("old", *FOREIGN)]
        hosts = ["old"] * 2 + rng.choices(FOREIGN, k=7)
        pods = [some_pod(rng, f"p{number}", on) for number, on in enumerate(hosts)]
        rest = [each for n in range(len(pods)) for each in bound_volume(f"p{n}-data")]
        rest += [csi_node(name, 1) for name in FOREIGN]
        new = rng.choice([None, imagine(old, taints=())])
        whole = fit_of(others, pods + rest, [old]).check(old, new)
        assert fit_of(others, pods + rest, [old], FOREIGN).check(old, new) == whole, seed
        swayed += fit_of(others, pods[:2] + rest, [old]).check(old, new) != whole
    assert swayed > 100


@pytest.mark.parametrize("seed", range(5))
def test_outlines_follow_their_pods_and_leave_nothing_behind(seed):
    def health(pods):
        return Counter((workloads.is_up(each), each.deleting) for each in pods)

    rng, foreign, live = random.Random(seed), ForeignPods(), {}
    for _ in range(500):
        number = rng.randrange(30)
        changed = msgspec.convert(some_pod(rng, f"p{number}", FOREIGN[number % 3]), Pod)
        if rng.random() < 0.3:
            assert len(foreign.discard(changed)) == (live.pop(number, None) is not None)
        else:
            foreign.put(changed)
            live[number] = changed
            assert foreign.put(changed) == []
        for app in APPS:
            own = (each for each in live.values() if app in workloads.uids(each))
            assert health(foreign.of_workload(app)) == health(own)
        requests = Counter((n, p.spec.requests) for n, on in foreign.by_node.items() for p in on)
        assert requests == Counter((p.spec.node_name, p.spec.requests) for p in live.values())
    for each in live.values():
        foreign.discard(each)
    assert vars(foreign) == vars(ForeignPods())


def test_one_more_replica_costs_a_few_bytes():
    def replicas(numbers):
        shared = {"labels": {"app": "web"}, "ownerReferences": [owned_by("ReplicaSet", "web")]}
        made = (pod(f"web-{n}", f"node-{n % 50}", meta=shared | {"uid": str(n)}) for n in numbers)
        return [msgspec.convert(each, Pod) for each in made]

    foreign, more = ForeignPods(), replicas(range(1000, 3000))
    tracemalloc.start()
    try:
        for each in replicas(range(1000)):
            foreign.put(each)
        before, _ = tracemalloc.get_traced_memory()
        for each in more:
            foreign.put(each)
        after, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (after - before) / len(more) < 64


def test_the_fit_check_needs_no_more_for_each_node_of_a_larger_fleet():
    def bytes_for_each(size):
        old, *others = [node(f"node-{number}") for number in range(size)]
        too_large = pod("web", old.name, "100", affinity=apart("web"))
        tracemalloc.start()
        try:
            (stranded,) = fit_of(others, [too_large], [old]).check(old).stranded
            assert stranded.cause == "NoRoom"
            return tracemalloc.get_traced_memory()[1] / size
        finally:
            tracemalloc.stop()

    assert bytes_for_each(8000) < 1.2 * bytes_for_each(2000)


@pytest.mark.parametrize("ready", ["True", "False", "Unknown"])
def test_a_foreign_node_keeps_what_makes_it_a_place_or_not(ready):
    taints = [{"key": "gpu", "effect": "NoSchedule"}]
    metadata = {"name": "a", "labels": {ZONE: "x"}, "deletionTimestamp": "2026-01-01T00:00:00Z"}
    status = {"conditions": [{"type": "Ready", "status": ready}], "allocatable": {"cpu": "2"}}
    body = {"metadata": metadata, "spec": {"taints": taints, "unschedulable": True}}
    whole = msgspec.convert(body | {"status": status}, Node)
    kept = trim_foreign_node(whole)
    assert node_info(kept) == node_info(whole)
    assert (kept.ready, kept.deleting, kept.spec.unschedulable) == (ready == "True", True, True)
