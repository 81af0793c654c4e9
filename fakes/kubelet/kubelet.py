"""The kubelet of any number of Nodes: it readies them, and runs and ends their pods.

    async with Kubelet(kube) as kubelet:                 # In tests: the `kubelet` fixture.
        await kubelet.add_node("a", labels={"zone": "x"})
        kubelet.stop_delay = 2                           # Seconds, or a function of the pod.
        hold = kubelet.hold_stops(lambda pod: pod["metadata"]["name"] == "web")
        ...                                              # Deleted, "web" stays Terminating.
        hold.release()                                   # Or `with kubelet.hold_stops(): ...`.
        kubelet.hold_starts(is_broken, reason="ErrImagePull")
        await kubelet.finish(pod, exit_code=1)
        await kubelet.restart_container(pod)
        kubelet.on_start.append(hook)                    # Also on_end; sync or async.

A hook gets the pod with `status.podIP` set: on_start before the cluster sees it Running, on_end
once for each pod that started. Pod IPs are loopback addresses that no other Kubelet on the
machine hands out. Nodes advertise 127.0.0.1 and `kubelet.port`, where the API server sends exec.
"""

import asyncio
import contextlib
import inspect
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Self

import aiohttp
import attrs

from fakes.cluster.kube import Kube, KubeError, Object, tolerating
from fakes.cluster.ports import Port
from fakes.kubelet import statuses
from fakes.waiting import eventually

Predicate = Callable[[Object], object]
Delay = float | Callable[[Object], float]
Hook = Callable[[Object], Awaitable[object] | object]


@attrs.define(eq=False)
class Hold:
    applies: Predicate
    reason: str | None
    message: str
    _on_release: Callable[[], None]
    released: bool = False

    def release(self) -> None:
        self.released = True
        self._on_release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


@attrs.define
class _Pod:
    latest: Object
    changed: asyncio.Event = attrs.field(factory=asyncio.Event)
    ip: str | None = None  # Set while its containers run.
    gone: bool = False

    @property
    def deleted(self) -> bool:
        return self.gone or "deletionTimestamp" in self.latest["metadata"]

    @property
    def phase(self) -> str:
        return self.latest["status"]["phase"]

    async def wait(self, timeout: float | None = None) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self.changed.wait()
        self.changed.clear()


