"""Every write to a sandbox. From a warm Pool: its record, then its status, then its endpoints."""

from collections.abc import Callable, Sequence
from itertools import islice

from reconciler.features.sandboxes import (
    binding,
    creating,
    metrics,
    pausing,
    record,
    recycling,
    status,
    templates,
    views,
)
from reconciler.features.sandboxes.cluster import Cluster
from reconciler.features.sandboxes.executors import Executors, Run
from reconciler.features.sandboxes.pausing import Action, Step
from reconciler.features.sandboxes.situation import Situation, exhaustion
from reconciler.features.sandboxes.status import Condition, TaskReport, Turn
from reconciler.features.sandboxes.status_writer import StatusWriter
from reconciler.features.sandboxes.views import (
    InvalidSpec,
    Phase,
    Pod,
    Sandbox,
    Snapshot,
    compact,
    listed,
)
from reconciler.kube import conditions, errors
from reconciler.kube.kinds import PODS
from reconciler.kube.objects import Key, now

_ASSIGN_SECONDS = 5


class SandboxController:
    def __init__(self, cluster: Cluster, executors: Executors, wake: Callable[[Key], None]) -> None:
        self._cluster = cluster
        self._ledger = cluster.ledger
        self._api = cluster.ctx.api
        self._events = cluster.ctx.events
        self._executors = executors
        self._wake = wake
        self._status = StatusWriter(self._api, cluster.settings.condition_retry)
        self._rejections: dict[Key, tuple[str, str]] = {}
        """What we last warned of, for a CRD that cannot store the condition."""

    async def expire(self, key: Key) -> float | None:
        """A controller of its own, so that no failure or backoff elsewhere delays it."""
        sandbox = self._cluster.sandboxes.get(key)
        if sandbox is None or sandbox.deleting or sandbox.paused:
            return None
        try:
            expiry = sandbox.expiry()
        except InvalidSpec as error:
            self._events.warning(sandbox, "InvalidSpec", str(error), once=True)
            return None
        if expiry is None:
            return None
        if (left := (expiry - now()).total_seconds()) > 0:
            return left
        await self._api.delete(sandbox, unchanged=True)
        return None

    async def reconcile(self, key: Key) -> float | None:
        sandbox = self._cluster.sandboxes.get(key)
        # The store passes on no change of version alone, yet that too ends a reservation.
        self._ledger.see_sandbox(key, sandbox)
        if sandbox is None or sandbox.paused or record.read(sandbox).error:
            self._executors.dismiss(key)
            self._rejections.pop(key, None)
            if sandbox and not sandbox.paused:
                await self._unreadable(sandbox)
            return None
        if not sandbox.deleting and sandbox.expired(now()):
            return None
        self._cluster.require_complete(key.namespace)

        seen = Situation.of(self._ledger, sandbox)
        if sandbox.deleting:
            await self._wind_up(seen, self._direct(seen), {})
            return None
        notes: list[Condition] = []
        if seen.needs_a_pool_chosen and await self._assign(sandbox, notes):
            return None
        # None of these may keep the status from being written, so they are raised last.
        failures: list[errors.Failure] = []
        if (claimed := await self._claim(seen, failures)) is not sandbox:
            seen = Situation.of(self._ledger, claimed)
        self._warn(seen)
        retry = await self._advance(seen, notes, failures)
        if failures:
            raise failures[0]
        return _ASSIGN_SECONDS if seen.needs_a_pool_chosen else retry

    async def _unreadable(self, sandbox: Sandbox) -> None:
        self._events.warning(sandbox, "InvalidAllocation", record.read(sandbox).error, once=True)
        if not sandbox.deleting:
            return
        # Its deletion must not wait for a repair, so write down what counts as held.
        self._ledger.settle()
        pods = [
            name
            for name in self._ledger.held_by(sandbox)
            if self._ledger.pool_pod(sandbox.sibling(name))
            and not self._ledger.usurped(sandbox, name)
        ]
        annotations = dict.fromkeys(record.ANNOTATIONS) | {
            views.ALLOC_STATUS: compact({"pods": pods})
        }
        await self._api.patch(sandbox, {"metadata": {"annotations": annotations}})

    async def _assign(self, sandbox: Sandbox, notes: list[Condition]) -> bool:
        try:
            choice = self._cluster.choose_pool(self._ledger, sandbox)
        except InvalidSpec as error:
            self._events.warning(sandbox, "InvalidSpec", str(error), once=True)
            return False
        if choice.pool:
            await self._api.patch(sandbox, {"spec": {"poolRef": choice.pool}})
            self._events.normal(sandbox, "PoolAssigned", f"Assigned to Pool {choice.pool}")
        elif choice.full:
            notes.append(exhaustion("no Pool that fits has room under poolMax"))
        else:
            self._events.warning(sandbox, "FailedPoolAssign", choice.why_not, once=True)
        return bool(choice.pool)

    def _offer(self, sandbox: Sandbox, pool: Key) -> None:
        for served in self._ledger.offer(pool):
            if served != sandbox.key:
                self._wake(served)

    async def _claim(self, seen: Situation, failures: list[errors.Failure]) -> Sandbox:
        """At most one patch, which must be the first: the ledger ties pods to this version."""
        sandbox, pool, ledger = seen.sandbox, seen.pool, self._ledger
        if pool is not None:
            self._offer(sandbox, pool.key)
            if ledger.offered(sandbox) and (lost := ledger.replaceable(sandbox)):
                await self._confirm_absent(sandbox, lost)
                self._offer(sandbox, pool.key)
            if granted := ledger.take(sandbox):
                return await self._allocate(seen, pool, granted)

        backfill = seen.can_backfill()
        if not backfill and len(seen.finalizers()) == len(sandbox.metadata.finalizers):
            return sandbox
        filled = record.allocated(sandbox, seen.binding.pool, seen.record.pods) if backfill else {}
        if seen.pooled and not seen.slots and not filled:
            return sandbox  # The finalizer will come with the pods.
        try:
            metadata = {"annotations": filled, "finalizers": seen.finalizers()}
            return await self._api.patch(sandbox, {"metadata": metadata})
        except errors.Stale:
            raise
        except errors.ApiError as error:
            failures.append(error)
            return sandbox

    async def _allocate(self, seen: Situation, pool: views.Pool, granted: list[str]) -> Sandbox:
        sandbox = seen.sandbox
        pods = record.extended(seen.record, set(self._ledger.replaceable(sandbox)), granted)
        metadata = {
            "annotations": record.allocated(sandbox, pool.name, pods),
            "finalizers": seen.finalizers(views.POOL_ALLOCATION),
        }
        try:
            sandbox = await self._api.patch(sandbox, {"metadata": metadata})
        except errors.ApiError as error:
            if not isinstance(error, errors.Stale):
                self._events.warning(pool, "AllocationFailed", str(error))
            raise
        metrics.PODS.labels("allocated").inc(len(granted))
        self._events.normal(sandbox, "Scheduled", f"Got {listed(granted)} from Pool {pool.name}")
        self._events.normal(
            pool, "AllocationSucceeded", f"Gave {listed(granted)} to {sandbox.name}"
        )
        return sandbox

    async def _confirm_absent(self, sandbox: Sandbox, names: Sequence[str]) -> None:
        pods = self._cluster.pods
        absent = [key for name in names if (key := sandbox.sibling(name)) not in pods]
        for failure in filter(None, await creating.attempt_all(pods.refresh, absent)):
            raise failure

    def _warn(self, seen: Situation) -> None:
        sandbox, rejection = seen.sandbox, seen.binding.rejection
        warnings = [("InvalidSpec", problem) for problem in seen.problems]
        warnings += [("InvalidAllocation", seen.usurped), ("PoolNotFound", seen.missing_pool)]
        if seen.lost and seen.pool:
            warnings.append(("PodLost", f"Deleted while in use: {listed(seen.lost)}"))
        for reason, message in warnings:
            if message:
                self._events.warning(sandbox, reason, message, once=True)

        before = self._rejections.pop(sandbox.key, None)
        if rejection:
            self._rejections[sandbox.key] = (sandbox.uid, rejection)
            stored = conditions.find(sandbox.conditions, status.REF_REJECTED) or {}
            if stored.get("message") != rejection and before != (sandbox.uid, rejection):
                self._events.warning(sandbox, status.REF_REJECTED, rejection)

    def _direct(self, seen: Situation) -> list[Run]:
        snapshot_exists = pausing.snapshot_key(seen.sandbox) in self._cluster.snapshots
        orders = seen.orders(snapshot_exists=snapshot_exists)
        return self._executors.direct(seen.sandbox, orders, seen.processes, seen.finished_tasks())

    async def _advance(
        self, seen: Situation, notes: list[Condition], failures: list[errors.Failure]
    ) -> float | None:
        runs = self._direct(seen)
        if seen.runs_template:
            await self._create_pods(seen, failures)
        if any(not run.tried and not run.order.stop for run in runs):
            return None  # Their first answers wake us; a status before that would be a guess.

        # One look at the runs serves the status and what follows it.
        report, published = seen.task_report(runs), seen.published(runs)
        if (turn := await self._take_step(seen, runs, report, failures)) is None:
            return None
        sandbox = seen.sandbox
        wanted = status.next_status(sandbox, seen.pods, turn, report, seen.notes() + notes, now())
        if wanted is not None:
            sandbox = await self._status.write(sandbox, wanted)
        for condition in turn.add:
            if condition.type != status.POD_FAILED:
                self._events.warning(sandbox, condition.type, condition.message)
        await self._wind_up(seen, runs, published, latest=sandbox)
        return self._status.retry_in(wanted or {})

    async def _create_pods(self, seen: Situation, failures: list[errors.Failure]) -> None:
        sandbox, pods = seen.sandbox, self._cluster.pods
        # A pod of an earlier sandbox of this name wakes us when it has gone.
        bodies = [
            body
            for body in islice(templates.missing_pods(sandbox, seen.slots), creating.BATCH)
            if sandbox.sibling(body["metadata"]["name"]) not in pods
        ]
        _, failure = await creating.create_pods(self._cluster.ctx, sandbox, bodies)
        failures += [failure] if failure else []

    async def _step(self, seen: Situation, report: TaskReport) -> tuple[Step, Snapshot | None]:
        sandbox, snapshots = seen.sandbox, self._cluster.snapshots
        key = pausing.snapshot_key(sandbox)
        if sandbox.phase == Phase.RESUMING and (snapshots.absent or key not in snapshots):
            await snapshots.refresh(key)
            if snapshots.absent:
                raise errors.Failure("the SandboxSnapshot CRD has only just been installed")
        facts = self._cluster.pause_facts(sandbox, seen.pods, report.accepted)
        return pausing.decide(sandbox, facts), facts.snapshot

    async def _take_step(
        self, seen: Situation, runs: list[Run], report: TaskReport, failures: list[errors.Failure]
    ) -> Turn | None:
        """None after a change to the spec, which the next reconcile starts from."""
        sandbox, api = seen.sandbox, self._api
        (action, turn), snapshot = await self._step(seen, report)
        match action:
            case Action.DELETE_SNAPSHOT if snapshot and not snapshot.deleting:
                await api.delete(snapshot)
            case Action.TAKE_SNAPSHOT if all(run.over for run in runs):
                await api.create(Snapshot, pausing.snapshot_body(sandbox))
            case Action.DELETE_PODS:
                for own in seen.pods:
                    if not own.deleting:
                        await api.delete(own)
            case Action.DETACH:
                pod = (
                    await api.get_json(PODS, seen.pods[0].key)
                    if seen.pooled and seen.pods
                    else None
                )
                if seen.pooled and pod is None:
                    return pausing.pod_not_found().turn
                await api.patch(sandbox, {"spec": pausing.detach(sandbox, pod)})
                return None
            case Action.RESTORE if snapshot:
                try:
                    secret = self._cluster.settings.resume_pull_secret
                    changes = pausing.restore(sandbox, snapshot, secret)
                except InvalidSpec as error:
                    self._events.warning(sandbox, "InvalidSpec", str(error), once=True)
                    return turn
                if changes:
                    await api.patch(sandbox, {"spec": changes})
                    return None
                await self._create_pods(seen, failures)
        return turn

    async def _wind_up(
        self,
        seen: Situation,
        runs: list[Run],
        published: dict[str, str],
        latest: Sandbox | None = None,
    ) -> None:
        """`latest` differs from what was seen only in its status."""
        sandbox = latest or seen.sandbox
        recycled = await self._recycled(seen)
        # Decided before the deletes, so that no pod is given up in between and missed by them.
        patch = seen.winding_up(runs, recycled)
        if sandbox.deleting or seen.sandbox.phase != Phase.PAUSING:
            await self._discard([run.order.pod for run in runs if run.abandoned], sandbox)
        if published:
            patch["annotations"] = published | patch.get("annotations", {})
        if not patch:
            return
        try:
            await self._api.patch(sandbox, {"metadata": patch})
        except errors.ApiError as error:
            if recycled and not isinstance(error, errors.Stale):
                self._events.warning(sandbox, "FailedRelease", str(error))
            raise
        if recycled:
            self._events.normal(sandbox, "PodReleased", f"Gave back {listed(recycled)}")

    async def _discard(self, pods: list[Pod], sandbox: Sandbox) -> None:
        """A task may still run in these, so no strategy makes them fit for another sandbox."""
        for pod in pods:
            if pod.pool:
                await self._api.delete(pod)
                message = f"Deleted {pod.name}: its task executor did not answer"
                self._events.warning(sandbox, "FailedRelease", message)

    async def _recycled(self, seen: Situation) -> list[str]:
        sandbox, ledger = seen.sandbox, self._ledger
        returning = [name for name, back in binding.holds(sandbox, seen.record).items() if back]
        await self._confirm_absent(sandbox, returning)
        at = now()
        return [
            name
            for name in returning
            if (pod := ledger.pool_pod(sandbox.sibling(name))) is None
            or ledger.usurped(sandbox, name)
            or recycling.judge(ledger, pod, at).action is recycling.Action.DONE
        ]
