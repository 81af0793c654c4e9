"""Talks to the task executor in each pod.

It runs beside the reconciles, not in them: a few pods that do not answer would otherwise take up
every worker, and nobody would get a sandbox. A reconcile says what it wants and reads what is
known; it is woken when that changes.

A call that hangs keeps its socket until it times out, so there are two lanes. An executor that does
not answer promptly is moved to the slow lane, where it holds up only others like it.

An executor runs a `preStart` hook inside the request that brings the task, and kills the hook if we
hang up. Such a call may take half an hour, so it has a third lane, and no round waits for it.
"""

import asyncio
import math
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from itertools import count
from typing import NamedTuple

import attrs

from reconciler.features.sandboxes import metrics
from reconciler.features.sandboxes.settings import SandboxSettings
from reconciler.features.sandboxes.tasks import protocol
from reconciler.features.sandboxes.tasks.processes import Processes, hook_seconds
from reconciler.features.sandboxes.tasks.protocol import ProcessStatus, Task
from reconciler.features.sandboxes.tasks.results import Result, TaskState
from reconciler.features.sandboxes.views import Pod, Sandbox
from reconciler.kube import errors
from reconciler.kube.fairness import FairLimiter
from reconciler.kube.objects import JSON, Key
from reconciler.telemetry import traces
from reconciler.telemetry.logs import log

_STOP_POLL_SECONDS = 0.5
# Each call takes a file descriptor. Three lanes leave a quarter of the usual soft limit, 1024.
_CALLS_PER_LANE = 256
_CALLS_PER_SANDBOX = 128
_STARTS_AT_ONCE = 32
_PROMPT_SECONDS = 0.25
_SLOW_LANE_SECONDS = 30
# An executor may not be listening yet when its pod turns ready. About 10 s at the default poll.
_ROUNDS_BEFORE_WARNING = 4
_MAX_MESSAGE = 1024


class TaskRequest(NamedTuple):
    """A pod whose executor is to be polled and given its task, or to be told to stop."""

    replica: int
    pod: Pod
    stop: bool = False


@attrs.define(eq=False)
class ExecutorState:
    """What is known of one pod's executor."""

    request: TaskRequest
    task: int | None = None
    """The task that it has, or is to get."""
    state: TaskState | None = None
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
    failed_rounds: int = 0
    refusal: str = ""
    """Why it has not accepted its task, once that has lasted for several rounds."""
    hook: asyncio.Task[None] | None = None
    """The call that is waiting for its `preStart` hook."""
    failing_since: float = math.inf
    due: float = -math.inf
    slow_until: float = -math.inf
    """Until then its calls take the slow lane."""

    @property
    def over(self) -> bool:
        return self.stopped or self.abandoned if self.request.stop else self.result is not None

    def count_failure(self) -> None:
        if self.error and not self.accepted:
            self.failed_rounds += 1
            if self.failed_rounds >= _ROUNDS_BEFORE_WARNING:
                self.refusal = self.error

    def news(self) -> tuple[object, ...]:
        failing = bool(self.error), bool(self.refusal)
        return self.state, self.accepted, self.tried, self.over, failing


