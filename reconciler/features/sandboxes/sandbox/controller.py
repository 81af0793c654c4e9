from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import datetime
from itertools import islice

import attrs

from reconciler.features.sandboxes import marks, metrics, reporting, views
from reconciler.features.sandboxes.allocation import record
from reconciler.features.sandboxes.allocation.ledger import Ledger
from reconciler.features.sandboxes.allocation.stock import PodState
from reconciler.features.sandboxes.sandbox import decisions, pause
from reconciler.features.sandboxes.sandbox.mark_queue import MarkQueue
from reconciler.features.sandboxes.sandbox.observe import observe
from reconciler.features.sandboxes.sandbox.snapshot import Snapshot
from reconciler.features.sandboxes.sandbox.steps import (
    Allocate,
    Detach,
    FollowTasks,
    WriteRecord,
)
from reconciler.features.sandboxes.status_writer import StatusWriter
from reconciler.features.sandboxes.stores import Stores
from reconciler.features.sandboxes.tasks.executors import Executors
from reconciler.features.sandboxes.views import (
    PAUSE_PHASES,
    Phase,
    Pod,
    Pool,
    Sandbox,
    SandboxSnapshot,
)
from reconciler.kube import errors
from reconciler.kube.kinds import PODS
from reconciler.kube.objects import Key, Object, Ref, now
from reconciler.loop.applier import Applied, Outdated
from reconciler.loop.batch import read_all
from reconciler.loop.context import Context
from reconciler.loop.plan import Plan
from reconciler.loop.reconciler import Reconciler
from reconciler.loop.steps import Step, UpdateStatus
from reconciler.loop.store import Change
from reconciler.words import some


def _status_aside(old: Pool, new: Pool) -> bool:
    return (old.spec, old.annotations, old.deleting) != (new.spec, new.annotations, new.deleting)


def _more_than_a_new_mark(old: Pod, new: Pod) -> bool:
    """A sandbox's pass costs as much as it has pods, too much to repeat for each one's mark."""
    before, after = ((p.spec, p.status, p.deleting, p.paused, p.controller) for p in (old, new))
    return before != after or new.marked_for in ("", old.marked_for)


def _paused_sandbox(snapshot: SandboxSnapshot) -> list[Key]:
    name = snapshot.name.removesuffix("-pause")
    return [Key(snapshot.namespace, name)] if name != snapshot.name else []


def _is_refusal(error: errors.Failure | None) -> bool:
    return isinstance(error, errors.ApiError) and not isinstance(error, errors.Stale)


