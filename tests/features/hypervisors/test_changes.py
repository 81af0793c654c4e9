from datetime import UTC, datetime

import msgspec
import pytest

from reconciler.features.hypervisors import changes
from reconciler.features.hypervisors.views import (
    AGGREGATES,
    COPIED_LABELS,
    CUSTOM_TRAITS,
    LIFECYCLE,
    OFFBOARDING,
    ZONE,
    Hypervisor,
    Node,
    Pod,
)
from reconciler.kube.objects import Key

NOW = datetime(2026, 1, 1, tzinfo=UTC)
DELETED = {"deletionTimestamp": "2026-01-01T00:00:00Z"}


def node(labels=None, annotations=None, metadata=None, **rest):
    labels = {key: v for key, v in {ZONE: "z1", **(labels or {})}.items() if v is not None}
    meta = {"name": "n", "labels": labels, "annotations": annotations or {}, **(metadata or {})}
    return msgspec.convert({"metadata": meta, **rest}, Node)


def hypervisor(status=None, **spec):
    metadata = {"name": "n", "labels": {ZONE: "z1"}}
    return msgspec.convert({"metadata": metadata, "spec": spec, "status": status or {}}, Hypervisor)


def test_a_plain_node_gets_every_field_spelled_out():
    body = changes.creation(node({"other": "x"}), COPIED_LABELS)
    assert body["metadata"]["labels"] == {ZONE: "z1"}
    assert body["spec"] == {
        "highAvailability": True,
        "installCertificate": True,
        "lifecycleEnabled": False,
        "evacuateOnReboot": False,
        "skipTests": False,
        "reboot": False,
        "createCertManagerCertificate": False,
        "aggregates": [],
        "customTraits": [],
        "allowedProjects": [],
    }


@pytest.mark.parametrize(
    ("labels", "annotations", "has", "wanted"),
    [
        ({}, {AGGREGATES: "a,b"}, {}, {"aggregates": ["a", "b", "z1"]}),
        ({}, {AGGREGATES: " a , ,b,"}, {}, {"aggregates": ["a", "b", "z1"]}),
        ({}, {AGGREGATES: ""}, {}, {"aggregates": ["z1"]}),
        ({ZONE: None}, {AGGREGATES: ""}, {"aggregates": ["x"]}, {"aggregates": []}),
        ({ZONE: ""}, {AGGREGATES: "a"}, {}, {"aggregates": ["a"]}),
        ({}, {AGGREGATES: "z1,a,a"}, {}, {"aggregates": ["z1", "a"]}),
        ({}, {AGGREGATES: "z1,a,a"}, {"aggregates": ["z1", "a", "a", "", "z1"]}, {}),
        ({ZONE: "z2"}, {AGGREGATES: "a"}, {"aggregates": ["a", "z1"]}, {"aggregates": ["a", "z2"]}),
        ({}, {AGGREGATES: "a"}, {"aggregates": ["x"]}, {"aggregates": ["a", "z1"]}),
        ({}, {}, {"aggregates": ["x"], "lifecycleEnabled": True, "skipTests": True}, {}),
        ({}, {CUSTOM_TRAITS: "CUSTOM_B, custom_a"}, {}, {"customTraits": ["CUSTOM_B", "custom_a"]}),
        ({}, {CUSTOM_TRAITS: ""}, {"customTraits": ["CUSTOM_B"]}, {"customTraits": []}),
        *(
            ({LIFECYCLE: value}, {}, {}, {"lifecycleEnabled": True, "skipTests": False})
            for value in ("true", "false", "")
        ),
        ({LIFECYCLE: "skip-tests"}, {}, {}, {"lifecycleEnabled": True, "skipTests": True}),
    ],
)
def test_present_keys_win_and_absent_ones_leave_their_field(labels, annotations, has, wanted):
    assert changes.spec_changes(node(labels, annotations), hypervisor(**has)) == wanted


def test_labels_are_copied_but_never_removed():
    patch = changes.update(node({ZONE: None, "shard": "a"}), hypervisor(), [ZONE, "shard", "no"])
    assert patch == {"metadata": {"labels": {"shard": "a"}}}


def test_a_frozen_spec_is_skipped_but_labels_are_not():
    edited = node({ZONE: "z2"}, {AGGREGATES: "a"})
    patch = changes.update(edited, hypervisor(maintenance="termination"), COPIED_LABELS)
    assert patch == {"metadata": {"labels": {ZONE: "z2"}}}


@pytest.mark.parametrize(
    "terminating",
    [
        node(metadata=DELETED),
        node(status={"conditions": [{"type": "Terminating", "status": "True"}]}),
    ],
)
def test_only_the_create_sets_maintenance_for_a_terminating_node(terminating):
    assert changes.creation(terminating, [])["spec"]["maintenance"] == "termination"
    assert changes.update(terminating, hypervisor(), []) == {}
    ready = {"type": "Ready", "status": "True", "extra": 1}
    status = changes.status_update(terminating, hypervisor({"conditions": [ready]}), None, NOW)
    ours = {"type": "Terminating", "status": "True", "reason": "Terminating"}
    ours |= {"message": "Node is terminating", "lastTransitionTime": "2026-01-01T00:00:00Z"}
    assert status == {"conditions": (ready, ours)}
    assert changes.status_update(node(), hypervisor(status), None, NOW) == {}


def test_nothing_is_created_during_a_foreground_deletion():
    dying = node(metadata={"finalizers": ["foregroundDeletion"], **DELETED})
    assert changes.creation(dying, []) is None


@pytest.mark.parametrize(
    ("addresses", "stored", "wanted"),
    [
        ("ab", "", {"internalIp": "a"}),
        ("ab", "b", {}),
        ("b", "a", {"internalIp": "b"}),
        ("", "a", {}),
    ],
)
def test_a_stored_address_stays_while_the_node_has_it(addresses, stored, wanted):
    listed = [{"type": "InternalIP", "address": each} for each in addresses]
    has = node(status={"addresses": [{"type": "Hostname", "address": "h"}, *listed]})
    assert changes.status_update(has, hypervisor({"internalIp": stored}), None, NOW) == wanted


@pytest.mark.parametrize(
    ("maintenance", "evicting", "effect", "result"),
    [
        ("termination", "False", "NoExecute", True),
        ("auto", "False", "NoExecute", False),
        ("termination", "True", "NoExecute", False),
        ("termination", "False", "NoSchedule", False),
    ],
)
def test_agents_matter_only_late_in_offboarding(maintenance, evicting, effect, result):
    tainted = node(spec={"taints": [OFFBOARDING | {"effect": effect}]})
    status = {"conditions": [{"type": "Evicting", "status": evicting}]}
    assert changes.is_offboarding(tainted, hypervisor(status, maintenance=maintenance)) is result


def test_finished_pods_and_those_that_tolerate_for_ever_are_no_agents():
    def pod(name, phase="Running", metadata=None, **toleration):
        body = {
            "metadata": {"name": name, "namespace": "ns", **(metadata or {})},
            "spec": {"tolerations": [toleration] if toleration else []},
            "status": {"phase": phase},
        }
        return msgspec.convert(body, Pod)

    pods = [
        pod("leaving", metadata=DELETED),
        pod("done", "Succeeded"),
        pod("failed", "Failed"),
        pod("for-ever", operator="Exists"),
        pod("for-a-while", operator="Exists", tolerationSeconds=5),
    ]
    assert changes.running_agents(pods) == [Key("ns", "for-a-while"), Key("ns", "leaving")]
