"""Counts and logs a controller's failed reconciles, without repeating itself."""

import asyncio
import math
from collections.abc import Hashable

from reconciler.kube import errors
from reconciler.kube.objects import Key
from reconciler.loop.meters import Meters
from reconciler.telemetry import traces
from reconciler.telemetry.logs import log

_REPEAT_SECONDS = 600


def gravest(error: Exception) -> Exception:
    """The one error that stands for a TaskGroup's: a bug, else one that needs a retry."""
    if not isinstance(error, ExceptionGroup):
        return error
    return min(
        map(gravest, error.exceptions),
        key=lambda each: [
            isinstance(each, kind) for kind in (errors.Failure, errors.Terminal, errors.Stale)
        ],
    )


class Failures:
    def __init__(self, meters: Meters, timeout: float) -> None:
        self._meters = meters
        self._timeout = timeout
        self._said: set[Hashable] = set()
        self._said_until = -math.inf

    def report(self, key: Key, error: Exception, delay: float | None, *, timed_out: bool) -> None:
        """Count and log a failed pass. `delay` is the time until the retry, if there is one."""
        traces.mark_failed(error)
        self._meters.errors.inc()
        retry_in = None if delay is None else round(delay, 3)
        if timed_out:
            self._meters.timeouts.inc()
            log.error("reconcile timed out", seconds=self._timeout, retry_in=retry_in)
        elif isinstance(error, errors.Failure):
            if delay is None:
                self._meters.terminal_errors.inc()
            say = log.error if self._is_news(key, error) else log.debug
            say("reconcile failed", error=str(error), retry_in=retry_in)
        else:
            self._meters.panics.inc()
            log.error("reconcile crashed", exc_info=error, retry_in=retry_in)

    def _is_news(self, key: Key, error: errors.Failure) -> bool:
        """False for a failure that was logged lately, so that a retry does not repeat it."""
        # A missing right or a dead server fails every key alike, and is said once for all.
        if isinstance(error, errors.Unreachable):
            topic: Hashable = errors.Unreachable
        elif isinstance(error, errors.Forbidden) and " cannot " in error.message:
            topic = error.message.partition(" cannot ")[2]
        else:
            topic = (key, str(error))
        now = asyncio.get_running_loop().time()
        if now >= self._said_until:
            self._said, self._said_until = set(), now + _REPEAT_SECONDS
        news = topic not in self._said
        self._said.add(topic)
        return news
