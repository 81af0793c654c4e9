import yaml

from fakes.cluster.install import MANIFESTS, create_namespace
from fakes.demo.stage import Stage
from fakes.waiting import eventually

TITLE = "Policy hold: a deleted NetworkPolicy's rules last until its pods have stopped"

_NAMESPACE, _POLICY = "payments", "api-egress"


async def play(stage: Stage) -> None:
    kube = stage.kube
    await stage.kubelet.add_node("apps-1", taints=[{"key": "demo/apps", "effect": "NoSchedule"}])
    await create_namespace(kube, _NAMESPACE)
    await stage.start("policy-hold")

    async def finalizers() -> list[str]:
        return (await kube.get("NetworkPolicy", _POLICY, _NAMESPACE))["metadata"]["finalizers"]

    async def handed_over() -> str | None:
        names = [each["metadata"]["name"] for each in await kube.list("NetworkPolicy", _NAMESPACE)]
        return None if _POLICY in names else names[0]

    async def event(name: str, reason: str) -> str:
        found = await eventually(lambda: kube.events(_NAMESPACE, name=name, reason=reason))
        return found[0]["message"]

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
        stand_in = await eventually(handed_over)
        stage.reply(f"{stand_in}: {await event(stand_in, 'PolicyHeld')}")
    stage.edit("the pod ends")
    stage.reply(f"{stand_in}: {await event(stand_in, 'PolicyReleased')}")
    stage.reply(f"{_NAMESPACE} has {len(await kube.list('NetworkPolicy', _NAMESPACE))} policies")
