import asyncio
import json
import random
import time
from collections import Counter

import pytest

from fakes.proxy import FaultProxy
from fakes.waiting import eventually
from tests.e2e.sandboxes.builders import (
    ENDPOINTS,
    MARK,
    STATUS,
    annotation,
    name_of,
    task,
    template,
)
from tests.e2e.sandboxes.history import History


async def deliver(site, sandboxes, **how):
    """The seconds from the first create until all have their endpoints and run."""
    waiting = set(sandboxes)

    async def follow():
        async for _, obj in site.kube.watch("BatchSandbox", site.namespace):
            if annotation(obj, ENDPOINTS) and obj["status"]["phase"] == "Succeed":
                waiting.discard(name_of(obj))
            if not waiting:
                return

    began = time.monotonic()
    async with asyncio.timeout(240):
        await asyncio.gather(follow(), *(site.add(name, "a", **how) for name in sandboxes))
    return time.monotonic() - began


async def warm_pool(site, size):
    # Bound beforehand: the scheduler is not what is measured.
    shape = {"buffer": (0, size), "size": (size, size), "template": template(nodeName="a")}
    await site.add_pool("a", strategy="Noop", **shape)
    await site.warm("a", size)


async def clear(site, size):
    resource = await site.kube.resource("BatchSandbox")
    await site.kube.request("DELETE", resource.path(site.namespace))
    await site.warm("a", size)


def writes_by_object(service, mark):
    return Counter((w.resource, w.name) for w in service.writes(mark) if w.resource != "events")


@pytest.mark.slow
async def test_a_warm_pool_delivers_within_the_write_budget(plane, site, executors, start_service):
    # A path that waited for the next poll of an executor would never end.
    service = await start_service("sandboxes", env={"RECONCILER_SANDBOXES_TASK_POLL": "1h"})
    await warm_pool(site, 100)

    async def all_are_marked():
        return all(MARK in pod["metadata"]["labels"] for pod in (await site.pods()).values())

    hundred = [f"s{number}" for number in range(100)]
    for names, how in (
        (["all"], {"replicas": 100}),
        (hundred, {}),
        (hundred, {"taskTemplate": task()}),
    ):
        await service.idle()
        mark = plane.audit.mark()
        seconds = await deliver(site, names, **how)
        await site.warm("a", 0, 100)
        await eventually(all_are_marked)
        await service.idle()
        writes = writes_by_object(service, mark)
        on_pool = writes.pop(("pools", "a"))
        print(f"{len(names)} x {list(how)}: {seconds:.2f} s, {on_pool} writes to the Pool")
        marks = {("pods", name): 1 for name in await site.pods()}
        assert writes == {("batchsandboxes", name): 3 for name in names} | marks
        assert on_pool <= 2 + 2 * (seconds + 1)
        if "taskTemplate" not in how:
            await clear(site, 100)
    delayed = {"controller": "sandboxes", "result": "requeue_after"}
    assert await service.metric("controller_runtime_reconcile_total", **delayed) == 0


async def test_a_task_that_comes_to_run_stays_within_five_writes(
    plane, site, executors, start_service
):
    service = await start_service("sandboxes", env={"RECONCILER_SANDBOXES_TASK_POLL": "100ms"})
    await warm_pool(site, 10)
    mark = plane.audit.mark()
    await deliver(site, names := [f"s{number}" for number in range(10)], taskTemplate=task())
    for name in names:
        await site.running(name, taskRunning=1)
    await service.idle()
    writes = writes_by_object(service, mark)
    assert max(writes["batchsandboxes", name] for name in names) <= 5


