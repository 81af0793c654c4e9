"""Many calls in one reconcile."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Iterable
from typing import TypeVar

from reconciler.kube import errors

R = TypeVar("R")
H = TypeVar("H", bound=Hashable)


async def or_failure(call: Awaitable[R]) -> R | errors.Failure:
    try:
        return await call
    except errors.Failure as error:
        return error


async def read_all(
    read: Callable[[H], Awaitable[R]], items: Iterable[H]
) -> dict[H, R | errors.Failure]:
    """Read all items at once. A read that fails is there as its error, for `decide` to see."""
    async with asyncio.TaskGroup() as group:
        tasks = {item: group.create_task(or_failure(read(item))) for item in items}
    return {item: task.result() for item, task in tasks.items()}
