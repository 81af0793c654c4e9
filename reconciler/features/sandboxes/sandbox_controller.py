"""A sandbox's reconcile. From a warm Pool it writes the record, the status, then the endpoints."""

from collections.abc import Callable

from reconciler.features.sandboxes import binding, creating, pausing, record, recycling, status
from reconciler.features.sandboxes.allocator import Allocator
from reconciler.features.sandboxes.cluster import Cluster
from reconciler.features.sandboxes.executors import Executors, Run
from reconciler.features.sandboxes.pauser import Pauser
from reconciler.features.sandboxes.situation import Situation
from reconciler.features.sandboxes.status import Condition
from reconciler.features.sandboxes.status_writer import StatusWriter
from reconciler.features.sandboxes.views import Phase, Pod, Sandbox
from reconciler.kube import conditions, errors
from reconciler.kube.objects import Key, now
from reconciler.words import some

_ASSIGN_SECONDS = 5


class SandboxController:
    def __init__(self, cluster: Cluster, executors: Executors, wake: Callable[[Key], None]) -> None:
        self._cluster = cluster
        self._ledger = cluster.ledger
        self._api = cluster.ctx.api
        self._events = cluster.ctx.events
        self._executors = executors
        self._allocator = Allocator(cluster, wake)
        self._pauser = Pauser(cluster)
        self._status = StatusWriter(self._api, cluster.settings.condition_retry)
        self._rejections: dict[Key, tuple[str, str]] = {}
        """What we last warned of, for a CRD that cannot store the condition."""

    async def reconcile(self, key: Key) -> float | None:
        sandbox = self._cluster.sandboxes.get(key)
        # The store passes on no change of version alone, yet that too ends a reservation.
        self._ledger.see_sandbox(key, sandbox)
        if sandbox is None or sandbox.paused or record.read(sandbox).error:
            self._executors.dismiss(key)
            self._rejections.pop(key, None)
            if sandbox and not sandbox.paused:
                await self._allocator.handle_unreadable(sandbox)
            return None
        if not sandbox.deleting and sandbox.expired(now()):
            return None
        self._cluster.require_complete(key.namespace)

        seen = Situation.of(self._ledger, sandbox)
        if sandbox.deleting:
            await self._wind_up(seen, self._direct(seen), {})
            return None
        notes: list[Condition] = []
        if seen.needs_a_pool_chosen and await self._allocator.assign(sandbox, notes):
            return None
        # None of these may keep the status from being written, so they are raised last.
        failures: list[errors.Failure] = []
        if (claimed := await self._allocator.claim(seen, failures)) is not sandbox:
            seen = Situation.of(self._ledger, claimed)
        self._warn(seen)
        retry = await self._advance(seen, notes, failures)
        if failures:
            raise failures[0]
        return _ASSIGN_SECONDS if seen.needs_a_pool_chosen else retry

    def _warn(self, seen: Situation) -> None:
        sandbox, rejection = seen.sandbox, seen.binding.rejection
        warnings = [("InvalidSpec", problem) for problem in seen.problems]
        warnings += [("InvalidAllocation", seen.usurped), ("PoolNotFound", seen.missing_pool)]
        if seen.lost and seen.pool:
            warnings.append(("PodLost", f"Deleted while in use: {some(seen.lost)}"))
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
            failures += await creating.create_missing(self._cluster, seen)
        if any(not run.tried and not run.order.stop for run in runs):
            return None  # Their first answers wake us; a status before that would be a guess.

        # One look at the runs serves the status and what follows it.
        report, published = seen.task_report(runs), seen.published(runs)
        if (turn := await self._pauser.take_step(seen, runs, report, failures)) is None:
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
            self._events.normal(sandbox, "PodReleased", f"Gave back {some(recycled)}")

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
        await self._cluster.confirm_absent(sandbox, returning)
        at = now()
        return [
            name
            for name in returning
            if (pod := ledger.pool_pod(sandbox.sibling(name))) is None
            or ledger.usurped(sandbox, name)
            or recycling.judge(ledger, pod, at).action is recycling.Action.DONE
        ]
