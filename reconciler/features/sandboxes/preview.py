"""What `status` and `plan` show: every controller's plan now, and the plans that follow.

The controllers share the ledger, so all of them decide on one scratch copy of it. Their steps are
then imagined to succeed, and they decide again. No rule of theirs is repeated here: this module
only plays the API server, the kubelet, the executors and the commit Job.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import attrs
import msgspec
from msgspec.structs import replace

from reconciler.features.sandboxes import views
from reconciler.features.sandboxes.allocation import recycling
from reconciler.features.sandboxes.allocation.ledger import Ledger
from reconciler.features.sandboxes.expiry import decisions as expiry
from reconciler.features.sandboxes.pod.controller import PodReconciler
from reconciler.features.sandboxes.pool import forecast
from reconciler.features.sandboxes.pool.controller import PoolReconciler, deleted_pods
from reconciler.features.sandboxes.restart import decisions as restart
from reconciler.features.sandboxes.sandbox import pause
from reconciler.features.sandboxes.sandbox.controller import SandboxReconciler
from reconciler.features.sandboxes.sandbox.snapshot import Snapshot
from reconciler.features.sandboxes.sandbox.steps import Allocate, CreateReplica, Detach
from reconciler.features.sandboxes.snapshot.controller import SnapshotReconciler
from reconciler.features.sandboxes.stores import Stores
from reconciler.features.sandboxes.views import (
    Phase,
    Pod,
    Pool,
    Sandbox,
    SandboxSnapshot,
    SnapshotPhase,
)
from reconciler.kube import errors
from reconciler.kube.objects import JSON, Owner, now, with_metadata
from reconciler.kube.views import IS_READY
from reconciler.loop.findings import Effect, Finding, State
from reconciler.loop.plan import MAX_STEPS, Plan
from reconciler.loop.steps import Create, Delete, Step, Update, UpdateStatus
from reconciler.loop.store import BrokenObject
from reconciler.turns import finish, give_way

# A pause with its resume already asked for, the longest chain, takes about ten passes.
_MOST_PASSES = 16
_NO_MARK = {views.SANDBOX_UID: None}


class Preview:
    """Gathers the findings of one report."""

    def __init__(
        self,
        stores: Stores,
        sandboxes: SandboxReconciler,
        pools: PoolReconciler,
        snapshots: SnapshotReconciler,
        pods: PodReconciler,
    ) -> None:
        self._stores = stores
        self._sandboxes = sandboxes
        self._pools = pools
        self._snapshots = snapshots
        self._pods = pods
        self._ledger = Ledger()
        self._found: dict[Finding, None] = {}
        self._told: set[object] = set()

    async def findings(self) -> list[Finding]:
        stores = self._stores
        # These are taken at the same moment as the ledger's copy.
        sandboxes, subjects = list(stores.sandboxes), list(stores.snapshots)
        pools = [pool for pool in stores.pools if not pool.deleting]
        pods = [pod for pod in stores.pods if not pod.deleting]
        ledger = self._ledger = await finish(stores.ledger.scratch())
        for pool in pools:
            await self._hand_out(pool)
        for subject in subjects:
            with self._reporting_failure():
                plan = self._snapshots.decide(self._snapshots.observe_in(ledger, subject))
                await self._add(plan.render())
        for pod in pods:
            with self._reporting_failure():
                await self._add(self._pods.decide(self._pods.observe_in(ledger, pod)).render())
        first_passes = {pool.key: await self._pool_now(pool) for pool in pools}

        # Nothing is imagined of a sandbox until all have been decided as they are. Their plans
        # would take too much memory to keep, so those that move on are decided again.
        moving = []
        for sandbox in sandboxes:
            with self._reporting_failure():
                if await self._sandbox_now(sandbox):
                    moving.append(sandbox)
        for sandbox in moving:
            with self._reporting_failure():
                await self._sandbox_later(sandbox)
        for pool in pools:
            with self._reporting_failure():
                await self._pool_later(pool, first_passes[pool.key])
        return list(self._found)

    @contextmanager
    def _reporting_failure(self) -> Iterator[None]:
        try:
            yield
        except BrokenObject:
            pass  # `Feature.findings` reports it.
        except errors.Failure as error:
            self._found[Finding(None, State.UNKNOWN, "CannotExplain", str(error))] = None

    async def _add(self, findings: Iterable[Finding]) -> None:
        await give_way()
        for finding in findings:
            self._found[finding] = None
            if not finding.minor:
                self._told.add(_topic(finding))
            await give_way()

    async def _add_later(self, findings: Iterable[Finding]) -> None:
        """Add those that are news. None is pending, since something else comes first."""
        await give_way()
        for each in findings:
            if each.minor or _topic(each) in self._told:
                await give_way()
            elif each.state is State.PENDING:
                await self._add([attrs.evolve(each, state=State.WAITING)])
            else:
                await self._add([each])

    # Pools.

    async def _hand_out(self, pool: Pool) -> None:
        recycling.free_orphans(self._ledger, pool, now())
        await give_way()
        self._ledger.offer(pool.key)
        await give_way()

    def _restarts(self, pool: Pool) -> Iterator[Finding]:
        for pod, verdict in recycling.returned(self._ledger, pool, now()):
            yield from restart.decide(
                restart.Snapshot(pod=pod, pool=pool, verdict=verdict)
            ).render()

    async def _pool_now(self, pool: Pool) -> tuple[int, list[Pod]]:
        """Returns how many pods its plan creates, and which it deletes."""
        with self._reporting_failure():
            plan = self._pools.decide(self._pools.observe_in(self._ledger, pool))
            await self._add(shown := await self._render(plan))
            await self._add(self._restarts(pool))
            created = sum(each.count for each in shown if each.effect is Effect.CREATE)
            return created, list(deleted_pods(plan).values())
        return 0, []

    async def _pool_later(self, pool: Pool, first_pass: tuple[int, list[Pod]]) -> None:
        if self._ledger.left_alone(pool):
            return
        created, deleted = first_pass
        for pod in deleted:
            self._ledger.reserve_for_deletion(pod)
        await self._hand_out(pool)
        snapshot = self._pools.observe_in(self._ledger, pool)
        for each in await finish(forecast.findings(snapshot, created=created)):
            # New pods come on top of the first pass's, although they share their name.
            await (self._add if each.effect is Effect.CREATE else self._add_later)([each])
        await self._add_later(f for f in self._pools.decide(snapshot).findings if not f.effect)
        await self._add_later(self._restarts(pool))

    async def _render(self, plan: Plan, *, later: bool = False) -> list[Finding]:
        """Render the plan. Findings with no effect, one for each pod at worst, pass as they are."""
        await give_way()
        plain = [each for each in plan.findings if not each.effect]
        plan = attrs.evolve(plan, findings=[each for each in plan.findings if each.effect])
        return [*_with_creates_counted(plan).render(later=later), *plain]

    # Sandboxes.

    async def _observe(self, sandbox: Sandbox) -> Snapshot:
        await self._stores.prepare(sandbox, pools=False)  # The Pools have been decided on already.
        await give_way()
        snapshot = self._sandboxes.observe_in(self._ledger, sandbox)
        await give_way()
        return snapshot

    def _expiry(self, sandbox: Sandbox) -> Plan:
        if self._ledger.left_alone(sandbox):
            return Plan()
        return expiry.decide(expiry.Snapshot(sandbox=sandbox, now=now()))

    async def _give_back(self, snapshot: Snapshot) -> None:
        """Show and imagine what becomes of its returned pods that no Pool deletes."""
        for name in snapshot.returning:
            if (pod := self._ledger.pool_pod(snapshot.sandbox.sibling(name))) and not pod.deleting:
                plan = self._pods.decide(self._pods.observe_in(self._ledger, pod))
                await self._add_later(plan.render(later=True))
                if plan.steps and not pod.paused:
                    unmarked = with_metadata(pod, labels=_merged(pod.labels, _NO_MARK))
                    deleted = isinstance(plan.steps[0], Delete)
                    self._ledger.see_pod(pod.key, None if deleted else unmarked)

    async def _sandbox_now(self, sandbox: Sandbox) -> bool:
        """Returns whether more is to follow from its plan."""
        expiring = self._expiry(sandbox)
        await self._add(expiring.render())
        shown = await self._render(self._sandboxes.decide(await self._observe(sandbox)))
        await self._add(shown)
        return bool(expiring.steps and not expiring.paused) or any(each.effect for each in shown)

    async def _sandbox_later(self, sandbox: Sandbox) -> None:
        snapshot = await self._observe(sandbox)
        plan = self._expiry(sandbox)
        if plan.paused or not plan.steps:
            # What was imagined of the sandboxes before it may have changed its plan.
            plan = self._sandboxes.decide(snapshot)
            await self._add_later(await self._render(plan, later=True))
        saved = snapshot.pause_snapshot
        for number in range(_MOST_PASSES):
            sandbox, held = snapshot.sandbox, plan.held_by_pause()
            steps = [step for step in plan.steps if step.effect and step not in held]
            for step in steps:
                sandbox, saved = await self._imagine(step, sandbox, saved)
            if sandbox.phase == Phase.PAUSING and saved and not (saved.finished or saved.paused):
                saved = replace(saved, status=replace(saved.status, phase=SnapshotPhase.READY))
            # The first round goes on in any case, for the executors' answers.
            same = sandbox is snapshot.sandbox and saved is snapshot.pause_snapshot
            if number and same and self._ledger.slots(sandbox) == snapshot.slots:
                return
            self._ledger.see_sandbox(sandbox.key, sandbox)
            await give_way()
            await self._give_back(await self._observe(sandbox))
            self._ledger.offer(sandbox.sibling(self._ledger.binding(sandbox).pool))
            snapshot = _answered(attrs.evolve(await self._observe(sandbox), pause_snapshot=saved))
            await give_way()
            plan = self._sandboxes.decide(snapshot)
            await self._add_later(await self._render(plan, later=True))

    async def _imagine(
        self, step: Step, sandbox: Sandbox, saved: SandboxSnapshot | None
    ) -> tuple[Sandbox, SandboxSnapshot | None]:
        """The sandbox and its pause snapshot after the step. Pods change in the ledger."""
        match step:
            case Update(target=SandboxSnapshot()) if saved:
                owner = msgspec.convert(sandbox.as_owner(controller=True), Owner)
                return sandbox, with_metadata(saved, owner_references=(owner,))
            case Update():
                if isinstance(step, Allocate):
                    self._ledger.take(sandbox)
                return _patched(sandbox, step.changes), saved
            case UpdateStatus():
                return _patched(sandbox, {"status": step.status}), saved
            case Detach():
                # The template would come from the whole pod, of which we know the containers.
                names = (
                    [{"name": each.name} for each in step.pod.spec.containers] if step.pod else []
                )
                template = {"template": {"spec": {"containers": names}}} if names else {}
                begun = pause.BEGIN_DETACH if step.pod else {}
                return _patched(sandbox, {"spec": {"poolRef": None, **template}} | begun), saved
            case Delete(target=Sandbox()):
                return with_metadata(sandbox, deletion_timestamp=now()), saved
            case Delete(target=SandboxSnapshot()):
                return sandbox, None
            case Delete(target=pod):
                self._ledger.see_pod(pod.key, None)
            case Create() if step.view is SandboxSnapshot:
                saved = msgspec.convert(step.body, SandboxSnapshot)
                # The Jobs of that name, if any, go with the snapshot that this one replaces.
                snapshot = attrs.evolve(
                    self._snapshots.observe_in(self._ledger, saved), commit=None
                )
                later = self._snapshots.decide(snapshot).render(later=True)
                await self._add_later(each for each in later if each.object != saved.ref)
            # Only a resume has steps that follow a pod's start. Pods beyond one pass are a count.
            case CreateReplica(target=ref) if (
                sandbox.phase == Phase.RESUMING and sandbox.spec.replicas <= MAX_STEPS
            ):
                name = {"name": ref.key.name, "namespace": ref.key.namespace}
                owned = {"ownerReferences": [sandbox.as_owner(controller=True)]}
                status = views.PodStatus(phase="Running", ip="imagined", conditions=(IS_READY,))
                started = msgspec.convert({"metadata": name | owned, "status": status}, Pod)
                self._ledger.see_pod(started.key, started)
        return sandbox, saved


def _with_creates_counted(plan: Plan) -> Plan:
    """A sandbox that lacks more pods than one pass creates gets one line for them all."""
    creates = [step for step in plan.steps if isinstance(step, CreateReplica)]
    rest = next((each for each in plan.findings if each.state is State.PENDING), None)
    if not (creates and rest and rest.object):
        return plan
    # One step stays, so that the line is shown as waiting when the creates are refused.
    steps = [step for step in plan.steps if not isinstance(step, CreateReplica)]
    others = attrs.evolve(rest, count=len(creates) - 1)
    return attrs.evolve(
        plan,
        steps=[attrs.evolve(creates[0], target=rest.object), *steps],
        findings=[*plan.findings, others],
    )


def _topic(finding: Finding) -> object:
    """What a finding is about. A pod is deleted once, whatever reasons several passes give."""
    deleted_pod = (
        finding.effect is Effect.DELETE
        and finding.object
        and finding.object.resource == Pod.resource
    )
    return finding.object, finding.effect, "" if deleted_pod else finding.reason


def _answered(snapshot: Snapshot) -> Snapshot:
    """The snapshot once every executor has done what it is asked."""
    answers = {
        run.request.pod.uid: attrs.evolve(
            run, tried=True, accepted=True, stopped=run.request.stop, error=""
        )
        for run in snapshot.executors()
    }
    return attrs.evolve(snapshot, answers=answers)


def _patched(sandbox: Sandbox, changes: JSON) -> Sandbox:
    """The sandbox after a merge patch. It shares what is left alone, as a spec can be large."""
    parts: JSON = {"status": _merged(sandbox.status, changes.get("status", {}))}
    for name, part in (("metadata", sandbox.metadata), ("spec", sandbox.spec)):
        fields = zip(part.__struct_encode_fields__, msgspec.structs.astuple(part), strict=True)
        parts[name] = _merged(dict(fields), changes.get(name, {}))
    patched = msgspec.convert(parts, Sandbox)
    return with_metadata(patched, resource_version=f"{sandbox.metadata.resource_version}+")


def _merged(old: Any, patch: Any) -> Any:
    """A JSON merge patch."""
    if not isinstance(patch, dict):
        return patch
    old = old if isinstance(old, dict) else {}
    merged = old | {key: _merged(old.get(key), value) for key, value in patch.items()}
    return {key: value for key, value in merged.items() if patch.get(key, ...) is not None}
