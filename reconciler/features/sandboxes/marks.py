"""The mark on a pool pod that a sandbox holds, which lasts whatever becomes of the record.

Its label says that the pod has been used. Its owner reference keeps the pod when the Pool is
deleted. Its annotations keep autoscalers and rolls from draining the pod's node.
"""

import msgspec

from reconciler.features.sandboxes import limits, views
from reconciler.features.sandboxes.views import Pod, Sandbox
from reconciler.kube.objects import JSON

KEEP_NODE = {
    "karpenter.sh/do-not-disrupt": "true",
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
}


def is_marked_for(pod: Pod, sandbox: Sandbox) -> bool:
    owners = pod.metadata.owner_references
    return pod.marked_for == sandbox.uid and any(each.uid == sandbox.uid for each in owners)


def added(annotations: dict[str, str]) -> list[str]:
    """Those of a pod's annotations that came with its mark, and not from its template."""
    listed = annotations.get(views.MARK_ADDED, "").split(",")
    return [key for key in KEEP_NODE if key in listed]


def lacking(pod: Pod) -> dict[str, str]:
    """The annotations that would keep its node, of those that nobody has set."""
    return {key: value for key, value in KEEP_NODE.items() if key not in pod.annotations}


def put(pod: Pod, sandbox: Sandbox) -> JSON:
    """The merge patch that marks the pod, in place of any earlier mark."""
    name = sandbox.name if len(sandbox.name) <= limits.LABEL_VALUE else None
    new = lacking(pod)
    annotations = {
        **new,
        views.MARK_ADDED: ",".join([*added(pod.annotations), *new]) or None,
        # An earlier restart must never pass for the one that follows this stay.
        views.RESTART_RECORD: None,
    }
    owner = sandbox.as_owner() | {"blockOwnerDeletion": False}
    return {
        "metadata": {
            "labels": {views.SANDBOX_UID: sandbox.uid, views.SANDBOX_NAME: name},
            "annotations": annotations,
            "ownerReferences": [*_other_owners(pod), owner],
        }
    }


def taken_off(pod: Pod) -> JSON:
    """The merge patch that removes the mark. A pod with no Pool keeps its only owner."""
    metadata: JSON = {
        "labels": dict.fromkeys([views.SANDBOX_UID, views.SANDBOX_NAME]),
        "annotations": dict.fromkeys([*added(pod.annotations), views.MARK_ADDED]),
    }
    return {"metadata": metadata | ({"ownerReferences": _other_owners(pod)} if pod.pool else {})}


def adopted(pod: Pod, sandbox: Sandbox) -> JSON:
    """The merge patch that gives a pod from a template its sandbox as controller again."""
    owners = [*_other_owners(pod), sandbox.as_owner(controller=True)]
    return {"metadata": {"ownerReferences": owners}}


def _other_owners(pod: Pod) -> list[JSON]:
    owners = pod.metadata.owner_references
    return [msgspec.to_builtins(each) for each in owners if each.kind != views.SANDBOXES.kind]
