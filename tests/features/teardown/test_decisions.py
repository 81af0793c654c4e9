from datetime import UTC, datetime

import msgspec
import pytest

from reconciler.features.teardown import decisions, inventory, status
from reconciler.features.teardown.inventory import Contents
from reconciler.features.teardown.settings import TeardownSettings
from reconciler.features.teardown.snapshot import Snapshot, Stored, operator_warning
from reconciler.features.teardown.status import unfinished
from reconciler.features.teardown.steps import Unread
from reconciler.features.teardown.views import TARGET_LABEL, Deployment, DeploymentSpec, HiveConfig
from reconciler.kube.errors import Failure
from reconciler.kube.objects import PAUSED, Meta, metadata_view
from reconciler.kube.views import Namespace
from reconciler.settings import read

DONE = status.progress("b", {})
SUCCESSOR = Deployment(Meta("hive-controllers", "b"))


def config(target="b", generation=2, **fields):
    metadata = {"name": "hive", "generation": generation}
    body = {"metadata": metadata, "spec": {"targetNamespace": target}, "status": fields}
    return msgspec.convert(body, HiveConfig)


def at(second):
    return datetime(2024, 1, 1, 0, 0, second, tzinfo=UTC)


def namespace(name, **metadata):
    return Namespace(Meta(name, uid=name, **{"labels": {TARGET_LABEL: "true"}} | metadata))


def stored(hive, *names, successor=SUCCESSOR):
    labelled = [namespace(name) for name in names]
    return Stored(config=hive, labelled=labelled, operators=[], successor=successor)


def left(*names, paused=""):
    """A drained namespace that still holds the objects of these names."""

    def found(entry):
        annotations = {PAUSED: "true"} if entry.name == paused else {}
        metadata = Meta(entry.name, "a", uid=entry.name, annotations=annotations)
        return [metadata_view(entry.resource)(metadata)] if entry.name in names else []

    return Contents({entry: found(entry) for entry in inventory.HIVE}, [])


def shown(hive=None, contents=None, successor=SUCCESSOR, target=None):
    seen = Snapshot(
        stored=stored(hive or config(), "a", "b", successor=successor),
        settings=read(TeardownSettings, {}),
        now=at(0),
        target=target or namespace("b"),
        contents={"a": contents or left()},
    )
    return {(f.object.key.name, f.state, f.reason): f for f in decisions.decide(seen).render()}


@pytest.mark.parametrize(("target", "former"), [("b", ["a", "hive"]), ("", ["a", "b"])])
def test_every_labelled_namespace_but_the_target_is_former(target, former):
    assert [each.name for each in stored(config(target), "a", "b", "hive").former] == former


@pytest.mark.parametrize("target", ["B", "a.b", "a/b", " b", "b\n", "..", "x" * 64])
def test_a_target_must_be_a_namespace_name(target):
    finding = shown(config(target))["hive", "invalid", "ErrorCreatingHiveNamespace"]
    assert "spec.targetNamespace" in finding.message


@pytest.mark.parametrize(
    ("situation", "why"),
    [
        ({"successor": Deployment(Meta("x", deletion_timestamp=at(0)))}, "b/hive-controllers"),
        ({"target": namespace("b", labels={}, annotations={PAUSED: "true"})}, "paused"),
    ],
)
def test_a_dying_successor_or_a_paused_target_is_not_ready(situation, why):
    found = shown(contents=left("private-link"), **situation)
    assert why in found["hive", "waiting", "TargetNotReady"].message
    assert ("private-link", "waiting", "Phase1") in found


def test_a_paused_phase_1_object_holds_phase_2_and_the_rest_of_phase_1_goes_on():
    names = ("private-link", "hive-feature-gates", "hive-frontend")
    assert set(shown(contents=left(*names, paused="private-link"))) == {
        ("private-link", "paused", "Paused"),
        ("hive-feature-gates", "pending", "Phase1"),
        ("hive-frontend", "waiting", "Phase2"),
        ("a", "waiting", "Phase2"),
        ("hive", "pending", "StatusOutdated"),
    }


def test_nothing_is_pending_behind_a_failure_on_record():
    failed = status.changes(config(), unfinished("ErrorDeployingHive", "no"), at(0), bundled=False)
    found = shown(config(**failed), left("private-link"))
    assert {state for _, state, _ in found} == {"refused", "waiting"}


def test_a_pass_is_outdated_by_any_change_but_its_own():
    before = stored(config(), "a")
    assert not before.outdated_by(stored(config(), "b"))
    for after in (
        stored(config("c"), "a"),
        stored(config(), "a", "z"),
        stored(config(), "a", successor=None),
    ):
        assert before.outdated_by(after)
    assert stored(config(), "a", "b").outdated_by(before)


def test_only_an_operator_with_replicas_stops_us():
    off, on = (Deployment(Meta("hive-operator", f"ns{n}"), DeploymentSpec(n)) for n in (0, 1))
    assert operator_warning([off]) is None
    assert operator_warning([off, on]).endswith("Deployment ns1/hive-operator")


def test_long_waits_are_cut_and_the_first_failure_gives_the_reason():
    waiting = {"a": [f"Pod p{n}" for n in range(12)], "c": ["Pod q"]}
    assert status.progress("b", waiting).message.endswith("p9 and 2 more; c waits for Pod q")
    failures = {"Phase2": Failure("x"), "Phase1": Failure("y")}
    failed = {Unread(reason=reason, error=error): error for reason, error in failures.items()}
    assert decisions.failure(failed) == unfinished("ErrorScrubbingOldNamespaces", "x; y")


def test_the_probe_time_follows_any_change_and_the_transition_time_only_the_status():
    foreign = {"type": "Ready", "status": "True", "extra": 1}
    fields, times = {"conditions": [foreign]}, []
    steps = [
        unfinished("Draining", "x"),
        unfinished("Draining", "x"),
        unfinished("Draining", "y"),
        DONE,
    ]
    for second, outcome in enumerate(steps):
        update = status.changes(config(**fields), outcome, at(second), bundled=False)
        assert list(update) == ([] if second == 1 else ["conditions"])
        fields |= update
        theirs, ours = fields["conditions"]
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
        (unfinished("InvalidBundle", "why"), ("False", "InvalidBundle", "why")),
    ],
)
def test_with_a_bundle_ready_is_ours_too(outcome, ready):
    fields = status.changes(config(), outcome, at(0), bundled=True)
    written = fields["conditions"][1]
    assert (written["status"], written["reason"], written["message"]) == ready
    assert fields["observedGeneration"] == 2
    assert fields["configApplied"] == (outcome == DONE)
    assert status.changes(config(**fields), outcome, at(1), bundled=True) == {}
    edited = status.changes(config(generation=3, **fields), outcome, at(1), bundled=True)
    assert edited == {"observedGeneration": 3, "configApplied": outcome == DONE}
