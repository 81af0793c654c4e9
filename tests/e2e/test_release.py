"""`release` beside a leader, and `release --detach`."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from fakes.cluster.install import NAMESPACE, remove_crds
from fakes.hetzner.fleet import Fleet
from fakes.proxy import FaultProxy
from fakes.waiting import eventually
from tests.e2e.hetzner.builders import names, settled
from tests.e2e.outcomes import gone
from tests.e2e.sandboxes.builders import Site, task, template
from tests.e2e.teardown import builders as hive

HOLD = "reconciler.internal/policy-hold"


@pytest.fixture
async def release(plane, start_service):
    """As an admin at a laptop, who does not say where the service runs."""
    laptop = await start_service(start=False)
    kubeconfig = plane.kubeconfig(token=plane.tokens["harness"], namespace="default")
    env = {"KUBECONFIG": str(kubeconfig), "RECONCILER_NAMESPACE": None}
    return lambda *flags, **more: laptop.cli("release", *flags, env=env | more)


async def lease(kube, name, holder="someone", age=0, features="", seconds=3600):
    renewed = (datetime.now(UTC) - timedelta(seconds=age)).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    annotations = {"reconciler.internal/features": features}
    await kube.apply(
        {
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": name, "namespace": NAMESPACE, "annotations": annotations},
            "spec": {
                "holderIdentity": holder,
                "renewTime": renewed,
                "leaseDurationSeconds": seconds,
            },
        }
    )


async def is_held(kube):
    return HOLD in (await kube.get("NetworkPolicy", "p", "default"))["metadata"].get(
        "finalizers", ()
    )


async def test_it_refuses_beside_a_leader_until_that_has_stopped(kube, release, start_service):
    service = await start_service("policy-hold")
    opted_in = {"reconciler.internal/hold-until-drained": "true"}
    await kube.create(hive.obj("NetworkPolicy", "p", "default", opted_in))
    await eventually(lambda: is_held(kube))

    refused = await release()
    assert (refused.code, refused.stdout, await is_held(kube)) == (1, "", True)
    assert f"Lease {NAMESPACE}/reconciler" in refused.stderr
    assert "--force" in refused.stderr

    await service.stop()
    assert ((await release("--feature", "policy_hold")).code, await is_held(kube)) == (0, False)


@pytest.mark.slow
async def test_only_a_live_leader_of_the_same_feature_stands_in_the_way(kube, release):
    async def removes(*flags):
        policy = hive.obj("NetworkPolicy", "p", "default")
        policy["metadata"]["finalizers"] = [HOLD]
        await kube.apply(policy)
        result = await release("--feature", "policy_hold", *flags)
        removed = not await is_held(kube)
        assert result.code == (0 if removed else 1), result
        return removed

    await lease(kube, "other", features="hypervisors")
    await lease(kube, "shard", features="policy_hold")
    assert await removes("--force")
    await lease(kube, "shard", features="policy_hold", age=60, seconds=5)
    assert await removes()

    async def renew_by_a_slow_clock():
        while True:
            await lease(kube, "shard", features="policy_hold", age=60, seconds=10)
            await asyncio.sleep(0.1)

    renewing = asyncio.create_task(renew_by_a_slow_clock())
    try:
        assert not await removes()
    finally:
        renewing.cancel()


@pytest.mark.slow
async def test_after_detach_deleting_the_crds_takes_no_node_and_no_server(
    plane, kube, kubelet, crds, release, start_service
):
    await crds("hetzner")
    async with Fleet(kube, kubelet) as fleet:
        await fleet.add_class()
        await fleet.add_pool(replicas=2)
        service = await start_service("hetzner-standalone", env=fleet.env)
        claims = await settled(fleet, 2)
        await service.stop()
        await kube.delete("NodeClaim", claims[0]["metadata"]["name"])
        nodes, servers = await kube.list("Node"), set(fleet.project.servers)
        default = await kube.get("Namespace", "default")
        other = {"apiVersion": "v1", "kind": "Namespace", "name": "default"}
        other |= {"uid": default["metadata"]["uid"], "blockOwnerDeletion": True}
        shared = next(n for n in nodes if n["metadata"]["name"] == claims[1]["status"]["nodeName"])
        added = [{"op": "add", "path": "/metadata/ownerReferences/-", "value": other}]
        await kube.patch("Node", shared["metadata"]["name"], added)
        # It shows when the garbage collector has dealt with what the claims owned.
        witness = hive.obj("ConfigMap", "witness", "default")
        witness["metadata"]["ownerReferences"] = shared["metadata"]["ownerReferences"]
        await kube.create(witness)
        detach = ("--detach", "--feature", "hetzner")

        await lease(kube, "karpenter-leader-election")
        refused = await release(*detach)
        assert (refused.code, refused.stdout) == (1, "")
        assert "karpenter-leader-election" in refused.stderr
        await lease(kube, "karpenter-leader-election", holder="")

        # While a Node stays tied, the claim that is being deleted must not be let go.
        async with FaultProxy(plane) as proxy:
            kubeconfig = plane.kubeconfig(token=plane.tokens["harness"], server=proxy.url)
            with proxy.on(method="PATCH", resource="nodes").answer(403, times=None):
                assert (await release(*detach, KUBECONFIG=str(kubeconfig))).code == 1
        assert names(await kube.list("NodeClaim")) == names(claims)

        assert (await release(*detach)).code == 0
        await remove_crds(kube, "hetzner")
        await gone(kube, "ConfigMap", "witness", "default")
        left = {node["metadata"]["uid"]: node["metadata"] for node in await kube.list("Node")}
        assert left.keys() == {node["metadata"]["uid"] for node in nodes}
        assert not any(
            "finalizers" in each or "deletionTimestamp" in each for each in left.values()
        )
        assert [owner for each in left.values() for owner in each.get("ownerReferences", ())] == [
            other
        ]
        assert set(fleet.project.servers) == servers


@pytest.mark.slow
async def test_detach_frees_sandboxes_and_keeps_hive(
    kube, kubelet, crds, release, start_service, tmp_path
):
    await crds("opensandbox", "hive")
    await kubelet.add_node("a")
    site = Site(kube, "default")
    await site.add("s", template=template(), taskTemplate=task())
    await kube.create(hive.hive_config("a"))
    components = ("sandboxes", "teardown", "teardown-bundle")
    with kubelet.hold_starts(lambda pod: pod["metadata"]["name"] == "s-0"):
        service = await start_service(*components, env=hive.Bundle(tmp_path).env)
        await hive.settled(kube, "a")
        await site.until("s", lambda sandbox: sandbox["metadata"]["finalizers"])
        await service.stop()

    assert (await release("--detach")).code == 0
    await site.remove("s")
    for kind, namespace in (("Deployment", "a"), ("ClusterRole", None)):
        kept = await kube.get(kind, "hive-controllers", namespace)
        assert "ownerReferences" not in kept["metadata"]
