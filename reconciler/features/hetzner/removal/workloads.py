"""The workload that a pod belongs to, which a health gate follows."""

from collections.abc import Sequence

import attrs

from reconciler.features.hetzner.scheduling.views import Pod
from reconciler.kube.objects import Key, View

_COUNTED = (("apps/v1", "ReplicaSet"), ("apps/v1", "StatefulSet"))


class Workload(View, frozen=True, omit_defaults=True):
    """As a gate stores it."""

    kind: str
    namespace: str
    name: str
    uid: str
    """A Deployment's pods do not tell its uid, so its name stands in."""
    ready: int
    """How many ready pods it is to have again."""
    by_pod: bool = False
    """Its controller has no `replicas` that we know, so the pods that it makes are followed."""
    doubted: bool = False
    """It has been seen unready on a new node, and not yet ready on one."""

    @property
    def key(self) -> Key:
        return Key(self.namespace, self.name)

    def __str__(self) -> str:
        return f"{self.kind} {self.key}"


@attrs.frozen(kw_only=True)
class Replicas:
    """A workload as it is now. All but `pods` is read only while a gate waits for it."""

    pods: Sequence[Pod] = ()
    """Those that have a node and have not finished. One on a foreign node may be an outline."""
    wanted: int | None = None
    listed: Sequence[Pod] = ()
    """Every pod of a workload that is followed `by_pod`."""
    unreadable: str = ""


def of(pod: Pod) -> Workload | None:
    """None for a pod that nothing makes anew elsewhere, and for a Job's."""
    if (owner := pod.controller) is None or pod.per_node or pod.of_job:
        return None
    counted = (owner.api_version, owner.kind) in _COUNTED
    # A Deployment names each of its ReplicaSets after itself and this label.
    deployment = owner.name.removesuffix(f"-{pod.labels.get('pod-template-hash')}")
    if counted and owner.kind == "ReplicaSet" and deployment != owner.name:
        return Workload("Deployment", pod.namespace, deployment, f"{pod.namespace}/{deployment}", 0)
    return Workload(owner.kind, pod.namespace, owner.name, owner.uid, 0, by_pod=not counted)


def uids(pod: Pod) -> list[str]:
    """Under which a gate may wait for it. Those of 0.2.0 name a Deployment's ReplicaSet."""
    return [found.uid, pod.controller.uid] if pod.controller and (found := of(pod)) else []


def is_up(pod: Pod) -> bool:
    return pod.ready and not pod.deleting
