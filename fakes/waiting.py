"""Wait for a condition, never for a duration.

    pod = await eventually(lambda: kube.get("Pod", "web", namespace))  # Until it is truthy.

    async def is_running():
        assert (await kube.get("Pod", "web", namespace))["status"]["phase"] == "Running"

    await until_passes(is_running)                                     # Until it stops raising.

A check is sync or async. A failed assertion, a missing key or index and a subscripted None all
mean "not yet"; any other error ends the wait. A timeout shows the last value or error.
"""

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

T = TypeVar("T")


async def eventually(check: Callable[[], Awaitable[T] | T], timeout: float = 60) -> T:
    """Call `check` until it returns something truthy, and return that."""
    __tracebackhide__ = True
    return await _poll(check, bool, timeout)


async def until_passes(check: Callable[[], Awaitable[None] | None], timeout: float = 60) -> None:
    """Call `check`, which asserts and returns nothing, until its assertions hold."""
    __tracebackhide__ = True
    if (value := await _poll(check, lambda _: True, timeout)) is not None:
        raise TypeError(f"the check returned {value!r}; use eventually() to wait for a value")


async def _poll(check: Callable[[], Any], accept: Callable[[Any], bool], timeout: float) -> Any:
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    pause = 0.02
    while True:
        cause = None
        try:
            value = check()
            if inspect.isawaitable(value):
                value = await value
            if accept(value):
                return value
            last = f"returned {value!r}"
        except (AssertionError, LookupError, TypeError) as error:
            if isinstance(error, TypeError) and "'NoneType'" not in str(error):
                raise
            cause, last = error, f"raised {type(error).__name__}: {error}"
        if time.monotonic() >= deadline:
            name = getattr(check, "__name__", "the check")
            raise AssertionError(f"after {timeout} s, {name} still {last}") from cause
        await asyncio.sleep(pause)
        pause = min(pause * 1.3, 0.25)
