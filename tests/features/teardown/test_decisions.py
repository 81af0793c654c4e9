from datetime import UTC, datetime

import msgspec
import pytest

from reconciler.features.teardown import decisions
from reconciler.features.teardown.decisions import Halt, Outcome
from reconciler.features.teardown.views import Deployment, DeploymentSpec, HiveConfig
from reconciler.kube.objects import PAUSED, Meta
from reconciler.kube.views import Namespace

DONE = Outcome("Removed", "done")


def config(target="b", generation=2, **status):
    metadata = {"name": "hive", "generation": generation}
    body = {"metadata": metadata, "spec": {"targetNamespace": target}, "status": status}
    return msgspec.convert(body, HiveConfig)


def at(second):
    return datetime(2024, 1, 1, 0, 0, second, tzinfo=UTC)


@pytest.mark.parametrize(("target", "former"), [("b", ["a", "hive"]), ("", ["a", "b"])])
def test_every_labelled_namespace_but_the_target_is_former(target, former):
    labelled = [Namespace(Meta(name)) for name in ("hive", "b", "a")]
    assert [each.name for each in decisions.former(config(target), labelled)] == former


@pytest.mark.parametrize("target", ["B", "a.b", "a/b", " b", "b\n", "..", "x" * 64])
def test_a_target_must_be_a_namespace_name(target):
    with pytest.raises(Halt, match=r"spec\.targetNamespace"):
        decisions.require_valid_target(config(target))


def test_a_dying_successor_or_a_paused_target_is_not_ready():
    with pytest.raises(Halt, match="b/hive-controllers"):
        decisions.require_successor(config(), Deployment(Meta("x", deletion_timestamp=at(0))))
    with pytest.raises(Halt, match="paused"):
        decisions.needs_label(Namespace(Meta("b", annotations={PAUSED: "true"})))


def test_only_an_operator_with_replicas_stops_us():
    off, on = (Deployment(Meta("hive-operator", f"ns{n}"), DeploymentSpec(n)) for n in (0, 1))
    assert decisions.operator_warning([off]) is None
    assert decisions.operator_warning([off, on]).endswith("Deployment ns1/hive-operator")


def test_a_failure_outranks_a_wait_and_long_waits_are_cut():
    waiting = {"a": [f"Pod p{n}" for n in range(12)], "c": ["Pod q"]}
    assert decisions.outcome("b", waiting, []).message.endswith("p9 and 2 more; c waits for Pod q")
    failures = [Outcome("One", "x"), Outcome("Two", "y")]
    assert decisions.outcome("b", waiting, failures) == ("One", "x; y")


def test_the_probe_time_follows_any_change_and_the_transition_time_only_the_status():
    foreign = {"type": "Ready", "status": "True", "extra": 1}
    status, times = {"conditions": [foreign]}, []
    steps = [Outcome("Draining", "x"), Outcome("Draining", "x"), Outcome("Draining", "y"), DONE]
    for second, outcome in enumerate(steps):
        update = decisions.status_update(config(**status), outcome, at(second), bundled=False)
        assert list(update) == ([] if second == 1 else ["conditions"])
        status |= update
        theirs, ours = status["conditions"]
        assert theirs == foreign
        times.append((ours["status"], ours["lastProbeTime"][-2], ours["lastTransitionTime"][-2]))
    assert times == [
        ("False", "0", "0"),
        ("False", "0", "0"),
        ("False", "2", "0"),
        ("True", "3", "3"),
    ]


@pytest.mark.parametrize(
    ("outcome", "ready"),
    [
        (DONE, ("True", "DeploymentSuccess", "Hive is deployed successfully")),
        (Outcome("InvalidBundle", "why"), ("False", "InvalidBundle", "why")),
    ],
)
def test_with_a_bundle_ready_is_ours_too(outcome, ready):
    status = decisions.status_update(config(), outcome, at(0), bundled=True)
    written = status["conditions"][1]
    assert (written["status"], written["reason"], written["message"]) == ready
    assert status["observedGeneration"] == 2
    assert status["configApplied"] == (outcome == DONE)
    assert decisions.status_update(config(**status), outcome, at(1), bundled=True) == {}
    edited = decisions.status_update(config(generation=3, **status), outcome, at(1), bundled=True)
    assert edited == {"observedGeneration": 3, "configApplied": outcome == DONE}
