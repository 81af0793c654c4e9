"""Retry delays. tenacity chooses them; the waiting is left to the queue, so no worker sleeps."""

import random
from collections.abc import Hashable

import tenacity

from reconciler.kube.errors import Failure, Terminal


class _Jittered(tenacity.wait_exponential):
    """A wait times a random factor. Unlike tenacity's own jitter, it survives at the cap."""

    def __init__(self, base: float, cap: float, jitter: tuple[float, float]) -> None:
        super().__init__(multiplier=base, max=cap)
        self._jitter = jitter

    def __call__(self, retry_state: tenacity.RetryCallState) -> float:
        delay = super().__call__(retry_state) * random.uniform(*self._jitter)
        error = retry_state.outcome.exception() if retry_state.outcome else None
        if isinstance(error, Failure):
            return max(min(delay, error.retry_within), error.retry_after)
        return delay


def _retryable(error: BaseException) -> bool:
    return isinstance(error, Exception) and not isinstance(error, Terminal)


class Backoff:
    """Doubles from `base` to `cap` for each key, times a factor drawn from `jitter`."""

    def __init__(self, base: float, cap: float, jitter: tuple[float, float] = (0.8, 1)) -> None:
        self._policy = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception(_retryable), wait=_Jittered(base, cap, jitter)
        )
        self._failing: dict[Hashable, tenacity.RetryCallState] = {}

    def __len__(self) -> int:
        return len(self._failing)

    def delay_after(self, key: Hashable, error: Exception) -> float | None:
        """Seconds until the next attempt, or None if retrying cannot help."""
        state = self._failing.pop(key, None) or tenacity.RetryCallState(self._policy, None, (), {})
        state.set_exception((type(error), error, error.__traceback__))
        if not self._policy.retry(state):
            return None
        delay = self._policy.wait(state)
        state.prepare_for_next_attempt()  # Also lets go of the traceback.
        self._failing[key] = state
        return delay

    def next_delay(self, key: Hashable) -> float:
        """Seconds until the next attempt, after a setback that no exception stands for."""
        return self.delay_after(key, Failure()) or 0

    def forget(self, key: Hashable) -> None:
        self._failing.pop(key, None)
