"""Pods, DaemonSets, volumes and PodDisruptionBudgets, as far as scheduling and draining read."""

from datetime import datetime
from functools import lru_cache
from typing import TypeVar

from msgspec import field
from msgspec.structs import replace

from reconciler.features.hetzner.kinds.keys import DISRUPTED, DO_NOT_DISRUPT, SAFE_TO_EVICT
from reconciler.features.hetzner.scheduling import peers
from reconciler.features.hetzner.scheduling.peers import (
    NO_RULES,
    PeerRules,
    PodAffinity,
    SpreadConstraint,
)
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
    Key,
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
CSI_NODES = Resource("storage.k8s.io/v1", "CSINode", "csinodes", namespaced=False)
UNFINISHED = tuple(Field("status.phase", phase, equal=False) for phase in FINISHED_PHASES)

_UNSCHEDULABLE = Flag("PodScheduled", "False")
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
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None


class ClaimSource(View, frozen=True):
    claim_name: str = ""


class HostPath(View, frozen=True):
    path: str = ""
    type: str = ""


class PodVolume(View, frozen=True):
    name: str = ""
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: View | None = None
    host_path: HostPath | None = None


class PodSpec(View, frozen=True):
    node_name: str = ""
    priority_class_name: str = ""
    termination_grace_period_seconds: int = 30
    tolerations: tuple[Toleration, ...] = ()
    node_selector: dict[str, str] = field(default_factory=dict)
    affinity: Affinity = Affinity()
    host_network: bool = False
    volumes: tuple[PodVolume, ...] = ()
    scheduler_name: str = ""
    resource_claims: tuple[View, ...] = ()
    scheduling_gates: tuple[View, ...] = ()
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Resources | None = None
    overhead: dict[str, str | int] | None = None
    # The rest is not on the wire: trimming puts it in place of the eight fields above.
    summed: Requests = ()
    peer_rules: PeerRules = NO_RULES
    unmodelled: str = ""
    """What the fit check cannot follow about it, if anything."""
    written_path: str = ""
    """A path on the node that it can write to, if any."""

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
    def comes_back(self) -> bool:
        """Whether our taint lets its successor land on the same node."""
        return self.names_its_node or any(t.tolerates(DISRUPTED) for t in self.spec.tolerations)

    @property
    def stays(self) -> bool:
        """Whether a drain leaves it in place: a static pod, or a DaemonSet's that would return."""
        return self.owned_by("Node") or (self.per_node and self.comes_back)

    @property
    def of_job(self) -> bool:
        owner = self.controller
        return owner is not None and (owner.api_version, owner.kind) == ("batch/v1", "Job")

    @property
    def volume_claims(self) -> list[Key]:
        claims = ((each, each.persistent_volume_claim) for each in self.spec.volumes)
        return [
            Key(self.namespace, claim.claim_name if claim else f"{self.name}-{each.name}")
            for each, claim in claims
            if claim or each.ephemeral
        ]

    @property
    def per_node(self) -> bool:
        """A static pod or a DaemonSet's. It ends with its node, and does not move."""
        return self.owned_by("DaemonSet") or self.owned_by("Node")

    @property
    def ready(self) -> bool:
        return IS_READY in self.status.conditions

    @property
    def unschedulable(self) -> bool:
        return _UNSCHEDULABLE in self.status.conditions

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

    @property
    def ephemeral(self) -> bool:
        """Whether it was made for one pod, and ends with it."""
        return self.controller is not None and self.controller.kind == "Pod"


class VolumeAffinity(View, frozen=True):
    required: NodeSelector | None = None


class CsiSource(View, frozen=True):
    driver: str = ""


class VolumeSpec(View, frozen=True):
    node_affinity: VolumeAffinity = VolumeAffinity()
    claim_ref: View | None = None
    persistent_volume_reclaim_policy: str = ""
    csi: CsiSource | None = None
    local: View | None = None
    host_path: View | None = None


class VolumeStatus(View, frozen=True):
    phase: str = ""


class Volume(Object, frozen=True):
    resource = VOLUMES
    spec: VolumeSpec = VolumeSpec()
    status: VolumeStatus = VolumeStatus()

    @property
    def on_disk(self) -> bool:
        return self.spec.local is not None or self.spec.host_path is not None


class VolumeLimit(View, frozen=True):
    count: int | None = None


class CsiDriver(View, frozen=True):
    name: str = ""
    allocatable: VolumeLimit = VolumeLimit()


class CsiNodeSpec(View, frozen=True):
    drivers: tuple[CsiDriver, ...] | None = None


class CsiNode(Object, frozen=True):
    resource = CSI_NODES
    spec: CsiNodeSpec = CsiNodeSpec()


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


