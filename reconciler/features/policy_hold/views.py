"""What we read of NetworkPolicies, Namespaces and Pods, and the keys that they carry."""

import msgspec

from reconciler.kube.kinds import NETWORK_POLICIES, PODS
from reconciler.kube.objects import JSON, PREFIX, Object, V, View, trimmed, with_metadata
from reconciler.kube.selectors import EVERYTHING, Selector

OPT_IN = PREFIX + "hold-until-drained"
FINALIZER = PREFIX + "policy-hold"


class PolicySpec(View, frozen=True):
    pod_selector: JSON = msgspec.field(default_factory=dict)


class Policy(Object, frozen=True):
    resource = NETWORK_POLICIES
    spec: PolicySpec = PolicySpec()

    @property
    def selector(self) -> Selector:
        try:
            return Selector.from_spec(self.spec.pod_selector)
        except ValueError:
            # It is too large, or an older server let in an invalid value. Any pod may be meant.
            return EVERYTHING

    @property
    def has_finalizer(self) -> bool:
        return FINALIZER in self.metadata.finalizers


class PodSpec(View, frozen=True):
    node_name: str = ""
    host_network: bool = False


class PodStatus(View, frozen=True):
    phase: str = ""


class Pod(Object, frozen=True):
    resource = PODS
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()


def trim(obj: V) -> V:
    return trimmed(obj, labels=(OPT_IN,), owner_references=())


def trim_pod(pod: Pod) -> Pod:
    return with_metadata(pod, annotations={}, finalizers=(), owner_references=())
