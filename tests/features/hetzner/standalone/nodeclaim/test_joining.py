"""How a Node is registered and initialised."""

import pytest

from reconciler.features.hetzner.kinds import keys
from reconciler.features.hetzner.standalone.nodeclaim import joining
from tests.features.hetzner.builders import ago, claim, node

STARTUP = {"key": "cni", "effect": "NoSchedule"}
JOINING = claim(spec={"startupTaints": [STARTUP], "resources": {"requests": {"gpu": 1, "none": 0}}})


@pytest.mark.parametrize(
    ("subject", "reason"),
    [
        (None, "NodeNotFound"),
        (node(ready=False, taints=[STARTUP]), "NodeNotReady"),
        (node(taints=[keys.UNREGISTERED, STARTUP | {"value": "x"}]), "StartupTaintsExist"),
        (node(taints=[keys.UNREGISTERED]), "KnownEphemeralTaintsExist"),
        (
            node(taints=[{"key": "readiness.k8s.io/x", "effect": "NoExecute"}]),
            "KnownEphemeralTaintsExist",
        ),
        (node(allocatable={"gpu": "0"}), "ResourceNotRegistered"),
        (node(allocatable={"gpu": "1"}, taints=[STARTUP | {"effect": "NoExecute"}]), "Initialized"),
    ],
)
def test_initialisation(subject, reason):
    assert joining.initialization(JOINING, subject).reason == reason


def test_registration_syncs_taints_once_and_keeps_those_of_others():
    theirs = {"key": "theirs", "effect": "NoExecute", "timeAdded": ago(1)}

    def taints(**meta):
        patch = joining.registration(JOINING, node(taints=[keys.UNREGISTERED, theirs], **meta))
        return patch and list(patch["spec"]["taints"])

    assert taints() == [theirs, STARTUP]
    assert taints(labels={keys.DO_NOT_SYNC_TAINTS: "true"}) == [theirs]
    assert taints(labels={keys.REGISTERED: "true"}, finalizers=[keys.FINALIZER]) is None
