"""Pods on nodes that are not Hetzner's are kept only while a removal needs them."""

import asyncio
from types import SimpleNamespace

import pytest

from fakes.waiting import eventually
from reconciler.features.hetzner.kinds import keys
from reconciler.features.hetzner.kinds.views import Node
from reconciler.features.hetzner.removal import foreign_pods
from reconciler.features.hetzner.removal.pods import Pods
from reconciler.kube import client
from reconciler.kube.objects import Key
from tests.e2e.hetzner.builders import cloud_writes, filling, pod, reaches
from tests.e2e.hetzner.test_health_gates import POOL, up
from tests.e2e.hetzner.test_replacement import fleet_of
from tests.wire import wire

__all__ = ["wire"]

WORKERS, BATCH = Key("", "workers"), Key("", "batch")


@pytest.fixture
async def pods(wire, kube, kubelet, namespace):
    await kubelet.add_node("ours", provider_id="hcloud://1")
    await kubelet.add_node("joining", taints=[keys.UNINITIALIZED])
    await kubelet.add_node("metal")
    for node in ("ours", "joining", "metal", "unheard-of"):
        await kube.create(pod(namespace, node, node))
    others = wire.ctx.watch(Node, keep=lambda node: not node.spec.provider_id)
    pods = Pods(wire.ctx, others)
    nodes_listed = wire.proxy.on(resource="nodes", list=True).hold()
    wire.start()
    await nodes_listed.wait()
    nodes_listed.release()
    await eventually(lambda: not pods.store.blocker)
    return pods


def kept(pods, wire):
    return {each.name for each in pods.store if each.namespace == wire.namespace}


def outlined(pods, wire):
    """The node of each."""
    found = pods.foreign().items()
    return [node for node, on in found for each in on if each.namespace == wire.namespace]


def path(wire):
    return f"/api/v1/namespaces/{wire.namespace}/pods"


async def test_only_a_pod_on_a_node_known_to_be_foreign_is_left_out(pods, wire):
    assert kept(pods, wire) == {"ours", "joining", "unheard-of"}


async def test_all_are_kept_until_the_last_pool_has_let_go(pods, wire, kube, namespace):
    lists = wire.proxy.on(resource="pods", list=True)
    await asyncio.gather(pods.need_all(WORKERS), pods.need_all(BATCH))
    assert outlined(pods, wire) == ["metal"]
    pods.release(BATCH)
    await kube.create(pod(namespace, "later", "metal"))
    await eventually(lambda: outlined(pods, wire) == ["metal", "metal"])
    await kube.request("DELETE", f"{path(wire)}/metal", {"gracePeriodSeconds": 0})
    await eventually(lambda: outlined(pods, wire) == ["metal"])
    await pods.need_all(WORKERS)
    assert len(lists.requests) == 2  # The first, and one for both pools.
    assert kept(pods, wire) == {"ours", "joining", "unheard-of"}

    pods.release(WORKERS)
    assert pods.foreign() == {}
    await pods.need_all(WORKERS)
    assert outlined(pods, wire) == ["metal"]


async def test_a_list_that_starts_over_forgets_its_first_try(pods, wire, kube, monkeypatch):
    monkeypatch.setattr(client, "_PAGE_SIZE", "1")
    await kube.create(pod(wire.namespace, "a-first", "metal"))
    await pods.need_all(WORKERS)
    second_page = wire.proxy.on(resource="pods", continued=True)
    held, _ = second_page.hold(), second_page.answer(410)
    listed = pods.store.reload()
    await held.wait()
    await kube.request("DELETE", f"{path(wire)}/a-first", {"gracePeriodSeconds": 0})
    assert outlined(pods, wire) == ["metal", "metal"]  # A list counts only once it is whole.
    held.release()
    await listed
    assert outlined(pods, wire) == ["metal"]


async def test_a_pod_is_counted_once_whatever_becomes_of_its_node(pods, wire, kube):
    async def touch(name):
        await kube.patch("Pod", name, {"metadata": {"labels": {"seen": "again"}}}, wire.namespace)

    await pods.need_all(WORKERS)
    await kube.patch("Node", "metal", {"spec": {"providerID": "hcloud://2"}})
    await kube.patch("Node", "joining", {"spec": {"taints": None}})
    others = pods.store.after
    await eventually(lambda: not others.get(Key("", "joining")).spec.taints)
    await touch("metal")
    await touch("joining")
    await eventually(lambda: outlined(pods, wire) == ["joining"])
    assert kept(pods, wire) == {"ours", "metal", "unheard-of"}


