"""A held pod's mark, and what it protects the pod from."""

import pytest

from fakes.waiting import eventually
from tests.e2e.sandboxes.builders import (
    KEEP_NODE,
    MARK,
    SANDBOX_NAME,
    STATUS,
    listed,
    stays_silent_across_a_restart,
    template,
)


def owners(pod):
    return [(o["kind"], o.get("controller", False)) for o in pod["metadata"]["ownerReferences"]]


async def test_a_held_pod_is_marked_after_delivery_and_recycling_takes_the_mark_off(
    plane, site, start_service
):
    service = await start_service("sandboxes")
    opts_out = template()
    opts_out["metadata"]["annotations"] = {"karpenter.sh/do-not-disrupt": "false"}
    await site.add_pool("a", buffer=(0, 1), size=(1, 1), strategy="Noop", template=opts_out)
    await site.warm("a", 1)
    (idle,) = (await site.pods()).values()
    since = plane.audit.mark()
    await site.add("s", "a")
    ((name, pod),) = (await site.marked("s")).items()
    await service.idle()
    written = [w.resource for w in service.writes(since) if w.resource not in ("events", "pools")]
    assert written == ["batchsandboxes"] * 3 + ["pods"]
    assert owners(pod) == [("Pool", True), ("BatchSandbox", False)]
    assert pod["metadata"]["labels"][SANDBOX_NAME] == "s"
    expected = KEEP_NODE | opts_out["metadata"]["annotations"]
    assert pod["metadata"]["annotations"].items() >= expected.items()

    await site.remove("s")
    await site.warm("a", 1)
    recycled = await site.get(name, "Pod")
    for field in ("labels", "annotations", "ownerReferences"):
        assert recycled["metadata"][field] == idle["metadata"][field]


async def test_pods_without_a_mark_get_one_and_release_takes_it_off(plane, site, start_service):
    service = await start_service("sandboxes")
    await site.add_pool("a", buffer=(0, 0))
    await site.add("s", "a")
    await site.add("own", template=template())
    await site.running("own")
    (name,) = await site.marked("s")
    assert (await site.get("own-0", "Pod"))["metadata"]["annotations"] == KEEP_NODE

    await service.stop()
    assert (await service.cli("release", "--feature", "sandboxes")).code == 0
    pod = await site.get(name, "Pod")
    assert (owners(pod), pod["metadata"].get("annotations")) == ([("Pool", True)], None)
    assert not {MARK, SANDBOX_NAME} & pod["metadata"]["labels"].keys()

    # Both pods are now as version 0.2.0 leaves them.
    await site.annotate("own-0", dict.fromkeys(KEEP_NODE), "Pod")
    await service.restart()
    await site.marked("s")
    await site.until("own-0", lambda pod: pod["metadata"]["annotations"] == KEEP_NODE, "Pod")
    await stays_silent_across_a_restart(service, plane)


async def test_what_happens_to_a_record_while_the_service_is_down_costs_and_leaks_no_pod(
    kube, site, start_service
):
    service = await start_service("sandboxes")
    await site.add_pool("a", buffer=(0, 0))
    for name in ("forced", "replaced"):
        await site.add(name, "a")
    (used,), (kept,) = await site.marked("forced"), await site.marked("replaced")

    service.kill()
    for name in ("forced", "replaced"):
        erased = {"metadata": {"annotations": None, "finalizers": None}}
        await kube.patch("BatchSandbox", name, erased, site.namespace)
    await site.remove("forced")
    await site.add("next", "a")
    await service.restart()

    assert not {used, kept} & set(await site.running("next"))
    await site.gone(used, "Pod")
    assert await site.running("replaced") == [kept]
    assert STATUS in (await site.get("replaced"))["metadata"]["annotations"]


@pytest.mark.parametrize("cascade", ["Background", "Foreground"])
async def test_deleting_a_pool_takes_only_its_idle_pods(kube, site, start_service, cascade):
    await start_service("sandboxes")
    await site.add_pool("a", buffer=(1, 1), strategy="Noop")
    await site.add("s", "a")
    (name,) = await site.marked("s")
    await site.warm("a", 1, 1)

    path = f"/apis/sandbox.opensandbox.io/v1alpha1/namespaces/{site.namespace}/pools/a"
    await kube.request("DELETE", path, {"propagationPolicy": cascade})
    await site.until(name, lambda pod: owners(pod) == [("BatchSandbox", False)], "Pod")

    async def only_the_held_pod_is_left():
        return list(await site.pods()) == [name]

    await eventually(only_the_held_pod_is_left)
    await site.event("s", "PoolNotFound")
    assert await site.running("s") == [name]
    await site.remove("s")
    await site.gone(name, "Pod")


async def test_a_pod_on_a_cordoned_node_is_handed_out_last(kube, kubelet, site, start_service):
    service = await start_service("sandboxes")
    await site.add_pool("a", buffer=(0, 2), size=(1, 2), strategy="Noop")
    await site.warm("a", 1)
    await kube.patch("Node", "a", {"spec": {"unschedulable": True}})
    await kubelet.add_node("b")
    await site.edit("a", "Pool", capacitySpec={"poolMin": 2})
    await site.warm("a", 2)
    await service.idle()
    await site.add("s", "a")
    (name,) = listed(await site.until("s", listed))
    assert (await site.get(name, "Pod"))["spec"]["nodeName"] == "b"
