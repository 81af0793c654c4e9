import attrs

from reconciler.features.sandboxes import saved, templates, views
from reconciler.features.sandboxes.allocation import record
from reconciler.features.sandboxes.allocation.ledger import Ledger
from reconciler.features.sandboxes.snapshot import decisions, jobs
from reconciler.features.sandboxes.snapshot.decisions import Snapshot
from reconciler.features.sandboxes.snapshot.steps import CheckSource
from reconciler.features.sandboxes.stores import Stores
from reconciler.features.sandboxes.views import Job, Pod, SandboxSnapshot
from reconciler.kube import errors
from reconciler.kube.objects import Key, Object, now
from reconciler.kube.selectors import Selector
from reconciler.loop.applier import Applied, Outdated
from reconciler.loop.context import Context
from reconciler.loop.plan import Plan
from reconciler.loop.reconciler import Reconciler
from reconciler.loop.steps import Create, Step
from reconciler.loop.store import EvenIfAbsent
from reconciler.settings import object_name
from reconciler.telemetry.logs import log

_JOB_LABELS = ("job-name", "batch.kubernetes.io/job-name")


def _snapshot_of(job: Job) -> list[Key]:
    return [Key(job.namespace, job.labels.get(views.SNAPSHOT_NAME, ""))]


class SnapshotReconciler(Reconciler[Snapshot]):
    decide = staticmethod(decisions.decide)

    def __init__(self, ctx: Context, stores: Stores) -> None:
        super().__init__(ctx, "sandbox-snapshots", "SandboxSnapshot")
        self._stores = stores
        self.controller.watch(stores.snapshots)
        # Without the sandboxes' CRD, `confirm` fails on its live read, so no snapshot is failed.
        self.controller.needs(*map(EvenIfAbsent, stores.ledger_stores))
        if stores.jobs is not None:
            self.controller.watch(stores.jobs, _snapshot_of)

    def keys(self) -> list[Key]:
        return self._stores.snapshots.stored_keys()

    async def observe(self, key: Key) -> Snapshot | None:
        subject = self._stores.snapshots.get(key)
        return self.observe_in(self._stores.ledger, subject) if subject else None

    def observe_in(self, ledger: Ledger, subject: SandboxSnapshot) -> Snapshot:
        stores = self._stores
        # Without a registry we have no right to Jobs, and garbage collection takes any.
        commit, unpause = (
            None if stores.jobs is None else stores.jobs.get(key)
            for key in (jobs.commit_key(subject.key), jobs.unpause_key(subject.key))
        )
        ended = subject.finished or subject.deleting
        sandbox = (
            None
            if ended
            else stores.sandboxes.get(Key(subject.namespace, subject.spec.sandbox_name))
        )
        pods = ledger.slots(sandbox).values() if sandbox else ()
        return Snapshot(
            subject=subject,
            now=now(),
            settings=stores.settings,
            unsupported=stores.unsupported.left_alone(subject),
            sandbox=sandbox,
            running=[pod for pod in pods if pod.running],
            commit=commit,
            unpause=unpause,
        )

    async def confirm(self, snapshot: Snapshot, plan: Plan) -> Snapshot:
        """Read live what seems to be missing, since that fails the snapshot for good."""
        subject, store = snapshot.subject, self._stores.jobs
        settled = subject.paused or subject.deleting or subject.finished or saved.read(subject)
        if store is None or settled or snapshot.rejected or snapshot.unsupported:
            return snapshot
        if snapshot.commit is None:
            await store.refresh(jobs.commit_key(subject.key))
            snapshot = self.observe_in(self._stores.ledger, subject)
        if (job := snapshot.commit) is None or not subject.status.source_pod_name:
            return await self._with_live_source(subject)
        if job.status.succeeded and views.owned_by(job, subject):
            return attrs.evolve(snapshot, job_pods=await self._pods_of(job))
        return snapshot

    async def _with_live_source(self, subject: SandboxSnapshot) -> Snapshot:
        stores, name = self._stores, subject.spec.sandbox_name
        try:
            object_name(name)
        except ValueError:
            return self.observe_in(stores.ledger, subject)  # No sandbox can have that name.
        await stores.sandboxes.refresh(Key(subject.namespace, name))
        snapshot = self.observe_in(stores.ledger, subject)
        if (sandbox := snapshot.sandbox) is None or snapshot.running:
            return snapshot
        known = [pod.name for pod in stores.ledger.slots(sandbox).values()]
        for pod in {*known, *record.read(sandbox).held, templates.replica_name(sandbox, 0)}:
            await stores.pods.refresh(sandbox.sibling(pod))
        return self.observe_in(stores.ledger, subject)

    async def _pods_of(self, job: Job) -> list[Pod]:
        for label in _JOB_LABELS:
            selector = Selector.of({label: job.name})
            if pods := await self.ctx.api.list(Pod, job.namespace, labels=selector):
                return list(pods)
        return []

    async def take(self, step: Step) -> Object | None:
        if isinstance(step, CheckSource) and isinstance(step.target, SandboxSnapshot):
            snapshot = await self._with_live_source(step.target)
            if all(pod.uid != step.pod_uid for pod in snapshot.running):
                raise Outdated
            return None
        return await super().take(step)

    def record(self, snapshot: Snapshot, plan: Plan, applied: Applied) -> None:
        for step, error in (applied.failed | applied.tolerated).items():
            exists = step in applied.tolerated and isinstance(error, errors.AlreadyExists)
            if isinstance(step, Create) and isinstance(error, errors.ApiError) and not exists:
                log.warning("cannot create a Job", job=str(step.target), error=str(error))
                self.ctx.events.warning(snapshot.subject, "FailedCreateJob", error.message)

    def follow_up(self, snapshot: Snapshot, plan: Plan, applied: Applied) -> Snapshot | None:
        for step, error in applied.failed.items():
            if isinstance(step, Create) and isinstance(error, errors.Invalid):
                subject = applied.latest(snapshot.subject)
                return attrs.evolve(snapshot, subject=subject, rejected=(step, error.message))
        return None
