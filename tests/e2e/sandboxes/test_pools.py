import json
from datetime import UTC, datetime, timedelta

import pytest

from fakes.sandboxes.exec_endpoint import ExecEndpoint
from fakes.waiting import eventually, until_passes
from tests.e2e.sandboxes.builders import (
    ENDPOINTS,
    EVICT,
    PAUSED,
    POOL_ALLOCATION,
    RELEASE,
    RELEASED,
    REPLACE_LOST,
    REVISION,
    STATUS,
    annotation,
    conditions,
    findings,
    listed,
    stays_silent_across_a_restart,
    template,
)

RESTART_CONFIG = "sandbox.opensandbox.io/restart-config"


async def test_a_pool_warms_up_serves_rolls_evicts_and_takes_back(plane, kube, site, start_service):
    service = await start_service("sandboxes")
    pool = await site.add_pool("a", buffer=(3, 3))
    first = (await site.warm("a", 3, updated=3, observedGeneration=1))["status"]["revision"]
    for name, pod in (await site.pods("a")).items():
        assert name.startswith(pod["metadata"]["generateName"])
        assert pod["metadata"]["labels"].items() >= {"app": "shell", REVISION: first}.items()
        assert pod["metadata"]["ownerReferences"][0]["uid"] == pool["metadata"]["uid"]

    await site.add("s", "a", replicas=2)
    held = await site.running("s", 2, replicas=2, allocated=2, taskPending=0)
    sandbox, pods = await site.get("s"), await site.pods()
    assert annotation(sandbox, STATUS) == {"pods": held, "poolRef": "a", "generation": 1}
    assert annotation(sandbox, ENDPOINTS) == [pods[name]["status"]["podIP"] for name in held]
    assert sandbox["metadata"]["finalizers"] == [POOL_ALLOCATION]
    assert conditions(sandbox).keys() == {"Ready"}
    assert held[0] in await site.event("s", "Scheduled")
    await site.warm("a", 3, 2)

    await site.edit("a", "Pool", template=template("shell:2"))
    await site.warm("a", 3, 2, updated=3, observedGeneration=2)
    pods = await site.pods()
    assert {name for name in pods if pods[name]["metadata"]["labels"][REVISION] == first} == {*held}

    idle = next(name for name in pods if name not in held)
    for name in (held[0], idle):
        await kube.patch("Pod", name, {"metadata": {"labels": {EVICT: ""}}}, site.namespace)
    await site.gone(idle, "Pod")
    assert idle in await site.event("a", "PodEvicted")
    assert held[0] in await site.pods()

    await site.annotate("s", {RELEASE: json.dumps({"pods": [held[1]], "by": "me"})})
    sandbox = await site.until("s", lambda s: listed(s, RELEASED) == [held[1]], replicas=1)
    assert listed(sandbox) == held
    await site.gone(held[1], "Pod")
    await site.warm("a", 3, 1)
    await stays_silent_across_a_restart(service, plane)
    assert await findings(service) == set()

    soon = datetime.now(UTC) + timedelta(seconds=1)
    await site.edit("s", expireTime=soon.isoformat())
    await site.gone("s")
    await site.gone(held[0], "Pod")
    await site.edit("a", "Pool", capacitySpec={"bufferMin": 1, "bufferMax": 1})
    await site.warm("a", 1)
    assert len(await site.pods()) == 1


