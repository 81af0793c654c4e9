"""Whatever wants a node gone, nothing on it is lost."""

import json
import sys

import pytest

from fakes.waiting import eventually
from tests.e2e.hetzner.builders import (
    cloud_writes,
    condition,
    deployment,
    findings,
    is_deleting,
    names,
    pdb,
    plan,
    pod,
    polls,
    reaches,
    settled,
    view,
)
from tests.e2e.hetzner.test_health_gates import LOCATION, POOL, serving, up
from tests.e2e.hetzner.test_lifecycle import gone
from tests.e2e.hetzner.test_replacement import NEXT, fleet_of, lowest_after_reaching, tracing
from tests.features.hetzner.scheduling import builders as wire

pytestmark = pytest.mark.slow

ALLOW = {"metadata": {"annotations": {"reconciler.internal/allow-stranding": "true"}}}
TWO_MINUTES_AHEAD = """
import datetime
from reconciler.kube import objects
now = objects.now
objects.now = lambda: now() + datetime.timedelta(minutes=2)
from reconciler.cli import main
main()
"""


def web(namespace, replicas, **spec):
    made = deployment(namespace, replicas)
    made["spec"]["template"]["spec"] |= spec
    return made


def held(found):
    return {(f["name"], f["reason"]) for f in found if f["state"] == "held" and not f["effect"]}


def waiting_for_room(found):
    return {f["name"] for f in found if (f["state"], f["reason"]) == ("waiting", "WouldStrandPods")}


async def add_volume(kube, namespace, term):
    for obj in wire.bound_volume(namespace, term, namespace=namespace):
        meta = (await kube.create(obj))["metadata"]
        # This control plane runs no controller that would lift the protection finalizers.
        unprotected = {"metadata": {"finalizers": None}}
        await kube.patch(obj["kind"], meta["name"], unprotected, meta.get("namespace"))


async def test_a_local_volume_and_a_bare_pod_hold_their_nodes_until_they_are_given_up(
    fleet, start, kube, namespace
):
    await fleet_of(fleet, 2)
    await add_volume(kube, namespace, wire.term(wire.HOSTNAME, "In", "karpenter-n0"))
    await kube.create(pod(namespace, "bare", "karpenter-n1"))
    new = fleet.project.add_image("Talos v1.10.0")
    service = await start("standalone")
    expected = {("n0", "WouldLoseData"), ("n1", "WouldLosePods")}
    assert held(await plan(service, fleet.node_class(imageSelector=NEXT))) == expected

    await fleet.edit_class(imageSelector=NEXT)
    assert f"PersistentVolume {namespace}" in await reaches(kube, *POOL, "Stalled", "WouldLoseData")
    assert cloud_writes(fleet) == []
    for node in ("karpenter-n0", "karpenter-n1"):
        await kube.patch("Node", node, ALLOW)
    await settled(fleet, 2, lambda server: server.image == new.id)


@pytest.mark.parametrize("cascade", ["background", "foreground"])
async def test_a_renamed_pool_drains_only_once_the_new_nodes_are_ready_and_one_at_a_time(
    fleet, start, kube, namespace, plane, cascade, tmp_path
):
    await fleet.add_class()
    await fleet.add_pool(replicas=3, budgets=[{"nodes": "100%"}])
    service = await start("standalone")
    old = names(await settled(fleet, 3))
    await kube.create(web(namespace, 3, affinity=wire.apart("web")))
    await up(kube, 3)
    renamed = fleet.node_pool(replicas=3) | {"metadata": {"name": "renamed"}}
    (base := tmp_path / "base.json").write_text(json.dumps(fleet.node_pool(replicas=3)))
    arguments = "plan", "-f", "-", "--base", str(base), "-o", "json"
    predicted = await view(service, *arguments, stdin=json.dumps(renamed))
    assert waiting_for_room(predicted.json()["findings"]) == old

    with tracing(kube, "Pod", serving) as pods:
        await eventually(lambda: 3 in pods)
        fleet.machines.boot_ready, fleet.kubelet.start_delay = False, 1
        await kube.create(renamed)
        plane.kubectl("delete", "nodepool/workers", f"--cascade={cascade}", "--wait=false")

        async def all_wait():
            return waiting_for_room(await findings(service)) == old

        await eventually(lambda: len(fleet.machines.nodes) == 6)
        await eventually(all_wait)
        assert lowest_after_reaching(3, pods) == 3
        for node in fleet.machines.nodes.values():
            if "renamed" in node:
                await fleet.kubelet.set_ready(node)
        assert not names(await settled(fleet, 3)) & old
    assert lowest_after_reaching(3, pods) == 2


