"""OpenSandbox's own server, from PyPI, as the client."""

from datetime import UTC, datetime, timedelta

import pytest

from fakes.sandboxes.opensandbox import OpenSandboxServer
from fakes.waiting import eventually
from tests.e2e.sandboxes.builders import REGISTRY, WITH_SNAPSHOTS, template


@pytest.mark.slow
@pytest.mark.timeout(900)
async def test_the_real_server_runs_sandboxes_through_us(
    plane, site, executors, runner, start_service
):
    await start_service("sandboxes", "sandboxes-snapshots", env=WITH_SNAPSHOTS)
    async with OpenSandboxServer(
        plane, site.namespace, pool_acquisition_timeout_seconds=3
    ) as server:

        async def call(method, path, expected, body=None):
            status, answer = await server.call(method, f"/v1{path}", body)
            assert status == expected, answer
            return answer

        async def reaches(path, state):
            async def has_state():
                answer = await call("GET", path, 200)
                assert answer["status"]["state"] == state, answer
                return answer

            return await eventually(has_state)

        capacity = {"bufferMin": 1, "bufferMax": 1, "poolMin": 0, "poolMax": 1}
        await call(
            "POST", "/pools", 201, {"name": "a", "template": template(), "capacitySpec": capacity}
        )
        await site.warm("a", 1)
        assert (await call("GET", "/pools/a", 200))["status"]["available"] == 1

        request = {"extensions": {"poolRef": "a"}, "timeout": 600, "env": {"GREETING": "hello"}}
        name = (await call("POST", "/sandboxes", 202, request))["id"]
        path = f"/sandboxes/{name}"
        assert (await reaches(path, "Running"))["allocation"]["poolRef"] == "a"
        (pod,) = await site.running(name)
        process = executors[site.namespace, pod].tasks[f"{name}-0"]["process"]
        assert "bootstrap.sh" in process["command"][-1]
        assert {"name": "GREETING", "value": "hello"} in process["env"]
        address = (await site.get(pod, "Pod"))["status"]["podIP"]
        assert (await call("GET", f"{path}/endpoints/8080", 200))["endpoint"] == f"{address}:8080"

        await call("POST", "/sandboxes", 429, request)

        later = (datetime.now(UTC) + timedelta(hours=2)).replace(microsecond=0)
        await call("POST", f"{path}/renew-expiration", 200, {"expiresAt": later.isoformat()})
        renewed = await site.until(name, observedGeneration=2, phase="Succeed")
        assert datetime.fromisoformat(renewed["spec"]["expireTime"]) == later

        await site.edit(name, poolRef="b")

        async def shows_no_allocation():
            return not (await reaches(path, "Running")).get("allocation")

        await eventually(shows_no_allocation)

        await call("POST", f"{path}/pause", 202)
        await reaches(path, "Paused")
        await site.gone(pod, "Pod")
        await call("POST", f"{path}/resume", 202)
        await reaches(path, "Running")
        resumed = await site.get(f"{name}-0", "Pod")
        assert resumed["spec"]["containers"][0]["image"].startswith(f"{REGISTRY}/{name}-sandbox:")
        assert executors[site.namespace, f"{name}-0"].started == [f"{name}-0"]

        second = (await call("POST", "/sandboxes", 202, request))["id"]
        (second_pod,) = await site.running(second)
        await site.delete(second_pod, "Pod")
        lost = await reaches(f"/sandboxes/{second}", "Failed")
        assert second_pod in lost["status"]["message"]
        for each in (name, second):
            await call("DELETE", f"/sandboxes/{each}", 204)
            await site.gone(each)
        await site.gone(second_pod, "Pod")
        await site.warm("a", 1)
        assert await site.kube.list("BatchSandbox", site.namespace) == []
