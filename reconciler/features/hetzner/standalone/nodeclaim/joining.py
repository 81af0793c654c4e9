"""How a Node is tied to its claim, and when it is fit for work."""

import msgspec

from reconciler.features.hetzner.cloud import offerings
from reconciler.features.hetzner.kinds import keys
from reconciler.features.hetzner.kinds.readiness import true, unknown
from reconciler.features.hetzner.kinds.views import INITIALIZED, REGISTERED, Claim, Node
from reconciler.kube import quantities
from reconciler.kube.conditions import Condition
from reconciler.kube.objects import JSON, PREFIX, only
from reconciler.kube.taints import has_taint, with_taint, without_taint

NO_NODE = unknown(REGISTERED, "NodeNotFound", "no Node has this server's provider ID")

_EPHEMERAL = (
    {"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"},
    {"key": "node.kubernetes.io/not-ready", "effect": "NoExecute"},
    {"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"},
    keys.UNINITIALIZED,
    keys.UNREGISTERED,
)
_ZONES = (keys.ZONE, "failure-domain.beta.kubernetes.io/zone")
_READINESS = "readiness.k8s.io/"


def registration(claim: Claim, node: Node) -> JSON | None:
    """The strategic merge patch that registers the Node; None if it has been applied before."""
    # Applying it again would bring back startup taints that have been lifted since.
    if node.labels.get(keys.REGISTERED) == "true" and keys.FINALIZER in node.metadata.finalizers:
        return None
    taints = without_taint(node.spec.taints, keys.UNREGISTERED)
    if node.labels.get(keys.DO_NOT_SYNC_TAINTS) != "true":
        # A claim from a backup meets a Node that has started up long ago.
        startup = () if keys.INITIALIZED in node.labels else claim.spec.startup_taints or ()
        for taint in (*(claim.spec.taints or ()), *startup):
            taints = with_taint(taints, msgspec.to_builtins(taint))
    # The cloud controller manager may have given it a datacenter, such as fsn1-dc14, as its zone.
    labels = offerings.corrected(claim.labels) | only(node.labels, _ZONES)
    metadata = {
        "labels": labels | {keys.REGISTERED: "true"},
        "annotations": {k: v for k, v in claim.annotations.items() if not k.startswith(PREFIX)},
        "finalizers": [keys.FINALIZER],
        "ownerReferences": [claim.as_owner()],
    }
    return {"metadata": metadata, "spec": {"taints": taints}}


def initialization(claim: Claim, node: Node | None) -> Condition:
    if node is None:
        return NO_NODE._replace(type=INITIALIZED)
    if not node.ready:
        return unknown(INITIALIZED, "NodeNotReady", f"{node.ref} is not Ready")
    for startup in claim.spec.startup_taints or ():
        if has_taint(node.spec.taints, msgspec.to_builtins(startup)):
            return unknown(
                INITIALIZED, "StartupTaintsExist", f"{node.ref} still has taint {startup.key}"
            )
    for taint in node.spec.taints:
        if has_taint(_EPHEMERAL, taint) or taint["key"].startswith(_READINESS):
            return unknown(
                INITIALIZED,
                "KnownEphemeralTaintsExist",
                f"{node.ref} still has taint {taint['key']}",
            )
    for name, wanted in quantities.total([claim.spec.resources.requests]).items():
        if wanted and not quantities.parse(node.status.allocatable.get(name, 0)):
            return unknown(INITIALIZED, "ResourceNotRegistered", f"{node.ref} offers no {name}")
    return true(INITIALIZED)