async def test_a_scale_down_stops_at_the_node_that_a_zonal_database_needs(
    fleet, start, kube, namespace
):
    await fleet_of(fleet, 1, replicas=2)
    await fleet.add_inherited("db", location="fsn1")
    await add_volume(kube, namespace, wire.term(LOCATION, "In", "fsn1"))
    spec = {"containers": [wire.container()], "volumes": wire.mounts(namespace)}
    await kube.create(wire.workload("StatefulSet", "db", spec, namespace, serviceName="db"))
    await up(kube, 1)
    service = await start("standalone")
    assert held(await plan(service, fleet.node_pool(replicas=0))) == {("db", "WouldStrandPods")}

    await fleet.edit_pool(replicas=0)
    assert f"{namespace}/db-0" in await reaches(kube, *POOL, "Stalled", "WouldStrandPods")
    assert names(await settled(fleet, 1)) == {"db"}
    await up(kube, 1)


async def test_a_budget_protects_pods_that_tolerate_every_taint(fleet, start, kube, namespace):
    await fleet_of(fleet, 1)
    anywhere = [{"operator": "Exists"}]
    await kube.create(web(namespace, 2, tolerations=anywhere))
    first = names(await up(kube, 2))
    await kube.create(pdb(namespace, 2))
    new = fleet.project.add_image("Talos v1.10.0")
    await start("standalone")
    await fleet.edit_class(imageSelector=NEXT)
    await reaches(kube, *POOL, "Stalled", "PodDisruptionBudget")
    assert cloud_writes(fleet) == []

    mark = kube.plane.audit.mark()
    await kube.patch("PodDisruptionBudget", "web", {"spec": {"minAvailable": 0}}, namespace)
    await settled(fleet, 1, lambda server: server.image == new.id)
    evictions = (e for e in kube.plane.audit.since(mark) if e.subresource == "eviction")
    assert {each.name for each in evictions} == first


async def test_no_drain_begins_once_a_pod_is_protected(fleet, start, kube, namespace):
    await fleet_of(fleet, 1)
    await kube.create(web(namespace, 1))
    (name,) = names(await up(kube, 1))
    fleet.project.add_image("Talos v1.10.0")
    fleet.machines.boot_ready = False
    await start("standalone")
    await fleet.edit_class(imageSelector=NEXT)
    await eventually(lambda: len(fleet.machines.nodes) == 2)

    protected = {"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}}
    await kube.patch("Pod", name, protected, namespace)
    assert name in await reaches(kube, *POOL, "Stalled", "DoNotDisrupt")
    assert [is_deleting(claim) for claim in await kube.list("NodeClaim")] == [False]
    assert [server.name for server in fleet.project.servers.values()] == ["karpenter-n0"]


async def test_a_grace_period_is_timed_by_the_api_servers_clock(
    fleet, start_service, kube, namespace
):
    await fleet_of(fleet, 1, replicas=None)
    await kube.create(pod(namespace, "slow", "karpenter-n0", terminationGracePeriodSeconds=50))
    await up(kube, 1)
    env = fleet.env | {f"RECONCILER_HETZNER_{k}": "1s" for k in ("POLL", "SHORTEST_DRAIN")}
    command = [sys.executable, "-c", TWO_MINUTES_AHEAD, "run"]
    await start_service("hetzner-standalone", env=env, command=command)

    with fleet.kubelet.hold_stops():
        await kube.delete("NodeClaim", "n0")
        await reaches(kube, "NodeClaim", "n0", "Drained", "Draining")
        await polls(fleet, 4)
        assert condition(await kube.get("NodeClaim", "n0"), "Drained")["status"] == "Unknown"
        assert cloud_writes(fleet) == []
    await gone(kube, "NodeClaim", "n0")
