"""In which order a node is emptied, and what keeps a pod."""

from datetime import timedelta

import pytest

from reconciler.features.hetzner.kinds import keys
from reconciler.features.hetzner.removal.guards import Guards
from reconciler.features.hetzner.standalone.nodeclaim import draining
from reconciler.kube.objects import with_metadata
from tests.features.hetzner.builders import (
    NOW,
    ago,
    pdb,
    pod,
)
from tests.features.hetzner.scheduling import builders as wire

KEEP = keys.DO_NOT_DISRUPT


DAEMON = {"ownerReferences": [{"kind": "DaemonSet"}]}


CRITICAL = {"priorityClassName": "system-cluster-critical"}


def drain(pods, deadline=None, pdbs=(), **terms):
    deadline = None if deadline is None else NOW + timedelta(seconds=deadline)
    began, stuck = NOW - timedelta(seconds=30), timedelta(minutes=1)
    terms = draining.Terms(began=began, stuck=stuck, deadline=deadline, **terms)
    return draining.drain(pods, terms, Guards(pdbs), NOW)


def test_each_tier_waits_for_the_one_before():
    tiers = [pod("a"), pod("b", **DAEMON), pod("c", CRITICAL), pod("d", CRITICAL, **DAEMON)]
    for start in range(4):
        assert drain(tiers[start:][::-1]).evict == [tiers[start]]
    ending = pod("a", deletionTimestamp=ago(59))
    assert (drain([ending, tiers[1]]).evict, drain([ending]).remaining) == ([], [ending])


TOLERANT = {"tolerations": [{"key": "karpenter.sh/disrupted", "operator": "Exists"}]}
MANAGED = {"ownerReferences": [wire.owned_by("ReplicaSet", "web")]}


def test_static_and_stuck_pods_and_daemons_that_would_return_do_not_hold_a_drain():
    pods = [
        pod(ownerReferences=[{"kind": "Node"}]),
        pod(spec=TOLERANT, **DAEMON),
        pod(deletionTimestamp=ago(61)),
    ]
    assert drain(pods).remaining == []


@pytest.mark.parametrize(("allowed", "holds"), [(0, True), (1, True), (2, False)])
def test_a_tolerating_pod_is_evicted_once_and_those_that_return_end_within_their_budget(
    allowed, holds
):
    first = pod(spec=TOLERANT, **MANAGED)
    assert drain([first]).evict == [first]
    returned = [pod(name, TOLERANT, creationTimestamp=ago(30), **MANAGED) for name in "ab"]
    plan = drain(returned, pdbs=[pdb(allowed=allowed)])
    assert (plan.evict, bool(plan.remaining), bool(plan.waits_for)) == ([], holds, holds)


@pytest.mark.parametrize(("seconds", "evicted"), [(1, ["web"]), (0, ["job", "web"])])
def test_the_pod_of_a_job_gets_time_to_finish(seconds, evicted):
    pods = [wire.stored(wire.pod("job", owner="Job")), wire.stored(wire.pod("web"))]
    pods = [with_metadata(each, uid=each.name) for each in pods]
    plan = drain(pods, jobs_until=NOW + timedelta(seconds=seconds))
    assert [each.name for each in plan.evict] == evicted


def test_a_bare_pod_holds_a_drain_that_we_began_even_past_its_deadline():
    plan = drain([pod()], -5, keeps_losses=True)
    assert (len(plan.remaining), plan.evict, plan.delete) == (1, [], [])


def test_near_the_deadline_a_pod_is_deleted_whatever_protects_it():
    held = pod(spec=CRITICAL, annotations={KEEP: "true"})
    assert (drain([held], 31).delete, drain([held], 31).evict) == ([], [])
    assert drain([held], 31).recheck == NOW + timedelta(seconds=1)
    assert drain([held], 20).delete == [(held, 20)]
    assert drain([held], -5).delete == [(held, 1)]
    assert drain([pod(deletionTimestamp=ago(-20))], 20).delete == []


@pytest.mark.parametrize("deadline", [None, 20, -5])
def test_a_paused_pod_holds_the_drain_and_is_neither_evicted_nor_deleted(deadline):
    paused = pod(annotations={"reconciler.internal/paused": "true"})
    plan = drain([paused], deadline)
    assert (plan.remaining, plan.evict, plan.delete) == ([paused], [], [])
    assert Guards([]).obstacle([paused], NOW).message == "pod x/p has reconciler.internal/paused"


@pytest.mark.parametrize(
    ("subject", "pdbs", "reason"),
    [
        *((pod(annotations={KEEP: value}), [], "DoNotDisrupt") for value in ("true", "11m")),
        *((pod(annotations={KEEP: value}), [], None) for value in ("9m", "0s", "-1h", "yes")),
        (pod(), [pdb()], "PodDisruptionBudget"),
        (pod(), [pdb("a", 1), pdb("b", 1)], "PodDisruptionBudget"),
        (pod(), [pdb(allowed=1)], None),
        (
            pod(),
            [pdb(namespace="y"), pdb(selector=None), pdb(selector={"matchLabels": {"a": "b"}})],
            None,
        ),
        (pod(ready=False), [pdb()], "PodDisruptionBudget"),
        (pod(ready=False), [pdb(unhealthyPodEvictionPolicy="AlwaysAllow")], None),
        (pod(ownerReferences=[{"kind": "Node"}]), [pdb()], None),
    ],
)
def test_what_keeps_a_pod(subject, pdbs, reason):
    obstacle = Guards(pdbs).obstacle([subject], NOW)
    assert (obstacle and obstacle.reason) == reason
