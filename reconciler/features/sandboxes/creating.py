"""Creates a batch of pods."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import TypeVar

from reconciler.features.sandboxes.views import Pod, listed
from reconciler.kube import errors
from reconciler.kube.objects import JSON, Object
from reconciler.loop.context import Context

T = TypeVar("T")

BATCH = 500
"""The most pods that one reconcile creates; their arrival brings the next."""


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


async def create_pods(
    ctx: Context, owner: Object, bodies: Sequence[JSON]
) -> tuple[int, errors.Failure | None]:
    """How many were created, and the first failure.

    In doubling batches, so that a full quota or a bad template costs one request, not hundreds.
    A name that is taken stops nothing.
    """
    made: list[str] = []
    failures: list[errors.Failure] = []
    start = 0
    while start < len(bodies) and all(isinstance(f, errors.AlreadyExists) for f in failures):
        batch = bodies[start : 2 * start + 1]
        start += len(batch)
        outcomes = await attempt_all(lambda body: ctx.api.create(Pod, body), batch)
        made += [b["metadata"]["name"] for b, f in zip(batch, outcomes, strict=True) if not f]
        failures += filter(None, outcomes)
    if made:
        ctx.events.normal(owner, "SuccessfulCreate", f"Created {listed(made)}")
    if failures and isinstance(failures[0], errors.ApiError):
        ctx.events.warning(owner, "FailedCreate", failures[0].message)
    return len(made), next(iter(failures), None)
