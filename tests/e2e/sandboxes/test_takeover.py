import asyncio
import json
from contextlib import suppress
from datetime import UTC, datetime

import pytest

from fakes.cluster.install import create_namespace
from fakes.proxy import FaultProxy
from fakes.waiting import eventually
from tests.e2e.sandboxes.builders import (
    API,
    ENDPOINTS,
    POOL_ALLOCATION,
    POOL_NAME,
    RELEASE,
    RELEASED,
    REVISION,
    STATUS,
    TASK_CLEANUP,
    findings,
    listed,
    sandbox,
    task,
    template,
)

LEASE = "2fa1c467.opensandbox.io"


@pytest.fixture
async def proxy(plane):
    async with FaultProxy(plane) as proxy:
        yield proxy


async def hold_upstreams_lease(kube):
    metadata = {"name": LEASE, "namespace": "opensandbox-system"}
    while True:
        renewed = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = {"holderIdentity": "upstream", "leaseDurationSeconds": 60, "renewTime": renewed}
        lease = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata}
        await kube.apply(lease | {"spec": spec})
        await asyncio.sleep(5)


async def test_what_upstream_left_is_taken_over_whole_once_it_has_stopped(
    plane, kube, site, executors, proxy, start_service
):
    pool = await site.add_pool("a", buffer=(1, 1))
    owner = {"apiVersion": API, "kind": "Pool", "name": "a", "uid": pool["metadata"]["uid"]}
    in_use = {"a-one", "a-two", "a-legacy", "a-reused", "a-moved", "a-both", "a-bare", "a-last"}
    ips = {}
    for name in (*in_use, "a-idle", "a-returned"):
        labels = {} if name == "a-bare" else {POOL_NAME: "a", REVISION: "0123456789abcdef"}
        metadata = {"name": name, "namespace": site.namespace, "labels": labels}
        metadata["ownerReferences"] = [owner | {"controller": True}]
        spec = template()["spec"]
        await kube.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
        ips[name] = (await site.until(name, kind="Pod", phase="Running"))["status"]["podIP"]

    async def left(name, pods, pool="a", recorded="a", finalizers=(POOL_ALLOCATION,), **how):
        record = {"pods": pods} | ({"poolRef": recorded, "generation": 1} if recorded else {})
        notes = {STATUS: record, ENDPOINTS: [ips[pod] for pod in pods], **how.pop("notes", {})}
        notes = {key: json.dumps(value, separators=(",", ":")) for key, value in notes.items()}
        body = sandbox(name, site.namespace, pool, len(pods), notes, **how)
        body["metadata"]["finalizers"] = list(finalizers)
        await kube.create(body)

    # Its tasks went to whichever pod had an address first.
    await executors[site.namespace, "a-one"].set_tasks([{"name": "tasks-1", "process": {}}])
    both = (POOL_ALLOCATION, TASK_CLEANUP)
    await left("tasks", ["a-one", "a-two"], finalizers=both, taskTemplate=task())
    await left("legacy", ["a-legacy"], recorded=None)
    await left("moved", ["a-moved"], pool="b")
    await left("both", ["a-both"], template=template())
    await left("bare", ["a-bare"])
    # Two older records name a pod that has since gone to another sandbox.
    await left("a-resumed", ["a-reused"], pool=None, finalizers=(), template=template())
    asked = {RELEASE: {"pods": ["a-returned", "a-reused"]}}
    await left("a-releasing", ["a-returned", "a-reused"], notes=asked)
    await left("reuser", ["a-reused"])
    before = await site.pods()

    await create_namespace(kube, "opensandbox-system")
    upstream = asyncio.create_task(hold_upstreams_lease(kube))
    try:
        await eventually(lambda: kube.get("Lease", LEASE, "opensandbox-system"))
        mark = plane.audit.mark()
        service = await start_service("sandboxes", server=proxy.url)
        await eventually(lambda: service.logs(event="standing back for another controller"))
        assert "RivalActive" in {reason for _, reason in await findings(service)}
        assert service.writes(mark) == []
        assert executors[site.namespace, "a-two"].calls == 0
        # Its last allocation, which our watch never brings.
        await proxy.on(resource="batchsandboxes").go_silent().wait()
        await left("last", ["a-last"])
    finally:
        upstream.cancel()
        with suppress(asyncio.CancelledError):
            await upstream
    await kube.patch("Lease", LEASE, {"spec": {"holderIdentity": ""}}, "opensandbox-system")

    await site.gone("a-idle", "Pod")
    assert "a-last" in await site.pods()
    assert await site.running("tasks", 2) == ["a-one", "a-two"]
    for name in ("legacy", "moved", "both", "bare", "last"):
        assert await site.running(name) == [f"a-{name}"]
    assert await site.running("reuser") == ["a-reused"]
    await site.until("a-releasing", lambda s: len(listed(s, RELEASED)) == 2)
    await site.until("a-resumed", lambda s: not listed(s), ready=1)
    await site.warm("a", 1, len(in_use), updated=1)
    after = await site.pods()
    for name in in_use:
        assert after[name]["metadata"]["uid"] == before[name]["metadata"]["uid"]
        assert [after[name][part] == before[name][part] for part in ("spec", "status")] == [
            True
        ] * 2
    await site.marked("tasks")
    deleted = {w.name for w in service.writes(mark) if w.verb == "delete"}
    assert deleted == {"a-idle", "a-returned"}
    started = [executors[site.namespace, pod].started for pod in ("a-one", "a-two")]
    assert started == [["tasks-1"], ["tasks-0"]]
