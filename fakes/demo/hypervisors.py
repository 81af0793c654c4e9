import json

from fakes.demo.stage import Stage
from fakes.waiting import eventually

TITLE = "Hypervisors: an annotation that arrives after its Node still reaches the spec"

_NODE = "compute-1"
_AGGREGATES = "nova.openstack.cloud.sap/aggregates"


async def play(stage: Stage) -> None:
    kube = stage.kube
    await stage.crds("hypervisor")
    service = await stage.start("hypervisors")

    stage.edit(f"a compute Node, {_NODE}, joins in zone z1")
    labels = {"nova.openstack.cloud.sap/virt-driver": "kvm", "topology.kubernetes.io/zone": "z1"}
    # Tainted, so that the other scenes' pods land on their own nodes.
    taints = [{"key": "demo/compute", "effect": "NoSchedule"}]
    await stage.kubelet.add_node(_NODE, labels=labels, taints=taints)
    created = await eventually(lambda: kube.get("Hypervisor", _NODE))
    stage.reply(f"Hypervisor {_NODE} exists, with aggregates {created['spec']['aggregates']}")
    await service.idle()

    annotated = {"metadata": {"name": _NODE, "annotations": {_AGGREGATES: "gpu, fast"}}}
    stage.say("What would annotating it do?")
    manifest = json.dumps({"apiVersion": "v1", "kind": "Node", **annotated})
    await stage.run(service, "plan", "-f", "-", stdin=manifest)

    stage.edit(f"kubectl annotate node {_NODE} {_AGGREGATES}='gpu, fast'")
    await kube.patch("Node", _NODE, annotated)

    async def aggregates() -> list[str]:
        return (await kube.get("Hypervisor", _NODE))["spec"]["aggregates"]

    stage.reply(f"Hypervisor {_NODE} has aggregates {await eventually(aggregates)}")