@attrs.define(eq=False)
class _SandboxTasks:
    sandbox: Sandbox
    runs: dict[str, ExecutorState] = attrs.field(factory=dict)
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
        self._followed: dict[Key, _SandboxTasks] = {}
        self._new: asyncio.Queue[_SandboxTasks] = asyncio.Queue()
        self._fast_lane = FairLimiter(_CALLS_PER_LANE)
        self._slow_lane = FairLimiter(_CALLS_PER_LANE)
        self._hook_lane = FairLimiter(_CALLS_PER_LANE)
        self._starting = asyncio.Semaphore(_STARTS_AT_ONCE)
        self._building = asyncio.Lock()

    def follow(
        self,
        sandbox: Sandbox,
        requests: Sequence[TaskRequest],
        processes: Processes | None,
        finished: Iterable[int],
    ) -> None:
        """Follow these pods and no others. Without `processes` no task is sent."""
        tasks = self._followed.get(sandbox.key)
        if tasks and (tasks.sandbox.uid != sandbox.uid or not requests):
            self.dismiss(sandbox.key)
            tasks = None
        if not requests:
            return
        if tasks is None:
            tasks = self._followed[sandbox.key] = _SandboxTasks(sandbox)
            self._new.put_nowait(tasks)
        before, tasks.runs = tasks.runs, {}
        for request in requests:
            run = before.get(request.pod.uid)
            if run is None or run.request.stop != request.stop:
                run = ExecutorState(request, slow_until=run.slow_until if run else -math.inf)
                tasks.changed.set()
            run.request = request
            tasks.runs[request.pod.uid] = run
        _hang_up(run for uid, run in before.items() if tasks.runs.get(uid) is not run)
        tasks.processes, tasks.finished = processes, frozenset(finished)

    def dismiss(self, key: Key) -> None:
        if tasks := self._followed.get(key):
            _hang_up(tasks.runs.values())
        self.suspend(key)

    def suspend(self, key: Key) -> None:
        """Start no more calls, but let the hooks that are running finish."""
        if tasks := self._followed.pop(key, None):
            tasks.runs = {}
            if tasks.worker:
                tasks.worker.cancel()

    def answers(self, sandbox: Sandbox) -> dict[str, ExecutorState]:
        """By pod uid. They are the live states, valid only until the next suspension."""
        tasks = self._followed.get(sandbox.key)
        if tasks is None or tasks.sandbox.uid != sandbox.uid:
            return {}
        return tasks.runs

    async def run(self) -> None:
        async with (
            protocol.new_session() as self._session,
            asyncio.TaskGroup() as self._workers,
        ):
            while True:
                tasks = await self._new.get()
                if self._followed.get(tasks.sandbox.key) is tasks:
                    tasks.worker = self._workers.create_task(self._poll(tasks))

    async def _poll(self, tasks: _SandboxTasks) -> None:
        clock = asyncio.get_running_loop().time
        while True:
            tasks.changed.clear()
            if due := [run for run in _to_poll(tasks) if run.due <= clock()]:
                await self._round(tasks, due)
            soonest = min((run.due for run in _to_poll(tasks)), default=None)
            with suppress(TimeoutError):
                async with asyncio.timeout_at(soonest and max(soonest, clock())):
                    await tasks.changed.wait()

    async def _round(self, tasks: _SandboxTasks, runs: list[ExecutorState]) -> None:
        before = [run.news() for run in runs]
        # All are asked before any is sent a task: upstream may have assigned them differently.
        lacking: set[ExecutorState] = set()

        async def ask(run: ExecutorState) -> None:
            if await self._ask(tasks, run):
                lacking.add(run)

        await _for_each(runs, ask)
        if (processes := tasks.processes) and (idle := [run for run in runs if run in lacking]):
            _assign_tasks(tasks, idle)
            await _for_each(idle, lambda run: self._send(tasks, run, processes))
        now, poll = asyncio.get_running_loop().time(), self._settings.task_poll
        for run in runs:
            run.tried = True
            run.count_failure()
            run.due = now + (min(poll, _STOP_POLL_SECONDS) if run.request.stop else poll)
            if run.request.stop and now - run.failing_since >= self._settings.task_stop_timeout:
                run.abandoned = not run.request.pod.paused  # Giving up would delete it.
        if before != [run.news() for run in runs]:
            self._wake(tasks.sandbox.key)

    async def _ask(self, tasks: _SandboxTasks, run: ExecutorState) -> bool:
        """Whether the executor answered, and lacks a task that it should have."""
        listed = await self._call(tasks, run, [] if run.request.stop else None)
        if run.request.stop:
            run.stopped = listed == []
            return False
        return listed is not None and not _note(tasks.sandbox, run, listed)

    async def _send(self, tasks: _SandboxTasks, run: ExecutorState, processes: Processes) -> None:
        # A large task takes milliseconds to build, so only one is built in each turn of the loop.
        async with self._building:
            await asyncio.sleep(0)
            if run.task is None or not (process := processes[run.task]):
                return
        task = {"name": f"{tasks.sandbox.name}-{run.task}", "process": process}
        if seconds := hook_seconds(process):
            run.hook = self._workers.create_task(self._send_with_hook(tasks, run, task, seconds))
        else:
            _note_sent(tasks.sandbox, run, await self._call(tasks, run, [task]))

    async def _send_with_hook(
        self, tasks: _SandboxTasks, run: ExecutorState, task: JSON, seconds: int
    ) -> None:
        key = tasks.sandbox.key
        async with self._hook_lane.slot(key.namespace, key.name):
            await self._wait_for_turn()
            _note_sent(tasks.sandbox, run, await self._request(tasks, run, [task], seconds))
        run.hook = None
        run.count_failure()
        tasks.changed.set()
        self._wake(key)

    async def _call(
        self, tasks: _SandboxTasks, run: ExecutorState, body: list[JSON] | None
    ) -> list[Task] | None:
        key, clock = tasks.sandbox.key, asyncio.get_running_loop().time
        if run.slow_until < clock():
            # Only a poll is cut short, since hanging up on a POST kills the hook that it runs.
            # Stops have a share of their own, as they come with no poll before them.
            async with self._fast_lane.slot((key.namespace, run.request.stop), key.name):
                await self._wait_for_turn()
                with suppress(TimeoutError):
                    async with asyncio.timeout(_PROMPT_SECONDS if body is None else None):
                        return await self._request(tasks, run, body)
            run.slow_until = clock() + _SLOW_LANE_SECONDS
        async with self._slow_lane.slot((key.namespace, bool(run.error)), key.name):
            await self._wait_for_turn()
            return await self._request(tasks, run, body)

    async def _wait_for_turn(self) -> None:
        """Calls that start together also time out together, and hundreds would stall the loop."""
        async with self._starting:
            await asyncio.sleep(0)

    async def _request(
        self, tasks: _SandboxTasks, run: ExecutorState, body: list[JSON] | None, hook: int = 0
    ) -> list[Task] | None:
        pod, clock = run.request.pod, asyncio.get_running_loop().time
        method, path = ("GET", "/getTasks") if body is None else ("POST", "/setTasks")
        if tasks.runs.get(pod.uid) is not run:
            return None
        began = clock()
        try:
            self._permit(tasks.sandbox, pod)
            # Polls would drown every other span.
            trace = traces.child_span if body is None else traces.span
            with trace(f"{method} {path}", {"namespace": pod.namespace, "name": pod.name}):
                listed = await protocol.call(self._session, pod.status.ip, method, path, body, hook)
        except errors.WriteRefused:
            return None
        except protocol.NO_ANSWER as error:
            metrics.EXECUTOR_CALLS.labels("error").inc()
            why = f"{method} {path}: {str(error)[:200] or 'no answer in time'}"
            if run.failing_since == math.inf and run.state is None:
                log.info("a task executor does not answer", pod=str(pod.key), error=why)
            run.error, run.failing_since = why, min(run.failing_since, began)
            if isinstance(error, TimeoutError):
                run.slow_until = clock() + _SLOW_LANE_SECONDS
            return None
        metrics.EXECUTOR_CALLS.labels("ok").inc()
        run.error, run.failing_since = "", math.inf
        return listed


