"""One controller's share of the metrics, all present at zero from the start."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from reconciler.kube.objects import Key
from reconciler.loop.workqueue import Priority
from reconciler.telemetry import metrics


class Meters:
    def __init__(self, name: str, workers: int) -> None:
        self._name = name
        self._started: dict[Key, float] = {}
        self.results = {
            result: metrics.RECONCILES.labels(name, result)
            for result in ("success", "error", "requeue", "requeue_after")
        }
        self.errors = metrics.ERRORS.labels(name)
        self.terminal_errors = metrics.TERMINAL_ERRORS.labels(name)
        self.panics = metrics.PANICS.labels(name)
        self.timeouts = metrics.TIMEOUTS.labels(name)
        self.adds = metrics.ADDS.labels(name, name)
        self.retries = metrics.RETRIES.labels(name, name)
        self._reconcile_time = metrics.RECONCILE_TIME.labels(name)
        self._queue_time = metrics.QUEUE_TIME.labels(name, name)
        self._work_time = metrics.WORK_TIME.labels(name, name)
        metrics.MAX_WORKERS.labels(name).set(workers)
        metrics.ACTIVE_WORKERS.labels(name).set_function(self._started.__len__)
        metrics.UNFINISHED.labels(name, name).set_function(lambda: sum(self._ages()))
        metrics.LONGEST.labels(name, name).set_function(lambda: max(self._ages(), default=0))

    def follow(
        self,
        *,
        depth: Callable[[Priority], int],
        busy: Callable[[], int],
        blocked: Callable[[], bool],
    ) -> None:
        """Have the gauges read at scrape time, which costs a reconcile nothing."""
        name = self._name
        for priority in Priority:
            metrics.DEPTH.labels(name, name, int(priority)).set_function(partial(depth, priority))
        metrics.AWAITING_WRITES.labels(name).set_function(lambda: busy() - len(self._started))
        metrics.BLOCKED.labels(name).set_function(blocked)

    def _ages(self) -> list[float]:
        now = time.perf_counter()
        return [now - started for started in self._started.values()]

    @contextmanager
    def running(self, key: Key, waited: float) -> Iterator[None]:
        self._queue_time.observe(waited)
        self._started[key] = time.perf_counter()
        try:
            yield
        finally:
            elapsed = time.perf_counter() - self._started.pop(key)
            self._reconcile_time.observe(elapsed)
            self._work_time.observe(elapsed)
