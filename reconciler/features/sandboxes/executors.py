"""Talks to the task executor in each pod.

It runs beside the reconciles, not in them: a few pods that do not answer would otherwise take up
every worker, and nobody would get a sandbox. A reconcile says what it wants and reads what is
known; it is woken when that changes.
"""

import asyncio
import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import count
from typing import NamedTuple

import attrs

from reconciler.features.sandboxes import executor_api, metrics
from reconciler.features.sandboxes.executor_api import ProcessStatus, Task
from reconciler.features.sandboxes.settings import SandboxSettings
from reconciler.features.sandboxes.tasks import Processes, Result, State
from reconciler.features.sandboxes.views import Pod, Sandbox
from reconciler.kube import errors
from reconciler.kube.objects import JSON, Key
from reconciler.telemetry import traces
from reconciler.telemetry.logs import log

_STOP_POLL_SECONDS = 0.5
_CALLS_AT_ONCE = 256
_MAX_MESSAGE = 1024


class Order(NamedTuple):
    replica: int
    pod: Pod
    stop: bool = False


@attrs.define(eq=False)
class Run:
    """What is known of one pod's executor."""

    order: Order
    task: int | None = None
    """The task that it has, or is to get."""
    state: State | None = None
    """None until it has answered."""
    result: Result | None = None
    message: str = ""
    """Of a failed task."""
    accepted: bool = False
    tried: bool = False
    stopped: bool = False
    abandoned: bool = False
    """It was to stop, and has not answered for too long."""
    error: str = ""
    failing_since: float = math.inf
    due: float = -math.inf

    @property
    def over(self) -> bool:
        return self.stopped or self.abandoned if self.order.stop else self.result is not None

    def news(self) -> tuple[object, ...]:
        return self.state, self.accepted, self.tried, self.over, bool(self.error)


@attrs.define(eq=False)
class _Crew:
    sandbox: Sandbox
    runs: dict[str, Run] = attrs.field(factory=dict)
    processes: Processes | None = None
    finished: frozenset[int] = frozenset()
    changed: asyncio.Event = attrs.field(factory=asyncio.Event)
    worker: asyncio.Task[None] | None = None


