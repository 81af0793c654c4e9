"""A backup gives objects new uids and no status. No server that it describes may suffer for that.

By default a seeded sample runs. `FAULT_MATRIX=whole` runs every state in every order of kinds.
"""

import itertools
import json
import random
import time

import pytest

from tests.disturb import states
from tests.disturb.run import staged
from tests.disturb.scenarios.hetzner import Hetzner
from tests.disturb.test_disturb import WHOLE
from tests.e2e.hetzner.builders import condition, deployment, is_deleting, polls

pytestmark = pytest.mark.slow

OURS = ("HCloudNodeClass", "NodePool", "NodeClaim")
PATHS = sorted(states.FOLDER.rglob("hetzner_*.json"))
MID_ROLL = states.FOLDER / "hetzner_standalone-0.2.0.json"


class Bare(Hetzner):
    components = ("hetzner-standalone",)


def cases(kinds):
    every = list(itertools.product(PATHS, itertools.permutations(kinds)))
    chosen = every if WHOLE else [(MID_ROLL, kinds), random.Random(0).choice(every)]
    return [
        pytest.param(p, order, id=f"{p.parent.name}/{p.stem}-{'-'.join(order)}")
        for p, order in chosen
    ]


def backed_up(obj):
    meta = obj["metadata"]
    kept = {
        key: meta[key] for key in ("name", "labels", "annotations", "finalizers") if key in meta
    }
    return {key: obj[key] for key in ("apiVersion", "kind", "spec")} | {"metadata": kept}


async def load(run, path):
    """Returns the state's objects, and the ids of its servers."""
    state, project = json.loads(path.read_text()), run.scenario.fleet.project
    await run.scenario.load(state["fakes"])
    for server in project.servers.values():
        server.created = time.time() - 86400
    return state["objects"], set(project.servers)


async def restore(run, objects, order):
    """One kind after another, with the service at rest in between."""
    run.scenario.env["RECONCILER_HETZNER_LAUNCH_TIMEOUT"] = "2s"
    await run.add_replica()
    for kind in order:
        for obj in objects:
            if obj["kind"] == kind:
                await run.world.kube.create(backed_up(obj))
        await polls(run.scenario.fleet)
        await run.rest()


@pytest.mark.parametrize(("path", "order"), cases(OURS))
async def test_a_restore_into_the_same_cluster_deletes_no_server_undrained(plane, path, order):
    async with staged(plane, Bare) as run:
        fleet, kube = run.scenario.fleet, run.world.kube
        objects, before = await load(run, path)
        fleet.machines.nodes.clear()  # Their kubelets register.
        await run.world.until(lambda: fleet.machines.nodes.keys() == before)
        for name in fleet.machines.nodes.values():
            joined = {"karpenter.sh/initialized": "true"}
            await kube.patch("Node", name, {"metadata": {"labels": joined}, "spec": {"taints": []}})
        await kube.create(deployment("default", 2 * len(before)))
        nodes = dict(fleet.machines.nodes)

        async def check(request):
            for id in before - fleet.project.servers.keys() if request.method == "DELETE" else ():
                before.remove(id)
                left = await kube.list("Pod", fields={"spec.nodeName": nodes[id]})
                run.world.require(not left, f"{nodes[id]} was deleted under its pods")

        fleet.api.after_write = check
        await restore(run, objects, order)

        async def all_are_known():
            claims = await kube.list("NodeClaim")
            return all(condition(each, "Initialized").get("status") == "True" for each in claims)

        await run.world.until(all_are_known)
        await polls(fleet, 3)


@pytest.mark.parametrize(("path", "order"), cases((*OURS, "Node")))
async def test_a_restore_into_another_cluster_deletes_none_of_its_servers(plane, path, order):
    async with staged(plane, Bare) as run:
        fleet, kube = run.scenario.fleet, run.world.kube
        objects, before = await load(run, path)
        await restore(run, objects, order)
        restored = {obj["metadata"]["name"] for obj in objects if obj["kind"] == "NodeClaim"}
        for claim in await kube.list("NodeClaim"):
            if (name := claim["metadata"]["name"]) in restored and not is_deleting(claim):
                await kube.delete("NodeClaim", name)

        async def are_gone():
            return not [
                c for c in await kube.list("NodeClaim") if c["metadata"]["name"] in restored
            ]

        await run.world.until(are_gone)
        assert before <= fleet.project.servers.keys()
        assert await kube.events(reason="ServerElsewhere")
