"""What a decision about one sandbox rests on, and what follows directly from that."""

from collections.abc import Mapping, Sequence
from datetime import datetime

import attrs

from reconciler.features.sandboxes import checkpoints, views
from reconciler.features.sandboxes.allocation import binding, record
from reconciler.features.sandboxes.allocation.assignment import Choice
from reconciler.features.sandboxes.allocation.binding import Binding
from reconciler.features.sandboxes.allocation.record import Record
from reconciler.features.sandboxes.sandbox.status import TaskReport, may_recover
from reconciler.features.sandboxes.settings import SandboxSettings
from reconciler.features.sandboxes.status_writer import StatusSchema
from reconciler.features.sandboxes.tasks import results
from reconciler.features.sandboxes.tasks.executors import ExecutorState, TaskRequest
from reconciler.features.sandboxes.tasks.processes import Processes
from reconciler.features.sandboxes.tasks.results import Result, TaskState
from reconciler.features.sandboxes.views import (
    PAUSE_PHASES,
    POOL_ALLOCATION,
    TASK_CLEANUP,
    Phase,
    Pod,
    Pool,
    Sandbox,
    SandboxSnapshot,
    compact,
)
from reconciler.kube.objects import JSON
from reconciler.words import quoted


@attrs.frozen(kw_only=True)
class Snapshot:
    sandbox: Sandbox
    now: datetime
    settings: SandboxSettings
    schema: StatusSchema
    problems: Sequence[str]
    """What is wrong with its spec or its annotations."""
    unsupported: str = ""
    """What in it we do not implement. That refuses a pause or a resume."""
    left_alone: bool = False
    """Whether `unsupported` concerns more than those."""

    record: Record
    binding: Binding
    pool: Pool | None
    """None in template mode, and if the Pool is missing, being deleted or left alone."""
    pool_left_alone: bool = False
    choice: Choice | None
    """For `poolRef: "*"`. None if there is nothing to choose, or its template cannot be matched."""
    granted: Sequence[str]
    """The pods that the ledger has set aside for this very version of the sandbox."""
    granted_restarts: Mapping[str, int]
    """The restart counts of those of them that have restarted."""
    short: int
    """How many pods it needs beyond those."""
    room: int
    """How many more pods its Pool may hand out under poolMax."""
    record_attempted: bool = False
    """True once this reconcile has tried the patch that records pods and finalizers."""

    slots: Mapping[int, Pod]
    """Its pods, by replica index."""
    lost: Sequence[str]
    """Names in the record whose pods were deleted while in use. Empty in template mode."""
    replaceable: Sequence[str]
    """Those of `lost` that are to be replaced."""
    conflict: str
    """Says which pod in its record belongs to another sandbox, if any does."""
    returning: Sequence[str]
    """The pods that it is giving back."""
    recycled: Sequence[str]
    """Those of `returning` that are fit for the next sandbox, and the first that are gone."""
    presumed_held: Sequence[str]
    """The pods that count as its own while its record cannot be read."""

    template_problem: str
    """Why no pod can be made from its template, whether or not it needs one."""
    creatable: Sequence[int]
    """The first replicas that lack a pod and whose name is free, as many as one pass creates."""

    processes: Processes | None
    results: Mapping[int, Result]
    answers: Mapping[str, ExecutorState]
    """By pod uid. Only the leader calls executors, so this is empty in a command."""

    pause_snapshot: SandboxSnapshot | None
    """Whatever has the name of its pause snapshot."""
    snapshots_served: bool

    @property
    def set_aside(self) -> bool:
        """Whether it is left as it is: paused, unreadable, unsupported, or expired."""
        sandbox = self.sandbox
        stopped = not sandbox.deleting and (self.left_alone or sandbox.expired(self.now))
        return sandbox.paused or bool(self.record.error) or stopped

    @property
    def may_detach(self) -> bool:
        """Whether `poolRef` is cleared, and it can go on without the pods in its record."""
        sandbox = self.sandbox
        if sandbox.spec.pool_ref or not self.record.present or binding.detaching(sandbox):
            return False
        return not (self.pooled and self.template_problem)

    @property
    def rejection(self) -> str:
        """Why `spec.poolRef` is not followed."""
        return "" if self.may_detach else self.binding.rejection

    @property
    def exhausted(self) -> bool:
        return self.pool is not None and self.short > max(0, self.room)

    @property
    def pods(self) -> list[Pod]:
        return list(self.slots.values())

    @property
    def pooled(self) -> bool:
        return bool(self.binding.pool)

    @property
    def active(self) -> bool:
        return binding.may_ask(self.sandbox, self.record)

    @property
    def needs_a_pool_chosen(self) -> bool:
        return self.binding.pool == views.ANY_POOL and self.active

    @property
    def missing_pool(self) -> str:
        named = self.binding.pool not in ("", views.ANY_POOL)
        if named and self.pool is None and self.active:
            why = "is left alone" if self.pool_left_alone else "does not exist, or is being deleted"
            return f"Pool {quoted(self.binding.pool)} {why}"
        return ""

    @property
    def runs_template(self) -> bool:
        """Whether missing pods are created. A resume decides that for itself."""
        # With a pause snapshot, the template may not name the saved images yet.
        final = not may_recover(self.sandbox) or self.pause_snapshot is not None
        stopped = self.sandbox.phase == Phase.FAILED and final
        return not self.pooled and self.active and not (self.template_problem or stopped)

    @property
    def leaves_pool(self) -> bool:
        """Whether a detach is under way. `poolRef` at its end says where the next pods are from."""
        return self.record.present or views.DETACHING in self.sandbox.annotations

    @property
    def release_reason(self) -> str:
        if self.sandbox.deleting:
            return "Deleting"
        return "Detached" if binding.detaching(self.sandbox) else "Releasing"

    def can_backfill(self) -> bool:
        sandbox, pool = self.sandbox, self.pool
        return (
            pool is not None
            and record.is_plain_legacy(sandbox, self.record)
            and sandbox.spec.pool_ref == pool.name
            and not sandbox.deleting
            and POOL_ALLOCATION in sandbox.metadata.finalizers
            and len(self.slots) == len(self.record.pods)
            and all(
                views.owned_by(pod, pool)
                and pod.labels.get(views.POOL_NAME) == pool.name
                and not pod.deleting
                for pod in self.pods
            )
        )

    def finalizers(self, *more: str) -> list[str]:
        """With `more`, and with the one that must be stored before a task is sent."""
        wanted = (*more, TASK_CLEANUP) if self.processes else more
        return list(dict.fromkeys((*self.sandbox.metadata.finalizers, *wanted)))

    # Tasks.

    def _result(self, replica: int) -> Result | None:
        result, pod = self.results.get(replica), self.slots.get(replica)
        return result if result and (pod is None or pod.uid == result.pod) else None

    def finished_tasks(self) -> list[int]:
        return [result.task for replica in self.results if (result := self._result(replica))]

    def _gives_back(self, replica: int) -> bool:
        if self.sandbox.deleting:
            return True
        done = results.releases_when_done(self.sandbox) and self._result(replica) is not None
        return done and self.sandbox.phase not in PAUSE_PHASES

    def executors(self) -> list[ExecutorState]:
        """Each executor that is to be called, with what it has answered to that request."""
        states = []
        for request in self._task_requests():
            known = self.answers.get(request.pod.uid)
            if known is None or known.request.stop != request.stop:
                known = ExecutorState(request)
            elif known.request.pod is not request.pod or known.request.replica != request.replica:
                known = attrs.evolve(known, request=request)
            states.append(known)
        return states

    def _task_requests(self) -> list[TaskRequest]:
        sandbox = self.sandbox
        if TASK_CLEANUP not in sandbox.metadata.finalizers:
            return []
        # Once the snapshot exists the task has been stopped, and the containers may be frozen.
        pausing = sandbox.phase == Phase.PAUSING
        # A pause that will be refused must not stop the task either.
        left_alone = pausing and (self.pause_snapshot or checkpoints.provider_problem(self.pods))
        if not sandbox.deleting and (sandbox.phase == Phase.PAUSED or left_alone):
            return []
        return [
            TaskRequest(replica, pod, stop)
            for replica, pod in self.slots.items()
            if pod.status.ip and not pod.deleting and not pod.finished
            if (stop := pausing or self._gives_back(replica))
            or (sandbox.spec.task_template is not None and not self._result(replica))
        ]

    def task_report(self, runs: Sequence[ExecutorState]) -> TaskReport:
        sandbox = self.sandbox
        if sandbox.spec.task_template is None:
            return TaskReport(results.tally((), 0, 0, {}))
        heard = {run.request.replica: run for run in runs if not run.request.stop}
        accepted = any(run.accepted for run in heard.values()) or any(map(self._result, self.slots))
        if sandbox.phase in PAUSE_PHASES and not heard:
            return TaskReport(None, accepted)

        names = dict(enumerate(self.record.pods if self.pooled else ()))
        states: list[TaskState | None] = []
        released = 0
        for replica in {*names, *self.slots, *self.results}:
            pod = self.slots.get(replica)
            if result := self._result(replica):
                states.append(result.state)
            elif replica in heard:
                states.append(heard[replica].state)
            elif pod is None and not self.record.in_use(names[replica]):
                released += 1
            else:
                states.append(TaskState.PENDING if pod and not pod.status.ip else TaskState.UNKNOWN)
        counters = results.tally(states, released, sandbox.spec.replicas, sandbox.status)
        error = next((run.message for run in heard.values() if run.message), "")
        return TaskReport(counters, accepted, error)

    # Annotations and finalizers.

    def published(self, runs: Sequence[ExecutorState]) -> JSON:
        """The annotations that follow the status, and so are written after it."""
        stored, phase = self.sandbox.annotations, self.sandbox.phase
        changes: JSON = {}
        if phase == (Phase.RUNNING if views.WAS_PAUSED in stored else Phase.PAUSED):
            changes[views.WAS_PAUSED] = "true" if phase == Phase.PAUSED else None
        endpoints = compact([pod.status.ip for pod in self.pods])
        if endpoints != (stored.get(views.ENDPOINTS) or "[]"):
            changes[views.ENDPOINTS] = endpoints
        if ended := {run.request.replica: run.result for run in runs if run.result}:
            changes[views.FINISHED_TASKS] = compact({**self.results, **ended})
        return changes

    def release_patch(self, runs: Sequence[ExecutorState]) -> JSON:
        """The metadata patch for tasks that have stopped and pods that have been recycled."""
        sandbox, found, recycled = self.sandbox, self.record, self.recycled
        finalizers = list(sandbox.metadata.finalizers)
        busy = {run.request.replica for run in runs if not run.over}
        annotations: dict[str, str | None] = {}
        gone = set()
        if TASK_CLEANUP in finalizers:
            stopped = [
                pod.name
                for replica, pod in self.slots.items()
                if self.pooled and self._gives_back(replica) and replica not in busy
            ]
            annotations |= record.adding(sandbox, views.ALLOC_RELEASE, found.release, stopped)
            if sandbox.deleting and not busy:
                gone.add(TASK_CLEANUP)
        annotations |= record.adding(sandbox, views.ALLOC_RELEASED, found.released, recycled)
        if set(found.held) <= set(recycled):
            left = binding.detaching(sandbox) or not (sandbox.spec.pool_ref or found.present)
            if sandbox.deleting or left:
                gone.add(POOL_ALLOCATION)
            if left:
                of_pool = (*record.ANNOTATIONS, views.EARLIER_RESTARTS, views.DETACHING)
                annotations = {name: None for name in of_pool if name in sandbox.annotations}
        patch: JSON = {"annotations": annotations} if annotations else {}
        if gone.intersection(finalizers):
            patch["finalizers"] = [name for name in finalizers if name not in gone]
        return patch