class Kubelet:
    def __init__(self, kube: Kube, *, start_delay: Delay = 0, stop_delay: Delay = 0) -> None:
        self.start_delay = start_delay
        self.stop_delay = stop_delay
        self.on_start: list[Hook] = []
        self.on_end: list[Hook] = []
        self._kube = kube
        self._heartbeats: dict[str, datetime] = {}  # By Node; its keys are the Nodes we serve.
        self._pods: dict[str, _Pod] = {}
        self._start_holds: list[Hold] = []
        self._stop_holds: list[Hold] = []
        self._tasks: set[asyncio.Task[None]] = set()
        self._ports = contextlib.ExitStack()
        self._ips = self._addresses()

    async def __aenter__(self) -> Self:
        self.port = self._ports.enter_context(Port()).number
        self._spawn(self._watch())
        return self

    async def __aexit__(self, *_: object) -> None:
        with self._ports:
            for task in self._tasks:
                task.cancel()
            outcomes = await asyncio.gather(*self._tasks, return_exceptions=True)
            for pod in list(self._pods.values()):
                await self._end(pod)
        if failures := [outcome for outcome in outcomes if isinstance(outcome, Exception)]:
            raise ExceptionGroup("the fake kubelet failed", failures)

    async def add_node(
        self,
        name: str,
        *,
        labels: Mapping[str, str] | None = None,
        annotations: Mapping[str, str] | None = None,
        taints: Sequence[Object] = (),
        provider_id: str | None = None,
        capacity: Mapping[str, str] | None = None,
        ready: bool = True,
        status: Object | None = None,
    ) -> Object:
        """Register a Node and serve it. `status` adds or replaces fields, such as `images`."""
        node = await self._kube.create(
            {
                "apiVersion": "v1",
                "kind": "Node",
                "metadata": {
                    "name": name,
                    "labels": {**statuses.node_labels(name), **(labels or {})},
                    "annotations": dict(annotations or {}),
                },
                "spec": {"taints": list(taints), "providerID": provider_id},
                "status": statuses.node(capacity or {}, self.port, ready) | (status or {}),
            }
        )
        self.serve_node(name)
        return await self._taint(node, ready)

    def serve_node(self, name: str) -> None:
        """Run the pods of a Node that exists already, such as one from a saved state."""
        self._heartbeats[name] = datetime.now(UTC)
        self._wake(name)

    async def remove_node(self, name: str) -> None:
        """Lose a Node: it goes NotReady, so that no pod is bound to it, and then it and its pods
        are deleted, as the cloud controller manager and the pod garbage collector would."""
        with tolerating(404):
            await self.set_ready(name, False)
        self._heartbeats.pop(name, None)
        await self._kube.delete("Node", name)
        for pod in await self._kube.list("Pod", fields={"spec.nodeName": name}):
            await self._delete(pod)

    async def set_ready(self, name: str, ready: bool = True) -> Object:
        """Set the Ready condition and the not-ready taint. Its pods carry on."""
        return await self._taint(await self._report(name, statuses.node_ready(ready)), ready)

    async def heartbeat(self, name: str) -> Object:
        """A status update that changes nothing but a timestamp, however often it is called."""
        self._heartbeats[name] = max(
            datetime.now(UTC), self._heartbeats[name] + timedelta(seconds=1)
        )
        beat = statuses.timestamp(self._heartbeats[name])
        return await self._report(name, {"type": "Ready", "lastHeartbeatTime": beat})

    def hold_starts(
        self, applies: Predicate = bool, *, reason: str | None = None, message: str = ""
    ) -> Hold:
        """Keep pods Pending; with a `reason`, their containers show it as why they wait."""
        self._start_holds.append(hold := Hold(applies, reason, message, self._wake))
        return hold

    def hold_stops(self, applies: Predicate = bool) -> Hold:
        """Keep deleted pods Terminating."""
        self._stop_holds.append(hold := Hold(applies, None, "", self._wake))
        return hold

    async def finish(self, pod: Object, exit_code: int = 0) -> None:
        """End the pod's containers for good, once they run: it has Succeeded or Failed."""
        current = await self._once_running(pod)
        await self._end(self._pods[pod["metadata"]["uid"]])
        await self._set_status(current, statuses.finished(current, exit_code))

    async def restart_container(
        self, pod: Object, container: str | None = None, exit_code: int = 0
    ) -> None:
        """Give one container, or all, a new id and a higher restart count, once they run."""
        current = await self._once_running(pod)
        await self._set_status(current, statuses.restarted(current, container, exit_code))

    async def stop_container(self, pod: Object, container: str) -> None:
        """End it, and leave it in CrashLoopBackOff until `restart_container`."""
        current = await self._once_running(pod)
        await self._set_status(current, statuses.backing_off(current, container))

    async def set_pod_ready(self, pod: Object, ready: bool) -> None:
        """What a readiness probe would do to a running pod."""
        current = await self._once_running(pod)
        await self._set_status(current, statuses.probed(current, ready))

    async def _report(self, name: str, condition: Object) -> Object:
        patch = {"status": {"conditions": [condition]}}
        return await self._kube.patch("Node", name, patch, subresource="status", strategic=True)

    async def _taint(self, node: Object, ready: bool) -> Object:
        name = node["metadata"]["name"]
        while True:
            taints = [t for t in node["spec"].get("taints", []) if t != statuses.NOT_READY]
            patch = {
                "metadata": {"resourceVersion": node["metadata"]["resourceVersion"]},
                "spec": {"taints": taints if ready else [*taints, statuses.NOT_READY]},
            }
            with tolerating(409):
                return await self._kube.patch("Node", name, patch)
            node = await self._kube.get("Node", name) or node

    def _addresses(self) -> Iterator[str]:
        while True:
            # A port is ours alone on this machine, so a network named after it is too.
            high, low = divmod(self._ports.enter_context(Port()).number, 256)
            yield from (f"127.{high}.{low}.{host}" for host in range(1, 255))

    def _spawn(self, work: Awaitable[None]) -> None:
        def done(task: asyncio.Task[None]) -> None:
            if task.cancelled() or task.exception() is None:  # A failure stays for __aexit__.
                self._tasks.discard(task)

        self._tasks.add(task := asyncio.ensure_future(work))
        task.add_done_callback(done)

    def _wake(self, node: str | None = None) -> None:
        for pod in self._pods.values():
            if node in (None, pod.latest["spec"]["nodeName"]):
                pod.changed.set()

    async def _watch(self) -> None:
        async for change, latest in self._kube.watch("Pod", fields="spec.nodeName!="):
            uid = latest["metadata"]["uid"]
            if (pod := self._pods.get(uid)) is None:
                pod = self._pods[uid] = _Pod(latest)
                self._spawn(self._run(pod))
            pod.latest, pod.gone = latest, change == "DELETED"
            pod.changed.set()

    async def _run(self, pod: _Pod) -> None:
        while pod.latest["spec"]["nodeName"] not in self._heartbeats and not pod.gone:
            await pod.wait()
        await self._await_turn(
            pod, self.start_delay, self._start_holds, lambda: pod.deleted or pod.phase != "Pending"
        )
        if pod.phase == "Pending" and not pod.deleted:
            pod.ip = next(self._ips)
            await self._call(self.on_start, pod.latest, pod.ip)
            await self._set_status(pod.latest, statuses.running(pod.latest, pod.ip))
        while not pod.deleted:
            await pod.wait()
        await self._await_turn(pod, self.stop_delay, self._stop_holds, lambda: pod.gone)
        await self._end(pod)
        if not pod.gone:
            if pod.phase == "Running":
                await self._set_status(pod.latest, statuses.finished(pod.latest, 0))
            await _persist(lambda: self._delete(pod.latest))
        while not pod.gone:
            await pod.wait()
        del self._pods[pod.latest["metadata"]["uid"]]

    async def _await_turn(
        self, pod: _Pod, delay: Delay, holds: list[Hold], moot: Callable[[], bool]
    ) -> None:
        due = time.monotonic() + (delay(pod.latest) if callable(delay) else delay)
        shown = None
        while not moot():
            hold = next((h for h in holds if not h.released and h.applies(pod.latest)), None)
            if hold is None and time.monotonic() >= due:
                return
            if hold and hold.reason and hold is not shown:
                shown = hold
                waiting = statuses.waiting(pod.latest, hold.reason, hold.message)
                await self._set_status(pod.latest, waiting)
            await pod.wait(None if hold else due - time.monotonic())

    async def _end(self, pod: _Pod) -> None:
        ip, pod.ip = pod.ip, None
        if ip:
            await self._call(self.on_end, pod.latest, ip)

    async def _call(self, hooks: list[Hook], pod: Object, ip: str) -> None:
        for hook in hooks:
            outcome = hook({**pod, "status": {**pod["status"], "podIP": ip}})
            if inspect.isawaitable(outcome):
                await outcome

    async def _once_running(self, pod: Object) -> Object:
        metadata = pod["metadata"]

        async def running() -> Object:
            current = await self._kube.get("Pod", metadata["name"], metadata["namespace"])
            assert current, "the pod is gone"
            assert current["status"]["phase"] == "Running", current["status"]
            assert metadata["uid"] in self._pods, "this kubelet has not seen the pod"
            return current

        return await eventually(running)

    async def _set_status(self, pod: Object, status: Object) -> None:
        name, namespace, uid = (pod["metadata"][key] for key in ("name", "namespace", "uid"))
        # Strategic, to keep others' conditions; with the uid, to spare a namesake.
        patch = {"metadata": {"uid": uid}, "status": status}
        try:
            await _persist(
                lambda: self._kube.patch("Pod", name, patch, namespace, "status", strategic=True)
            )
        except KubeError as error:
            if error.code not in (404, 409) and "metadata.uid" not in error.message:
                raise

    async def _delete(self, pod: Object) -> None:
        name, namespace, uid = (pod["metadata"][key] for key in ("name", "namespace", "uid"))
        with tolerating(409):
            await self._kube.delete("Pod", name, namespace, grace=0, uid=uid)


async def _persist(write: Callable[[], Awaitable[object]]) -> None:
    """Repeat a write for as long as the API server is away."""
    while True:
        with contextlib.suppress(aiohttp.ClientError, TimeoutError), tolerating(429, 500, 503, 504):
            await write()
            return
        await asyncio.sleep(0.2)