async def test_the_oldest_sandbox_is_filled_first_and_a_full_pool_says_so(site, start_service):
    await site.add_pool("a", buffer=(0, 3), size=(0, 3), strategy="Noop")
    for name in ("s1", "s2", "s3"):
        await site.add(name, "a", replicas=2)
    service = await start_service("sandboxes")
    first = await site.running("s1", 2)
    await site.running("s2", 1)
    for name in ("s2", "s3"):
        full = await site.until(name, lambda s: "PoolAllocationPending" in conditions(s))
        assert conditions(full)["PoolAllocationPending"]["reason"] == "PoolCapacityExhausted"
    assert full["status"]["phase"] == "Pending"
    waiting = {(name, "PoolCapacityExhausted") for name in ("s2", "s3")}
    assert await findings(service) == {("a", "PoolExhausted"), *waiting}

    await site.remove("s1")
    second, third = await site.running("s2", 2), await site.running("s3", 1)
    assert {second[1], *third} == set(first)
    assert conditions(await site.get("s2")).keys() == {"Ready"}

    # Its own cumulative record would show a pod that it gave back as released for ever.
    await site.remove("s3")
    await site.annotate("s2", {RELEASE: json.dumps({"pods": second})})
    await site.until("s2", lambda s: len(listed(s, RELEASED)) == 2)
    await site.edit("s2", replicas=4)
    await site.until("s2", lambda s: len(listed(s)) == 4, ready=2)
    record = await site.running("s2", 2)
    assert record[:3] == [*second, *third]
    assert record[3] not in record[:3]


async def test_a_lost_pod_is_replaced_only_on_request(kubelet, site, executors, start_service):
    service = await start_service("sandboxes")
    await site.add_pool("a")
    await site.add("s", "a", replicas=2, taskTemplate={"spec": {"process": {"command": ["x"]}}})
    lost, kept = await site.running("s", 2)
    await site.remove(lost, "Pod")
    assert lost in await site.event("s", "PodLost")
    assert await site.running("s", 1) == [lost, kept]
    assert ("s", "PodLost") in await findings(service)

    await site.annotate("a", {REPLACE_LOST: "true"}, "Pool")
    new, same = await site.running("s", 2)
    assert (new != lost, same) == (True, kept)
    await eventually(lambda: executors[site.namespace, new].started == ["s-0"])

    await kubelet.finish(await site.get(kept, "Pod"), exit_code=1)
    failed = await site.until("s", phase="Failed", ready=1)
    assert conditions(failed)["PodFailed"]["message"] == (
        f"1/2 observed pods failed; primary reason=ContainerFailed; sample pod={kept}"
    )
    await site.remove("s")


async def test_a_pod_whose_sandbox_vanished_serves_nobody_else(kube, site, start_service):
    await start_service("sandboxes")
    await site.add_pool("a", buffer=(0, 1), size=(0, 1))
    await site.add("s", "a")
    (used,) = await site.running("s")
    await site.add("next", "a")
    await kube.patch("BatchSandbox", "s", {"metadata": {"finalizers": None}}, site.namespace)
    await site.remove("s")
    assert await site.running("next") != [used]
    assert await site.get(used, "Pod") is None


async def test_restart_recycles_a_pod_through_exec(kube, kubelet, site, start_service):
    config = {"blacklist": ["sidecar"], "restartCommand": ["kill", "-9", "a&b=c d"]}
    await site.add_pool(
        "a",
        buffer=(0, 1),
        size=(1, 1),
        strategy="Restart",
        template=template("shell:1", "sidecar"),
        annotations={RESTART_CONFIG: json.dumps(config)},
    )
    async with ExecEndpoint(kube, kubelet) as endpoint:
        await start_service("sandboxes", "sandboxes-exec")
        # The second has the name of the first, whose record is still on the pod.
        for restarts in (1, 2):
            await site.add("s", "a")
            (name,) = await site.running("s")
            await site.remove("s")
            statuses = (await site.get(name, "Pod"))["status"]["containerStatuses"]
            assert [each["restartCount"] for each in statuses] == [restarts, 0]
        assert endpoint.calls == [(name, "sandbox", config["restartCommand"])] * 2

        endpoint.deaf = True
        impatient = config | {"retryInterval": "300ms", "maxRetries": 2}
        await site.annotate("a", {RESTART_CONFIG: json.dumps(impatient)}, "Pool")
        await site.add("s", "a")
        assert await site.running("s") == [name]
        await site.remove("s")
        await site.gone(name, "Pod")
        assert len(endpoint.calls) == 4
        assert "outlived 2 restarts" in await site.event("a", "FailedRecyclePod")


