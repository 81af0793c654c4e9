"""New nodes go where pods need them, and pods that want a node are reported."""

from datetime import timedelta

import msgspec
import pytest

from reconciler.features.hetzner.kinds import keys
from reconciler.features.hetzner.scheduling.views import Pod, awaits_a_node, trim_unscheduled
from tests.features.hetzner.builders import NOW, ago
from tests.features.hetzner.rolls import (
    ALL_OF_FSN1,
    DATABASE,
    GONE,
    IN_FSN1,
    PASSED,
    member,
    new,
    old,
    pins,
    planned,
    said,
    web,
    workers,
)
from tests.features.hetzner.scheduling import builders as wire

SOLD_OUT = dict.fromkeys(ALL_OF_FSN1, NOW + timedelta(minutes=5))
REPLACE = {keys.REPLACE: "true"}


def waiting(*pods, age=60):
    status = {"phase": "Pending", "conditions": [{"type": "PodScheduled", "status": "False"}]}
    sent = (
        p | {"metadata": p["metadata"] | {"creationTimestamp": ago(age)}, "status": status}
        for p in pods
    )
    views = (msgspec.convert(each, Pod) for each in sent)
    stored = [trim_unscheduled(pod) for pod in views if awaits_a_node(pod)]
    return {"unscheduled": stored, "storage": wire.storage_of(IN_FSN1), "around": IN_FSN1}


def test_a_new_node_goes_where_a_volume_needs_it_and_only_that_one_waits_for_a_sell_out():
    there = [member("a", zone="fsn1")]
    assert pins(planned(there, workers(2), **waiting(DATABASE))) == [["fsn1"]]
    plan = planned(there, workers(3), sold_out=SOLD_OUT, **waiting(DATABASE))
    assert (pins(plan), ("workers", "InsufficientCapacity") in said(plan)) == ([["nbg1"]], True)


def test_the_pods_of_a_lost_node_count_before_they_are_pending():
    members = [member("a"), member("b", DATABASE, zone="fsn1", down=5, **GONE)]
    assert pins(planned(members, workers(2), sold_out=SOLD_OUT, **waiting())) == []


def test_the_repair_of_a_database_node_waits_for_its_location():
    dead = member("a", DATABASE, zone="fsn1", down=600, on_node=REPLACE)
    plan = planned([dead], around=IN_FSN1, sold_out=SOLD_OUT)
    assert (pins(plan), ("a", "InsufficientCapacity") in said(plan)) == ([], True)


def test_the_nodes_of_a_dropped_location_are_spread_over_the_rest():
    members = [new(gate=PASSED), *(old(f"n{n}", zone="ash") for n in range(3))]
    assert pins(planned(members)) == [["fsn1"], ["nbg1"], ["fsn1"]]


@pytest.mark.parametrize(
    ("pod", "age", "reported"),
    [
        (web(), 60, True),
        (web(), 59, False),
        (web(cpu="64"), 60, False),
        (web(nodeSelector={"gpu": "yes"}), 60, False),
        (web(owner="DaemonSet"), 60, False),
        (web(schedulingGates=[{"name": "quota"}]), 60, False),
        (web(volumes=wire.mounts("missing")), 60, False),
    ],
)
def test_a_pod_is_reported_if_one_more_node_would_run_it(pod, age, reported):
    assert (
        ("workers", "PodsPending") in said(planned([member("a")], **waiting(pod, age=age)))
    ) == reported


def test_the_advice_for_a_location_without_nodes_gets_a_node_there():
    advice = said(planned([member("a")], **waiting(DATABASE)))["workers", "PodsPending"].advice
    assert f"to fsn1: kubectl annotate nodeclaim a {keys.REPLACE}=true" in advice
    assert pins(planned([member("a", on_node=REPLACE)], **waiting(DATABASE))) == [["fsn1"]]
