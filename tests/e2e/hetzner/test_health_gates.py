"""A roll looks after what runs on the nodes, and says how it goes."""

import asyncio
import json

import pytest

from fakes.hetzner import Fault
from fakes.waiting import eventually
from tests.e2e.hetzner.builders import (
    at_rest,
    cloud_writes,
    condition,
    deployment,
    findings,
    is_deleting,
    is_ready,
    names,
    pdb,
    plan,
    reaches,
    reasons,
    settled,
)
from tests.e2e.hetzner.test_replacement import NEXT, fleet_of, lowest_after_reaching, tracing
from tests.features.hetzner.scheduling import builders as wire

CLASS, POOL = ("HCloudNodeClass", "default"), ("NodePool", "workers")
LOCATION = "csi.hetzner.cloud/location"


def serving(objects):
    return sum(is_ready(obj) and not is_deleting(obj) for obj in objects)


async def up(kube, count):
    async def are_up():
        pods = await kube.list("Pod")
        return serving(pods) == count and pods

    return await eventually(are_up)


async def apply_and_wait(plane, obj):
    def run():
        plane.kubectl("apply", "-f", "-", stdin=json.dumps(obj))
        target = f"{obj['kind']}/{obj['metadata']['name']}"
        plane.kubectl("wait", "--for=condition=RolledOut", "--timeout=100s", target)

    await asyncio.to_thread(run)


@pytest.mark.min_kube("1.30")  # An old kubectl does not compare generations.
@pytest.mark.parametrize("times_out", [False, pytest.param(True, marks=pytest.mark.slow)])
async def test_an_image_that_breaks_the_application_costs_one_node_and_a_revert_mends_it(
    fleet, start, kube, namespace, plane, times_out
):
    await fleet_of(fleet, 3)
    await kube.create(deployment(namespace, 6))
    on_n0 = sum(pod["spec"]["nodeName"] == "karpenter-n0" for pod in await up(kube, 6))
    broken = fleet.project.add_image("Talos v1.10.0")
    fleet.kubelet.hold_starts(lambda pod: fleet.runs_image(pod, broken.id))
    service = await start("standalone", REPLACEMENT_TIMEOUT="15s" if times_out else "20m")

    async def is_short():
        found = {each["reason"]: each["message"] for each in await findings(service)}
        assert (
            f"Deployment {namespace}/web "
            in found["RollPaused" if times_out else "WaitingForWorkloads"]
        )
        assert len(names(await kube.list("NodeClaim")) & {"n0", "n1", "n2"}) == 2
        return True

    with tracing(kube, "Pod", serving) as pods:
        await eventually(lambda: 6 in pods)
        await fleet.edit_class(imageSelector=NEXT)
        await reaches(
            kube, *CLASS, "RolledOut", "RollPaused" if times_out else "WaitingForWorkloads"
        )
        await eventually(is_short)
        if times_out:
            await fleet.edit_pool(limits={"nodes": 4})
            await service.restart()
            await service.idle()
            assert condition(await kube.get(*POOL), "Stalled")["status"] == "True"
        await apply_and_wait(plane, fleet.node_class())
        assert serving(await kube.list("Pod")) == 6
    await at_rest(fleet, 3, lambda server: server.image == fleet.image.id)
    assert 6 > lowest_after_reaching(6, pods) >= 6 - max(2, on_n0)
    assert len(fleet.api.sent("POST /servers")) == 2


@pytest.mark.slow
async def test_a_revert_gets_past_the_budget_that_the_bad_node_has_used_up(
    fleet, start, kube, namespace
):
    await fleet_of(fleet, 2, budgets=[{"nodes": "1"}], limits={"nodes": 3})
    await kube.create(deployment(namespace, 4))
    await up(kube, 4)
    await kube.create(pdb(namespace, 3))
    await kube.patch(*POOL, {"metadata": {"annotations": {"reconciler.internal/soak": "1h"}}})
    broken = fleet.project.add_image("Talos v1.10.0")
    service = await start("standalone")
    await fleet.edit_class(imageSelector=NEXT)

    async def is_soaking():
        return "Soaking" in {reason for _, reason in await reasons(service)}

    await eventually(is_soaking, 120)
    victims = [pod for pod in await up(kube, 4) if fleet.runs_image(pod, broken.id)]
    assert len(victims) >= 2, "the API server would let a single unready pod go"
    for pod in victims:
        await fleet.kubelet.set_pod_ready(pod, False)
    await fleet.edit_class(imageSelector={"version": "v1.9"})
    await settled(fleet, 2, lambda server: server.image == fleet.image.id)
    await up(kube, 4)


