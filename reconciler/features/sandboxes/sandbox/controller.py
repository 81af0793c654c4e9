from collections.abc import Awaitable, Callable, Iterator
from itertools import islice

import attrs

from reconciler.features.sandboxes import metrics, reporting, views
from reconciler.features.sandboxes.allocation.ledger import Ledger
from reconciler.features.sandboxes.allocation.stock import PodState
from reconciler.features.sandboxes.sandbox import decisions, pause
from reconciler.features.sandboxes.sandbox.observe import observe
from reconciler.features.sandboxes.sandbox.snapshot import Snapshot
from reconciler.features.sandboxes.sandbox.steps import (
    Allocate,
    AssignPool,
    CreateReplica,
    Detach,
    FollowTasks,
    WriteRecord,
)
from reconciler.features.sandboxes.status_writer import StatusWriter
from reconciler.features.sandboxes.stores import Stores, even_if_absent
from reconciler.features.sandboxes.tasks.executors import Executors
from reconciler.features.sandboxes.views import Phase, Pod, Pool, Sandbox, SandboxSnapshot
from reconciler.kube import errors
from reconciler.kube.kinds import PODS
from reconciler.kube.objects import Key, Object, Ref
from reconciler.loop.applier import Applied, Outdated
from reconciler.loop.batch import attempt_all
from reconciler.loop.context import Context
from reconciler.loop.plan import Plan
from reconciler.loop.reconciler import Reconciler
from reconciler.loop.steps import Step, UpdateStatus
from reconciler.words import some


def _status_aside(old: Pool, new: Pool) -> bool:
    return (old.spec, old.annotations, old.deleting) != (new.spec, new.annotations, new.deleting)


def _paused_sandbox(snapshot: SandboxSnapshot) -> list[Key]:
    name = snapshot.name.removesuffix("-pause")
    return [Key(snapshot.namespace, name)] if name != snapshot.name else []


def _is_refusal(error: errors.Failure | None) -> bool:
    return isinstance(error, errors.ApiError) and not isinstance(error, errors.Stale)


