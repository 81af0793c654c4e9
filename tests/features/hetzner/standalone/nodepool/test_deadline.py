"""A wait that makes no progress stalls the pool, with advice."""

from datetime import timedelta

import pytest

from reconciler.features.hetzner.kinds import keys
from reconciler.features.hetzner.removal.guards import Guards
from tests.features.hetzner.builders import CATALOGUE, NOW, condition, pdb
from tests.features.hetzner.rolls import (
    GONE,
    TIMEOUT,
    begun,
    member,
    planned,
    said,
    web,
    workers,
    written,
)

LATER = NOW + timedelta(seconds=2 * TIMEOUT)
NOTHING_ON_SALE = {
    (k.name, place): LATER + timedelta(1) for k in CATALOGUE for place in ("nbg1", "fsn1")
}
STARTING = [
    "Launched",
    "Registered",
    condition("Initialized", "Unknown", reason="StartupTaintsExist"),
]


def stall(plan):
    (status,) = (step.status for step in plan.steps if step.reason == "StatusOutdated")
    stalled = next(each for each in status["conditions"] if each["type"] == "Stalled")
    return stalled["message"] if stalled["status"] == "True" else None


def after(before, later, now, **more):
    record = written(planned(before, workers(1), **more), keys.PROGRESS)
    return planned(later, workers(1, notes={keys.PROGRESS: record}), now=now, **more)


@pytest.mark.parametrize(
    ("members", "more", "advice"),
    [
        ([], {"sold_out": NOTHING_ON_SALE}, "more server types"),
        ([member("a", conditions=STARTING)], {}, f"nodeclaim a {keys.REPLACE}=true"),
        ([member("a"), member("b", down=60, **GONE)], {}, f"nodeclaim b {keys.REPLACE}=true"),
        (
            [member("a"), member("b", web(meta=GONE), **GONE)],
            {},
            "delete pod --now --namespace app p",
        ),
        (
            [member("a"), member("b", web(), **GONE)],
            {"guards": Guards([pdb(namespace="app")])},
            "loosen the PodDisruptionBudget",
        ),
    ],
)
def test_a_wait_stalls_at_its_deadline(members, more, advice):
    assert stall(after(members, members, LATER - timedelta(seconds=1), **more)) is None
    plan = after(members, members, LATER, **more)
    assert advice in stall(plan)
    assert advice in said(plan)["workers", "NoProgress"].advice


def test_a_drain_that_evicts_pods_or_waits_for_a_job_has_not_stalled():
    def draining(*pods):
        return [member("a"), member("b", *pods, **GONE)]

    assert stall(after(draining(web(), web("q")), draining(web()), LATER)) is None
    job = draining(web(owner="Job"))
    assert stall(after(job, job, LATER)) is None
    assert stall(after(job, job, LATER + timedelta(hours=1)))


def test_a_node_that_never_finishes_starting_is_replaced_on_request():
    asked = member("a", conditions=STARTING, on_node={keys.REPLACE: "true"})
    assert begun(planned([asked])) == ["a"]
