from fakes.waiting import eventually

DRIVER = "nova.openstack.cloud.sap/virt-driver"
AGGREGATES = "nova.openstack.cloud.sap/aggregates"
TRAITS = "nova.openstack.cloud.sap/custom-traits"
ZONE = "topology.kubernetes.io/zone"
PAUSED = "reconciler.internal/paused"


def node(name, labels=None, annotations=None, addresses=("127.0.0.1",), **metadata):
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": name,
            "labels": {DRIVER: "kvm", ZONE: "z1", **(labels or {})},
            "annotations": annotations or {},
            **metadata,
        },
        "status": {"addresses": [{"type": "InternalIP", "address": each} for each in addresses]},
    }


async def annotate(kube, name, annotations, kind="Node"):
    return await kube.patch(kind, name, {"metadata": {"annotations": annotations}})


async def synced(kube, name, **spec):
    """The Hypervisor, once it has an address and these spec values."""

    async def check():
        hypervisor = await kube.get("Hypervisor", name)
        assert hypervisor["status"]["internalIp"]
        assert {field: hypervisor["spec"].get(field) for field in spec} == spec
        return hypervisor

    return await eventually(check)
