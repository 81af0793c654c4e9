"""What we read of NetworkPolicies, Namespaces and Pods, and the keys that they carry."""

from datetime import datetime

import msgspec

from reconciler.kube.kinds import NETWORK_POLICIES, PODS
from reconciler.kube.objects import JSON, PREFIX, Meta, Object, View, trimmed, with_metadata
from reconciler.kube.views import Namespace

OPT_IN = PREFIX + "hold-until-drained"
FINALIZER = PREFIX + "policy-hold"
STAND_IN = PREFIX + "stand-in"
"""A stand-in's label. The three below are its annotations."""
ORIGINAL_NAME = PREFIX + "original-name"
ORIGINAL_UID = PREFIX + "original-uid"
DELETED_AT = PREFIX + "original-deleted-at"


class _Write(View, frozen=True):
    time: datetime | None = None


class _PolicyMeta(Meta, frozen=True):
    managed_fields: tuple[_Write, ...] = ()


class Policy(Object, frozen=True):
    resource = NETWORK_POLICIES
    metadata: _PolicyMeta
    spec: JSON = msgspec.field(default_factory=dict)
    """Whole, since a stand-in copies it."""

    @property
    def has_finalizer(self) -> bool:
        return FINALIZER in self.metadata.finalizers

    @property
    def written_since_deletion(self) -> bool:
        """Whether the server has a record of that. A write that changes nothing leaves none."""
        deleted_at = self.metadata.deletion_timestamp
        times = (each.time for each in self.metadata.managed_fields if each.time)
        return deleted_at is not None and any(time > deleted_at for time in times)


class PodSpec(View, frozen=True):
    node_name: str = ""
    host_network: bool = False


class PodStatus(View, frozen=True):
    phase: str = ""


class Pod(Object, frozen=True):
    resource = PODS
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()


def trim_policy(policy: Policy) -> Policy:
    return trimmed(
        policy,
        labels=(OPT_IN, STAND_IN),
        annotations=(ORIGINAL_NAME, ORIGINAL_UID, DELETED_AT),
        owner_references=(),
        managed_fields=policy.metadata.managed_fields if policy.deleting else (),
    )


def trim_namespace(namespace: Namespace) -> Namespace:
    return trimmed(namespace, labels=namespace.labels, owner_references=())


def trim_pod(pod: Pod) -> Pod:
    return with_metadata(pod, annotations={}, finalizers=(), owner_references=())