def _to_poll(tasks: _SandboxTasks) -> list[ExecutorState]:
    """An executor answers nothing while it runs a hook."""
    return [run for run in tasks.runs.values() if not (run.over or run.hook)]


def _hang_up(runs: Iterable[ExecutorState]) -> None:
    for run in runs:
        if run.hook:
            run.hook.cancel()


async def _for_each(
    runs: list[ExecutorState], call: Callable[[ExecutorState], Awaitable[None]]
) -> None:
    """Concurrently, but without an asyncio task for each of thousands of pods."""
    left = iter(runs)

    async def work() -> None:
        for run in left:
            await call(run)

    await asyncio.gather(*(work() for _ in runs[:_CALLS_PER_SANDBOX]))


def _note_sent(sandbox: Sandbox, run: ExecutorState, listed: list[Task] | None) -> None:
    if listed is not None:
        run.accepted = True
        _note(sandbox, run, listed)


def _note(sandbox: Sandbox, run: ExecutorState, listed: list[Task]) -> bool:
    """Take in an executor's list. False if none of the sandbox's tasks is in it."""
    run.state = TaskState.UNKNOWN
    for task in listed:
        owner, _, index = task.name.rpartition("-")
        if owner != sandbox.name or not index.isdecimal() or len(index) > 9:
            continue
        run.task, run.accepted = int(index), True
        status = task.process_status or ProcessStatus()
        if ended := status.terminated:
            run.result = Result(run.request.pod.uid, run.task, ended.exit_code)
            run.state = run.result.state
            run.message = ended.message[:_MAX_MESSAGE] if ended.exit_code else ""
        elif status.running is not None:
            run.state = TaskState.RUNNING
        return True
    return False


def _assign_tasks(tasks: _SandboxTasks, idle: list[ExecutorState]) -> None:
    """Pod i gets task i, unless another pod has that one."""
    taken = {run.task for run in tasks.runs.values()}
    displaced = [run for run in idle if run.task is None and run.request.replica in taken]
    for run in idle:
        if run.task is None and run.request.replica not in taken:
            run.task = run.request.replica
    taken |= {run.task for run in idle} | tasks.finished
    for run, free in zip(displaced, (i for i in count() if i not in taken), strict=False):
        run.task = free