@pytest.mark.slow
@pytest.mark.timeout(600)
async def test_ten_times_the_pool_is_about_ten_times_the_work(plane, site, start_service):
    service = await start_service("sandboxes")
    work = {}
    for size in (100, 1000):
        await warm_pool(site, size)
        for names, replicas in ((["all"], size), ([f"s{number}" for number in range(size)], 1)):
            await service.idle()
            mark, cpu = plane.audit.mark(), service.cpu_seconds()
            reconciles = await service.metric("controller_runtime_reconcile_total")
            seconds = await deliver(site, names, replicas=replicas)
            await site.warm("a", 0, size)
            await service.idle()
            writes = writes_by_object(service, mark)
            assert max(writes["batchsandboxes", name] for name in names) == 3
            work[size] = await service.metric("controller_runtime_reconcile_total") - reconciles
            cpu = service.cpu_seconds() - cpu
            print(
                f"{len(names)} x {replicas}: {seconds:.2f} s, {cpu:.2f} s CPU, {work[size]} passes"
            )
            if (size, replicas) != (1000, 1):
                await clear(site, size)
        if size == 100:
            await site.remove("a", "Pool")
    assert work[1000] < 20 * work[100]


@pytest.mark.parametrize("strategy", ["Noop", pytest.param("Delete", marks=pytest.mark.slow)])
async def test_no_pod_is_held_twice_or_deleted_in_use_whatever_the_network_does(
    plane, site, start_service, strategy
):
    chance = random.Random(7)
    async with FaultProxy(plane) as proxy, History(site) as history:
        service = await start_service("sandboxes", server=proxy.url)
        shape = {"buffer": (4, 6), "size": (0, 70), "template": template(nodeName="a")}
        await site.add_pool("a", strategy=strategy, **shape)
        await site.warm("a", 4)

        def allocates(request):
            return request.method == "PATCH" and STATUS in json.dumps(request.json)

        async def kill(_):
            service.kill()

        async def delay_watches():
            while True:
                watches = proxy.on(resource=chance.choice(["pods", "batchsandboxes"]))
                with watches.hold_events():
                    await asyncio.sleep(chance.uniform(0.05, 0.5))

        def unlucky(request):
            return request.resource in ("pods", "batchsandboxes") and chance.random() < 0.15

        lost = proxy.on(unlucky).lose_reply(times=None)
        lost_allocations = proxy.on(allocates).lose_reply(times=3)
        delaying = asyncio.create_task(delay_watches())
        sizes = {f"s{number}": chance.randint(1, 3) for number in range(30)}
        names = list(sizes)
        try:
            await asyncio.gather(
                *(site.add(name, "a", replicas=sizes[name]) for name in names[:15])
            )
            await lost_allocations.wait()
            proxy.on(allocates).after_write(kill)
            # A roll, deletions and moved references, so that pods are deleted as others are given.
            await site.edit("a", "Pool", template=template("shell:2", nodeName="a"))
            for old, new in zip(names[:15], names[15:], strict=True):
                await site.add(new, "a", replicas=sizes[new])
                if chance.random() < 0.5:
                    await site.delete(old)
                    del sizes[old]
                elif annotation(await site.get(old), STATUS):
                    await site.edit(old, poolRef="b")
            await service.exited()
            await service.restart()
            held = [pod for name in sizes for pod in await site.running(name, sizes[name])]
            for name in set(names) - sizes.keys():
                await site.gone(name)
        finally:
            delaying.cancel()
        assert lost.fired
        proxy.heal()

        async def is_settled():
            idle = (await site.pods("a")).keys() - set(held)
            status = (await site.get("a", "Pool"))["status"]
            counts = (status["allocated"], status["available"])
            return 4 <= len(idle) <= 6 and counts == (len(held), len(idle))

        await eventually(is_settled)
        assert len(set(held)) == sum(sizes.values())
        assert await history.violations() == []
        assert await service.metric("controller_runtime_reconcile_panics_total") == 0

        # And the replay does notice.
        service.kill()
        await site.add("twin", "a", annotations={STATUS: json.dumps({"pods": held[:1]})})
        await site.remove(held[-1], "Pod")
        assert len(await history.violations()) == 2