class SandboxController(Reconciler[Snapshot]):
    def __init__(self, ctx: Context, stores: Stores, executors: Executors) -> None:
        super().__init__(ctx, "sandboxes", "BatchSandbox")
        self._stores = stores
        self._ledger = stores.ledger
        self._executors = executors
        self._status = StatusWriter(ctx.api, stores.settings.condition_retry)
        pools = even_if_absent(stores.pools)
        self.controller.watch(stores.sandboxes)
        self.controller.watch(stores.pods, self._concerned_with)
        self.controller.watch(pools, self._bound_to, when=_status_aside)
        self.controller.watch(pools, lambda pool: self._bound_to(pool, views.ANY_POOL))
        self.controller.watch(stores.snapshots, _paused_sandbox)
        self.controller.needs(stores.profiles)

    def _concerned_with(self, pod: Pod) -> Iterator[Key]:
        yield from views.owner_keys(pod, views.SANDBOXES)
        yield from self._ledger.holders(pod.key)
        # The first in the queue, which then serves the others: the Pool's own pass may be busy.
        if self._ledger.state(pod.key) is PodState.READY:
            for pool in views.owner_keys(pod, views.POOLS):
                yield from (key for key, _ in islice(self._ledger.waiting(pool), 1))

    def _bound_to(self, pool: Pool, name: str = "") -> list[Key]:
        key = Key(pool.namespace, name or pool.name)
        return [sandbox.key for sandbox in self._stores.by_pool[key]]

    def keys(self) -> list[Key]:
        return self._stores.sandboxes.stored_keys()

    async def observe(self, key: Key) -> Snapshot | None:
        sandbox = await self._prepared(key)
        return self.observe_in(self._ledger, sandbox) if sandbox else None

    async def _prepared(self, key: Key) -> Sandbox | None:
        """The stored sandbox, with its spec checked. It may be edited while that takes place."""
        sandboxes = self._stores.sandboxes
        while sandbox := sandboxes.get(key):
            await self._stores.prepare(sandbox)
            if sandboxes.get(key) is sandbox:
                break
        return sandbox

    def observe_in(self, ledger: Ledger, sandbox: Sandbox) -> Snapshot:
        return observe(
            self._stores, ledger, sandbox, self._status.schema(), self._executors.answers(sandbox)
        )

    def decide(self, snapshot: Snapshot) -> Plan:
        return decisions.decide(snapshot)

    def forget(self, key: Key) -> None:
        self._executors.dismiss(key)

    async def confirm(self, snapshot: Snapshot, plan: Plan) -> Snapshot | None:
        key = snapshot.sandbox.key

        async def look() -> Snapshot | None:
            sandbox = await self._prepared(key)
            # The store passes on no change of version alone, yet that too ends a reservation.
            self._ledger.see_sandbox(key, sandbox)
            return self.observe_in(self._ledger, sandbox) if sandbox else None

        current = self._ledger.has_seen(snapshot.sandbox)
        return await self._confirmed(snapshot if current else await look(), look)

    async def _confirmed(
        self, seen: Snapshot | None, look_again: Callable[[], Awaitable[Snapshot | None]]
    ) -> Snapshot | None:
        """Have the Pool's ready pods offered, and read live what the decision takes to be gone."""
        read: set[Ref] = set()
        while seen and not seen.set_aside:
            if self._offer(seen) and (seen := await look_again()) is None:
                break
            if not (absent := self._taken_as_gone(seen) - read):
                break
            read |= absent
            for failure in filter(None, await attempt_all(self._refresh, list(absent))):
                raise failure
            seen = await look_again()
        return seen

    def _offer(self, seen: Snapshot) -> bool:
        if seen.pool is None or seen.record_attempted or seen.sandbox.deleting:
            return False
        served = self._ledger.offer(seen.pool.key)
        for key in served:
            if key != seen.sandbox.key:
                self.controller.wake(key)
        return bool(served)

    def _taken_as_gone(self, seen: Snapshot) -> set[Ref]:
        sandbox = seen.sandbox
        keys = map(sandbox.sibling, (*seen.recycled, *seen.replaceable[: len(seen.granted)]))
        absent = {Ref(PODS, key) for key in keys if key not in self._stores.pods}
        if sandbox.phase == Phase.RESUMING and not (seen.pause_snapshot or sandbox.deleting):
            absent.add(Ref(views.SNAPSHOTS, pause.snapshot_key(sandbox)))
        return absent

    async def _refresh(self, ref: Ref) -> None:
        store = self._stores.pods if ref.resource == PODS else self._stores.snapshots
        await store.refresh(ref.key)
        if store.absent:
            raise errors.Failure("the SandboxSnapshot CRD has only just been installed")

    async def apply(self, snapshot: Snapshot, plan: Plan) -> Applied:
        sandbox, events = snapshot.sandbox, self.ctx.events
        if sandbox.paused or snapshot.record.error:
            self._executors.suspend(sandbox.key)
        applied = await super().apply(snapshot, plan)
        reporting.record_creates(events, sandbox, applied)
        for step, error in applied.failed.items():
            if step.event and step.event.reason == "PodReleased" and _is_refusal(error):
                events.warning(sandbox, "FailedRelease", str(error))
        if plan.steps and isinstance(plan.steps[0], WriteRecord):
            return await self._go_on(sandbox, plan.steps[0], applied)
        return applied

    async def _go_on(self, sandbox: Sandbox, step: WriteRecord, applied: Applied) -> Applied:
        """Decide again on what the patch left, so that a delivery waits for no watch."""
        # A refused backfill or finalizer must not keep the status from being written.
        refused = _is_refusal(applied.failed.get(step)) and not isinstance(step, Allocate)
        stored = sandbox if refused else applied.done.get(step)
        if not isinstance(stored, Sandbox):
            return applied

        async def look() -> Snapshot:
            return attrs.evolve(self.observe_in(self._ledger, stored), record_attempted=True)

        if seen := await self._confirmed(await look(), look):
            rest = await self.apply(seen, self.decide(seen))
            applied.done |= rest.done
            applied.failed |= rest.failed
            applied.damped |= rest.damped
            applied.cut_short |= rest.cut_short
        return applied

    async def take(self, step: Step) -> Object | None:
        match step:
            case Allocate():
                return await self._allocate(step)
            case AssignPool():
                stored = await step.send(self.ctx.api)
                # It counts double: each time it is undone, the Pool creates and deletes pods too.
                self.ctx.damper.took(step, step.target, stored)
                return stored
            case FollowTasks():
                self._executors.follow(step.target, step.requests, step.processes, step.finished)
                return None
            case Detach():
                return await self._detach(step)
            case UpdateStatus(target=Sandbox() as sandbox):
                return await self._status.write(sandbox, step.status)
        try:
            return await super().take(step)
        except errors.AlreadyExists as error:
            # A name that is taken stops no other pod, so `apply` never sees this failure.
            if isinstance(step, CreateReplica):
                self.ctx.events.warning(step.sandbox, "FailedCreate", error.message)
            raise

    async def _allocate(self, step: Allocate) -> Object | None:
        # Taken only as the patch is sent, so a step that is left out reserves nothing.
        if self._ledger.take(step.target) != step.pods:
            raise Outdated
        try:
            stored = await step.send(self.ctx.api)
        except errors.ApiError as error:
            if _is_refusal(error):
                self.ctx.events.warning(step.pool, "AllocationFailed", str(error))
            raise
        metrics.PODS.labels("allocated").inc(len(step.pods))
        message = f"Gave {some(step.pods)} to {step.target.name}"
        self.ctx.events.normal(step.pool, "AllocationSucceeded", message)
        return stored

    async def _detach(self, step: Detach) -> Sandbox:
        pod = await self.ctx.api.get_json(PODS, step.pod.key) if step.pod else None
        if step.pod and pod is None:
            await self._stores.pods.refresh(step.pod.key)
            raise Outdated
        return await self.ctx.api.patch(step.target, {"spec": pause.detach(step.target, pod)})