async def test_a_foreign_pods_change_wakes_the_pool_that_waits_for_it(pods, wire, kube):
    woken = []
    follower = SimpleNamespace(watch=lambda *_: None, wake=woken.append)
    pods.follow(follower, lambda outline: [BATCH] if outline.labels.get("app") == "x" else [])
    await pods.need_all(WORKERS)
    await kube.patch("Pod", "metal", {"metadata": {"labels": {"app": "x"}}}, wire.namespace)
    await eventually(lambda: woken == [WORKERS, BATCH])  # By the list, and by the change.


async def test_a_foreign_pod_is_outlined_whatever_it_requests(pods, wire, kube):
    vast = pod(wire.namespace, "vast", "metal")
    vast["spec"]["containers"][0]["resources"] = {"requests": {"memory": "20E"}}
    await kube.create(vast)
    await pods.need_all(WORKERS)
    assert outlined(pods, wire) == ["metal", "metal"]


async def test_a_pod_that_cannot_be_outlined_is_broken_until_it_goes(pods, wire, kube, monkeypatch):
    monkeypatch.setattr(foreign_pods, "_outline", lambda _: 1 / 0)
    await pods.need_all(WORKERS)
    key = Key(wire.namespace, "metal")
    assert "ZeroDivisionError" in pods.store.broken[key].error
    await kube.request("DELETE", f"{path(wire)}/metal", {"gracePeriodSeconds": 0})
    await eventually(lambda: key not in pods.store)


async def test_a_foreign_node_that_becomes_ours_does_not_look_empty(pods, wire, kube):
    await kube.patch("Node", "metal", {"spec": {"providerID": "hcloud://2"}})
    node = await wire.api.get(Node, Key("", "metal"))
    assert [each.name for each in await pods.on(node)] == ["metal"]


@pytest.mark.slow
async def test_a_scale_down_counts_the_pods_of_a_foreign_node(fleet, start, kube, namespace):
    await fleet_of(fleet, 1)
    await kube.create(filling(namespace, 1))
    await up(kube, 1)
    await fleet.kubelet.add_node("metal", capacity={"cpu": "2", "memory": "4Gi", "pods": "110"})
    tenant = pod(namespace, "tenant", "metal")
    tenant["spec"]["containers"][0]["resources"] = {"requests": {"cpu": "1"}}
    await kube.create(tenant)
    service = await start("standalone")
    await service.idle()

    await fleet.edit_pool(replicas=0)
    assert "metal is short of cpu" in await reaches(kube, *POOL, "Stalled", "WouldStrandPods")
    assert cloud_writes(fleet) == []

    # The claim goes only once its health gate has seen the pod ready on the foreign node.
    await kube.delete("Pod", "tenant", namespace)
    await eventually(lambda: not fleet.project.servers)
    assert [each["spec"]["nodeName"] for each in await up(kube, 1)] == ["metal"]

    async def no_claims():
        return not await kube.list("NodeClaim")

    await kube.delete("Node", "metal")
    await eventually(no_claims)


@pytest.mark.slow
async def test_a_pod_that_cannot_be_read_holds_a_scale_down(fleet, start, kube, namespace):
    await fleet_of(fleet, 1)
    await kube.create({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "metal"}})
    await kube.create(pod(namespace, "odd", "metal"))
    odd = f"/api/v1/namespaces/{namespace}/pods/odd"
    stored = await kube.request("GET", odd)
    stored["status"]["startTime"] = "0000-06-01T00:00:00Z"  # Go has a year 0, and Python has not.
    await kube.request("PUT", f"{odd}/status", stored)
    await start("standalone")

    await fleet.edit_pool(replicas=0)
    assert f"{namespace}/odd" in await reaches(kube, *POOL, "Stalled", "CannotRead")
    assert cloud_writes(fleet) == []

    await kube.request("DELETE", odd, {"gracePeriodSeconds": 0})
    await eventually(lambda: not fleet.project.servers, 90)
    await kube.delete("Node", "metal")
