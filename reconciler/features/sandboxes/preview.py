"""What `status` and `plan` show: every controller's plan now, and the plans that follow.

The controllers share the ledger, so all of them decide on one scratch copy of it. Their steps are
then imagined to succeed, and they decide again. No rule of theirs is repeated here: this module
only plays the API server, the kubelet, the executors and the commit Job.
"""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import attrs
import msgspec
from msgspec.structs import replace

from reconciler.features.sandboxes import views
from reconciler.features.sandboxes.allocation import recycling
from reconciler.features.sandboxes.expiry import decisions as expiry
from reconciler.features.sandboxes.pool import forecast
from reconciler.features.sandboxes.pool.controller import PoolController, deleted_pods
from reconciler.features.sandboxes.reporting import invalid
from reconciler.features.sandboxes.restart import decisions as restart
from reconciler.features.sandboxes.sandbox.controller import SandboxController
from reconciler.features.sandboxes.sandbox.snapshot import Snapshot
from reconciler.features.sandboxes.sandbox.steps import Allocate, Detach
from reconciler.features.sandboxes.snapshot.controller import SnapshotController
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
from reconciler.kube.objects import JSON, now, with_metadata
from reconciler.kube.views import IS_READY
from reconciler.loop.findings import Effect, Finding, State
from reconciler.loop.plan import MAX_STEPS, Plan
from reconciler.loop.steps import Create, Delete, Step, Update, UpdateStatus
from reconciler.loop.store import BrokenObject

_SANDBOXES_PER_TURN = 100
# A pause with its resume already asked for, the longest chain, takes about ten passes.
_MOST_PASSES = 16


