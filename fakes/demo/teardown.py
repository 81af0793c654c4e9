import json

from fakes.cluster.install import MANIFESTS
from fakes.cluster.kube import Object
from fakes.demo.stage import Stage
from fakes.waiting import eventually

TITLE = "Teardown: Hive moves, and its old pods keep their network and token until they stop"

_OLD, _NEW = "hive", "hive-next"
_NAME = "hive-controllers"
_KINDS = ("Deployment", "ConfigMap", "ServiceAccount", "NetworkPolicy")


def _config(target: str) -> Object:
    return {
        "apiVersion": "hive.openshift.io/v1",
        "kind": "HiveConfig",
        "metadata": {"name": "hive"},
        "spec": {"targetNamespace": target},
    }


async def play(stage: Stage) -> None:
    kube = stage.kube
    await stage.crds("hive")
    await stage.kubelet.add_node("hive-node")
    bundle = {"RECONCILER_TEARDOWN_BUNDLE": str(MANIFESTS / "examples" / "teardown-bundle")}
    service = await stage.start("teardown", "teardown-bundle", env=bundle)

    async def show(reason: str, words: str, *namespaces: str) -> None:
        async def reached() -> str | None:
            conditions = (await kube.get("HiveConfig", "hive"))["status"]["conditions"]
            matches = (c for c in conditions if c["reason"] == reason and words in c["message"])
            return next((f"{reason}: {each['message']}" for each in matches), None)

        stage.reply(await eventually(reached))
        for name in namespaces:
            ours = "reconciler.internal/bundle"
            has = [kind for kind in _KINDS if await kube.list(kind, name, labels=ours)]
            stage.reply(f"  {name} has: {', '.join(has) or 'nothing of Hive'}")

    stage.edit(f"a HiveConfig with targetNamespace: {_OLD}")
    await kube.apply(_config(_OLD))
    await show("Removed", _OLD, _OLD)
    await eventually(lambda: kube.list("Pod", _OLD, fields="status.phase=Running"))

    stage.say(f"What would moving it to {_NEW} do?")
    await stage.run(service, "plan", "-f", "-", stdin=json.dumps(_config(_NEW)))
    with stage.kubelet.hold_stops(lambda pod: pod["metadata"]["namespace"] == _OLD):
        stage.edit(f"targetNamespace: {_NEW}, and the old pod is slow to stop")
        await kube.apply(_config(_NEW))
        await show("Draining", f"waits for Pod {_NAME}", _OLD, _NEW)
    stage.edit("the old pod ends")
    await show("Removed", _NEW, _OLD, _NEW)
