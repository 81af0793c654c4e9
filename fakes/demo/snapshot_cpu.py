import json

from fakes.cluster.install import NAMESPACE, build, create_namespace
from fakes.cluster.kube import KubeError, Object
from fakes.demo.stage import Stage
from fakes.waiting import eventually

TITLE = (
    "Snapshot CPU gate: a class change waits for its VMs, and a VM of the wrong class is refused"
)

_NODE = "cocoon-1"
_CLASS = "cocoonstack.io/snapshot-cpu-class"
_HIBERNATE = "vm.cocoonstack.io/hibernate"
_OLD, _NEW = "cascade-lake", "ice-lake"


def _classes(cpu_class: str) -> Object:
    metadata = {"name": "snapshot-cpu-classes", "namespace": NAMESPACE}
    data = {_NODE: cpu_class}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}


async def play(stage: Stage) -> None:
    kube = stage.kube
    namespace = await create_namespace(kube, "vms")
    has_policies = stage.plane.at_least("1.30")
    for obj in build("snapshot-cpu", "snapshot-cpu-policy") if has_policies else ():
        if obj["kind"].startswith("ValidatingAdmissionPolicy"):
            await kube.apply(obj)
    await stage.kubelet.add_node(_NODE, taints=[{"key": "demo/vms", "effect": "NoSchedule"}])
    service = await stage.start("snapshot-cpu", *["snapshot-cpu-policy"] * has_policies)

    async def label() -> str:
        return (await kube.get("Node", _NODE))["metadata"]["labels"][_CLASS]

    stage.edit(f"the class ConfigMap says {_NODE}: {_OLD}")
    await kube.apply(_classes(_OLD))
    stage.reply(f"Node {_NODE} has the label {_CLASS}={await eventually(label)}")
    stage.edit(f"a VM, agent-1, hibernates there with a {_OLD} snapshot")
    metadata = {"name": "agent-1", "namespace": namespace, "annotations": {_HIBERNATE: "true"}}
    spec = {
        "nodeName": _NODE,
        "nodeSelector": {_CLASS: _OLD},
        "containers": [{"name": "vm", "image": "vm"}],
    }
    await kube.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})

    stage.say(f"What would moving the node to {_NEW} do?")
    await stage.run(service, "plan", "-f", "-", stdin=json.dumps(_classes(_NEW)))
    stage.edit(f"the class ConfigMap says {_NODE}: {_NEW}")
    await kube.apply(_classes(_NEW))
    (held,) = await eventually(lambda: kube.events(kind="Node", name=_NODE))
    stage.reply(f"the label is still {await label()}. {held['type']}: {held['message']}")
    if not has_policies:
        return

    async def refusal() -> str | None:
        early = {"metadata": {"name": "agent-2"}, "spec": spec | {"nodeSelector": {_CLASS: _NEW}}}
        path = f"/api/v1/namespaces/{namespace}/pods"
        try:
            await kube.request("POST", path, early, params={"dryRun": "All"})
        except KubeError as error:
            return f"{error.code}: {error.message.rpartition('request: ')[2]}"
        return None

    stage.edit(f"a VM with an {_NEW} snapshot is pinned to {_NODE} meanwhile")
    stage.reply(await eventually(refusal))  # The API server has its own caches.
    stage.edit(f"kubectl -n {namespace} annotate pod agent-1 {_HIBERNATE}-")
    await kube.patch("Pod", "agent-1", {"metadata": {"annotations": {_HIBERNATE: None}}}, namespace)
    stage.reply(f"agent-1 is admitted, since {_NODE} is still {await label()}")
