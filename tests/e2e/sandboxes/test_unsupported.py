"""Phases and fields of a later OpenSandbox, under CRDs that store them."""

import pytest

from fakes.cluster.install import NAMESPACE, crd_manifests
from fakes.cluster.kube import tolerating
from fakes.waiting import eventually
from tests.e2e.sandboxes.builders import WITH_SNAPSHOTS, conditions, findings, sandbox, template
from tests.e2e.viewer import checker_token

COUNTS = ("replicas", "allocated", "ready", "taskPending", "taskRunning", "taskFailed")


@pytest.fixture
async def later_crds(plane, kube, site):
    for crd in crd_manifests(plane, "opensandbox"):
        versions = crd["spec"]["versions"]
        parts = versions[0]["schema"]["openAPIV3Schema"]["properties"]
        parts["spec"]["x-kubernetes-preserve-unknown-fields"] = True
        parts["status"]["properties"].get("phase", {}).pop("enum", None)
        patch = [{"op": "replace", "path": "/spec/versions", "value": versions}]
        await kube.patch("CustomResourceDefinition", crd["metadata"]["name"], patch)

    for kind, add in (("BatchSandbox", site.add), ("Pool", site.add_pool)):

        async def stores_more(kind=kind, add=add):
            with tolerating(429, 503):
                stored = await add("probe", later=1)
                await site.remove("probe", kind)
                return "later" in stored["spec"]

        await eventually(stores_more)


async def test_what_we_do_not_implement_is_left_alone_and_named(
    plane, kube, site, later_crds, start_service
):
    await site.add("done", template=template(), expireTime="2000-01-01T00:00:00Z")
    status = dict.fromkeys([*COUNTS, "taskUnknown"], 0) | {"taskSucceed": 1, "phase": "Completed"}
    await kube.patch("BatchSandbox", "done", {"status": status}, site.namespace, "status")
    await site.add_pool("a", buffer=(1, 1))
    await site.add_pool("later", wipeVolumes=True)
    await site.add("odd", "a", isolation="vm")
    await site.add("partly", template=template(), recreateContainersOnResume=["sandbox"])
    await kube.create(sandbox("unset", site.namespace, "a", isolation=None, more=[]))

    since = plane.audit.mark()
    service = await start_service("sandboxes", "sandboxes-snapshots", env=WITH_SNAPSHOTS)
    await site.running("unset")
    await site.running("partly")
    await site.warm("a", 1, 1)
    for name, what in (("done", "Completed"), ("odd", "spec.isolation"), ("later", "wipeVolumes")):
        assert what in await site.event(name, "Unsupported")
    assert await findings(service) == {(name, "Unsupported") for name in ("done", "odd", "later")}
    written = {w.name for w in service.writes(since) if w.resource != "events"}
    assert not {name for name in written if name.startswith(("done", "odd", "later"))}

    await site.edit("partly", pause=True)
    refused = await site.until("partly", lambda s: conditions(s)["PauseFailed"], phase="Succeed")
    assert "spec.recreateContainersOnResume" in conditions(refused)["PauseFailed"]["message"]

    account = ("--service-account", f"{NAMESPACE}/reconciler")
    checked = await service.cli("check", *account, "-o", "json", token=await checker_token(kube))
    checks = checked.json()["checks"]
    (failed,) = (each for each in checks if each["result"] == "failed")
    for what in ("Completed", "spec.isolation", "spec.wipeVolumes", "recreateContainersOnResume"):
        assert what in failed["message"]

    await site.edit("odd", isolation=None)
    await site.running("odd")
    await site.remove("done")
