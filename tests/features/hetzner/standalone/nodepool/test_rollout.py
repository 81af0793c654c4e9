"""How a pool and its class say how a roll goes."""

import attrs
import msgspec
import pytest

from reconciler.features.hetzner.kinds.views import Pool
from reconciler.features.hetzner.standalone.classrollout import decisions as class_decisions
from reconciler.kube.objects import PAUSED, with_metadata
from tests.features.hetzner.builders import (
    NOW,
    condition,
    node_class,
)
from tests.features.hetzner.rolls import (
    EDITED,
    GONE,
    PASSED,
    PAUSE,
    gate,
    member,
    new,
    old,
    planned,
    workers,
)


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
        by_type["RolledOut"]["message"].split(" up to date")[0],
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
