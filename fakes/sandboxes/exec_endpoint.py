"""The kubelet's end of `pods/exec`, as a WebSocket on the port that its Nodes advertise.

    async with ExecEndpoint(kube, kubelet) as endpoint:
        endpoint.calls                         # Of (pod, container, command).
        endpoint.deaf = True                   # Containers ignore the command.
        endpoint.backs_off = True              # They end, and stay in CrashLoopBackOff.
        endpoint.exit_code = 1                 # The command fails, and so restarts nothing.

Any command restarts the container, as `kill 1` would, by way of CrashLoopBackOff.
tests/nodes/test_exec.py sends the same handshakes to this and to a real kubelet.
"""

import asyncio
import json
from typing import NamedTuple, Self

from aiohttp import web

from fakes.cluster.kube import Kube, Object
from fakes.cluster.ports import LOOPBACK
from fakes.kubelet import Kubelet

_PROTOCOL = "v4.channel.k8s.io"
_STATUS_CHANNEL = b"\x03"


class Call(NamedTuple):
    pod: str
    container: str
    command: list[str]


class ExecEndpoint:
    def __init__(self, kube: Kube, kubelet: Kubelet) -> None:
        self.calls: list[Call] = []
        self.deaf = False
        self.backs_off = False
        self.exit_code = 0
        self._turn = asyncio.Lock()
        self._kube = kube
        self._kubelet = kubelet

    async def __aenter__(self) -> Self:
        app = web.Application()
        app.router.add_get("/exec/{namespace}/{pod}/{container}", self._exec)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        await self._runner.setup()
        tls = self._kube.plane.serving_context()
        await web.TCPSite(self._runner, LOOPBACK, self._kubelet.port, ssl_context=tls).start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._runner.cleanup()

    async def _exec(self, request: web.Request) -> web.StreamResponse:
        namespace, name, container = request.match_info.values()
        if "*/*" not in request.headers.get("Accept", "*/*"):
            raise web.HTTPNotAcceptable
        if not request.query.keys() & {"input", "output", "error"}:
            raise web.HTTPBadRequest(text="you must specify at least 1 of stdin, stdout, stderr")
        if (pod := await self._kube.get("Pod", name, namespace)) is None:
            raise web.HTTPNotFound
        statuses = pod["status"].get("containerStatuses", [])
        if not any(each["name"] == container and "running" in each["state"] for each in statuses):
            raise web.HTTPInternalServerError(text=f"container not found ({container!r})")
        socket = web.WebSocketResponse(protocols=[_PROTOCOL])
        if not socket.can_prepare(request).protocol:
            raise web.HTTPForbidden
        await socket.prepare(request)
        await socket.send_bytes(b"\x01")  # An empty frame says that the streams are open.
        self.calls.append(Call(name, container, request.query.getall("command")))
        if not (self.deaf or self.exit_code):
            async with self._turn:  # Each write replaces the statuses of all its containers.
                await self._kubelet.stop_container(pod, container)
                if not self.backs_off:
                    await self._kubelet.restart_container(pod, container, exit_code=143)
        await socket.send_bytes(_STATUS_CHANNEL + json.dumps(_status(self.exit_code)).encode())
        await socket.close()
        return socket


def _status(exit_code: int) -> Object:
    if not exit_code:
        return {"status": "Success"}
    return {
        "status": "Failure",
        "message": f"command terminated with non-zero exit code: exit code {exit_code}",
        "reason": "NonZeroExitCode",
        "details": {"causes": [{"reason": "ExitCode", "message": str(exit_code)}]},
    }
