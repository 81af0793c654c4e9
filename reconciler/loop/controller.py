"""Runs a reconcile coroutine for each queued key, and maps its outcome to the queue."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import NamedTuple

from reconciler.kube import errors, writes
from reconciler.kube.objects import Key, Object, V
from reconciler.kube.writes import Outcome, Write
from reconciler.loop.backoff import Backoff
from reconciler.loop.failures import Failures, gravest
from reconciler.loop.informers import Informers, Unseen
from reconciler.loop.meters import Meters
from reconciler.loop.prerequisites import Prerequisite, first_blocker
from reconciler.loop.store import Change, EvenIfAbsent, Store
from reconciler.loop.workqueue import Priority, WorkQueue
from reconciler.telemetry import logs, traces
from reconciler.telemetry.logs import log

Reconcile = Callable[[Key], Awaitable[float | None]]
"""Runs one pass. Returns the seconds after which to run again, or None to wait for a change.

Raise `Failure` to retry with backoff and `Terminal` not to. A `Stale` error is routine: its
object is read live and the key runs again.
"""

# What woke a key: an object's uid and version, or None for anything else.
_Cause = tuple[str, str] | None


class _Result(NamedTuple):
    label: str
    delay: float | None = None
    failed: bool = False


def _own_key(obj: Object) -> Iterable[Key]:
    return (obj.key,)


class Controller:
    def __init__(
        self,
        name: str,
        kind: str,
        reconcile: Reconcile,
        informers: Informers,
        *,
        workers: int,
        timeout: float,
        backoff: Backoff,
        one_pass: bool = False,
    ) -> None:
        self.name = name
        self._kind = kind
        self._reconcile = reconcile
        self._informers = informers
        self._workers = workers
        self._timeout = timeout
        self._backoff = backoff
        self._one_pass = one_pass
        self._prerequisites: list[Prerequisite] = []
        self._subscriptions: list[Callable[[], None]] = []
        self._meters = Meters(name, workers)
        self._queue: WorkQueue[Key] = WorkQueue(
            self._meters.adds.inc, workers=workers, group=lambda key: key.namespace
        )
        self._busy: dict[Key, dict[_Cause, Priority]] = {}
        """Keys that run or wait to see their writes, and what has woken each meanwhile."""
        self._idle: set[asyncio.Task[None]] = set()
        self._stopping = False
        self._failures = Failures(self._meters, timeout)
        self._meters.follow(
            depth=self._queue.depth,
            busy=self._busy.__len__,
            blocked=lambda: self.blocker is not None,
        )

    def watch(
        self,
        store: Store[V],
        keys: Callable[[V], Iterable[Key]] = _own_key,
        *,
        when: Callable[[V, V], bool] | None = None,
        even_if_absent: bool = False,
    ) -> None:
        """Queue `keys` of an object, both before and after it changes; wait for `store` to sync.

        `when(old, new)` can drop an update, but never an arrival, a departure or a resync.
        With `even_if_absent`, reconciles go on while the store's CRD is not installed.
        """

        def handle(change: Change[V]) -> None:
            old, new, fresh = change
            if when and fresh and old is not None and new is not None and not when(old, new):
                return
            versions = [obj for obj in (old, new) if obj is not None]
            cause = (versions[-1].uid, "" if new is None else new.metadata.resource_version)
            priority = Priority.NORMAL if fresh else Priority.LOW
            for key in dict.fromkeys(key for obj in versions for key in keys(obj)):
                self._wake(key, priority, cause)

        self.needs(EvenIfAbsent(store) if even_if_absent else store)
        # A standby would queue keys that nothing takes, so subscribe only once we run.
        self._subscriptions.append(partial(store.subscribe, handle))

    def needs(self, *prerequisites: Prerequisite) -> None:
        """Start no reconcile while one of these blocks: a store that we read, or a rival."""
        self._prerequisites += prerequisites

    def wake(self, key: Key) -> None:
        """Queue a key for a reason that no store shows."""
        self._wake(key, Priority.NORMAL, None)

    def _wake(self, key: Key, priority: Priority, cause: _Cause) -> None:
        if (causes := self._busy.get(key)) is None:
            self._queue.add(key, priority)
        else:
            causes[cause] = max(priority, causes.get(cause, priority))

    @property
    def blocker(self) -> str | None:
        return first_blocker(self._prerequisites)

    async def run(self) -> None:
        """Reconcile queued keys until `stop`, and then let the running reconciles finish."""
        # Until then the stores hold what a standby saw, which would all look like fresh changes.
        while self.blocker and not self._stopping:
            await self._informers.changed.wait()
        for subscribe in self._subscriptions:
            subscribe()
        async with asyncio.TaskGroup() as tasks:
            # Half are spare: the queue gives them keys only while slow ones hold the others.
            for _ in range(0 if self._stopping else 2 * self._workers):
                self._idle.add(tasks.create_task(self._work(tasks)))

    def stop(self) -> None:
        self._stopping = True
        self._informers.changed.fire()
        for task in self._idle:
            task.cancel()

    async def _work(self, tasks: asyncio.TaskGroup) -> None:
        worker = asyncio.current_task()
        assert worker is not None
        while not self._stopping:
            self._idle.add(worker)
            key, priority, waited = await self._queue.get()
            while self.blocker:
                await self._informers.changed.wait()
            self._idle.remove(worker)

            self._busy[key] = {}
            written: list[Write] = []
            with self._meters.running(key, waited):
                result = await self._attempt(key, written)
            self._meters.results[result.label].inc()
            finish = partial(self._finish, key, priority, result, written)
            if written and not self._stopping and (unseen := self._informers.unseen(written)):
                self._queue.free_worker(key)
                waiter = tasks.create_task(self._finish_later(unseen, finish))
                self._idle.add(waiter)
                waiter.add_done_callback(self._idle.discard)
            else:
                finish()
            # A reconcile with nothing to do never suspends, and thousands in a row would keep
            # the streams, and so a fresh edit, waiting.
            await asyncio.sleep(0)

    async def _finish_later(self, unseen: Unseen, finish: Callable[[], None]) -> None:
        await self._informers.catch_up(unseen)
        finish()

    def _finish(self, key: Key, priority: Priority, result: _Result, written: list[Write]) -> None:
        causes = self._busy.pop(key)
        if result.failed:
            # A reconcile that reports its failure in status would otherwise wake itself for ever.
            causes = {cause: causes[cause] for cause in causes if not _is_echo(cause, written)}
        elif self._one_pass:
            for write in written:
                if write.outcome is Outcome.STORED:
                    causes.pop((write.uid, write.version), None)
        for urgency in causes.values():
            self._queue.add(key, urgency)
        if result.delay is not None:
            self._queue.add(key, priority, result.delay)
        self._queue.done(key)

    async def _attempt(self, key: Key, written: list[Write]) -> _Result:
        fields = {
            "controller": self.name,
            "kind": self._kind,
            "namespace": key.namespace,
            "name": key.name,
        }
        writes.journal.set(written)
        logs.fields.set(fields)
        with traces.span(f"reconcile {self.name}", fields, outbound=False):
            deadline = asyncio.timeout(self._timeout)
            try:
                async with deadline:
                    delay = await self._reconcile(key)
            except Exception as error:
                result = self._failed(key, error, timed_out=deadline.expired())
                # Its frames may hold it in turn, and with it all that the pass has read and built.
                error.__traceback__ = None
            else:
                self._backoff.forget(key)
                result = _Result("success" if delay is None else "requeue_after", delay)
            traces.annotate("result", result.label)
        return result

    def _failed(self, key: Key, error: Exception, *, timed_out: bool) -> _Result:
        error = gravest(error)
        delay = self._backoff.delay_after(key, error)
        if delay is not None:
            self._meters.retries.inc()
        if isinstance(error, errors.Stale):
            log.debug("the object changed; deciding again", error=str(error))
            return _Result("requeue", delay, failed=True)

        self._failures.report(key, error, delay, timed_out=timed_out)
        return _Result("error", delay, failed=True)


def _is_echo(cause: _Cause, written: list[Write]) -> bool:
    return cause is not None and any(
        write.uid == cause[0] and (write.outcome is not Outcome.STORED or write.version == cause[1])
        for write in written
    )
