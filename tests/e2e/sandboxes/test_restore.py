"""A backup that is restored with new uids, and with no status and no owners."""

import itertools

import pytest

from fakes.cluster.install import create_namespace
from fakes.waiting import eventually
from tests.e2e.sandboxes.builders import (
    API,
    WITH_SNAPSHOTS,
    Site,
    backed_up,
    findings,
    name_of,
    stays_silent_across_a_restart,
    template,
)

SNAPSHOT = "SandboxSnapshot"
KINDS = ("Pod", "BatchSandbox", SNAPSHOT)
ENV = WITH_SNAPSHOTS | {"RECONCILER_SANDBOXES_OWNERLESS_TIMEOUT": "1s"}


async def image_of(site, name):
    return (await site.until(name, kind=SNAPSHOT, phase="Succeed"))["status"]["containers"][0][
        "imageUri"
    ]


async def take_backup(site):
    await site.add_pool("a", buffer=(1, 1))
    await site.add("pooled", "a")
    for name in ("own", "asleep"):
        await site.add(name, template=template())
        await site.running(name)
    await site.marked("pooled")
    await site.edit("asleep", pause=True)
    await site.until("asleep", phase="Paused", replicas=0)
    # With `pause` gone, nothing in its spec says that it is paused.
    await site.edit("asleep", pause=None)
    metadata = {"name": "direct", "namespace": site.namespace}
    spec = {"sandboxName": "own"}
    await site.kube.create(
        {"apiVersion": API, "kind": SNAPSHOT, "metadata": metadata, "spec": spec}
    )
    await image_of(site, "direct")
    await site.warm("a", 1, 1)
    return {
        kind: [
            backed_up(each)
            for each in await site.kube.list(kind, site.namespace)
            if "job-name" not in each["metadata"].get("labels", {})
        ]
        for kind in (*KINDS, "Pool")
    }


@pytest.mark.parametrize(
    "orders",
    [[KINDS], pytest.param(list(itertools.permutations(KINDS))[1:], marks=pytest.mark.slow)],
    ids=["pods first", "every other order"],
)
async def test_each_sandbox_gets_its_own_back(plane, kube, site, runner, start_service, orders):
    service = await start_service("sandboxes", "sandboxes-snapshots", env=ENV)
    backup = await take_backup(site)
    saved = {name: await image_of(site, name) for name in ("asleep-pause", "direct")}
    (held,) = await site.running("pooled")
    (idle,) = (await site.pods("a")).keys() - {held}

    for order in orders:
        restored = Site(kube, await create_namespace(kube))
        for kind in ("Pool", *order):
            for each in backup[kind]:
                each["metadata"]["namespace"] = restored.namespace
                if not await restored.get(name_of(each), kind):  # As backup tools do.
                    await kube.create(each)
            await service.idle()

        assert await restored.running("pooled") == [held]
        await restored.marked("pooled")
        await restored.running("own")
        await restored.gone(idle, "Pod")
        await restored.until("asleep", phase="Paused", replicas=0)
        assert {name: await image_of(restored, name) for name in saved} == saved
        assert "asleep-0" not in await restored.pods()

        await restored.edit("asleep", pause=False)
        await restored.running("asleep")
        pods = await restored.pods()
        assert pods["asleep-0"]["spec"]["containers"][0]["image"] == saved["asleep-pause"]
        assert all(pod["metadata"].get("ownerReferences") for pod in pods.values())
        await restored.gone("asleep-pause", SNAPSHOT)
    assert {reason for _, reason in await findings(service)} <= {"PodReplaced"}
    await stays_silent_across_a_restart(service, plane)


async def test_what_cannot_be_put_together_again_is_held(kube, site, start_service):
    """A used pod whose sandbox is missing, and a pause of which only the sandbox is left."""
    service = await start_service("sandboxes", env=ENV | dict.fromkeys(WITH_SNAPSHOTS))
    await site.add_pool("a", buffer=(0, 0))
    await site.add("pooled", "a")
    await site.add("own", template=template())
    await site.running("own")
    (held,) = await site.marked("pooled")
    restored = Site(kube, await create_namespace(kube))
    await restored.add_pool("a", buffer=(0, 0))
    for pod in map(backed_up, (await site.pods()).values()):
        await kube.create(pod | {"metadata": pod["metadata"] | {"namespace": restored.namespace}})
    emptied = {"sandbox.opensandbox.io/endpoints": "[]"}
    await restored.add("asleep", template=template(), pause=True, annotations=emptied)
    await restored.add("own", template=template())  # A namesake, and not the one that ran.
    await restored.add("pooled", "a")

    assert await restored.running("pooled") != [held]
    await restored.until("asleep", phase="Paused")
    await restored.edit("asleep", pause=False)
    await eventually(lambda: restored.events("asleep", "ResumeFailed"))
    assert {(held, "Ownerless"), ("own-0", "Ownerless")} <= await findings(service)
    pods = await restored.pods()
    assert [pods[name]["metadata"].get("ownerReferences") for name in (held, "own-0")] == [None] * 2
    assert "asleep-0" not in pods