class SandboxReconciler(Reconciler[Snapshot]):
    decide = staticmethod(decisions.decide)

    def __init__(
        self, ctx: Context, stores: Stores, executors: Executors, wake_pod: Callable[[Key], None]
    ) -> None:
        super().__init__(ctx, "sandboxes", "BatchSandbox")
        self._stores = stores
        self._ledger = stores.ledger
        self._executors = executors
        self._wake_pod = wake_pod
        self._marks = MarkQueue(wake_pod)
        self._arrived: dict[Key, datetime] = {}
        """When the watch brought each sandbox that has no endpoint yet. Its own time is coarser."""
        self._status = StatusWriter(ctx.api, stores.settings.condition_retry)
        watch = self.controller.watch
        watch(stores.sandboxes)
        watch(stores.pods, self._concerned_with, when=_more_than_a_new_mark)
        # CRDs are deleted in any order, and the Pools' absence must not keep our finalizers on.
        watch(stores.pools, self._bound_to, when=_status_aside, even_if_absent=True)
        watch(stores.pools, lambda pool: self._bound_to(pool, views.ANY_POOL), even_if_absent=True)
        watch(stores.snapshots, _paused_sandbox)
        self.controller.needs(stores.profiles)

    def lead(self) -> None:
        """Begin to follow what only the leader acts on, or would count twice with a standby."""
        self._stores.pods.subscribe(self._excuse_deletion)
        self._stores.sandboxes.subscribe(self._time_delivery)

    def _concerned_with(self, pod: Pod) -> Iterator[Key]:
        yield from views.owner_keys(pod, views.SANDBOXES)
        yield from self._ledger.holders(pod.key)
        if not pod.controller and views.SANDBOX_NAME in pod.labels:
            yield Key(pod.namespace, pod.labels[views.SANDBOX_NAME])
        # The first in the queue, which then serves the others: the Pool's own pass may be busy.
        if self._ledger.state(pod.key) is PodState.READY:
            for pool in views.owner_keys(pod, views.POOLS):
                yield from (key for key, _ in islice(self._ledger.waiting(pool), 1))

    def _bound_to(self, pool: Pool, name: str = "") -> list[Key]:
        key = Key(pool.namespace, name or pool.name)
        return [sandbox.key for sandbox in self._stores.by_pool[key]]

    def _excuse_deletion(self, change: Change[Pod]) -> None:
        """Keep the damper from taking a user who deletes working pods for a write loop."""
        old, new, _ = change
        if old and new and old.ready and new.deleting:
            owners = map(self._stores.sandboxes.peek, views.owner_keys(old, views.SANDBOXES))
            # A pause deletes the pod itself, and the damper hears of that from the step.
            if not (
                isinstance(owner := next(owners, None), Sandbox) and owner.phase in PAUSE_PHASES
            ):
                self.ctx.damper.served(old, owner)

    def _time_delivery(self, change: Change[Sandbox]) -> None:
        old, new, fresh = change
        if new is None:
            self._arrived.pop(old.key if old else Key("", ""), None)
        elif old is None and views.ENDPOINTS not in new.annotations:
            self._arrived[new.key] = now() if fresh else views.created(new)
        elif new.key in self._arrived and record.addresses(new):
            seconds = max(0, (now() - self._arrived.pop(new.key)).total_seconds())
            metrics.DELIVERY.labels("pool" if new.spec.pool_ref else "template").observe(seconds)

    def keys(self) -> list[Key]:
        return self._stores.sandboxes.stored_keys()

    @contextmanager
    def reserve(self, key: Key) -> Iterator[None]:
        """Offer its Pool's ready pods to all that wait, so a delivery needs no pass of the Pool."""
        if sandbox := self._stores.sandboxes.get(key):
            for served in self._ledger.offer(sandbox.sibling(self._ledger.binding(sandbox).pool)):
                if served != key:
                    self.controller.wake(served)
        delivers = sandbox and self._ledger.granted(sandbox)
        with self._marks.delivery(key) if delivers else nullcontext():
            yield

    async def observe(self, key: Key) -> Snapshot | None:
        sandboxes = self._stores.sandboxes
        while sandbox := sandboxes.get(key):
            await self._stores.prepare(sandbox)
            if sandboxes.get(key) is sandbox:  # It may have been edited meanwhile.
                return self.observe_in(self._ledger, sandbox)
        return None

    def observe_in(self, ledger: Ledger, sandbox: Sandbox) -> Snapshot:
        return observe(
            self._stores, ledger, sandbox, self._status.schema(), self._executors.answers(sandbox)
        )

    async def confirm(self, snapshot: Snapshot, plan: Plan) -> Snapshot | None:
        """Read live what the decision takes to be gone."""
        read: set[Ref] = set()
        while not snapshot.set_aside and (absent := self._taken_as_gone(snapshot) - read):
            read |= absent
            for failure in filter(None, (await read_all(self._refresh, absent)).values()):
                raise failure
            if snapshot.record_attempted:
                snapshot = self._after_record(snapshot.sandbox)
            elif again := await self.observe(snapshot.sandbox.key):
                snapshot = again
            else:
                return None
        return snapshot

    def _taken_as_gone(self, snapshot: Snapshot) -> set[Ref]:
        sandbox = snapshot.sandbox
        keys = map(
            sandbox.sibling, (*snapshot.recycled, *snapshot.replaceable[: len(snapshot.granted)])
        )
        absent = {Ref(PODS, key) for key in keys if key not in self._stores.pods}
        if sandbox.phase == Phase.RESUMING and not (snapshot.pause_snapshot or sandbox.deleting):
            absent.add(Ref(views.SNAPSHOTS, pause.snapshot_key(sandbox)))
        return absent

    async def _refresh(self, ref: Ref) -> None:
        store = self._stores.pods if ref.resource == PODS else self._stores.snapshots
        await store.refresh(ref.key)
        if store.absent:
            raise errors.Failure("the SandboxSnapshot CRD has only just been installed")

    async def take(self, step: Step) -> Object | None:
        match step:
            case Allocate():
                return await self._allocate(step)
            case FollowTasks():
                self._executors.follow(step.target, step.requests, step.processes, step.finished)
                return None
            case Detach():
                return await self._detach(step)
            case UpdateStatus(target=Sandbox() as sandbox):
                return await self._status.write(sandbox, step.status)
        return await super().take(step)

    async def _allocate(self, step: Allocate) -> Object | None:
        # Taken only as the patch is sent, so a step that is left out reserves nothing.
        if self._ledger.take(step.target) != step.pods:
            raise Outdated
        return await step.send(self.ctx.api)

    async def _detach(self, step: Detach) -> Sandbox:
        pod = await self.ctx.api.get_json(PODS, step.pod.key) if step.pod else None
        if step.pod and pod is None:
            await self._stores.pods.refresh(step.pod.key)
            raise Outdated
        return await self.ctx.api.patch(step.target, pause.detach(step.target, pod))

    def record(self, snapshot: Snapshot, plan: Plan, applied: Applied) -> None:
        sandbox, events = snapshot.sandbox, self.ctx.events
        if (
            sandbox.paused
            or snapshot.record.error
            or (snapshot.left_alone and not sandbox.deleting)
        ):
            self._executors.suspend(sandbox.key)
        if not (snapshot.record_attempted or any(isinstance(s, WriteRecord) for s in plan.steps)):
            self._wake_pods(snapshot)
        reporting.record_creates(events, sandbox, applied)
        for step in applied.done:
            if isinstance(step, Allocate):
                metrics.PODS.labels("allocated").inc(len(step.pods))
                message = f"Gave {some(step.pods)} to {sandbox.name}"
                events.normal(step.pool, "AllocationSucceeded", message)
        for step, error in applied.failed.items():
            if isinstance(step, Allocate) and _is_refusal(error):
                events.warning(step.pool, "AllocationFailed", str(error))
            elif step.event and step.event.reason == "PodReleased" and _is_refusal(error):
                events.warning(sandbox, "FailedRelease", str(error))

    def _wake_pods(self, snapshot: Snapshot) -> None:
        """Have its pods marked, now that they are delivered, or deleted if they have no Pool."""
        sandbox, ledger = snapshot.sandbox, self._ledger
        for pod in snapshot.pods:
            if not marks.is_marked_for(pod, sandbox) if pod.pooled else marks.lacking(pod):
                self._marks.add(pod.key)
        for key in map(sandbox.sibling, snapshot.returning):
            if (returned := ledger.pool_pod(key)) and not ledger.pool_of(returned):
                self._wake_pod(key)

    def follow_up(self, snapshot: Snapshot, plan: Plan, applied: Applied) -> Snapshot | None:
        """Go on from what the record's patch left, so that a delivery waits for no watch."""
        if not (plan.steps and isinstance(step := plan.steps[0], WriteRecord)):
            return None
        # A refused backfill or finalizer must not keep the status from being written.
        refused = _is_refusal(applied.failed.get(step)) and not isinstance(step, Allocate)
        goes_on = refused or step in applied.done
        return self._after_record(applied.latest(snapshot.sandbox)) if goes_on else None

    def _after_record(self, sandbox: Sandbox) -> Snapshot:
        return attrs.evolve(self.observe_in(self._ledger, sandbox), record_attempted=True)

    def forget(self, key: Key) -> None:
        self._executors.dismiss(key)