class Executors:
    def __init__(
        self,
        settings: SandboxSettings,
        permit: Callable[[Sandbox, Pod], None],
        wake: Callable[[Key], None],
    ) -> None:
        """`permit` raises `WriteRefused` unless this sandbox may talk to this pod right now."""
        self._settings = settings
        self._permit = permit
        self._wake = wake
        self._crews: dict[Key, _Crew] = {}
        self._new: asyncio.Queue[_Crew] = asyncio.Queue()
        self._slots = asyncio.Semaphore(_CALLS_AT_ONCE)

    def direct(
        self,
        sandbox: Sandbox,
        orders: Sequence[Order],
        processes: Processes | None = None,
        finished: Iterable[int] = (),
    ) -> list[Run]:
        """Follow these pods and no others. Without `processes` no task is sent."""
        crew = self._crews.get(sandbox.key)
        if crew and (crew.sandbox.uid != sandbox.uid or not orders):
            self.dismiss(sandbox.key)
            crew = None
        if not orders:
            return []
        if crew is None:
            crew = self._crews[sandbox.key] = _Crew(sandbox)
            self._new.put_nowait(crew)
        before, crew.runs = crew.runs, {}
        for order in orders:
            run = before.get(order.pod.uid)
            if run is None or run.order.stop != order.stop:
                run = Run(order)
                crew.changed.set()
            run.order = order
            crew.runs[order.pod.uid] = run
        crew.processes, crew.finished = processes, frozenset(finished)
        return list(crew.runs.values())

    def dismiss(self, key: Key) -> None:
        if (crew := self._crews.pop(key, None)) and crew.worker:
            crew.worker.cancel()

    def runs(self, key: Key) -> list[Run]:
        return list(crew.runs.values()) if (crew := self._crews.get(key)) else []

    async def run(self) -> None:
        async with (
            executor_api.new_session() as self._session,
            asyncio.TaskGroup() as workers,
        ):
            while True:
                crew = await self._new.get()
                if self._crews.get(crew.sandbox.key) is crew:
                    crew.worker = workers.create_task(self._follow(crew))

    async def _follow(self, crew: _Crew) -> None:
        clock = asyncio.get_running_loop().time
        while True:
            crew.changed.clear()
            if due := [run for run in crew.runs.values() if not run.over and run.due <= clock()]:
                await self._round(crew, due)
            soonest = min((run.due for run in crew.runs.values() if not run.over), default=None)
            with suppress(TimeoutError):
                async with asyncio.timeout_at(soonest and max(soonest, clock())):
                    await crew.changed.wait()

    async def _round(self, crew: _Crew, runs: list[Run]) -> None:
        before = [run.news() for run in runs]
        # All are asked before any is sent a task: upstream may have dealt them in another order.
        lacking = await asyncio.gather(*(self._ask(crew, run) for run in runs))
        idle = [run for run, lacks in zip(runs, lacking, strict=True) if lacks]
        await asyncio.gather(*(self._send(crew, run, body) for run, body in _deal(crew, idle)))
        now, poll = asyncio.get_running_loop().time(), self._settings.task_poll
        for run in runs:
            run.tried = True
            run.due = now + (min(poll, _STOP_POLL_SECONDS) if run.order.stop else poll)
            if run.order.stop and now - run.failing_since >= self._settings.task_stop_timeout:
                run.abandoned = not run.order.pod.paused  # Giving up would delete it.
        if before != [run.news() for run in runs]:
            self._wake(crew.sandbox.key)

    async def _ask(self, crew: _Crew, run: Run) -> bool:
        """Whether the executor answered, and lacks a task that it should have."""
        listed = await self._call(crew, run, [] if run.order.stop else None)
        if run.order.stop:
            run.stopped = listed == []
            return False
        return listed is not None and not _note(crew.sandbox, run, listed)

    async def _send(self, crew: _Crew, run: Run, task: JSON) -> None:
        if (listed := await self._call(crew, run, [task])) is not None:
            run.accepted = True
            _note(crew.sandbox, run, listed)

    async def _call(self, crew: _Crew, run: Run, body: list[JSON] | None) -> list[Task] | None:
        pod = run.order.pod
        method, path = ("GET", "/getTasks") if body is None else ("POST", "/setTasks")
        async with self._slots:
            began = asyncio.get_running_loop().time()
            try:
                if crew.runs.get(pod.uid) is not run:
                    return None
                self._permit(crew.sandbox, pod)
                # Polls would drown every other span.
                trace = traces.child_span if body is None else traces.span
                with trace(f"{method} {path}", {"namespace": pod.namespace, "name": pod.name}):
                    listed = await executor_api.call(
                        self._session, pod.status.ip, method, path, body
                    )
            except errors.WriteRefused:
                return None
            except executor_api.NO_ANSWER as error:
                metrics.EXECUTOR_CALLS.labels("error").inc()
                why = f"{method} {path}: {str(error)[:200] or 'no answer in time'}"
                if run.failing_since == math.inf and run.state is None:
                    log.info("a task executor does not answer", pod=str(pod.key), error=why)
                run.error, run.failing_since = why, min(run.failing_since, began)
                return None
        metrics.EXECUTOR_CALLS.labels("ok").inc()
        run.error, run.failing_since = "", math.inf
        return listed


def _note(sandbox: Sandbox, run: Run, listed: list[Task]) -> bool:
    """Take in an executor's list. False if none of the sandbox's tasks is in it."""
    run.state = State.UNKNOWN
    for task in listed:
        owner, _, index = task.name.rpartition("-")
        if owner != sandbox.name or not index.isdecimal() or len(index) > 9:
            continue
        run.task, run.accepted = int(index), True
        status = task.process_status or ProcessStatus()
        if ended := status.terminated:
            run.result = Result(run.order.pod.uid, run.task, ended.exit_code)
            run.state = run.result.state
            run.message = ended.message[:_MAX_MESSAGE] if ended.exit_code else ""
        elif status.running is not None:
            run.state = State.RUNNING
        return True
    return False


def _deal(crew: _Crew, idle: list[Run]) -> Iterable[tuple[Run, JSON]]:
    """Pod i gets task i, unless another pod has that one."""
    if crew.processes is None or not idle:
        return
    taken = {run.task for run in crew.runs.values()}
    displaced = [run for run in idle if run.task is None and run.order.replica in taken]
    for run in idle:
        if run.task is None and run.order.replica not in taken:
            run.task = run.order.replica
    taken |= {run.task for run in idle} | crew.finished
    for run, free in zip(displaced, (i for i in count() if i not in taken), strict=False):
        run.task = free
    for run in idle:
        if run.task is not None and (process := crew.processes[run.task]):
            yield run, {"name": f"{crew.sandbox.name}-{run.task}", "process": process}
