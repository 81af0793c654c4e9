"""Our share of the project's request allowance.

The cloud controller manager and the CSI driver draw on the same allowance, and a cluster suffers
more from their failures than from ours. So we stop at a reserve, and leave the rest to them.
"""

import threading
import time
from collections.abc import Callable, Mapping

from reconciler.features.hetzner.cloud.errors import RateLimited

RESERVE = 0.1


class Allowance:
    """Shared by the client's threads."""

    def __init__(self, probe_every: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._probe_every = probe_every
        self._clock = clock
        self._lock = threading.Lock()
        self.known = False
        self.limit = 3600
        self._remaining = float(self.limit)
        self._as_of = clock()

    @property
    def remaining(self) -> float:
        """Hetzner's last word, plus what has come back since."""
        refill = (self._clock() - self._as_of) * self.limit / 3600
        return min(self.limit, self._remaining + refill)

    def take(self) -> None:
        """Account for one request, or refuse it: a caller that waited would hold a worker."""
        with self._lock:
            # Inside the reserve a rare request still goes, since only an answer tells the truth.
            wait = self._as_of + self._probe_every - self._clock()
            if self.remaining < self.limit * RESERVE and wait > 0:
                raise RateLimited(
                    "the Hetzner project's request allowance is nearly spent; requests are paused",
                    "rate_limit_exceeded",
                    retry_after=wait,
                )
            self._set(self.remaining - 1)

    def observe(self, status: int, headers: Mapping[str, str]) -> None:
        limit = headers.get("RateLimit-Limit", "")
        remaining = "0" if status == 429 else headers.get("RateLimit-Remaining", "")
        with self._lock:
            if limit.isdecimal():
                self.limit = int(limit)
            if remaining.isdecimal():
                self.known = True
                self._set(int(remaining))

    def _set(self, remaining: float) -> None:
        self._remaining, self._as_of = max(0, remaining), self._clock()
