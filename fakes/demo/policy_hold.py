import yaml

from fakes.cluster.install import MANIFESTS, create_namespace
from fakes.demo.stage import Stage
from fakes.waiting import eventually

TITLE = "Policy hold: a deleted NetworkPolicy stays in force until its pods have stopped"

_NAMESPACE, _POLICY = "payments", "api-egress"


async def play(stage: Stage) -> None:
    kube = stage.kube
    await stage.kubelet.add_node("apps-1", taints=[{"key": "demo/apps", "effect": "NoSchedule"}])
    await create_namespace(kube, _NAMESPACE)
    await stage.start("policy-hold")

    async def finalizers() -> list[str]:
        return (await kube.get("NetworkPolicy", _POLICY, _NAMESPACE))["metadata"]["finalizers"]

    async def event(reason: str) -> str:
        return (await eventually(lambda: kube.events(_NAMESPACE, reason=reason)))[0]["message"]

    stage.edit("kubectl apply -f manifests/examples/policy-hold.yaml")
    for obj in yaml.safe_load_all((MANIFESTS / "examples" / "policy-hold.yaml").read_text()):
        await kube.apply(obj)
    stage.reply(f"NetworkPolicy {_POLICY} has the finalizers {await eventually(finalizers)}")
    metadata = {"name": "api", "namespace": _NAMESPACE, "labels": {"app": "api"}}
    spec = {"nodeName": "apps-1", "containers": [{"name": "api", "image": "api"}]}
    await kube.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})

    with stage.kubelet.hold_stops(lambda pod: pod["metadata"]["namespace"] == _NAMESPACE):
        stage.edit(f"kubectl -n {_NAMESPACE} delete pod/api networkpolicy/{_POLICY}")
        await kube.delete("Pod", "api", _NAMESPACE)
        await kube.delete("NetworkPolicy", _POLICY, _NAMESPACE)
        stage.reply(f"{_POLICY}: {await event('PolicyHeld')}")
    stage.edit("the pod ends")
    stage.reply(f"{_POLICY}: {await event('PolicyReleased')}")
    stage.reply(f"{_NAMESPACE} has {len(await kube.list('NetworkPolicy', _NAMESPACE))} policies")
