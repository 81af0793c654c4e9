"""What OpenSandbox saves in other ways than as root filesystems is refused, and left whole."""

import copy

import pytest

from fakes.waiting import eventually
from tests.e2e.sandboxes.builders import WITH_SNAPSHOTS, findings, task, template
from tests.e2e.sandboxes.test_pause import SNAPSHOT, refused, snapshot
from tests.e2e.viewer import checker_token

pytestmark = pytest.mark.slow


def qemu():
    annotations = {"sandbox.opensandbox.io/checkpoint-provider": "qemu"}
    return template() | {"metadata": {"annotations": annotations}}


async def checked(kube, service, subject):
    result = await service.cli("check", "-o", "json", token=await checker_token(kube))
    checks = result.json()["checks"]
    return next((each["result"], each["message"]) for each in checks if each["subject"] == subject)


async def test_a_vm_is_neither_paused_nor_saved(kube, site, executors, runner, start_service):
    service = await start_service("sandboxes", "sandboxes-snapshots", env=WITH_SNAPSHOTS)
    await site.add_pool("vms", buffer=(0, 0), template=qemu())
    await site.add("s", "vms", taskTemplate=task())
    (pod,) = await site.running("s", taskRunning=1)
    result, message = await checked(kube, service, "checkpoint providers")
    assert result == "warning"
    assert f'Pool {site.namespace}/vms ("qemu")' in message

    await site.edit("s", pause=True)
    reason = "UnsupportedCheckpointProvider"
    assert '"qemu"' in await refused(site, "s", "PauseFailed", reason, "Succeed")
    await snapshot(site, "direct", "s")
    failed = await site.until("direct", kind=SNAPSHOT, phase="Failed")
    assert failed["status"]["conditions"][0]["reason"] == reason
    assert (await site.pods()).keys() == {pod}
    assert "running" in executors[site.namespace, pod].tasks["s-0"]["processStatus"]
    assert await kube.list("Job", site.namespace) == []


@pytest.fixture
async def with_formats(kube, site):
    """As in the releases of OpenSandbox that have more than one format."""
    name = "sandboxsnapshots.sandbox.opensandbox.io"
    before = (await kube.get("CustomResourceDefinition", name))["spec"]["versions"]
    versions = copy.deepcopy(before)
    status = versions[0]["schema"]["openAPIV3Schema"]["properties"]["status"]
    status["properties"]["format"] = {"type": "string"}
    await kube.patch("CustomResourceDefinition", name, {"spec": {"versions": versions}})
    yield
    await kube.patch("CustomResourceDefinition", name, {"spec": {"versions": before}})


async def test_a_vms_snapshot_is_neither_restored_nor_deleted(
    kube, site, with_formats, start_service
):
    paused = await site.add("s", template=qemu(), pause=True)
    counters = ("Pending", "Running", "Succeed", "Failed", "Unknown")
    zeros = dict.fromkeys(("replicas", "allocated", "ready", *(f"task{c}" for c in counters)), 0)
    status = zeros | {"phase": "Paused", "pauseObservedGeneration": 1}
    await kube.patch("BatchSandbox", "s", {"status": status}, site.namespace, "status")
    await snapshot(site, "s-pause", "s")
    owner = {key: paused[key] for key in ("apiVersion", "kind")}
    owner |= {"name": "s", "uid": paused["metadata"]["uid"], "controller": True}
    await kube.patch(
        SNAPSHOT, "s-pause", {"metadata": {"ownerReferences": [owner]}}, site.namespace
    )
    images = [{"containerName": "sandbox", "imageUri": "registry.test/snaps/s:1"}]
    status = {"phase": "Succeed", "format": "qemu-v1", "containers": images}

    async def stored_with_its_format():
        stored = await kube.patch(SNAPSHOT, "s-pause", {"status": status}, site.namespace, "status")
        return "format" in stored["status"] and stored

    saved = await eventually(stored_with_its_format)
    service = await start_service("sandboxes", "sandboxes-snapshots", env=WITH_SNAPSHOTS)
    result, message = await checked(kube, service, "snapshot formats")
    assert (result, "s-pause (qemu-v1)" in message) == ("failed", True)

    await site.edit("s", pause=False)
    await refused(site, "s", "ResumeFailed", "UnsupportedSnapshotFormat", "Paused")
    assert ("s-pause", "UnsupportedSnapshotFormat") in await findings(service)
    await service.idle()
    assert await site.get("s-pause", SNAPSHOT) == saved
    assert (await site.get("s"))["spec"]["template"] == qemu()
    assert await site.pods() == {}
