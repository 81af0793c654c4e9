"""Creates a batch of pods."""

from collections.abc import Sequence
from itertools import islice

from reconciler.features.sandboxes import templates
from reconciler.features.sandboxes.cluster import Cluster
from reconciler.features.sandboxes.situation import Situation
from reconciler.features.sandboxes.views import Pod
from reconciler.kube import errors
from reconciler.kube.objects import JSON, Object
from reconciler.loop.batch import attempt_all
from reconciler.loop.context import Context
from reconciler.words import some

BATCH = 500
"""The most pods that one reconcile creates; their arrival brings the next."""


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
        ctx.events.normal(owner, "SuccessfulCreate", f"Created {some(made)}")
    if failures and isinstance(failures[0], errors.ApiError):
        ctx.events.warning(owner, "FailedCreate", failures[0].message)
    return len(made), next(iter(failures), None)


async def create_missing(cluster: Cluster, seen: Situation) -> list[errors.Failure]:
    """A sandbox's own pods. Returns the first failure, if any."""
    sandbox = seen.sandbox
    # A pod of an earlier sandbox of this name wakes us when it has gone.
    bodies = [
        body
        for body in islice(templates.missing_pods(sandbox, seen.slots), BATCH)
        if sandbox.sibling(body["metadata"]["name"]) not in cluster.pods
    ]
    _, failure = await create_pods(cluster.ctx, sandbox, bodies)
    return [failure] if failure else []
