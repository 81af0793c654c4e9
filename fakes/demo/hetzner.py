import json

from fakes.demo.stage import Stage
from fakes.hetzner.fleet import HASH, Fleet
from fakes.waiting import eventually

TITLE = "Hetzner: editing an HCloudNodeClass reaches the nodes that are already running"


async def play(stage: Stage) -> None:
    kube = stage.kube
    await stage.crds("hetzner")
    fleet = await stage.keep(Fleet(kube, stage.kubelet))
    await fleet.add_class()
    await fleet.resolve(fleet.image.id)
    await fleet.add_pool(replicas=2, budgets=[{"nodes": "2"}])
    for name in ("workers-a", "workers-b"):
        await fleet.add_inherited(name)
    new = fleet.project.add_image("Talos v1.10.1")
    stage.say(f"A fake Hetzner project runs two nodes on Talos v1.9 (image {fleet.image.id}).")

    companion = await stage.start("hetzner-companion", env=fleet.env)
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
            for meta in [claim["metadata"] for claim in await kube.list("NodeClaim")]
        ]

    for line in await eventually(marks):
        stage.reply(line)
