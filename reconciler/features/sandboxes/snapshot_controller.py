"""Takes a SandboxSnapshot from its pod through a commit Job to its end."""

import msgspec

from reconciler.features.sandboxes import jobs, record, views
from reconciler.features.sandboxes.cluster import Cluster
from reconciler.features.sandboxes.settings import REGISTRY
from reconciler.features.sandboxes.status import Condition, stamped
from reconciler.features.sandboxes.views import (
    SNAPSHOT_CLEANUP,
    Job,
    Pod,
    Sandbox,
    Snapshot,
    SnapshotPhase,
)
from reconciler.kube import errors
from reconciler.kube.objects import JSON, Key, now
from reconciler.kube.selectors import Selector
from reconciler.loop.store import Store
from reconciler.settings import object_name
from reconciler.telemetry.logs import log
from reconciler.words import quoted

_JOB_LABELS = ("job-name", "batch.kubernetes.io/job-name")


class _Failed(Exception):
    """Final: a reason and a message."""


class SnapshotController:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._settings = cluster.settings
        self._api = cluster.ctx.api
        self._events = cluster.ctx.events

    async def reconcile(self, key: Key) -> float | None:
        snapshot = self._cluster.snapshots.get(key)
        if snapshot is None or snapshot.paused:
            return None
        if snapshot.deleting:
            await self._clean_up(snapshot)
            return None
        snapshot = await self._api.add_finalizer(snapshot, SNAPSHOT_CLEANUP)
        if snapshot.finished:
            return None
        try:
            if (store := self._cluster.jobs) is None:
                raise _Failed("RegistryNotConfigured", f"{REGISTRY} is not set")
            if not snapshot.status.source_pod_name:
                snapshot = await self._record_source(snapshot)
            await self._commit(snapshot, store)
        except _Failed as failed:
            await self._finish(snapshot, SnapshotPhase.FAILED, Condition("Failed", *failed.args))
        return None

    async def _write(self, snapshot: Snapshot, phase: SnapshotPhase, **fields: object) -> Snapshot:
        status = {"phase": str(phase), "observedGeneration": snapshot.metadata.generation}
        return await self._api.patch_status(snapshot, status | msgspec.to_builtins(fields))

    async def _finish(
        self, snapshot: Snapshot, phase: SnapshotPhase, condition: Condition, **fields: object
    ) -> None:
        entry = stamped(snapshot.status.conditions, condition, now())
        await self._write(snapshot, phase, conditions=[entry], **fields)

    async def _running_pods(self, snapshot: Snapshot) -> tuple[Sandbox, list[Pod]]:
        """Read live before there is found to be none, since that fails the snapshot for good."""
        cluster, name = self._cluster, snapshot.spec.sandbox_name
        key = Key(snapshot.namespace, name)
        missing = _Failed("BatchSandboxLookupFailed", f"BatchSandbox {quoted(name)} does not exist")
        try:
            object_name(name)
        except ValueError:
            raise missing from None
        await cluster.sandboxes.refresh(key)
        if (sandbox := cluster.sandboxes.get(key)) is None:
            raise missing

        def running() -> list[Pod]:
            return [pod for pod in cluster.ledger.slots(sandbox).values() if pod.running]

        if not running():
            known = [pod.name for pod in cluster.ledger.slots(sandbox).values()]
            for pod_name in {*known, *record.read(sandbox).held, f"{name}-0"}:
                await cluster.pods.refresh(sandbox.sibling(pod_name))
        return sandbox, running()

    async def _record_source(self, snapshot: Snapshot) -> Snapshot:
        sandbox, pods = await self._running_pods(snapshot)
        if not pods:
            raise _Failed("SourcePodNotFound", f"{sandbox.ref} has no running pod")
        if not (images := jobs.images(snapshot, sandbox, pods[0], self._settings)):
            raise _Failed("NoContainers", f"the template names no container of pod {pods[0].name}")
        return await self._write(
            snapshot,
            SnapshotPhase.PENDING,
            sourcePodName=pods[0].name,
            sourceNodeName=pods[0].spec.node_name,
            containers=images,
        )

    async def _commit(self, snapshot: Snapshot, store: Store[Job]) -> None:
        if (key := jobs.commit_key(snapshot.key)) not in store:
            await store.refresh(key)
        job = store.get(key) or await self._start(snapshot)
        if not views.owned_by(job, snapshot):
            return  # An earlier snapshot's, whose removal wakes us.
        if job.status.succeeded:
            images = jobs.with_digests(snapshot.status.containers, job, await self._pods_of(job))
            ready = Condition("Ready", "SnapshotReady", "Snapshot is ready")
            await self._finish(snapshot, SnapshotPhase.READY, ready, containers=images)
            self._events.normal(snapshot, "JobSucceeded", f"Job {job.name} succeeded")
        elif message := jobs.failure(job):
            await self._thaw(snapshot, jobs.unpause(snapshot, job, self._settings))
            self._events.warning(snapshot, "JobFailed", message, once=True)
            raise _Failed("CommitJobFailed", message)
        elif snapshot.status.phase != SnapshotPhase.COMMITTING:
            await self._write(snapshot, SnapshotPhase.COMMITTING)

    async def _start(self, snapshot: Snapshot) -> Job:
        name = snapshot.status.source_pod_name
        # Still its own: by now a pool pod of that name may serve somebody else.
        _, pods = await self._running_pods(snapshot)
        if (pod := next((pod for pod in pods if pod.name == name), None)) is None:
            raise _Failed("SourcePodNotFound", f"pod {name} no longer runs for the sandbox")
        try:
            job = await self._api.create(Job, jobs.commit(snapshot, pod, self._settings))
        except errors.Invalid as error:
            raise _Failed("BuildCommitJobFailed", error.message) from None
        except errors.ApiError as error:
            self._events.warning(snapshot, "FailedCreateJob", error.message)
            raise
        self._events.normal(snapshot, "CreatedJob", f"Created Job {job.name}")
        return job

    async def _pods_of(self, job: Job) -> list[Pod]:
        for label in _JOB_LABELS:
            selector = Selector.of({label: job.name})
            if pods := await self._api.list(Pod, job.namespace, labels=selector):
                return list(pods)
        return []

    async def _thaw(self, snapshot: Snapshot, body: JSON) -> None:
        """The committer may have died with the containers frozen."""
        try:
            await self._api.create(Job, body)
        except errors.AlreadyExists:
            pass
        except (errors.Invalid, errors.Forbidden) as error:
            log.warning("cannot create the unpause Job", error=str(error))
            self._events.warning(snapshot, "FailedCreateJob", error.message)

    async def _clean_up(self, snapshot: Snapshot) -> None:
        if SNAPSHOT_CLEANUP not in snapshot.metadata.finalizers:
            return
        # Without a registry we have no right to Jobs, and garbage collection takes any.
        if (store := self._cluster.jobs) is not None:
            commit, unpause = (
                job if (job := store.get(key)) and views.owned_by(job, snapshot) else None
                for key in (jobs.commit_key(snapshot.key), jobs.unpause_key(snapshot.key))
            )
            if unpause and jobs.is_running(unpause) and not unpause.deleting:
                return
            for job in filter(None, (commit, unpause)):
                await self._api.delete(job)
        await self._api.remove_finalizer(snapshot, SNAPSHOT_CLEANUP)
