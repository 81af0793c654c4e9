"""Oversized objects, refused pods and hung executors, beside a healthy sandbox."""

from functools import partial
from itertools import count
from pathlib import Path

import pytest

from fakes.cluster.install import create_namespace
from fakes.cluster.kube import KubeError
from fakes.sandboxes.executor import TaskExecutors
from fakes.waiting import eventually, until_passes
from tests.e2e.isolation import sandbox_objects
from tests.e2e.outcomes import findings, gist
from tests.e2e.sandboxes.builders import ENDPOINTS, Site, annotation, name_of, task, template

pytestmark = pytest.mark.slow

MEMORY_REQUEST = 256 << 20


@pytest.mark.expects_forbidden
async def test_oversized_objects_are_refused_and_stall_nobody(kube, kubelet, namespace, service):
    await kubelet.add_node("a")
    site, healthy = Site(kube, namespace), Site(kube, "default")
    await sandbox_objects.no_pods(kube, namespace)
    for body in sandbox_objects.all_of_them(namespace):
        await kube.create(body)
    for body, reason in sandbox_objects.beyond_the_limits(namespace):
        assert "above the limit" in await site.event(name_of(body), reason)

    # One that grows beyond a limit keeps what it has, and can be deleted.
    await healthy.add_pool("p")
    await healthy.add("s", "p")
    held = await healthy.running("s")
    await healthy.edit("s", replicas=sandbox_objects.INT32)
    await healthy.event("s", "InvalidSpec")
    assert await healthy.running("s", observedGeneration=2) == held
    await healthy.remove("s")

    # The service has made its own report on all of them.
    await eventually(lambda: service.metric("reconciler_findings", reason="FailedPoolAssign"), 90)
    assert service.rss(peak=True) < MEMORY_REQUEST
    assert await service.metric("leader_election_master_status") == 1
    for name in ("task-patches", "record", "longest-record"):
        await site.remove(name)


@pytest.mark.expects_forbidden
async def test_a_quota_and_a_long_name_show_as_the_blocker(kube, kubelet, namespace, service):
    await kubelet.add_node("a")
    site, long = Site(kube, namespace), "n" * 64
    await sandbox_objects.no_pods(kube, namespace)

    async def quota_refuses():
        pod = {"metadata": {"name": "probe"}, "spec": template()["spec"]}
        try:
            await kube.request("POST", f"/api/v1/namespaces/{namespace}/pods?dryRun=All", pod)
        except KubeError as error:
            return "exceeded quota" in str(error)

    await eventually(quota_refuses)
    await site.add_pool("p", buffer=(300, 300), size=(0, 300))
    await site.add("pooled", "p")
    await site.add("few", replicas=2, template=template(), taskTemplate=task())
    await site.add("many", replicas=300, template=template())
    await site.add_pool(f"p{long}")
    await site.add(f"s{long}", template=template())
    for name in ("p", "few", "many"):
        assert "exceeded quota" in await site.event(name, "WriteFailed")
    for name in (f"p{long}", f"s{long}"):
        assert "the name has 65 characters" in await site.event(name, "InvalidSpec")

    async def nothing_is_pending():
        assert gist(await findings(service)) == {
            *((name, "refused", "WriteFailed") for name in ("p", "few", "many")),
            *((name, "waiting", "PodMissing") for name in ("few-0", "few-1", "many-*")),
            *((name, "invalid", "InvalidSpec") for name in (f"p{long}", f"s{long}")),
            ("p-*", "waiting", "PoolPodMissing"),
            ("pooled", "waiting", "PoolWarming"),
        }

    await until_passes(nothing_is_pending, 20)


async def test_800_hung_executors_delay_no_healthy_sandbox(kube, kubelet, namespace, service):
    await kubelet.add_node("a", capacity={"pods": "1000"})
    sites = [Site(kube, namespace), Site(kube, await create_namespace(kube))]
    numbers = count()

    def hung_calls():
        return sum(each.calls for each in executors.living().values() if each.hung)

    async def delivers_without_queueing(site):
        """A call that queued behind the hung ones would pass its slot on to one of them."""
        name, before = f"s{next(numbers)}", hung_calls()
        await site.add(name, "p", taskTemplate=task())
        await site.until(name, phase="Succeed")
        after = hung_calls()
        await site.remove(name)
        return after == before

    async def have_timed_out():
        """A sandbox's endpoints are written once each of its executors has been tried."""
        found = await kube.list("BatchSandbox", namespace)
        return sum(len(annotation(each, ENDPOINTS) or ()) == 4 for each in found) == 200

    async with TaskExecutors(
        kubelet, hung=lambda pod: name_of(pod).startswith("hung")
    ) as executors:
        for site in sites:
            await site.add_pool("p", buffer=(0, 4), size=(4, 4))
            await site.warm("p", 4)
        how = {"replicas": 4, "template": template(nodeName="a"), "taskTemplate": task()}
        for number in range(200):
            await sites[0].add(f"hung-{number}", **how)
        await eventually(lambda: sum(each.hung for each in executors.living().values()) == 800, 180)
        await eventually(have_timed_out)
        await service.idle()
        for site in sites:
            await eventually(partial(delivers_without_queueing, site))
        assert len(list(Path(f"/proc/{service.pid}/fd").iterdir())) < 700
