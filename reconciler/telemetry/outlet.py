"""Where the service's log goes: a file descriptor that can neither stall nor end the process."""

import os
import select
import threading
from collections import deque

from reconciler.telemetry import metrics

_BACKLOG_BYTES = 2**20


class Outlet:
    """Writes each line at once if that cannot block, and otherwise leaves it to a thread.

    A line that finds the backlog full, or whose write fails, is dropped and counted. Handing every
    line to the thread would cost a context switch each, and lose the last ones in a crash.
    """

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._ready = select.poll()
        self._ready.register(descriptor, select.POLLOUT)
        self._backlog: deque[bytes] = deque()
        self._waiting_bytes = 0
        self._changed = threading.Condition()
        threading.Thread(target=self._work_off, name="log", daemon=True).start()

    def write(self, text: str) -> None:
        line = text.encode(errors="backslashreplace")
        with self._changed:
            # A pipe that is ready promises room for only this much.
            if not self._backlog and len(line) <= select.PIPE_BUF and self._ready.poll(0):
                self._send(line)
            elif self._waiting_bytes + len(line) > _BACKLOG_BYTES:
                metrics.LOGS_DROPPED.inc()
            else:
                self._backlog.append(line)
                self._waiting_bytes += len(line)
                self._changed.notify_all()

    def flush(self) -> None:
        """Does nothing: structlog calls it after each line, and must not wait."""

    def drain(self, seconds: float) -> None:
        """Wait at most this long for the backlog to be written."""
        with self._changed:
            self._changed.wait_for(lambda: not self._backlog, seconds)

    def _work_off(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._backlog)
            self._send(self._backlog[0])
            with self._changed:
                self._waiting_bytes -= len(self._backlog.popleft())
                self._changed.notify_all()

    def _send(self, line: bytes) -> None:
        try:
            while line:
                line = line[os.write(self._descriptor, line) :]
        except OSError:
            metrics.LOGS_DROPPED.inc()
