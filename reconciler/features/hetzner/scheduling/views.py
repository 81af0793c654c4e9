"""Pods, DaemonSets, volumes and PodDisruptionBudgets, as far as scheduling and draining read."""

from datetime import datetime
from functools import lru_cache
from typing import TypeVar

from msgspec import field
from msgspec.structs import replace

from reconciler.features.hetzner.kinds.keys import DISRUPTED, DO_NOT_DISRUPT
from reconciler.features.hetzner.scheduling.resources import (
    Container,
    Requests,
    Resources,
    pod_requests,
)
from reconciler.kube.kinds import DAEMON_SETS, FINISHED_PHASES, PODS
from reconciler.kube.objects import (
    JSON,
    PAUSED,
    Meta,
    Object,
    Resource,
    View,
    only,
    trimmed,
    with_metadata,
)
from reconciler.kube.selectors import Field, Requirement
from reconciler.kube.taints import Toleration
from reconciler.kube.views import IS_READY, Flag

T = TypeVar("T")

PDBS = Resource("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets")
VOLUME_CLAIMS = Resource("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
VOLUMES = Resource("v1", "PersistentVolume", "persistentvolumes", namespaced=False)
UNFINISHED = tuple(Field("status.phase", phase, equal=False) for phase in FINISHED_PHASES)

MODERN_TOPOLOGY = {
    "failure-domain.beta.kubernetes.io/zone": "topology.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/region": "topology.kubernetes.io/region",
}
TOPOLOGY = (*MODERN_TOPOLOGY, *MODERN_TOPOLOGY.values())


class Term(View, frozen=True):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()


class NodeSelector(View, frozen=True):
    node_selector_terms: tuple[Term, ...] = ()


class NodeAffinity(View, frozen=True):
    required: NodeSelector | None = field(
        default=None, name="requiredDuringSchedulingIgnoredDuringExecution"
    )


class Affinity(View, frozen=True):
    node_affinity: NodeAffinity = NodeAffinity()


class ClaimSource(View, frozen=True):
    claim_name: str = ""


class PodVolume(View, frozen=True):
    persistent_volume_claim: ClaimSource | None = None


class PodSpec(View, frozen=True):
    node_name: str = ""
    priority_class_name: str = ""
    termination_grace_period_seconds: int = 30
    tolerations: tuple[Toleration, ...] = ()
    node_selector: dict[str, str] = field(default_factory=dict)
    affinity: Affinity = Affinity()
    host_network: bool = False
    volumes: tuple[PodVolume, ...] = ()
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Resources | None = None
    overhead: dict[str, str | int] | None = None
    summed: Requests = ()
    """Not on the wire: trimming puts it in place of the four fields above."""

    @property
    def requests(self) -> Requests:
        return self.summed or pod_requests(
            self.containers, self.init_containers, self.resources, self.overhead
        )


class PodStatus(View, frozen=True):
    start_time: datetime | None = None
    conditions: tuple[Flag, ...] = ()
    phase: str = ""


class _SpecFields(View, frozen=True):
    node_name: View | None = field(default=None, name="f:nodeName")


class _Fields(View, frozen=True):
    spec: _SpecFields = field(default=_SpecFields(), name="f:spec")


class _ManagedFields(View, frozen=True):
    fields_v1: _Fields = _Fields()

    @property
    def has_node_name(self) -> bool:
        return self.fields_v1.spec.node_name is not None


class PodMeta(Meta, frozen=True):
    managed_fields: tuple[_ManagedFields, ...] = ()


class Pod(Object, frozen=True):
    resource = PODS
    metadata: PodMeta
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

    def owned_by(self, kind: str) -> bool:
        return any(owner.kind == kind for owner in self.metadata.owner_references)

    @property
    def stays(self) -> bool:
        """A static pod cannot be evicted, and one that tolerates our taint would come back."""
        tolerates = any(each.tolerates(DISRUPTED) for each in self.spec.tolerations)
        return tolerates or self.owned_by("Node")

    @property
    def per_node(self) -> bool:
        """A static pod or a DaemonSet's. It ends with its node, and does not move."""
        return self.owned_by("DaemonSet") or self.owned_by("Node")

    @property
    def ready(self) -> bool:
        return IS_READY in self.status.conditions

    @property
    def finished(self) -> bool:
        return self.status.phase in FINISHED_PHASES

    @property
    def names_its_node(self) -> bool:
        """Whether it was created with `nodeName`. The scheduler's binding has no field manager."""
        return any(entry.has_node_name for entry in self.metadata.managed_fields)


class PodTemplate(View, frozen=True):
    spec: PodSpec = PodSpec()


class DaemonSetSpec(View, frozen=True):
    template: PodTemplate = PodTemplate()


class DaemonSet(Object, frozen=True):
    resource = DAEMON_SETS
    spec: DaemonSetSpec = DaemonSetSpec()


class VolumeClaimSpec(View, frozen=True):
    volume_name: str = ""


class VolumeClaim(Object, frozen=True):
    resource = VOLUME_CLAIMS
    spec: VolumeClaimSpec = VolumeClaimSpec()


class VolumeAffinity(View, frozen=True):
    required: NodeSelector | None = None


class VolumeSpec(View, frozen=True):
    node_affinity: VolumeAffinity = VolumeAffinity()


class Volume(Object, frozen=True):
    resource = VOLUMES
    spec: VolumeSpec = VolumeSpec()


class PdbSpec(View, frozen=True):
    selector: JSON | None = None
    min_available: int | str | None = None
    max_unavailable: int | str | None = None
    unhealthy_pod_eviction_policy: str = ""


class PdbStatus(View, frozen=True):
    disruptions_allowed: int = 0
    current_healthy: int = 0
    desired_healthy: int = 0
    expected_pods: int = 0
    observed_generation: int = 0


class Pdb(Object, frozen=True):
    resource = PDBS
    spec: PdbSpec = PdbSpec()
    status: PdbStatus = PdbStatus()


@lru_cache(maxsize=16384)
def _shared(value: T) -> T:
    return value


@lru_cache(maxsize=4096)
def _shared_map(items: tuple[tuple[str, str], ...]) -> dict[str, str]:
    return {_shared(key): _shared(value) for key, value in items}


def _trim_spec(spec: PodSpec) -> PodSpec:
    return PodSpec(
        node_name=_shared(spec.node_name),
        priority_class_name=_shared(spec.priority_class_name),
        termination_grace_period_seconds=spec.termination_grace_period_seconds,
        tolerations=_shared(spec.tolerations),
        node_selector=_shared_map(tuple(spec.node_selector.items())),
        affinity=_shared(spec.affinity),
        host_network=spec.host_network,
        volumes=_shared(tuple(each for each in spec.volumes if each.persistent_volume_claim)),
        summed=_shared(spec.requests),
    )


def trim_pod(pod: Pod) -> Pod:
    """Any pod may turn out to be on a node of ours, so all are kept, with equal parts shared."""
    annotations = only(pod.annotations, (DO_NOT_DISRUPT, PAUSED))
    started = pod.status.start_time if annotations else None
    status = PodStatus(started, (IS_READY,) * pod.ready, pod.status.phase)
    # The affinity of a DaemonSet's pod names its node, so no two are equal.
    spec = replace(pod.spec, affinity=Affinity()) if pod.per_node else pod.spec
    meta = pod.metadata
    return with_metadata(
        Pod(meta, _trim_spec(spec), _shared(status)),
        namespace=_shared(pod.namespace),
        creation_timestamp=None,
        labels=_shared_map(tuple(pod.labels.items())),
        annotations=_shared_map(tuple(annotations.items())),
        owner_references=_shared(meta.owner_references),
        managed_fields=_shared(tuple(each for each in meta.managed_fields if each.has_node_name)),
    )


def trim_daemon_set(daemon_set: DaemonSet) -> DaemonSet:
    template = PodTemplate(_trim_spec(daemon_set.spec.template.spec))
    return trimmed(replace(daemon_set, spec=DaemonSetSpec(template)), owner_references=())


def trim_volume_claim(claim: VolumeClaim) -> VolumeClaim:
    return trimmed(claim, owner_references=(), finalizers=())


def trim_volume(volume: Volume) -> Volume:
    shared = replace(volume, spec=_shared(volume.spec))
    return trimmed(shared, labels=TOPOLOGY, owner_references=(), finalizers=())


def trim_pdb(pdb: Pdb) -> Pdb:
    status = replace(pdb.status, disruptions_allowed=min(1, pdb.status.disruptions_allowed))
    return with_metadata(replace(pdb, status=status), labels={}, annotations={})
