"""The kinds that a move touches, what we read of them, and the keys that they carry."""

import msgspec

from reconciler.kube import kinds
from reconciler.kube.conditions import Conditions
from reconciler.kube.objects import JSON, PREFIX, Key, Object, Resource, View
from reconciler.kube.selectors import Selector

HIVE_CONFIGS = Resource("hive.openshift.io/v1", "HiveConfig", "hiveconfigs", namespaced=False)
SERVICES = Resource("v1", "Service", "services")
SERVICE_ACCOUNTS = Resource("v1", "ServiceAccount", "serviceaccounts")
_RBAC = "rbac.authorization.k8s.io/v1"
ROLES = Resource(_RBAC, "Role", "roles")
ROLE_BINDINGS = Resource(_RBAC, "RoleBinding", "rolebindings")
CLUSTER_ROLES = Resource(_RBAC, "ClusterRole", "clusterroles", False)
CLUSTER_ROLE_BINDINGS = Resource(_RBAC, "ClusterRoleBinding", "clusterrolebindings", False)
API_SERVICES = Resource("apiregistration.k8s.io/v1", "APIService", "apiservices", False)
MUTATING_WEBHOOKS = kinds.VALIDATING_WEBHOOKS._replace(
    kind="MutatingWebhookConfiguration", plural="mutatingwebhookconfigurations"
)

HIVE = Key("", "hive")
CONTROLLERS = "hive-controllers"
OPERATOR = "hive-operator"
TARGET_LABEL = "hive.openshift.io/target-namespace"
COMPONENT = "hive.openshift.io/component"
TARGET_FIELD = "targetNamespace"
DEFAULT_TARGET = "hive"
BUNDLE_LABEL = {PREFIX + "bundle": "hive"}

LABELLED = Selector.of({TARGET_LABEL: "true"})
# The operator's own pod has the label too, and counting it would never let us leave its namespace.
COMPONENTS = Selector.parse(f"{COMPONENT},{COMPONENT}!={OPERATOR}")


def _is_set(value: object) -> bool:
    """Go clients store what is unset as false, or as something empty: `backup: {velero: {}}`."""
    if isinstance(value, dict):
        return any(map(_is_set, value.values()))
    return value is not False and value not in (None, "", [])


class HiveStatus(View, frozen=True):
    observed_generation: int = 0
    config_applied: bool = False
    conditions: Conditions = ()


class HiveConfig(Object, frozen=True):
    resource = HIVE_CONFIGS
    spec: JSON = msgspec.field(default_factory=dict)
    status: HiveStatus = HiveStatus()

    @property
    def target(self) -> str:
        return str(self.spec.get(TARGET_FIELD) or DEFAULT_TARGET)

    @property
    def unsupported(self) -> list[str]:
        """The settings that are set and that we do not act on: all but the target."""
        return sorted(
            f"spec.{name}"
            for name, value in self.spec.items()
            if name != TARGET_FIELD and _is_set(value)
        )


class DeploymentSpec(View, frozen=True):
    replicas: int = 1


class Deployment(Object, frozen=True):
    resource = kinds.DEPLOYMENTS
    spec: DeploymentSpec = DeploymentSpec()


class ReplicaSet(Object, frozen=True):
    resource = kinds.REPLICA_SETS


class PodStatus(View, frozen=True):
    phase: str = ""


class Pod(Object, frozen=True):
    resource = kinds.PODS
    status: PodStatus = PodStatus()
