"""Writes that make no progress, and heavy use that does. A sleep here is how long a cause lasts."""

import asyncio
import contextlib
from collections import Counter

import pytest

from fakes import everything
from fakes.cluster.install import create_namespace
from fakes.cluster.kube import tolerating
from fakes.sandboxes.exec_endpoint import ExecEndpoint
from fakes.waiting import eventually
from tests.e2e.isolation.interference import ALTERATIONS, reverting
from tests.e2e.outcomes import findings
from tests.e2e.sandboxes.builders import EVICT, Site, name_of, template
from tests.e2e.sandboxes.webhook import altering_pods

pytestmark = pytest.mark.slow

DAMPED = "reconciler_damped_reconciles_total"


@contextlib.asynccontextmanager
async def failing_new_pods(kube, kubelet, site):
    """As a kubelet does whose node is full."""
    old = set(await site.pods())

    def is_new(pod):
        return pod["metadata"]["namespace"] == site.namespace and name_of(pod) not in old

    async def fail():
        failed = {"status": {"phase": "Failed", "reason": "OutOfcpu"}}
        async for _, pod in kube.watch("Pod", site.namespace):
            if is_new(pod) and pod["spec"].get("nodeName") and pod["status"]["phase"] == "Pending":
                with tolerating(404, 409):
                    await kube.patch("Pod", name_of(pod), failed, site.namespace, "status")

    with kubelet.hold_starts(is_new):
        failing = asyncio.create_task(fail())
        try:
            yield
        finally:
            failing.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await failing


async def test_each_loop_is_slowed_down_reported_and_settled(plane, kube, kubelet, service):
    await kubelet.add_node("a")
    loops = {*ALTERATIONS, "failing", "gitops"}
    sites = {name: Site(kube, await create_namespace(kube, name)) for name in (*loops, "evicting")}
    failing, gitops = sites["failing"], sites["gitops"]
    await failing.add_pool("p")
    await failing.warm("p", 2)
    # With a ready pod the sandbox would soon hold it, and the guard would end the fight.
    await gitops.add_pool("p", buffer=(0, 0))
    await gitops.warm("p", 0)
    star = {"spec": {"poolRef": "*"}}

    with kubelet.hold_starts(lambda pod: pod["metadata"]["namespace"] == gitops.namespace):
        async with (
            altering_pods(kube, {sites[name].namespace: ALTERATIONS[name] for name in ALTERATIONS}),
            failing_new_pods(kube, kubelet, failing),
            reverting(kube, "BatchSandbox", lambda s: s["spec"]["poolRef"] != "*", star),
        ):
            mark = plane.audit.mark()
            for name in ALTERATIONS:
                await sites[name].add_pool("p", buffer=(4, 4))
            await failing.edit("p", "Pool", capacitySpec={"bufferMin": 4, "bufferMax": 4})
            await gitops.add("s", "*")
            evicting = template() | {"metadata": {"labels": {EVICT: "false"}}}
            await sites["evicting"].add_pool("p", template=evicting)
            windows = []
            for _ in range(2):
                await asyncio.sleep(20)
                windows.append(Counter(each.namespace for each in service.writes(mark)))
                mark = plane.audit.mark()
            assert max(windows[0].values()) <= 40, windows
            assert max(windows[1].values()) <= 20, windows

            found = {(f["namespace"], f["reason"]) for f in await findings(service)}
            for name in loops:
                assert (sites[name].namespace, "WriteLoop") in found
                (event,) = await kube.events(sites[name].namespace, reason="WriteLoop")
                assert event["type"] == "Warning"
            assert (sites["evicting"].namespace, "InvalidSpec") in found
            assert await sites["evicting"].pods() == {}
            assert "owner reference" in await sites["no-owner"].event("p", "FailedCreate")
            for controller in ("sandboxes", "sandbox-pools"):
                assert await service.metric(DAMPED, controller=controller)

    async with asyncio.timeout(60):
        for name in (*ALTERATIONS, "failing"):
            await sites[name].warm("p", 4, updated=4)
        await gitops.running("s")
    assert len(await sites["no-owner"].pods()) == 4


async def test_heavy_healthy_use_is_never_slowed_down(
    kube, kubelet, namespace, crds, fleet, start_service
):
    await crds(*everything.CRDS)
    components = (*everything.COMPONENTS, "sandboxes-exec")
    service = await start_service(*components, env=everything.environment(fleet.api))
    await kubelet.add_node("a")
    site = Site(kube, namespace)

    async def short_lived_sandboxes(strategy):
        async def use(name):
            await site.add(name, pool)
            await site.running(name)
            await site.remove(name)

        await site.add_pool(pool := strategy.lower(), buffer=(1, 2), strategy=strategy)
        for _ in range(10):
            await asyncio.gather(*(use(f"{pool}-{number}") for number in range(2)))

    async def scale_up_and_down():
        await site.add_pool("elastic")
        for size in (3, 0) * 5:
            await site.edit("elastic", "Pool", capacitySpec={"bufferMin": size, "bufferMax": size})
            await site.warm("elastic", size)

    async def remove_each_new_pod(name, remove):
        async def ready_pod():
            for pod in (await site.pods()).values():
                is_new = name_of(pod).startswith(name) and pod["metadata"]["uid"] not in removed
                if is_new and pod["status"]["phase"] == "Running":
                    return pod
            return None

        removed = set()
        for _ in range(12):
            pod = await eventually(ready_pod)
            removed.add(pod["metadata"]["uid"])
            await remove(name_of(pod))
        await eventually(ready_pod)

    async def evict(name):
        await kube.patch("Pod", name, {"metadata": {"labels": {EVICT: ""}}}, namespace)

    async def delete(name):
        await site.delete(name, "Pod")

    await site.add_pool("evicted", buffer=(1, 1))
    await site.add_pool("removed", buffer=(1, 1))
    await site.add("own", template=template())
    async with ExecEndpoint(kube, kubelet) as endpoint:
        await asyncio.gather(
            *map(short_lived_sandboxes, ("Delete", "Noop", "Restart")),
            scale_up_and_down(),
            remove_each_new_pod("evicted", evict),
            remove_each_new_pod("removed", delete),
            remove_each_new_pod("own", delete),
        )
    assert endpoint.calls
    assert await kube.events(namespace, reason="WriteLoop") == []
    assert await service.metric(DAMPED) == 0
