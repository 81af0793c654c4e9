"""HCloudNodeClass, NodePool, NodeClaim and Node, as far as we read them."""

import re
from contextlib import suppress
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Annotated

from msgspec import Meta, field
from msgspec.structs import replace

from reconciler import durations
from reconciler.features.hetzner.kinds import keys
from reconciler.features.hetzner.kinds.specs import (
    CLASS_KIND,
    GROUP,
    ClaimSpec,
    ClassSpec,
    PoolSpec,
    Quantities,
)
from reconciler.kube import conditions
from reconciler.kube.conditions import Conditions
from reconciler.kube.kinds import NODES
from reconciler.kube.objects import (
    PAUSED,
    Key,
    Object,
    Resource,
    V,
    View,
    interned,
    only,
    with_metadata,
)
from reconciler.kube.taints import Taints

CLASSES = Resource(f"{GROUP}/v1", CLASS_KIND, "hcloudnodeclasses", namespaced=False)
POOLS = Resource("karpenter.sh/v1", "NodePool", "nodepools", namespaced=False)
CLAIMS = Resource("karpenter.sh/v1", "NodeClaim", "nodeclaims", namespaced=False)

KUBERNETES_NAME = {"x86": "amd64", "arm": "arm64"}
"""Hetzner's name for an architecture, and Kubernetes'."""

READY = "Ready"
LAUNCHED = "Launched"
REGISTERED = "Registered"
INITIALIZED = "Initialized"
STARTUP = (LAUNCHED, REGISTERED, INITIALIZED)
"""The conditions that a new claim gains, in order."""
DRIFTED = "Drifted"
DISRUPTION = "DisruptionReason"
DRAINED = "Drained"
VOLUMES_DETACHED = "VolumesDetached"
TERMINATING = "InstanceTerminating"
SERVER_GONE = "ServerGone"
"""Only ever Unknown: a claim has it while its server is missing without proof."""
HEALTHY = "NodeRegistrationHealthy"
ROLLED_OUT = "RolledOut"
RECONCILING = "Reconciling"
STALLED = "Stalled"
OF_A_ROLL = ROLLED_OUT, RECONCILING, STALLED

Time = Annotated[datetime, Meta(tz=True)]
"""In JSON that we store ourselves. One without a zone could not be compared."""


def period(text: str) -> timedelta | None:
    """None for `Never`, for nothing, and for what is no duration."""
    with suppress(ValueError):
        return timedelta(seconds=durations.seconds(text))
    return None


class ResolvedImage(View, frozen=True):
    architecture: str = ""
    id: int = field(default=0, name="imageID")


class ClassStatus(View, frozen=True):
    conditions: Conditions = ()
    resolved_images: tuple[ResolvedImage, ...] = ()


class NodeClass(Object, frozen=True):
    resource = CLASSES
    spec: ClassSpec = ClassSpec()
    status: ClassStatus = ClassStatus()

    @property
    def images(self) -> dict[str, int]:
        """By Kubernetes' name for the architecture. One of the two providers writes Hetzner's."""
        resolved = (each for each in self.status.resolved_images if each.id)
        return {KUBERNETES_NAME.get(e.architecture, e.architecture): e.id for e in resolved}

    @property
    def readiness(self) -> str | None:
        """The status of `Ready`, or "Stale" if that describes an earlier spec."""
        ready = conditions.find(self.status.conditions, READY) or {}
        observed = ready.get("observedGeneration")
        stale = isinstance(observed, int) and observed < self.metadata.generation
        return "Stale" if stale else ready.get("status")

    @property
    def ready(self) -> bool:
        return self.readiness == "True" and not self.deleting


class PoolStatus(View, frozen=True):
    conditions: Conditions = ()
    resources: Quantities = field(default_factory=dict)
    nodes: int = 0


class Pool(Object, frozen=True):
    resource = POOLS
    spec: PoolSpec = PoolSpec()
    status: PoolStatus = PoolStatus()

    @property
    def ours(self) -> bool:
        return self.spec.template.spec.node_class_ref.ours

    @property
    def class_key(self) -> Key:
        return Key("", self.spec.template.spec.node_class_ref.name)


class ClaimStatus(View, frozen=True):
    conditions: Conditions = ()
    provider_id: str = field(default="", name="providerID")
    image_id: str = field(default="", name="imageID")
    node_name: str = ""
    capacity: Quantities = field(default_factory=dict)


