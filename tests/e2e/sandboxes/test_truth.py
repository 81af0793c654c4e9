"""What a sandbox and a Pool say when they cannot serve."""

from fakes.kubelet import statuses
from fakes.waiting import eventually
from tests.e2e.sandboxes.builders import REPLACE_LOST, conditions, findings, template


async def failed(site, name):
    sandbox = await site.until(
        name, lambda s: conditions(s).keys() == {"PodFailed"}, phase="Failed"
    )
    return conditions(sandbox)["PodFailed"]["reason"]


async def test_a_sandbox_whose_pod_has_gone_is_not_being_created(kubelet, site, start_service):
    service = await start_service("sandboxes")
    await site.add_pool("a", buffer=(0, 0))
    await site.add("evicted", "a")
    for name in ("exited", "replaced"):
        await site.add(name, template=template(restartPolicy="Never"))
        await site.running(name)
    (pod,) = await site.running("evicted")

    await site.delete(pod, "Pod")
    await kubelet.finish(await site.get("exited-0", "Pod"))
    await site.delete("replaced-0", "Pod")
    assert (await failed(site, "evicted"), await failed(site, "exited")) == ("PodLost", "PodExited")
    assert "none of the files" in await site.event("replaced", "PodReplaced")
    await site.running("replaced")
    said = {("evicted", "PodLost"), ("exited", "PodFailed"), ("replaced", "PodReplaced")}
    assert await findings(service) == said

    await site.annotate("evicted", {REPLACE_LOST: "true"})
    assert await site.running("evicted") != [pod]
    assert conditions(await site.get("evicted")).keys() == {"Ready"}


async def test_a_failing_pool_and_a_full_one_are_seen(kube, kubelet, site, start_service):
    env = {"RECONCILER_FINDINGS_PERIOD": "200ms", "RECONCILER_SANDBOXES_START_TIMEOUT": "3s"}
    service = await start_service("sandboxes", env=env)
    kubelet.hold_starts(lambda pod: pod["metadata"]["name"].startswith("bad"))
    await site.add_pool("bad", buffer=(1, 1))
    await site.add_pool("nowhere", buffer=(1, 1), template=template(nodeSelector={"no": "such"}))
    await site.add_pool("full", buffer=(1, 1), size=(0, 1))
    await site.add("served", "full")
    await site.running("served")
    await site.add("waits", "full")
    ((name, pod),) = (await eventually(lambda: site.pods("bad"))).items()
    status = statuses.waiting(pod, "ErrImagePull", "not found")
    await kube.patch("Pod", name, {"status": status}, site.namespace, "status")

    async def is_counted():
        return await service.metric("reconciler_findings", reason="PoolPodsFailing") == 2

    await eventually(is_counted)
    assert name in await site.event("bad", "PoolPodsFailing")
    assert "it has no node" in await site.event("nowhere", "PoolPodsFailing")
    assert {("bad", "PoolPodsFailing"), ("full", "PoolExhausted")} <= await findings(service)

    async def gauges(pool):
        names = ("warm_pods", "held_pods", "unready_pods", "failing_pods", "max_pods")
        return [
            await service.metric(f"reconciler_sandbox_pool_{each}", pool=f"{site.namespace}/{pool}")
            for each in (*names, "waiting_sandboxes")
        ]

    assert (await gauges("bad"), await gauges("full")) == ([0, 0, 1, 1, 10, 0], [0, 1, 0, 0, 1, 1])
    assert await service.metric("reconciler_sandbox_delivery_seconds_count", source="pool") == 1