class Preview:
    """For one report."""

    def __init__(
        self,
        stores: Stores,
        sandboxes: SandboxController,
        pools: PoolController,
        snapshots: SnapshotController,
    ) -> None:
        self._stores = stores
        self._sandboxes = sandboxes
        self._pools = pools
        self._snapshots = snapshots
        self._ledger = stores.ledger.scratch()
        self._found: dict[Finding, None] = {}
        self._told: set[object] = set()

    async def findings(self) -> list[Finding]:
        stores, ledger = self._stores, self._ledger
        if problem := stores.profile().problem:
            message = f"{problem}; the built-in profile is used"
            self._add(invalid(each.ref, message, "InvalidProfile") for each in stores.profiles)
        # The ledger misses a change of version alone, and grants pods only to the version it knows.
        for sandbox in (sandboxes := list(stores.sandboxes)):
            ledger.see_sandbox(sandbox.key, sandbox)
        pools = [pool for pool in stores.pools if not pool.deleting]
        for pool in pools:
            self._hand_out(pool)
        for subject in stores.snapshots:
            with self._reporting_failure():
                self._add(
                    self._snapshots.decide(self._snapshots.observe_in(ledger, subject)).render()
                )
        first_passes = {pool.key: self._pool_now(pool) for pool in pools}

        # Nothing is imagined of a sandbox until all have been decided as they are.
        moving = []
        for count, sandbox in enumerate(sandboxes, 1):
            with self._reporting_failure():
                moving += self._sandbox_now(sandbox)
            if count % _SANDBOXES_PER_TURN == 0:
                await asyncio.sleep(0)  # Deliveries must not wait for a report.
        for count, (seen, plan) in enumerate(moving, 1):
            with self._reporting_failure():
                self._sandbox_later(seen, plan)
            if count % (_SANDBOXES_PER_TURN // 4) == 0:
                await asyncio.sleep(0)
        for pool in pools:
            with self._reporting_failure():
                self._pool_later(pool, first_passes[pool.key])
        return list(self._found)

    @contextmanager
    def _reporting_failure(self) -> Iterator[None]:
        try:
            yield
        except BrokenObject:
            pass  # `Feature.findings` reports it.
        except errors.Failure as error:
            self._add([Finding(None, State.UNKNOWN, "CannotExplain", str(error))])

    def _add(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            self._found[finding] = None
            if not finding.minor:
                self._told.add(_topic(finding))

    def _add_later(self, findings: Iterable[Finding]) -> None:
        """Only what is news. None of it is pending, since something else comes first."""
        self._add(
            attrs.evolve(each, state=State.WAITING) if each.state is State.PENDING else each
            for each in findings
            if not each.minor and _topic(each) not in self._told
        )

    # Pools.

    def _hand_out(self, pool: Pool) -> None:
        self._ledger.settle()
        recycling.free_orphans(self._ledger, recycling.returned(self._ledger, pool, now()))
        self._ledger.offer(pool.key)

    def _restarts(self, pool: Pool) -> Iterator[Finding]:
        for pod, verdict in recycling.returned(self._ledger, pool, now()):
            yield from restart.decide(
                restart.Snapshot(pod=pod, pool=pool, verdict=verdict)
            ).render()

    def _pool_now(self, pool: Pool) -> tuple[int, list[Pod]]:
        """Returns how many pods its plan creates, and which it deletes."""
        with self._reporting_failure():
            plan = self._pools.decide(self._pools.observe_in(self._ledger, pool))
            self._add(shown := [*plan.render(), *self._restarts(pool)])
            created = sum(each.count for each in shown if each.effect is Effect.CREATE)
            return created, list(deleted_pods(plan).values())
        return 0, []

    def _pool_later(self, pool: Pool, first_pass: tuple[int, list[Pod]]) -> None:
        created, deleted = first_pass
        for pod in deleted:
            self._ledger.reserve_for_deletion(pod)
        self._hand_out(pool)
        seen = self._pools.observe_in(self._ledger, pool)
        later = list(forecast.findings(seen, created=created))
        # These pods come on top of the first pass's, although they share their name.
        self._add(each for each in later if each.effect is Effect.CREATE)
        waits = [each for each in self._pools.decide(seen).findings if not each.effect]
        self._add_later([*later, *waits, *self._restarts(pool)])

    # Sandboxes.

    def _sandbox_now(self, sandbox: Sandbox) -> list[tuple[Snapshot, Plan]]:
        """Returns its snapshot and plan if more is to follow from them."""
        expiring = expiry.decide(expiry.Snapshot(sandbox=sandbox, now=now()))
        self._add(expiring.render())
        seen = self._sandboxes.observe_in(self._ledger, sandbox)
        plan = self._sandboxes.decide(seen)
        self._add(shown := plan.render())
        if expiring.steps and not expiring.paused:
            return [(seen, expiring)]
        return [(seen, plan)] if any(each.effect for each in shown) else []

    def _sandbox_later(self, seen: Snapshot, plan: Plan) -> None:
        saved = seen.pause_snapshot
        for number in range(_MOST_PASSES):
            sandbox, held = seen.sandbox, plan.held_by_pause()
            steps = [step for step in plan.steps if step.effect and step not in held]
            for step in steps:
                sandbox, saved = self._imagine(step, sandbox, saved)
            if sandbox.phase == Phase.PAUSING and saved and not (saved.finished or saved.paused):
                saved = replace(saved, status=replace(saved.status, phase=SnapshotPhase.READY))
            # The first round goes on in any case, for the executors' answers.
            same = sandbox is seen.sandbox and saved is seen.pause_snapshot
            if number and same and self._ledger.slots(sandbox) == seen.slots:
                return
            self._ledger.see_sandbox(sandbox.key, sandbox)
            self._ledger.offer(sandbox.sibling(self._ledger.binding(sandbox).pool))
            seen = self._sandboxes.observe_in(self._ledger, sandbox)
            seen = _answered(attrs.evolve(seen, pause_snapshot=saved))
            plan = self._sandboxes.decide(seen)
            self._add_later(plan.render(later=True))

    def _imagine(
        self, step: Step, sandbox: Sandbox, saved: SandboxSnapshot | None
    ) -> tuple[Sandbox, SandboxSnapshot | None]:
        """The sandbox and its pause snapshot after the step. Pods change in the ledger."""
        match step:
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
                return _patched(sandbox, {"spec": {"poolRef": None, **template}}), saved
            case Delete(target=Sandbox()):
                return with_metadata(sandbox, deletion_timestamp=now()), saved
            case Delete(target=SandboxSnapshot()):
                return sandbox, None
            case Delete(target=pod):
                self._ledger.see_pod(pod.key, None)
            case Create() if step.view is SandboxSnapshot:
                saved = msgspec.convert(step.body, SandboxSnapshot)
                # The Jobs of that name, if any, go with the snapshot that this one replaces.
                seen = attrs.evolve(self._snapshots.observe_in(self._ledger, saved), commit=None)
                later = self._snapshots.decide(seen).render(later=True)
                self._add_later(each for each in later if each.object != saved.ref)
            # Only a resume has steps that follow a pod's start. Pods beyond one pass are a count.
            case Create() if sandbox.phase == Phase.RESUMING and sandbox.spec.replicas <= MAX_STEPS:
                ready = views.PodStatus(phase="Running", ip="imagined", conditions=(IS_READY,))
                metadata = {
                    key: step.body["metadata"][key]
                    for key in ("name", "namespace", "ownerReferences")
                }
                started = replace(msgspec.convert({"metadata": metadata}, Pod), status=ready)
                self._ledger.see_pod(started.key, started)
        return sandbox, saved


def _topic(finding: Finding) -> object:
    """A pod is deleted once, whatever reasons several passes give."""
    deleted_pod = (
        finding.effect is Effect.DELETE
        and finding.object
        and finding.object.resource == Pod.resource
    )
    return finding.object, finding.effect, "" if deleted_pod else finding.reason


def _answered(seen: Snapshot) -> Snapshot:
    """With every executor having done what it is asked."""
    answers = {
        run.request.pod.uid: attrs.evolve(
            run, tried=True, accepted=True, stopped=run.request.stop, error=""
        )
        for run in seen.executors()
    }
    return attrs.evolve(seen, answers=answers)


def _patched(sandbox: Sandbox, changes: JSON) -> Sandbox:
    patched = msgspec.convert(_merged(msgspec.to_builtins(sandbox), changes), Sandbox)
    return with_metadata(patched, resource_version=f"{sandbox.metadata.resource_version}+")


def _merged(old: Any, patch: Any) -> Any:
    """A JSON merge patch."""
    if not isinstance(patch, dict):
        return patch
    old = old if isinstance(old, dict) else {}
    merged = old | {key: _merged(old.get(key), value) for key, value in patch.items()}
    return {key: value for key, value in merged.items() if patch.get(key, ...) is not None}
