"""OpenSandbox's task executor, on port 5758 of every pod that the fake kubelet starts.

    async with TaskExecutors(kubelet) as executors:
        executor = executors[namespace, pod_name]
        executor.tasks                         # By name, as `GET /getTasks` lists them.
        executor.started                       # The name of each task that it began, in order.
        executor.finish(exit_code=1, message="boom")
        executor.slow_to_stop = True           # A stopped task stays listed until `finish`.
        executor.broken = True                 # It hangs up on every call.
        executor.hung = True                   # It answers no call.

No process runs. A new task is `waiting` in the reply, and `running` from the next call on.

A `preStart` hook runs inside the request that brings its task, and every other call waits for it.
A hook whose command has `sleep N` takes that long, and one with `exit N` then ends so. If it fails
or times out, or the caller hangs up, the task has failed for good.
"""

import asyncio
import json
import re
from collections.abc import Callable
from typing import Self

import attrs
from aiohttp import web

from fakes.cluster.kube import Object
from fakes.kubelet import Kubelet
from fakes.kubelet.statuses import timestamp

PORT = 5758


@attrs.define
class Executor:
    ip: str
    tasks: dict[str, Object] = attrs.field(factory=dict)
    started: list[str] = attrs.field(factory=list)
    calls: int = 0
    slow_to_stop: bool = False
    broken: bool = False
    hung: bool = False
    in_hook: bool = False
    _stopping: set[str] = attrs.field(factory=set)
    _busy: asyncio.Lock = attrs.field(factory=asyncio.Lock)

    def finish(self, exit_code: int = 0, message: str = "") -> None:
        ended = {"exitCode": exit_code, "message": message, "finishedAt": timestamp()}
        for task in self.tasks.values():
            task["processStatus"] = {"terminated": ended}

    def _is_active(self, name: str) -> bool:
        return "terminated" not in self.tasks[name]["processStatus"]

    def _advance(self) -> None:
        for name, task in list(self.tasks.items()):
            if name in self._stopping and not (self.slow_to_stop and self._is_active(name)):
                del self.tasks[name]
                self._stopping.remove(name)
            elif "waiting" in task["processStatus"]:
                task["processStatus"] = {"running": {"startedAt": timestamp()}}

    async def _pre_start(self, task: Object) -> bool:
        if not (hook := (task["process"].get("lifecycle") or {}).get("preStart")):
            return True
        script = " ".join(hook["exec"]["command"])
        sleep, code = (re.search(rf"{word} ([\d.]+)", script) for word in ("sleep", "exit"))
        self.in_hook, failure = True, "signal: killed"
        try:
            async with asyncio.timeout(max(0, hook.get("timeoutSeconds") or 0) or None):
                await asyncio.sleep(float(sleep[1]) if sleep else 0)
            failure = f"exit status {code[1]}" if code and int(code[1]) else ""
        except TimeoutError:
            failure = "timed out"
        finally:
            self.in_hook = False
            if failure:
                ended = {"exitCode": 1, "message": f"preStart hook failed: {failure}"}
                self.tasks[task["name"]] = task | {"processStatus": {"terminated": ended}}
        return not failure

    async def set_tasks(self, wanted: list[Object]) -> bool:
        """False if a task cannot start: another is still active, or its hook has failed."""
        self._stopping |= self.tasks.keys() - {task["name"] for task in wanted}
        for task in wanted:
            if task["name"] not in self.tasks:
                if any(map(self._is_active, self.tasks)) or not await self._pre_start(task):
                    return False
                self.tasks[task["name"]] = task | {"processStatus": {"waiting": {}}}
                self.started.append(task["name"])
        return True

    async def handle(self, request: web.BaseRequest) -> web.Response:
        self.calls += 1
        if self.hung:
            await asyncio.Event().wait()  # Cancelled when the caller hangs up.
        if self.broken and request.transport:
            request.transport.abort()
            return web.Response(status=503)
        async with self._busy:
            return await self._answer(request)

    async def _answer(self, request: web.BaseRequest) -> web.Response:
        self._advance()
        if (request.method, request.path) == ("POST", "/setTasks"):
            try:
                wanted = json.loads(await request.read())
            except ValueError:
                return web.Response(status=400)
            if not await self.set_tasks(wanted):
                return web.Response(status=500, text="the task cannot start")
        elif (request.method, request.path) != ("GET", "/getTasks"):
            return web.Response(status=404)
        return web.json_response(list(self.tasks.values()))


class TaskExecutors:
    """An executor stays here after its pod has ended, until a namesake starts."""

    def __init__(self, kubelet: Kubelet, hung: Callable[[Object], bool] = lambda _: False) -> None:
        """`hung` says which pods' executors are hung from the start."""
        self._hung = hung
        self._kubelet = kubelet
        self._executors: dict[tuple[str, str], Executor] = {}
        self._listeners: dict[tuple[str, str], asyncio.Server] = {}

    async def __aenter__(self) -> Self:
        self._kubelet.on_start.append(self._start)
        self._kubelet.on_end.append(self._end)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._kubelet.on_start.remove(self._start)
        self._kubelet.on_end.remove(self._end)
        for listener in self._listeners.values():
            listener.close()

    def __getitem__(self, pod: tuple[str, str]) -> Executor:
        return self._executors[pod]

    def living(self) -> dict[tuple[str, str], Executor]:
        return {pod: self._executors[pod] for pod in self._listeners}

    async def serve(self, pod: tuple[str, str], executor: Executor) -> None:
        """Also for a pod that was Running before the kubelet saw it."""
        if namesake := self._listeners.get(pod):
            namesake.close()
        self._executors[pod] = executor
        self._listeners[pod] = await asyncio.get_running_loop().create_server(
            web.Server(executor.handle, access_log=None, handler_cancellation=True),
            executor.ip,
            PORT,
        )

    async def _start(self, pod: Object) -> None:
        await self.serve(_key(pod), Executor(pod["status"]["podIP"], hung=self._hung(pod)))

    def _end(self, pod: Object) -> None:
        if _key(pod) in self._listeners and self[_key(pod)].ip == pod["status"]["podIP"]:
            self._listeners.pop(_key(pod)).close()


def _key(pod: Object) -> tuple[str, str]:
    return pod["metadata"]["namespace"], pod["metadata"]["name"]
