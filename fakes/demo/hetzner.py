import json
from collections.abc import Awaitable, Callable

from fakes.cluster.kube import Kube, Object, tolerating
from fakes.cluster.service import Service
from fakes.demo.stage import Stage
from fakes.hetzner.fleet import Fleet
from fakes.hetzner.resources import Image
from fakes.karpenter import PAPERCLIP, Karpenter
from fakes.waiting import eventually

TITLE = "Hetzner: editing an HCloudNodeClass reaches the nodes that are already running"

_PODS = 4
_SHOP = {"app": "shop"}
_OLD = ("workers-a", "workers-b")


async def play(stage: Stage) -> None:
    await stage.crds("hetzner")
    fleet = await stage.keep(Fleet(stage.kube, stage.kubelet))
    await fleet.add_class()
    await fleet.add_pool(replicas=2, budgets=[{"nodes": "100%"}])
    for name in _OLD:
        await fleet.add_inherited(name)
    await _open_shop(stage.kube)
    stage.say(f"A fake Hetzner project runs two nodes on Talos v1.9, image {fleet.image.id}.")
    stage.say(f"A shop runs {_PODS} pods, with no PodDisruptionBudget. The pool's budget is 100%.")
    good, broken = map(fleet.project.add_image, ("Talos v1.10.1", "Talos v1.11.0"))

    async with Karpenter(stage.kube, fleet.project, PAPERCLIP):
        stage.say("A stand-in for Karpenter launches and drains. We mark which node is next.")
        companion = await stage.start("hetzner-companion", env=fleet.env)
        await _roll(stage, fleet, companion)
        await _break_and_revert(stage, fleet, companion, good, broken)
        await companion.stop()

    stage.edit("stop Karpenter, and switch to RECONCILER_HETZNER=standalone")
    await stage.kube.delete("Lease", PAPERCLIP.lease, "default")
    brisk = {"RECONCILER_HETZNER_SHORTEST_DRAIN": "500ms"}
    standalone = await stage.start("hetzner-standalone", env=fleet.env | brisk)
    await _break_and_revert(stage, fleet, standalone, good, broken)
    await stage.kube.delete("Deployment", "shop", "default")
    # So that other scenes' pods land on their own nodes.
    for node in list(fleet.machines.nodes.values()):
        with tolerating(404):
            await stage.kube.patch("Node", node, {"spec": {"unschedulable": True}})


async def _open_shop(kube: Kube) -> None:
    """Two of its pods fill a node."""
    container = {"name": "shop", "image": "shop", "resources": {"requests": {"cpu": "900m"}}}
    pod = {"containers": [container], "nodeSelector": {"karpenter.sh/nodepool": "workers"}}
    template = {"metadata": {"labels": _SHOP}, "spec": pod}
    await kube.create(
        {
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {"name": "shop", "namespace": "default"},
            "spec": {"replicas": _PODS, "selector": {"matchLabels": _SHOP}, "template": template},
        }
    )

    async def is_open() -> bool:
        return await _ready_pods(kube) == _PODS

    await eventually(is_open)


async def _roll(stage: Stage, fleet: Fleet, companion: Service) -> None:
    edited = fleet.node_class(imageSelector={"family": "talos", "version": "v1.10"})
    await eventually(_is_whole(stage.kube, fleet, fleet.image))
    stage.say("What would imageSelector.version: v1.10 do?")
    await stage.run(companion, "plan", "-f", "-", stdin=json.dumps(edited))
    stage.edit("kubectl apply -f class.yaml")
    await fleet.edit_class(**edited["spec"])
    told: set[str] = set()

    async def is_over() -> bool:
        claims = {c["metadata"]["name"]: c for c in await stage.kube.list("NodeClaim")}
        gone = [f"{name} is drained, and its server deleted" for name in _OLD if name not in claims]
        marked = [
            f"NodeClaim {name} is marked for Karpenter: {reason}"
            for name, claim in claims.items()
            if (reason := claim["metadata"]["annotations"].get("reconciler.internal/drift"))
        ]
        joined = [
            f"{name} has joined, on image {claim['status']['imageID']}"
            for name, claim in claims.items()
            if name not in _OLD and _is_ready(claim)
        ]
        for line in (*gone, *marked, *joined):
            if line not in told:
                told.add(line)
                stage.reply(line)
        return len(gone) == len(_OLD)

    await eventually(is_over, 120)
    images = [fleet.project.images[s.image].description for s in fleet.project.servers.values()]
    stage.reply(f"the project's servers now run {' and '.join(images)}")


async def _break_and_revert(
    stage: Stage, fleet: Fleet, service: Service, good: Image, broken: Image
) -> None:
    kube, is_whole = stage.kube, _is_whole(stage.kube, fleet, good)

    async def canary_is_waiting() -> bool:
        return "Recovering" in await _gates(kube)

    await eventually(is_whole, 120)
    stage.say("Nodes on Talos v1.11 will join, but start no pod.")
    with stage.kubelet.hold_starts(lambda pod: fleet.runs_image(pod, broken.id)):
        stage.edit("git commit -am 'Talos v1.11' && kubectl apply -f class.yaml")
        await fleet.edit_class(imageSelector={"version": "v1.11"})
        await eventually(canary_is_waiting, 120)
        stage.reply(
            f"one node is replaced, and {await _ready_pods(kube)} of {_PODS} pods are ready"
        )
        await stage.run(service, "status")
        stage.edit("git revert HEAD && kubectl apply -f class.yaml")
        await fleet.edit_class(imageSelector={"version": "v1.10"})
        await eventually(is_whole, 120)
    stage.reply(f"the bad node is gone, and {await _ready_pods(kube)} of {_PODS} pods are ready")


def _is_whole(kube: Kube, fleet: Fleet, image: Image) -> Callable[[], Awaitable[bool]]:
    """A check that the roll to this image has ended, with the shop up."""

    async def check() -> bool:
        images = [server.image for server in fleet.project.servers.values()]
        gates, node_class = await _gates(kube), await kube.get("HCloudNodeClass", "default") or {}
        rolling = any(phase in gates for phase in ("Waiting", "Draining", "Recovering"))
        settled = images == [image.id] * len(_OLD) and _is_ready(node_class) and not rolling
        return settled and await _ready_pods(kube) == _PODS

    return check


async def _gates(kube: Kube) -> str:
    """Companion mode stores them on the pool, and standalone mode on the new claims."""
    objects = [*await kube.list("NodePool"), *await kube.list("NodeClaim")]
    names = "reconciler.internal/marks", "reconciler.internal/gate"
    return "".join(
        each["metadata"]["annotations"].get(name, "") for each in objects for name in names
    )


async def _ready_pods(kube: Kube) -> int:
    return sum(map(_is_ready, await kube.list("Pod", labels=_SHOP)))


def _is_ready(obj: Object) -> bool:
    conditions = obj.get("status", {}).get("conditions", ())
    return any((each["type"], each["status"]) == ("Ready", "True") for each in conditions)