def _trim_spec(spec: PodSpec, peer_rules: PeerRules = NO_RULES) -> PodSpec:
    claimed = (each for each in spec.volumes if each.persistent_volume_claim or each.ephemeral)
    return PodSpec(
        node_name=_shared(spec.node_name),
        priority_class_name=_shared(spec.priority_class_name),
        termination_grace_period_seconds=spec.termination_grace_period_seconds,
        tolerations=_shared(spec.tolerations),
        node_selector=_shared_map(tuple(spec.node_selector.items())),
        affinity=_shared(Affinity(spec.affinity.node_affinity)),
        host_network=spec.host_network,
        volumes=_shared(tuple(claimed)),
        summed=_shared(spec.requests),
        peer_rules=_shared(peer_rules),
        unmodelled=_shared(_unmodelled(spec)),
        written_path=_shared(_written_path(spec)),
    )


def _peer_rules(pod: Pod) -> PeerRules:
    affinity, spreads = pod.spec.affinity, pod.spec.topology_spread_constraints
    if not (affinity.pod_affinity or affinity.pod_anti_affinity or spreads):
        return NO_RULES
    return PeerRules(
        peers.terms(affinity.pod_affinity, pod.namespace),
        peers.terms(affinity.pod_anti_affinity, pod.namespace),
        peers.spreads(spreads, pod.namespace, pod.labels),
    )


def _unmodelled(spec: PodSpec) -> str:
    if spec.scheduler_name not in ("", "default-scheduler"):
        return f"the scheduler {spec.scheduler_name}"
    if spec.resource_claims:
        return "a resource claim"
    for affinity in (spec.affinity.pod_affinity, spec.affinity.pod_anti_affinity):
        if affinity and not all(map(peers.is_modelled, affinity.required)):
            return "an affinity with a namespaceSelector"
    return ""


def _written_path(spec: PodSpec) -> str:
    for volume in spec.volumes:
        if volume.host_path and volume.host_path.type not in ("Socket", "CharDevice"):
            mounts = (m for c in (*spec.containers, *spec.init_containers) for m in c.volume_mounts)
            if any(each.name == volume.name and not each.read_only for each in mounts):
                return volume.host_path.path
    return ""


def trim_pod(pod: Pod) -> Pod:
    """Keeps what scheduling and draining read, with the equal parts of pods shared."""
    annotations = only(pod.annotations, (DO_NOT_DISRUPT, SAFE_TO_EVICT, PAUSED))
    started = pod.status.start_time if annotations else None
    status = PodStatus(started, (IS_READY,) * pod.ready, pod.status.phase)
    # The affinity of a DaemonSet's pod names its node, so no two are equal.
    spec = replace(pod.spec, affinity=Affinity()) if pod.per_node else pod.spec
    meta = pod.metadata
    return with_metadata(
        Pod(meta, _trim_spec(spec, _peer_rules(pod)), _shared(status)),
        namespace=_shared(pod.namespace),
        creation_timestamp=meta.creation_timestamp if pod.comes_back else None,
        labels=_shared_map(tuple(pod.labels.items())),
        annotations=_shared_map(tuple(annotations.items())),
        owner_references=_shared(meta.owner_references),
        managed_fields=_shared(tuple(each for each in meta.managed_fields if each.has_node_name)),
    )


def awaits_a_node(pod: Pod) -> bool:
    """Of a pod that has none, before it is trimmed."""
    return not (pod.per_node or pod.deleting or pod.spec.scheduling_gates)


def trim_unscheduled(pod: Pod) -> Pod:
    status = PodStatus(None, (_UNSCHEDULABLE,) * pod.unschedulable, pod.status.phase)
    born = pod.metadata.creation_timestamp
    return with_metadata(replace(trim_pod(pod), status=status), creation_timestamp=born)


def trim_daemon_set(daemon_set: DaemonSet) -> DaemonSet:
    template = PodTemplate(_trim_spec(daemon_set.spec.template.spec))
    return trimmed(replace(daemon_set, spec=DaemonSetSpec(template)), owner_references=())


def trim_volume_claim(claim: VolumeClaim) -> VolumeClaim:
    owners = claim.metadata.owner_references if claim.ephemeral else ()
    return trimmed(claim, owner_references=owners, finalizers=())


def trim_volume(volume: Volume) -> Volume:
    shared = replace(volume, spec=_shared(volume.spec))
    return trimmed(shared, labels=TOPOLOGY, owner_references=(), finalizers=())


def trim_csi_node(node: CsiNode) -> CsiNode:
    return trimmed(replace(node, spec=_shared(node.spec)), owner_references=())


def trim_pdb(pdb: Pdb) -> Pdb:
    return with_metadata(pdb, labels={}, annotations={})
