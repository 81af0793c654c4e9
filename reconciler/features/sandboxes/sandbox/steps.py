"""The steps on a sandbox that need more than a plain write."""

from collections.abc import Sequence

import attrs

from reconciler.features.sandboxes import templates
from reconciler.features.sandboxes.tasks.executors import TaskRequest
from reconciler.features.sandboxes.tasks.processes import Processes
from reconciler.features.sandboxes.views import Pod, Pool, Sandbox
from reconciler.kube.client import Client
from reconciler.kube.objects import JSON, Ref
from reconciler.loop.findings import Effect
from reconciler.loop.steps import Step, Update


@attrs.frozen(kw_only=True, eq=False)
class AssignPool(Update):
    """Replaces the `*` in `spec.poolRef`."""

    repeat_cost = 2  # Each time it is undone, the Pool creates and deletes pods too.


@attrs.frozen(kw_only=True, eq=False)
class WriteRecord(Update):
    """Stores the record or the finalizers. The follow-up goes on from the version that it left."""


@attrs.frozen(kw_only=True, eq=False)
class Allocate(WriteRecord):
    """Records new pods. It is the plan's first write, as the ledger ties them to this version."""

    target: Sandbox
    pool: Pool = attrs.field(repr=False)
    pods: Sequence[str]


@attrs.frozen(kw_only=True, eq=False)
class CreateReplica(Step):
    """Creates a pod from the template. The body is built as it is sent, since most may not be."""

    target: Ref
    sandbox: Sandbox = attrs.field(repr=False)
    index: int
    replacement: bool = False
    """Whether it takes the place of a pod that has run."""
    effect: Effect = Effect.CREATE

    def content(self) -> JSON:
        return {"generation": self.sandbox.metadata.generation}

    async def send(self, api: Client) -> Pod:
        body = templates.replica_pod(self.sandbox, self.index, replacement=self.replacement)
        return await api.create(Pod, body)


@attrs.frozen(kw_only=True, eq=False)
class FollowTasks(Step):
    """Says which executors to poll, give a task or stop. The calls run beside the reconciles."""

    target: Sandbox
    requests: Sequence[TaskRequest]
    processes: Processes | None
    finished: Sequence[int]
    effect: None = None
    reason: str = "FollowingTasks"
    message: str = "its task executors are called"


@attrs.frozen(kw_only=True, eq=False)
class Detach(Step):
    """Leaves the Pool, with a template made from the whole pod, which only a live read gives."""

    target: Sandbox
    pod: Pod | None
    """None for a sandbox that has its own pods, and so keeps its template."""
    effect: Effect = Effect.UPDATE
