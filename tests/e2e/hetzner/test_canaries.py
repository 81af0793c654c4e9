"""A bad image costs one node, whoever owns its pods and however many pools have it."""

import asyncio
import contextlib
import json

import pytest

from fakes.cluster.kube import tolerating
from fakes.waiting import eventually
from tests.e2e.hetzner.builders import deployment, names, pod, polls, reaches, settled
from tests.e2e.hetzner.test_health_gates import POOL, serving, up
from tests.e2e.hetzner.test_replacement import NEXT, fleet_of
from tests.features.hetzner.scheduling import builders as wire

pytestmark = pytest.mark.slow


def breaking(fleet, app):
    """Publishes an image on which this application's pods never start."""
    image = fleet.project.add_image("Talos v1.10.0")
    fleet.kubelet.hold_starts(
        lambda pod: pod["metadata"]["labels"]["app"] == app and fleet.runs_image(pod, image.id)
    )
    return image


def running(fleet, image):
    return [
        s.labels["karpenter.sh/nodepool"]
        for s in fleet.project.servers.values()
        if s.image == image.id
    ]


@contextlib.asynccontextmanager
async def operator(kube, namespace, replicas):
    """Keeps pods of its own, one to a node. A ConfigMap stands in for its custom resource."""
    metadata = {"name": "db", "namespace": namespace}
    owner = await kube.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})
    reference = {"apiVersion": "v1", "kind": "ConfigMap", "name": "db", "controller": True}

    async def keep():
        while True:
            for name in {f"db-{n}" for n in range(replicas)} - names(
                await kube.list("Pod", namespace)
            ):
                made = pod(namespace, name, None, {"app": "db"}, affinity=wire.apart("db"))
                made["metadata"]["ownerReferences"] = [
                    reference | {"uid": owner["metadata"]["uid"]}
                ]
                with tolerating(409):
                    await kube.create(made)
            await asyncio.sleep(0.2)

    task = asyncio.create_task(keep())
    try:
        yield
    finally:
        task.cancel()


async def test_the_pods_of_an_operator_are_followed_by_the_gate(fleet, start, kube, namespace):
    await fleet_of(fleet, 3)
    bad = breaking(fleet, "db")
    async with operator(kube, namespace, 3):
        await up(kube, 3)
        await start("standalone", REPLACEMENT_TIMEOUT="10s")
        await fleet.edit_class(imageSelector=NEXT)
        message = await reaches(kube, *POOL, "Stalled", "RollPaused")
        assert f"ConfigMap {namespace}/db (2 of 3 ready)" in message
        assert (running(fleet, bad), serving(await kube.list("Pod"))) == (["workers"], 2)


@pytest.mark.parametrize("command", [("rollout", "restart"), ("scale", "--replicas=2")])
async def test_removing_the_pods_that_fail_does_not_pass_the_canary(
    fleet, start, kube, namespace, plane, command
):
    await fleet_of(fleet, 3)
    web = deployment(namespace, 3)
    web["spec"]["template"]["spec"]["affinity"] = wire.apart("web")
    await kube.create(web)
    await up(kube, 3)
    bad = breaking(fleet, "web")
    await start("standalone", REPLACEMENT_TIMEOUT="12s")
    await fleet.edit_class(imageSelector=NEXT)

    async def is_doubted():
        return 'doubted\\":true' in json.dumps(await kube.list("NodeClaim"))

    await eventually(is_doubted)
    await asyncio.to_thread(plane.kubectl, *command, "deployment/web", "-n", namespace)
    assert f"Deployment {namespace}/web" in await reaches(kube, *POOL, "Stalled", "RollPaused")
    assert running(fleet, bad) == ["workers"]


async def test_three_pools_try_a_class_on_one_node_and_then_roll_in_their_order(
    fleet, start, kube, namespace
):
    await fleet.add_class()
    for name in ("a-idle", "b-last", "workers"):
        notes = {"reconciler.internal/roll-after": "a-idle, workers"} if name == "b-last" else {}
        made = fleet.node_pool([{"nodes": "100%"}], replicas=1)
        await kube.create(made | {"metadata": {"name": name, "annotations": notes}})
    await start("standalone", REPLACEMENT_TIMEOUT="10s")
    await settled(fleet, 3)
    web = deployment(namespace, 1)
    web["spec"]["template"]["spec"]["nodeSelector"] = {"karpenter.sh/nodepool": "workers"}
    await kube.create(web)
    await up(kube, 1)
    bad = breaking(fleet, "web")

    await fleet.edit_class(imageSelector=NEXT)
    await reaches(kube, *POOL, "Stalled", "RollPaused")
    await reaches(kube, "NodePool", "a-idle", "Stalled", "RollHeld")
    await polls(fleet)
    assert running(fleet, bad) == ["workers"]

    good = fleet.project.add_image("Talos v1.11.0")
    await fleet.edit_class(imageSelector={"version": "v1.11"})
    await settled(fleet, 3, lambda server: server.image == good.id)
    assert running(fleet, good) == ["workers", "a-idle", "b-last"]