class Claim(Object, frozen=True):
    resource = CLAIMS
    spec: ClaimSpec = ClaimSpec()
    status: ClaimStatus = ClaimStatus()

    @property
    def ours(self) -> bool:
        return self.spec.node_class_ref.ours

    @property
    def class_key(self) -> Key:
        return Key("", self.spec.node_class_ref.name)

    @property
    def pool_key(self) -> Key:
        return Key("", self.labels.get(keys.POOL, ""))

    @property
    def server_id(self) -> int | None:
        found = re.fullmatch(f"{keys.PROVIDER}([0-9]{{1,16}})", self.status.provider_id)
        return int(found[1]) if found else None

    @property
    def image_id(self) -> int | None:
        text = self.status.image_id
        return int(text) if re.fullmatch("[0-9]{1,16}", text) else None

    @property
    def expiry(self) -> datetime | None:
        life, born = period(self.spec.expire_after), self.metadata.creation_timestamp
        return born + life if born and life is not None else None

    @property
    def drift_reason(self) -> str | None:
        drifted = conditions.read(self.status.conditions, DRIFTED)
        return drifted.reason if drifted and drifted.holds else None

    def has(self, condition: str) -> bool:
        return conditions.is_true(self.status.conditions, condition)

    def since(self, condition: str) -> datetime | None:
        return conditions.since(self.status.conditions, condition)


class NodeSpec(View, frozen=True):
    provider_id: str = field(default="", name="providerID")
    taints: Taints = ()
    unschedulable: bool = False


class NodeCondition(View, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    last_transition_time: datetime | None = None


class NodeStatus(View, frozen=True):
    conditions: tuple[NodeCondition, ...] = ()
    capacity: Quantities = field(default_factory=dict)
    allocatable: Quantities = field(default_factory=dict)


class Node(Object, frozen=True):
    resource = NODES
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()

    @property
    def ready(self) -> bool:
        return any((each.type, each.status) == (READY, "True") for each in self.status.conditions)

    @property
    def reported(self) -> bool:
        """Whether a kubelet has ever reported on it."""
        ready = (each for each in self.status.conditions if each.type == READY)
        return any(each.reason != "NodeStatusNeverUpdated" for each in ready)

    @property
    def unready_since(self) -> datetime | None:
        times = (each.last_transition_time for each in self.status.conditions if each.type == READY)
        return None if self.ready else next(times, None) or self.metadata.creation_timestamp


_STEERING = (PAUSED, *keys.ON_POOLS, *keys.ON_NODES, keys.ROLL_ON_USER_DATA)
_ANNOTATIONS = (
    *_STEERING,
    keys.HASH,
    keys.HASH_VERSION,
    keys.ROLL,
    keys.PROVEN,
    keys.LAUNCHES,
    keys.MARKS,
    *keys.RECORDS,
)
_NODE_ANNOTATIONS = (*_STEERING, keys.DO_NOT_DISRUPT, keys.TAINTED, keys.ASKED, keys.CORDONED)


def trim_annotations(obj: V) -> V:
    """`kubectl apply` leaves a copy of the spec in an annotation, user data and all."""
    return with_metadata(obj, annotations=only(obj.annotations, _ANNOTATIONS))


def trim_node(node: Node) -> Node:
    """All labels are kept, since a pod may select any."""
    ready = tuple(each for each in node.status.conditions if each.type == READY)
    status = NodeStatus(ready, interned(node.status.capacity), interned(node.status.allocatable))
    return with_metadata(
        replace(node, status=status),
        labels=interned(node.labels),
        annotations=only(node.annotations, _NODE_ANNOTATIONS),
        owner_references=(),
    )


def trim_foreign_node(node: Node) -> Node:
    """It matters only as a place for pods. Nodes of one size share their status."""
    status = _foreign_status(node.ready, tuple(node.status.allocatable.items()))
    return with_metadata(
        Node(node.metadata, replace(node.spec, provider_id=""), status),
        creation_timestamp=None,
        labels=interned(node.labels),
        annotations={},
        finalizers=(),
        owner_references=(),
    )


@lru_cache(maxsize=4096)
def _foreign_status(ready: bool, allocatable: tuple[tuple[str, str | int], ...]) -> NodeStatus:
    return NodeStatus((NodeCondition(READY, str(ready)),), allocatable=interned(dict(allocatable)))
