"""The plan for one claim, from its launch to its end."""

import pytest

from reconciler.features.hetzner.cloud.errors import CloudError
from reconciler.features.hetzner.cloud.records import ActionError
from reconciler.features.hetzner.kinds import keys
from reconciler.features.hetzner.settings import HetznerSettings
from reconciler.features.hetzner.standalone.nodeclaim.decisions import decide
from reconciler.features.hetzner.standalone.nodeclaim.snapshot import Snapshot
from reconciler.features.hetzner.standalone.workloads import Guards
from reconciler.kube.objects import PAUSED
from reconciler.settings import read
from tests.features.hetzner.builders import (
    JOINED,
    NOW,
    ago,
    claim,
    condition,
    node,
    node_class,
    server,
)
from tests.features.hetzner.test_standalone import pdb, pod

SETTINGS = read(
    HetznerSettings, {"RECONCILER_HETZNER": "standalone", "CLUSTER_NAME": "prod"}, serving=False
)
HELD = {"finalizers": [keys.FINALIZER]}
OURS = server(labels={keys.CLUSTER: "prod"})


def plan_for(subject, **more):
    return decide(
        Snapshot(claim=subject, settings=SETTINGS, now=NOW, **{"node_class": node_class()} | more)
    )


def writes(plan):
    return [
        step.changes[0].reason if step.reason == "StatusOutdated" else step.reason
        for step in plan.steps
    ]


def pending(plan):
    return {each.object.resource.kind for each in plan.render() if each.state == "pending"}


def starting(*conditions):
    return claim(conditions=conditions, **HELD)


def unknown(type_, reason, age):
    return condition(type_, "Unknown", age=age) | {"reason": reason}


@pytest.mark.parametrize(
    ("subject", "more", "expected"),
    [
        (claim(conditions=[]), {}, ["FinalizerMissing", "Launch"]),
        (starting(), {"node_class": None}, ["NodeClassNotFound"]),
        (starting(unknown("Launched", "LaunchFailed", 9)), {"next_launch": 1}, []),
        (starting(unknown("Launched", "LaunchFailed", 9)), {"next_launch": -1}, ["Launch"]),
        (starting(unknown("Launched", "LaunchFailed", 301)), {"next_launch": 1}, ["GiveUp"]),
        (starting(unknown("Launched", "LaunchFailed", 301)), {}, ["Launch"]),
        (starting(condition("Launched", "False")), {}, ["GiveUp"]),
        (starting("Launched"), {}, ["NodeNotFound"]),
        (starting("Launched"), {"boot_error": ActionError("action_failed")}, ["GiveUp"]),
        (starting("Launched"), {"nodes": [node()]}, ["Register", "Registered"]),
        (
            starting("Launched", unknown("Registered", "NodeNotFound", 901)),
            {},
            ["NodeNotFound", "GiveUp"],
        ),
        (starting("Launched", "Registered"), {"nodes": [node()]}, ["Initialize", "Initialized"]),
        (starting(*JOINED), {"nodes": [node()]}, []),
        (starting(*JOINED), {"server_gone": True}, ["ServerGone"]),
    ],
)
def test_a_claim_starts_stage_by_stage(subject, more, expected):
    assert writes(plan_for(subject, **more)) == expected


DRAINED = claim(conditions=[*JOINED, "Drained"], deletionTimestamp=ago(60), **HELD)
TAINTED = node(taints=[keys.DISRUPTED], labels={keys.NO_LOAD_BALANCERS: "karpenter"}, **HELD)


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        ({"pods": [pod()], "volumes": [], "servers": [OURS]}, ["Draining", "Draining"]),
        ({"volumes": None, "servers": [OURS]}, []),
        ({"volumes": ["data"], "servers": [OURS]}, ["AwaitingVolumeDetachment"]),
        ({"volumes": [], "servers": CloudError("no token")}, ["VolumesDetached"]),
        ({"volumes": [], "servers": [server(labels={})]}, ["VolumesDetached", "ServerNotOwned"]),
        (
            {"volumes": [], "servers": [OURS]},
            ["VolumesDetached", "DeleteServer", "InstanceTerminating"],
        ),
        ({"server_gone": True}, ["Terminated"] * 3),
    ],
)
def test_a_server_is_deleted_only_once_its_pods_and_volumes_are_known_to_be_gone(more, expected):
    assert writes(plan_for(DRAINED, nodes=[TAINTED], **more)) == expected


def test_an_eviction_that_a_budget_forbids_is_tried_but_is_not_pending():
    free = plan_for(DRAINED, nodes=[TAINTED], pods=[pod()])
    guarded = plan_for(DRAINED, nodes=[TAINTED], pods=[pod()], guards=Guards([pdb()]))
    assert writes(free) == writes(guarded)
    assert (pending(free), pending(guarded)) == ({"Pod", "NodeClaim"}, {"NodeClaim"})


def test_a_paused_node_holds_every_step_of_its_claim():
    plan = plan_for(DRAINED, nodes=[node(annotations={PAUSED: "true"})], pods=[pod()])
    assert (plan.paused, pending(plan)) == (True, set())
