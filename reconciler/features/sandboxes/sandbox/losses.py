"""Pods that were deleted or have exited under a sandbox, and so took its files with them."""

from collections.abc import Iterator

from reconciler.features.sandboxes import views
from reconciler.features.sandboxes.allocation import record
from reconciler.features.sandboxes.sandbox import status
from reconciler.features.sandboxes.sandbox.snapshot import Snapshot
from reconciler.features.sandboxes.views import Pod
from reconciler.kube.conditions import Condition
from reconciler.words import some

REPLACED = "PodReplaced"


def no_pod_left(snapshot: Snapshot) -> Condition | None:
    """The failure of a sandbox whose pods are all lost or have exited, with no more to come."""
    pods = snapshot.pods
    if any(not (pod.deleting or pod.finished) for pod in pods):
        return None
    if snapshot.granted or (snapshot.short and snapshot.pool) or snapshot.creatable:
        return None
    if not snapshot.pooled and any(pod.deleting for pod in pods):
        return None  # It is made again once it has gone.
    if snapshot.pooled and snapshot.lost:
        message = f"deleted or evicted while in use: {some(snapshot.lost)}"
        return status.condition(status.POD_FAILED, status.POD_LOST, message)
    if exited := [pod.name for pod in pods if pod.finished]:
        return status.condition(status.POD_FAILED, "PodExited", f"exited: {some(exited)}")
    return None


def replaced_replicas(snapshot: Snapshot) -> range:
    """The replicas whose pods, if missing, have run before. The endpoints still show them."""
    published = snapshot.sandbox.annotations.get(views.ENDPOINTS, "")
    gone = record.addresses(snapshot.sandbox) - {pod.status.ip for pod in snapshot.pods}
    return range(published.count(",") + 1 if gone else 0)


def replacements(snapshot: Snapshot) -> Iterator[tuple[Pod, str]]:
    """Its pods that took the place of a lost one, each with what to tell the user."""
    for pod in snapshot.pods:
        if views.REPLACEMENT in pod.annotations and not pod.deleting:
            lost = "it has none of the files and processes of the one before"
            yield pod, f"pod {pod.name} was deleted or evicted, and made again; {lost}"
