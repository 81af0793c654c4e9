"""Many calls in one reconcile."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

from reconciler.kube import errors

T = TypeVar("T")


async def attempt_all(
    call: Callable[[T], Awaitable[object]], items: Iterable[T]
) -> list[errors.Failure | None]:
    """At once, and each to its end: a write that is cancelled has an unknown outcome."""

    async def attempt(item: T) -> errors.Failure | None:
        try:
            await call(item)
        except errors.Failure as error:
            return error
        return None

    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(attempt(item)) for item in items]
    return [task.result() for task in tasks]
