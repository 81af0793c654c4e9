"""Clusters store these digests. If one changes, an upgrade resumes a paused roll."""

import msgspec
import pytest

from fakes.hetzner.fleet import CLASS_REF
from reconciler.features.hetzner.kinds import revisions
from reconciler.features.hetzner.kinds.views import NodeClass, Pool

TAINT = {"key": "team", "effect": "NoSchedule"}
TERMS = [{"key": "a", "operator": "In", "values": ["2", "1"]}, {"key": "b", "operator": "Exists"}]


def digest(metadata=None, template=None, images=None, **of_class):
    """From JSON, as a store decodes it."""
    claim = {"nodeClassRef": CLASS_REF, "requirements": [], **(template or {})}
    template = {"spec": claim} | ({} if metadata is None else {"metadata": metadata})
    resolved = [{"architecture": a, "imageID": id} for a, id in (images or {"amd64": 1}).items()]
    spec = {"locations": ["nbg1"], "networkID": 7, "imageSelector": {"family": "talos"}} | of_class
    pool, node_class = (
        msgspec.json.decode(msgspec.json.encode({"metadata": {"name": "a"}, **body}), type=view)
        for view, body in (
            (Pool, {"spec": {"template": template}}),
            (NodeClass, {"spec": spec, "status": {"resolvedImages": resolved}}),
        )
    )
    return revisions.of(pool, node_class)


@pytest.mark.parametrize(
    ("fields", "stored"),
    [
        ({}, "ed0cfc964bcc"),
        ({"metadata": {}}, "ee91ba6318ff"),
        ({"metadata": {"labels": {}}}, "680e9c406c51"),
        (
            {"metadata": {"labels": {"b": "1", "a": "2"}, "annotations": {"note": "ü"}}},
            "4dfa7297e5c7",
        ),
        ({"template": {"requirements": TERMS}}, "f842c2710c03"),
        ({"template": {"taints": []}}, "b6eacc3c0bb3"),
        ({"template": {"taints": [TAINT | {"value": ""}]}}, "b7182bc45e32"),
        (
            {"template": {"startupTaints": [TAINT | {"value": "a", "timeAdded": "b"}]}},
            "b3fd8bf69309",
        ),
        ({"template": {"expireAfter": "720h", "terminationGracePeriod": "1h"}}, "4f06afeff4eb"),
        ({"template": {"resources": {}}}, "ed00ef9a226a"),
        ({"template": {"resources": {"requests": {"memory": "4Gi", "cpu": 2}}}}, "fdbec510fdde"),
        ({"images": {"arm64": 3, "amd64": 2}}, "97c2ed6886da"),
        (
            {"imageSelector": {"family": "ubuntu", "version": "24", "selector": {"a": "b"}}},
            "00be3ce3b264",
        ),
        (
            {"firewallIDs": [], "labels": {}, "userData": "", "enablePublicIPv4": True},
            "ed0cfc964bcc",
        ),
        ({"firewallIDs": [2, 1], "sshKeyIDs": [3], "labels": {"a": "b"}}, "59bef25cd4d8"),
        ({"placementGroupStrategy": "spread"}, "ce5225a21583"),
        ({"placementGroupStrategy": "none"}, "39f94379a6d2"),
        ({"enablePublicIPv4": False}, "1ec3c7f2adef"),
        ({"enablePublicIPv6": False}, "dab295dbe070"),
        ({"userData": "#cloud-config"}, "b4c4bb5380ad"),
        ({"userDataSecretRef": {}}, "6a042959602e"),
        ({"userDataSecretRef": {"namespace": "a", "name": "b", "key": "c"}}, "38259d2b96e5"),
    ],
)
def test_specs_have_the_revision_that_0_2_0_stored(fields, stored):
    assert digest(**fields) == stored