@pytest.mark.slow
@pytest.mark.min_kube("1.30")
async def test_kubectl_wait_returns_only_when_the_roll_has_ended(fleet, start, kube, plane):
    await fleet_of(fleet, 2)
    new = fleet.project.add_image("Talos v1.10.0")
    await start("standalone", POLL="1h")
    await reaches(kube, *CLASS, "RolledOut", "RolledOut")

    await apply_and_wait(plane, fleet.node_class(imageSelector=NEXT))
    second = names(await at_rest(fleet, 2, lambda server: server.image == new.id))
    edited = fleet.node_pool(replicas=2, template={"expireAfter": "100h"})
    await apply_and_wait(plane, edited)
    assert not names(await at_rest(fleet, 2)) & second
    await apply_and_wait(plane, fleet.node_class(imageSelector=NEXT, locations=["fsn1", "nbg1"]))
    assert len(fleet.api.sent("POST /servers")) == 4


@pytest.mark.slow
async def test_a_database_keeps_its_location_and_is_not_stranded(fleet, start, kube, namespace):
    await fleet_of(fleet, 1, replicas=2)
    await fleet.add_inherited("db", location="fsn1")
    claim, volume = wire.bound_volume(
        namespace, wire.term(LOCATION, "In", "fsn1"), namespace=namespace
    )
    for obj in (volume, claim):
        meta = (await kube.create(obj))["metadata"]
        # This control plane runs no controller that would lift the protection finalizers.
        unprotected = {"metadata": {"finalizers": None}}
        await kube.patch(obj["kind"], meta["name"], unprotected, meta.get("namespace"))
    spec = {"containers": [wire.container()], "volumes": wire.mounts(namespace)}
    await kube.create(wire.workload("StatefulSet", "db", spec, namespace, serviceName="db"))
    await kube.create(
        wire.workload("DaemonSet", "cni", {"containers": [wire.container()]}, namespace)
    )
    await up(kube, 3)
    service = await start("standalone")

    predicted = await plan(service, fleet.node_class(locations=["nbg1"], labels={"a": "b"}))
    (held,) = (each for each in predicted if each["reason"] == "WouldStrandPods")
    assert (held["name"], held["state"], f"{namespace}/db-0" in held["message"]) == (
        "db",
        "held",
        True,
    )

    with fleet.kubelet.hold_starts():
        asked = {"annotations": {"reconciler.internal/replace": "true"}}
        await kube.patch("Node", "karpenter-db", {"metadata": asked})
        await reaches(kube, *POOL, "RolledOut", "WaitingForDaemonSets")
        assert {("db", "Requested"), ("db", "WaitingForDaemonSets")} <= await reasons(service)
    await reaches(kube, *POOL, "RolledOut", "RolledOut")
    assert "db" not in names(await at_rest(fleet, 2))
    assert sorted(server.location for server in fleet.project.servers.values()) == ["fsn1", "nbg1"]
    await up(kube, 3)


@pytest.mark.slow
@pytest.mark.expects_forbidden
async def test_without_a_new_right_only_the_roll_waits(fleet, start, kube):
    await fleet_of(fleet, 1)
    new = fleet.project.add_image("Talos v1.10.0")
    service = await start("standalone", start=False)
    role = await kube.get("ClusterRole", "reconciler-hetzner-standalone")
    before = [rule for rule in role["rules"] if rule["apiGroups"] != ["apps"]]
    await kube.patch("ClusterRole", role["metadata"]["name"], {"rules": before})
    await service.start()
    await fleet.edit_class(imageSelector=NEXT)

    message = "the right to list daemonsets.apps is missing"
    assert message in await reaches(kube, *POOL, "Stalled", "CannotRead")
    assert {"CannotRead": message}.items() <= {
        f["reason"]: f["message"] for f in await findings(service)
    }.items()
    assert ((await service.get("/readyz"))[0], cloud_writes(fleet)) == (200, [])
    await fleet.edit_pool(replicas=2)
    await eventually(lambda: len(fleet.project.servers) == 2)

    await kube.patch("ClusterRole", role["metadata"]["name"], {"rules": role["rules"]})
    await settled(fleet, 2, lambda server: server.image == new.id)


@pytest.mark.slow
@pytest.mark.parametrize("reason", ["InsufficientCapacity", "LaunchBackoff"])
async def test_status_shows_what_holds_launches_back(fleet, start, kube, reason):
    only = {"key": "node.kubernetes.io/instance-type", "operator": "In", "values": ["cx33"]}
    await fleet.add_class()
    await fleet.add_pool(replicas=1, template={"requirements": [only]})
    if reason == "InsufficientCapacity":
        fleet.project.server_types["cx33"].sold_out = {"nbg1", "fsn1"}
    else:
        fleet.api.inject(Fault("POST /servers", "server_error"))
    service = await start("standalone", POOL_BACKOFF="10m", LAUNCH_TIMEOUT="2s")

    async def is_shown():
        found = {(each["state"], each["reason"]) for each in await findings(service)}
        return found == {("waiting", reason), ("waiting", "ScaleUp")}

    await eventually(is_shown, 120)
    assert await kube.events(reason="WriteLoop") == []
