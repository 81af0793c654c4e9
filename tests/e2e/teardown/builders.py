import shutil

import yaml

from fakes.cluster.install import MANIFESTS, create_namespace
from fakes.waiting import eventually, until_passes

TARGET = "hive.openshift.io/target-namespace"
COMPONENT = "hive.openshift.io/component"
REMOVED = "FormerNamespacesRemoved"
EXAMPLE_BUNDLE = MANIFESTS / "examples" / "teardown-bundle"
QUICK = {"RECONCILER_TEARDOWN_RETRY": "500ms", "RECONCILER_TEARDOWN_BUNDLE_POLL": "1s"}

_GROUPS = {
    "apps/v1": ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet"),
    "networking.k8s.io/v1": ("NetworkPolicy",),
    "coordination.k8s.io/v1": ("Lease",),
    "rbac.authorization.k8s.io/v1": ("Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding"),
    "hive.openshift.io/v1": ("HiveConfig",),
    "apiregistration.k8s.io/v1": ("APIService",),
    "admissionregistration.k8s.io/v1": (
        "ValidatingWebhookConfiguration",
        "MutatingWebhookConfiguration",
    ),
}
_SPECS = {"Service": {"ports": [{"port": 443}]}, "NetworkPolicy": {"podSelector": {}}}

WORKLOADS = {
    "Deployment": ["hive-controllers", "hiveadmission"],
    "StatefulSet": ["hive-clustersync", "hive-machinepool"],
}
PHASE_1 = {
    **WORKLOADS,
    "Service": ["hive-controllers", "hiveadmission", "hive-clustersync", "hive-machinepool"],
    "ConfigMap": [
        "hive-managed-domains",
        "aws-private-link",
        "private-link",
        "hive-failed-provision-config",
        "hive-metrics-config",
        "hive-supported-contracts",
        "hive-controllers-config",
        "hive-feature-gates",
        "install-log-regexes",
    ],
    "Secret": ["hive-additional-ca"],
}
PHASE_2 = {
    "ServiceAccount": ["hive-controllers", "hive-frontend", "hiveadmission"],
    "Secret": ["hiveadmission-sa-token"],
    "Lease": ["hive-controllers-leader"],
    "ConfigMap": ["hive-controllers-leader"],
    "NetworkPolicy": ["hive-controllers", "hiveadmission"],
}
NEVER = {
    "NetworkPolicy": ["deny-all", "hive-operator"],
    "Secret": ["hiveadmission-serving-cert", "pull-secret"],
    "ServiceAccount": ["hive-operator"],
    "Lease": ["hive-operator-leader"],
    "ConfigMap": ["users-own"],
}
SMALL = {"Deployment": ["hive-controllers"], "NetworkPolicy": ["hive-controllers"]}


def obj(kind, name, namespace=None, labels=None, **fields):
    version = next((group for group, kinds in _GROUPS.items() if kind in kinds), "v1")
    metadata = {"name": name, "labels": labels or {}}
    metadata |= {"namespace": namespace} if namespace else {}
    spec = {"spec": _SPECS[kind]} if kind in _SPECS else {}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **spec, **fields}


def pod_spec(**fields):
    return {"containers": [{"name": "main", "image": "hive"}], **fields}


def workload(kind, name, namespace=None, *, label=COMPONENT, **pod):
    template = {"metadata": {"labels": {label: name}}, "spec": pod_spec(**pod)}
    spec = {"selector": {"matchLabels": {label: name}}, "template": template}
    spec |= {"serviceName": name} if kind == "StatefulSet" else {}
    return obj(kind, name, namespace, spec=spec)


def hive_config(target, name="hive"):
    return obj("HiveConfig", name, spec={"targetNamespace": target})


def pairs(*tables):
    return {(kind, name) for table in tables for kind, names in table.items() for name in names}


async def deploy(kube, namespace, *tables, labelled=True):
    """What another deployer would have left there."""
    await create_namespace(kube, namespace)
    if labelled:
        await kube.patch("Namespace", namespace, {"metadata": {"labels": {TARGET: "true"}}})
    for kind, name in pairs(*tables):
        if kind in WORKLOADS:
            await kube.create(workload(kind, name, namespace))
        else:
            await kube.create(obj(kind, name, namespace))


async def present(kube, namespace, *tables):
    return {pair for pair in pairs(*tables) if await kube.get(*pair, namespace)}


async def running(kube, namespace, count=1):
    async def check():
        pods = await kube.list("Pod", namespace)
        live = [p for p in pods if "deletionTimestamp" not in p["metadata"]]
        assert [p["status"]["phase"] for p in live] == ["Running"] * count
        return live

    return await eventually(check)


async def labelled(kube):
    found = await kube.list("Namespace", labels={TARGET: "true"})
    return sorted(each["metadata"]["name"] for each in found)


async def condition(kube, reason, *words, without=None):
    """Our condition, once it has this reason and its message these words."""

    async def check():
        conditions = (await kube.get("HiveConfig", "hive"))["status"]["conditions"]
        ours = [each for each in conditions if each["type"] == REMOVED][0]  # noqa: RUF015
        assert ours["reason"] == reason, ours
        assert all(word in ours["message"] for word in words), ours
        assert without is None or without not in ours["message"], ours
        return ours

    return await eventually(check)


async def settled(kube, target):
    await condition(kube, "Removed", f"is {target},")

    async def only_the_target():
        assert await labelled(kube) == [target]

    await until_passes(only_the_target)


async def draining(kube, namespace):
    """Wait until only pods are left there."""
    return await condition(kube, "Draining", f"{namespace} waits for Pod")


class Bundle:
    """A copy of the example bundle."""

    def __init__(self, directory):
        self.directory = shutil.copytree(EXAMPLE_BUNDLE, directory / "bundle")
        self.env = QUICK | {"RECONCILER_TEARDOWN_BUNDLE": str(self.directory)}

    def write(self, name, *objects, text=None):
        draft = self.directory / ".draft"
        draft.write_text(text or yaml.safe_dump_all(objects))
        draft.replace(self.directory / name)
