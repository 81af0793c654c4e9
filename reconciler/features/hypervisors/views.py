"""What we read of Nodes, Hypervisors and agent pods, and the keys that they carry."""

from reconciler.kube.conditions import Conditions
from reconciler.kube.kinds import NODES, PODS
from reconciler.kube.objects import Object, Resource, View
from reconciler.kube.taints import Taints, Toleration
from reconciler.kube.views import Flag

HYPERVISORS = Resource("kvm.cloud.sap/v1", "Hypervisor", "hypervisors", namespaced=False)

VIRT_DRIVER = "nova.openstack.cloud.sap/virt-driver"
AGGREGATES = "nova.openstack.cloud.sap/aggregates"
CUSTOM_TRAITS = "nova.openstack.cloud.sap/custom-traits"
LIFECYCLE = "cobaltcore.cloud.sap/node-hypervisor-lifecycle"
ZONE = "topology.kubernetes.io/zone"
COPIED_LABELS = (
    "kubernetes.io/hostname",
    "topology.kubernetes.io/region",
    ZONE,
    "kubernetes.metal.cloud.sap/bb",
    "kubernetes.metal.cloud.sap/cluster",
    "kubernetes.metal.cloud.sap/name",
    "kubernetes.metal.cloud.sap/type",
    "worker.garden.sapcloud.io/group",
    "worker.gardener.cloud/pool",
)
OFFBOARDING = {"key": "kvm.cloud.sap/offboarding", "effect": "NoExecute"}

# Upstream's name. One that starts with `kubectl` would get the Hypervisor marked as tainted.
FIELD_MANAGER = "hypervisor"

TERMINATING = "Terminating"
EVICTING = "Evicting"
AGENT_PODS_EVICTED = "AgentPodsEvicted"
TERMINATION = "termination"


class Address(View, frozen=True):
    type: str = ""
    address: str = ""


class NodeSpec(View, frozen=True):
    taints: Taints = ()


class NodeStatus(View, frozen=True):
    addresses: tuple[Address, ...] = ()
    conditions: tuple[Flag, ...] = ()


class Node(Object, frozen=True):
    resource = NODES
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()

    @property
    def terminating(self) -> bool:
        return self.deleting or Flag(TERMINATING, "True") in self.status.conditions


class HypervisorSpec(View, frozen=True):
    aggregates: tuple[str, ...] = ()
    custom_traits: tuple[str, ...] = ()
    lifecycle_enabled: bool | None = None
    skip_tests: bool | None = None
    maintenance: str = ""


class HypervisorStatus(View, frozen=True):
    internal_ip: str = ""
    conditions: Conditions = ()


class Hypervisor(Object, frozen=True):
    resource = HYPERVISORS
    spec: HypervisorSpec = HypervisorSpec()
    status: HypervisorStatus = HypervisorStatus()


class PodSpec(View, frozen=True):
    tolerations: tuple[Toleration, ...] = ()


class PodStatus(View, frozen=True):
    phase: str = ""


class Pod(Object, frozen=True):
    resource = PODS
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()
