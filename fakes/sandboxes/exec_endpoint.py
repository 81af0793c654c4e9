"""The kubelet's end of `pods/exec`, as a WebSocket on the port that its Nodes advertise.

    async with ExecEndpoint(kube, kubelet) as endpoint:
        endpoint.calls                         # Of (pod, container, command).
        endpoint.deaf = True                   # Containers ignore the command.

Any command restarts the container, as `kill 1` would.
"""

import json
from typing import NamedTuple, Self

from aiohttp import web

from fakes.cluster.kube import Kube
from fakes.cluster.ports import LOOPBACK
from fakes.kubelet import Kubelet

_STATUS_CHANNEL = b"\x03"


class Call(NamedTuple):
    pod: str
    container: str
    command: list[str]


class ExecEndpoint:
    def __init__(self, kube: Kube, kubelet: Kubelet) -> None:
        self.calls: list[Call] = []
        self.deaf = False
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
        if (pod := await self._kube.get("Pod", name, namespace)) is None:
            raise web.HTTPNotFound
        socket = web.WebSocketResponse(protocols=["v4.channel.k8s.io"])
        await socket.prepare(request)
        self.calls.append(Call(name, container, request.query.getall("command")))
        if not self.deaf:
            await self._kubelet.restart_container(pod, container, exit_code=143)
        await socket.send_bytes(_STATUS_CHANNEL + json.dumps({"status": "Success"}).encode())
        await socket.close()
        return socket
