import json

from fakes.cluster.kube import Object, tolerating
from fakes.cluster.service import Service
from fakes.demo.stage import Stage
from fakes.hetzner.fleet import HASH, Fleet
from fakes.waiting import eventually

TITLE = "Hetzner: editing an HCloudNodeClass reaches the nodes that are already running"

_PODS = 4
_OLD = ("workers-a", "workers-b")


async def play(stage: Stage) -> None:
    await stage.crds("hetzner")
    fleet = await stage.keep(Fleet(stage.kube, stage.kubelet))
    await fleet.add_class()
    await fleet.resolve(fleet.image.id)
    await fleet.add_pool(replicas=2, budgets=[{"nodes": "100%"}])
    for name in _OLD:
        await fleet.add_inherited(name)
    stage.say(f"A fake Hetzner project runs two nodes on Talos v1.9, image {fleet.image.id}.")

    companion = await stage.start("hetzner-companion", env=fleet.env)
    await _mark(stage, fleet, companion)
    await companion.stop()

    stage.edit("with no Karpenter to act on the marks, switch to RECONCILER_HETZNER=standalone")
    brisk = {"RECONCILER_HETZNER_SHORTEST_DRAIN": "500ms"}
    standalone = await stage.start("hetzner-standalone", env=fleet.env | brisk)
    await _follow_roll(stage, fleet)
    await _break_and_revert(stage, fleet, standalone)
    for node in list(
        fleet.machines.nodes.values()
    ):  # So that other scenes' pods land on their own.
        with tolerating(404):
            await stage.kube.patch("Node", node, {"spec": {"unschedulable": True}})


async def _mark(stage: Stage, fleet: Fleet, companion: Service) -> None:
    new = fleet.project.add_image("Talos v1.10.1")
    edited = fleet.node_class(imageSelector={"family": "talos", "version": "v1.10"})
    stage.say("What would imageSelector.version: v1.10 do?")
    await stage.run(companion, "plan", "-f", "-", stdin=json.dumps(edited))
    stage.edit("kubectl apply -f class.yaml")
    await fleet.edit_class(**edited["spec"])
    await fleet.resolve(new.id)

    async def marks() -> list[str]:
        return [
            f"NodeClaim {meta['name']} is marked for Karpenter: "
            f"{meta['annotations']['reconciler.internal/drift']}, hash {meta['annotations'][HASH]}"
            for meta in [claim["metadata"] for claim in await stage.kube.list("NodeClaim")]
        ]

    for line in await eventually(marks):
        stage.reply(line)


async def _follow_roll(stage: Stage, fleet: Fleet) -> None:
    told: set[str] = set()

    async def is_over() -> bool:
        claims = {c["metadata"]["name"]: c for c in await stage.kube.list("NodeClaim")}
        gone = [f"{name} is drained, and its server deleted" for name in _OLD if name not in claims]
        joined = [
            f"{name} has joined, on image {claim['status']['imageID']}"
            for name, claim in claims.items()
            if name not in _OLD and _is_ready(claim)
        ]
        for line in (*gone, *joined):
            if line not in told:
                told.add(line)
                stage.reply(line)
        return len(gone) == len(_OLD)

    await eventually(is_over, 120)
    images = [fleet.project.images[s.image].description for s in fleet.project.servers.values()]
    stage.reply(f"the project's servers now run {' and '.join(images)}")


async def _break_and_revert(stage: Stage, fleet: Fleet, service: Service) -> None:
    kube, labels = stage.kube, {"app": "shop"}
    pod = {
        "containers": [{"name": "shop", "image": "shop"}],
        "nodeSelector": {"karpenter.sh/nodepool": "workers"},
    }
    template = {"metadata": {"labels": labels}, "spec": pod}
    await kube.create(
        {
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {"name": "shop", "namespace": "default"},
            "spec": {"replicas": _PODS, "selector": {"matchLabels": labels}, "template": template},
        }
    )

    async def ready_pods() -> int:
        return sum(map(_is_ready, await kube.list("Pod", labels=labels)))

    async def is_whole() -> bool:
        node_class = await kube.get("HCloudNodeClass", "default") or {}
        wanted = {"type": "RolledOut", "status": "True"}
        wanted["observedGeneration"] = node_class["metadata"]["generation"]
        rolled_out = any(wanted.items() <= c.items() for c in node_class["status"]["conditions"])
        return rolled_out and await ready_pods() == _PODS

    async def canary_is_waiting() -> bool:
        notes = (claim["metadata"]["annotations"] for claim in await kube.list("NodeClaim"))
        return any("Recovering" in each.get("reconciler.internal/gate", "") for each in notes)

    await eventually(is_whole, 120)
    broken = fleet.project.add_image("Talos v1.11.0")
    stage.say(f"A shop runs {_PODS} pods, with no PodDisruptionBudget. The pool's budget is 100%.")
    stage.say("Nodes on Talos v1.11 will join, but start no pod.")
    with stage.kubelet.hold_starts(lambda pod: fleet.runs_image(pod, broken.id)):
        stage.edit("git commit -am 'Talos v1.11' && kubectl apply -f class.yaml")
        await fleet.edit_class(imageSelector={"version": "v1.11"})
        await eventually(canary_is_waiting, 120)
        stage.reply(f"one node is replaced, and {await ready_pods()} of {_PODS} pods are ready")
        await stage.run(service, "status")
        stage.edit("git revert HEAD && kubectl apply -f class.yaml")
        await fleet.edit_class(imageSelector={"version": "v1.10"})
        await eventually(is_whole, 120)
    stage.reply(f"the class is RolledOut, and {await ready_pods()} of {_PODS} pods are ready")
    await kube.delete("Deployment", "shop", "default")


def _is_ready(obj: Object) -> bool:
    conditions = obj.get("status", {}).get("conditions", ())
    return any((each["type"], each["status"]) == ("Ready", "True") for each in conditions)