async def test_a_pod_that_the_kubelet_is_slow_to_restart_is_replaced(
    kube, kubelet, site, start_service
):
    config = {RESTART_CONFIG: json.dumps({"retryInterval": "500ms", "maxRetries": 2})}
    await site.add_pool("a", strategy="Restart", annotations=config)
    async with ExecEndpoint(kube, kubelet) as endpoint:
        endpoint.backs_off = True
        await start_service("sandboxes", "sandboxes-exec")
        await site.add("s", "a")
        (name,) = await site.running("s")
        await site.remove("s")
    await site.gone(name, "Pod")
    assert "the kubelet has not started sandbox again" in await site.event("a", "FailedRecyclePod")
    recycled = await site.events("a", "PodRecycled")
    assert [each["count"] for each in recycled if "Restarting" in each["message"]] == [1]


async def test_a_restart_that_fails_says_why(kube, kubelet, site, start_service):
    await site.add_pool("a", buffer=(0, 2), size=(2, 2), strategy="Restart")
    service = await start_service("sandboxes", "sandboxes-exec")

    async def release(sandbox):
        await site.add(sandbox, "a")
        (name,) = await site.running(sandbox)
        await site.delete(sandbox)

        async def warned():
            return [e for e in await site.events("a", "FailedRecyclePod") if name in e["message"]]

        return name, (await eventually(warned))[0]["message"]

    unreachable, message = await release("first")
    assert "the WebSocket handshake was refused" in message
    async with ExecEndpoint(kube, kubelet) as endpoint:
        endpoint.exit_code = 1
        failing, message = await release("second")
        assert "exit code 1" in message
    await service.idle()
    assert await findings(service) >= {(unreachable, "RestartFailed"), (failing, "RestartFailed")}
    assert await site.events("a", "PodRecycled") == []


@pytest.mark.expects_forbidden
async def test_restart_without_the_right_to_exec_deletes_the_pod(site, start_service):
    await start_service("sandboxes")
    await site.add_pool("a", strategy="Restart")
    await site.add("s", "a")
    (name,) = await site.running("s")
    await site.remove("s")
    await site.gone(name, "Pod")
    assert "sandboxes-exec" in await site.event("a", "FailedRecyclePod")


async def test_the_pause_annotation_stops_rolls_and_a_sandboxs_writes(plane, site, start_service):
    service = await start_service("sandboxes")
    await site.add_pool("a")
    await site.add("s", "a")
    (held,) = await site.running("s")
    await site.warm("a", 2, 1)
    before = (await site.pods()).keys()
    await site.annotate("a", {PAUSED: "true"}, "Pool")
    await site.annotate("s", {PAUSED: "true"})
    await service.idle()

    mark = plane.audit.mark()
    await site.edit("a", "Pool", template=template("shell:2"))
    await site.delete("s")
    assert await findings(service) >= {("a", "Paused"), ("s", "Paused"), ("a-*", "PoolPodMissing")}
    await service.idle()
    assert [w for w in service.writes(mark) if w.resource != "events"] == []
    assert (await site.pods()).keys() == before

    await site.annotate("a", {PAUSED: None}, "Pool")
    await site.annotate("s", {PAUSED: None})
    await site.gone("s")
    await site.gone(held, "Pod")
    await site.warm("a", 2, updated=2, observedGeneration=2)


async def test_idle_pods_that_end_are_replaced(kubelet, site, start_service):
    await start_service("sandboxes")
    await site.add_pool("a", buffer=(1, 1))
    await site.warm("a", 1)
    ((name, pod),) = (await site.pods()).items()
    await kubelet.finish(pod)

    async def replaced():
        assert len(pods := await site.pods()) == 1
        assert name not in pods

    await until_passes(replaced)
