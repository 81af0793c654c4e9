"""How to read what we leave on claims and Nodes, and how to take it off again."""

from reconciler.features.hetzner.kinds import keys, readiness
from reconciler.features.hetzner.kinds.views import DISRUPTION, Claim, Node
from reconciler.kube.objects import JSON
from reconciler.kube.taints import without_taint

Annotations = dict[str, str | None]
"""As in a merge patch, None removes one."""

REPLACED_BY = "replaced by "
"""How our `DisruptionReason` starts, and Karpenter's does not. The new claim's name follows."""


def marked_reason(claim: Claim) -> str | None:
    """The drift for which companion mode has marked the claim."""
    spoiled = claim.annotations.get(keys.HASH, "").endswith(keys.DRIFTED_SUFFIX)
    return claim.annotations.get(keys.DRIFT) or ("Drifted" if spoiled else None)


def unmarked(claim: Claim) -> Annotations:
    """The changes that take companion mode's mark off; none if there is none."""
    if marked_reason(claim) is None:
        return {}
    own = claim.annotations.get(keys.HASH)
    return {keys.DRIFT: None, keys.HASH: own and own.removesuffix(keys.DRIFTED_SUFFIX)}


def successor(claim: Claim) -> str | None:
    message = readiness.read(claim.status.conditions, DISRUPTION).message
    return message.removeprefix(REPLACED_BY) if message.startswith(REPLACED_BY) else None


def cordoned(node: Node) -> JSON:
    """The merge patch that cordons a Node, and marks the cordon as ours unless it has one."""
    ours = {} if node.spec.unschedulable else {keys.CORDONED: "true"}
    return {"metadata": {"annotations": ours}, "spec": {"unschedulable": True}}


def untainted(node: Node) -> JSON:
    """The merge patch that puts a Node back into service."""
    ours = node.labels.get(keys.NO_LOAD_BALANCERS) == "karpenter"
    labels = {"labels": {keys.NO_LOAD_BALANCERS: None}} if ours else {}
    cordon = {"unschedulable": None} if keys.CORDONED in node.annotations else {}
    return {
        "metadata": {"annotations": {keys.TAINTED: None, keys.CORDONED: None}, **labels},
        "spec": {"taints": without_taint(node.spec.taints, keys.DISRUPTED), **cordon},
    }
