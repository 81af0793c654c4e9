"""One sandbox as the ledger shows it, and what follows for its tasks and its annotations."""

from collections.abc import Collection, Mapping, Sequence
from typing import Self

import attrs

from reconciler.features.sandboxes import binding, record, status, tasks, templates, views
from reconciler.features.sandboxes.binding import Binding
from reconciler.features.sandboxes.executors import Order, Run
from reconciler.features.sandboxes.ledger import Ledger
from reconciler.features.sandboxes.record import Record
from reconciler.features.sandboxes.status import Condition, TaskReport
from reconciler.features.sandboxes.tasks import Processes, Result, State
from reconciler.features.sandboxes.views import (
    PAUSE_PHASES,
    POOL_ALLOCATION,
    TASK_CLEANUP,
    InvalidSpec,
    Phase,
    Pod,
    Pool,
    Sandbox,
    compact,
)
from reconciler.kube.objects import JSON
from reconciler.words import quoted


@attrs.frozen
class Situation:
    sandbox: Sandbox
    record: Record
    binding: Binding
    pool: Pool | None
    slots: Mapping[int, Pod]
    lost: Sequence[str]
    """Of a pooled sandbox, as is `usurped`."""
    usurped: str
    exhausted: bool
    processes: Processes | None
    results: Mapping[int, Result]
    problems: Sequence[str]
    template_is_valid: bool

    @classmethod
    def of(cls, ledger: Ledger, sandbox: Sandbox) -> Self:
        ledger.settle()
        found, bound = record.read(sandbox), ledger.binding(sandbox)
        pool = ledger.pool(sandbox.sibling(bound.pool))
        pool = None if pool is None or pool.deleting else pool
        problems: dict[object, str] = {}
        processes, results = None, {}
        try:
            processes = tasks.processes(sandbox)
        except InvalidSpec as error:
            problems["tasks"] = str(error)
        try:
            results = tasks.results(sandbox)
        except InvalidSpec as error:
            problems["results"] = str(error)
        try:
            if not bound.pool and sandbox.spec.replicas:
                templates.shards(sandbox)
        except InvalidSpec as error:
            problems["template"] = str(error)
        usurped = (
            f"pod {name} in its record belongs to BatchSandbox {other.name}"
            for name in filter(found.in_use, found.pods if bound.pool else ())
            if (other := ledger.usurped(sandbox, name))
        )
        return cls(
            sandbox,
            found,
            bound,
            pool,
            ledger.slots(sandbox),
            ledger.lost(sandbox),
            next(usurped, ""),
            pool is not None and ledger.short(sandbox) > max(0, ledger.room(pool)),
            processes,
            results,
            list(problems.values()),
            "template" not in problems,
        )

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
            return f"Pool {quoted(self.binding.pool)} does not exist, or is being deleted"
        return ""

    @property
    def runs_template(self) -> bool:
        """Whether missing pods are created. A resume decides that for itself."""
        stopped = self.sandbox.phase == Phase.FAILED
        return not self.pooled and self.active and self.template_is_valid and not stopped

    def notes(self) -> list[Condition]:
        notes = []
        if self.binding.rejection:
            notes.append(
                Condition(status.REF_REJECTED, status.REF_REJECTED, self.binding.rejection)
            )
        if self.exhausted:
            notes.append(exhaustion(f"Pool {quoted(self.binding.pool)} has no room under poolMax"))
        return notes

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
        done = tasks.releases_when_done(self.sandbox) and self._result(replica) is not None
        return done and self.sandbox.phase not in PAUSE_PHASES

    def orders(self, *, snapshot_exists: bool) -> list[Order]:
        sandbox = self.sandbox
        if TASK_CLEANUP not in sandbox.metadata.finalizers:
            return []
        # Once the snapshot exists the task has been stopped, and the containers may be frozen.
        pausing = sandbox.phase == Phase.PAUSING
        if not sandbox.deleting and (
            sandbox.phase == Phase.PAUSED or (pausing and snapshot_exists)
        ):
            return []
        return [
            Order(replica, pod, stop)
            for replica, pod in self.slots.items()
            if pod.status.ip and not pod.deleting and not pod.finished
            if (stop := pausing or self._gives_back(replica))
            or (sandbox.spec.task_template is not None and not self._result(replica))
        ]

    def task_report(self, runs: Sequence[Run]) -> TaskReport:
        sandbox = self.sandbox
        if sandbox.spec.task_template is None:
            return TaskReport(tasks.tally((), 0, 0, {}))
        heard = {run.order.replica: run for run in runs if not run.order.stop}
        accepted = any(run.accepted for run in heard.values()) or any(map(self._result, self.slots))
        if sandbox.phase in PAUSE_PHASES and not heard:
            return TaskReport(None, accepted)

        names = dict(enumerate(self.record.pods if self.pooled else ()))
        states: list[State | None] = []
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
                states.append(State.PENDING if pod and not pod.status.ip else State.UNKNOWN)
        counters = tasks.tally(states, released, sandbox.spec.replicas, sandbox.status)
        error = next((run.message for run in heard.values() if run.message), "")
        return TaskReport(counters, accepted, error)

    # Annotations and finalizers.

    def published(self, runs: Sequence[Run]) -> dict[str, str]:
        """The annotations that follow the status, and so are written after it."""
        stored, changes = self.sandbox.annotations, {}
        endpoints = compact([pod.status.ip for pod in self.pods])
        if endpoints != (stored.get(views.ENDPOINTS) or "[]"):
            changes[views.ENDPOINTS] = endpoints
        if ended := {run.order.replica: run.result for run in runs if run.result}:
            changes[views.FINISHED_TASKS] = compact({**self.results, **ended})
        return changes

    def winding_up(self, runs: Sequence[Run], recycled: Collection[str]) -> JSON:
        """The metadata patch for tasks that have stopped and pods that have been recycled."""
        sandbox, found = self.sandbox, self.record
        finalizers = list(sandbox.metadata.finalizers)
        busy = {run.order.replica for run in runs if not run.over}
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
            if sandbox.deleting or not sandbox.spec.pool_ref:
                gone.add(POOL_ALLOCATION)
            if not sandbox.spec.pool_ref:
                annotations = {n: None for n in record.ANNOTATIONS if n in sandbox.annotations}
        patch: JSON = {"annotations": annotations} if annotations else {}
        if gone.intersection(finalizers):
            patch["finalizers"] = [name for name in finalizers if name not in gone]
        return patch


def exhaustion(message: str) -> Condition:
    return Condition(status.ALLOCATION_PENDING, "PoolCapacityExhausted", message)
