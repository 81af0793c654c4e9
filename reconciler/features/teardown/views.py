"""The kinds that a move touches, what we read of them, and the keys that they carry."""

from reconciler.kube import kinds
from reconciler.kube.conditions import Conditions
from reconciler.kube.objects import PREFIX, Key, Object, Resource, View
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
BUNDLE_LABEL = {PREFIX + "bundle": "hive"}

LABELLED = Selector.of({TARGET_LABEL: "true"})
# The operator's own pod has the label too, and counting it would never let us leave its namespace.
COMPONENTS = Selector.parse(f"{COMPONENT},{COMPONENT}!={OPERATOR}")


class HiveSpec(View, frozen=True):
    target_namespace: str = ""


class HiveStatus(View, frozen=True):
    observed_generation: int = 0
    config_applied: bool = False
    conditions: Conditions = ()


class HiveConfig(Object, frozen=True):
    resource = HIVE_CONFIGS
    spec: HiveSpec = HiveSpec()
    status: HiveStatus = HiveStatus()

    @property
    def target(self) -> str:
        return self.spec.target_namespace or "hive"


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
