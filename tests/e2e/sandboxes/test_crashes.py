import pytest

from fakes.kubelet import statuses
from tests.e2e.sandboxes.builders import (
    conditions,
    findings,
    stays_silent_across_a_restart,
    template,
)


async def crash_loop(site, name):
    pod = await site.get(name, "Pod")
    status = statuses.waiting(pod, "CrashLoopBackOff", "back-off 10s")
    await site.kube.patch("Pod", name, {"status": status}, site.namespace, "status")
    await site.until("s", lambda s: "PodFailed" in conditions(s), phase="Failed")
    return pod


async def test_a_sandbox_outlives_a_crash_loop(kube, site, start_service):
    await start_service("sandboxes")
    await site.add("s", template=template())
    await site.running("s")

    healthy = await crash_loop(site, "s-0")
    await kube.patch("Pod", "s-0", {"status": healthy["status"]}, site.namespace, "status")
    await site.until("s", lambda s: conditions(s).keys() == {"Ready"}, phase="Succeed")

    await crash_loop(site, "s-0")
    await site.delete("s-0", "Pod")
    await site.until("s", lambda s: conditions(s).keys() == {"Ready"}, phase="Succeed")
    assert (await site.get("s-0", "Pod"))["metadata"]["uid"] != healthy["metadata"]["uid"]


@pytest.mark.slow
async def test_only_a_restart_after_the_allocation_is_reported(plane, kubelet, site, start_service):
    service = await start_service("sandboxes")
    await site.add_pool("a", buffer=(0, 1), size=(1, 1), strategy="Noop")
    await site.add("first", "a")
    (name,) = await site.running("first")
    pod = await site.get(name, "Pod")
    await site.add("next", "a")

    await kubelet.restart_container(pod, exit_code=137)
    message = await site.event("first", "ContainerRestarted")
    assert f"1 restart in pod {name}" in message
    assert "container sandbox (Error, code 137)" in message
    assert ("first", "ContainerRestarted") in await findings(service)
    await stays_silent_across_a_restart(service, plane)

    await site.remove("first")
    assert await site.running("next") == [name]
    assert await findings(service) == {("a", "PoolExhausted")}
    await kubelet.restart_container(pod)
    assert "1 restart in" in await site.event("next", "ContainerRestarted")
