import yaml

from fakes.cluster.install import NAMESPACE
from fakes.waiting import until_passes

CLASS = "cocoonstack.io/snapshot-cpu-class"
HIBERNATE = "vm.cocoonstack.io/hibernate"
TAINT = "reconciler.internal/snapshot-cpu-mismatch"
CONDITION = "SnapshotCPUCompatible"
MISMATCH = "SnapshotCPUClassMismatch"


def class_map(**classes):
    metadata = {"name": "snapshot-cpu-classes", "namespace": NAMESPACE}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": classes}


def rule_map(*rules):
    """Each rule is a selector and a class."""
    text = yaml.safe_dump([{"selector": selector, "class": name} for selector, name in rules])
    metadata = {"name": "snapshot-cpu-rules", "namespace": NAMESPACE}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"rules": text}}


def pod(name, namespace, cpu_class=None, node=None, annotations=None, **spec):
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": namespace, "annotations": annotations or {}},
        "spec": {
            "containers": [{"name": "vm", "image": "vm"}],
            "nodeName": node,
            "nodeSelector": {} if cpu_class is None else {CLASS: cpu_class},
            **spec,
        },
    }


def refusal(namespace, name, cpu_class, node, verdict):
    return (
        f'pod {namespace}/{name} requires snapshot compatibility class "{cpu_class}"'
        f" but node {node} {verdict}"
    )


async def node_is(kube, name, cpu_class, *, tainted=False):
    async def check():
        node = await kube.get("Node", name)
        keys = [taint["key"] for taint in node["spec"].get("taints", [])]
        assert (node["metadata"]["labels"].get(CLASS), TAINT in keys) == (cpu_class, tainted)

    await until_passes(check)


async def pod_says(kube, name, namespace, message):
    """Wait until our condition has this message, or for None until it is absent."""

    async def check():
        conditions = (await kube.get("Pod", name, namespace))["status"].get("conditions", [])
        ours = [
            (c["status"], c["reason"], c["message"]) for c in conditions if c["type"] == CONDITION
        ]
        assert ours == ([("False", MISMATCH, message)] if message else [])

    await until_passes(check)
