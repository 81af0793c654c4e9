import json

from fakes.cluster.install import create_namespace
from fakes.cluster.kube import Object
from fakes.demo.stage import Stage
from fakes.waiting import eventually

TITLE = "Sandboxes: warm pods in three writes, and none lost to a poolRef edit"

_NAMESPACE = "sandboxes"
_NODE = "sandbox-1"
_RECORD = "sandbox.opensandbox.io/alloc-status"


def _object(kind: str, name: str, **spec: object) -> Object:
    metadata = {"name": name, "namespace": _NAMESPACE}
    api = "sandbox.opensandbox.io/v1alpha1"
    return {"apiVersion": api, "kind": kind, "metadata": metadata, "spec": spec}


def _pool(image: str) -> Object:
    pod = {"nodeName": _NODE, "containers": [{"name": "sandbox", "image": image}]}
    capacity = {"bufferMin": 2, "bufferMax": 2, "poolMin": 0, "poolMax": 10}
    return _object("Pool", "python", capacitySpec=capacity, template={"spec": pod})


async def play(stage: Stage) -> None:
    kube = stage.kube
    await stage.crds("opensandbox")
    await create_namespace(kube, _NAMESPACE)
    # Tainted, so that the other scenes' pods land on their own nodes.
    await stage.kubelet.add_node(_NODE, taints=[{"key": "demo/sandbox", "effect": "NoSchedule"}])
    service = await stage.start("sandboxes")

    async def warm(allocated: int) -> Object | None:
        status = (await kube.get("Pool", "python", _NAMESPACE))["status"]
        return status if (status["available"], status["allocated"]) == (2, allocated) else None

    async def sandbox() -> Object:
        return await kube.get("BatchSandbox", "agent", _NAMESPACE)

    async def annotation(key: str) -> Object:
        return json.loads((await sandbox())["metadata"]["annotations"][key])

    async def rejection() -> str:
        conditions = {each["type"]: each for each in (await sandbox())["status"]["conditions"]}
        return conditions["PoolRefUpdateRejected"]["message"]

    stage.edit("kubectl apply: Pool python, with a buffer of 2")
    await kube.create(_pool("python:3.12"))
    stage.reply(f"Pool python has {(await eventually(lambda: warm(0)))['available']} warm pods")

    stage.edit("kubectl apply: BatchSandbox agent, 2 replicas from Pool python")
    mark = stage.plane.audit.mark()
    await kube.create(_object("BatchSandbox", "agent", poolRef="python", replicas=2))
    addresses = await eventually(lambda: annotation("sandbox.opensandbox.io/endpoints"))
    writes = [each for each in service.writes(mark) if each.resource == "batchsandboxes"]
    stage.reply(f"agent runs at {', '.join(addresses)}, after {len(writes)} writes to it")
    await eventually(lambda: warm(2))

    stage.edit("kubectl patch batchsandbox agent: poolRef: gpu")
    await kube.patch("BatchSandbox", "agent", {"spec": {"poolRef": "gpu"}}, _NAMESPACE)
    stage.reply(await eventually(rejection))
    pods, status = (await annotation(_RECORD))["pods"], (await sandbox())["status"]
    stage.reply(f"agent keeps {', '.join(pods)}; {status['ready']} are ready")

    stage.say("What would a new image do to the Pool?")
    await stage.run(service, "plan", "-f", "-", stdin=json.dumps(_pool("python:3.13")))
