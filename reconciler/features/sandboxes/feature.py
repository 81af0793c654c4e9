from collections.abc import Iterable, Iterator
from itertools import islice
from typing import ClassVar

from reconciler.features.sandboxes import assignment, explain, explain_pools, views
from reconciler.features.sandboxes.cluster import Cluster
from reconciler.features.sandboxes.executors import Executors
from reconciler.features.sandboxes.expiry_controller import ExpiryController
from reconciler.features.sandboxes.pool_controller import PoolController
from reconciler.features.sandboxes.restart_controller import RestartController
from reconciler.features.sandboxes.sandbox_controller import SandboxController
from reconciler.features.sandboxes.settings import REGISTRY, SandboxSettings
from reconciler.features.sandboxes.snapshot_controller import SnapshotController
from reconciler.features.sandboxes.stock import Place
from reconciler.features.sandboxes.views import (
    POOLS,
    SANDBOXES,
    SNAPSHOTS,
    Job,
    Pod,
    Pool,
    Sandbox,
    Snapshot,
)
from reconciler.kube import errors
from reconciler.kube.client import Client
from reconciler.kube.kinds import CONFIG_MAPS, JOBS, LEASES, PODS
from reconciler.kube.objects import Key, metadata_view, now
from reconciler.loop.context import Context
from reconciler.loop.feature import READ, Feature, Mark, Right
from reconciler.loop.findings import Finding, Progress
from reconciler.loop.gates import first_blocker
from reconciler.words import counted

_FINALIZERS = (views.POOL_ALLOCATION, views.TASK_CLEANUP, views.SNAPSHOT_CLEANUP)
_WITHOUT_EXEC = "the Restart strategy deletes pods instead; the component sandboxes-exec grants it"
_WITHOUT_JOBS = f"needed once {REGISTRY} is set; the component sandboxes-snapshots grants it"


def _status_aside(old: Pool, new: Pool) -> bool:
    return (old.spec, old.annotations, old.deleting) != (new.spec, new.annotations, new.deleting)


def _expiry_changed(old: Sandbox, new: Sandbox) -> bool:
    return (old.spec.expire_time, old.paused) != (new.spec.expire_time, new.paused)


def _paused_sandbox(snapshot: Snapshot) -> list[Key]:
    name = snapshot.name.removesuffix("-pause")
    return [Key(snapshot.namespace, name)] if name != snapshot.name else []


def _snapshot_of(job: Job) -> list[Key]:
    return [Key(job.namespace, job.labels.get(views.SNAPSHOT_NAME, ""))]


class Sandboxes(Feature[SandboxSettings]):
    settings_class = SandboxSettings
    # Not the snapshots' CRD, nor the fields that later releases added: we work without them.
    crd_fields: ClassVar = {
        POOLS: ("spec.template", "spec.capacitySpec", "status.available", "status.revision"),
        SANDBOXES: (
            "spec.replicas",
            "spec.poolRef",
            "spec.template",
            "spec.taskTemplate",
            "spec.expireTime",
            "status.ready",
            "status.phase",
            "status.conditions",
        ),
    }

    def __init__(self, settings: SandboxSettings, ctx: Context) -> None:
        super().__init__(settings, ctx)
        if settings.rival_lease:
            ctx.rival(settings.rival_lease)
        self._cluster = cluster = Cluster(settings, ctx)
        self._executors = Executors(settings, self._permit, self._wake_sandbox)

        reconciler = SandboxController(cluster, self._executors, self._wake_sandbox)
        self._sandboxes = sandboxes = ctx.controller(
            "sandboxes", "BatchSandbox", reconciler.reconcile
        )
        sandboxes.watch(cluster.sandboxes)
        sandboxes.watch(cluster.pods, self._concerned_with)
        sandboxes.watch(cluster.pools, self._bound_to, when=_status_aside)
        sandboxes.watch(cluster.pools, lambda pool: self._bound_to(pool, views.ANY_POOL))
        sandboxes.watch(cluster.snapshots, _paused_sandbox)
        sandboxes.needs(cluster.profiles)

        expiry = ctx.controller(
            "sandbox-expiry", "BatchSandbox", ExpiryController(cluster).reconcile
        )
        expiry.watch(cluster.sandboxes, when=_expiry_changed)

        restarts = ctx.controller("sandbox-restarts", "Pod", RestartController(cluster).reconcile)
        restarts.needs(*cluster.ledger_stores)

        # Pods and sandboxes wake a Pool through the ledger, and only when they change its books.
        scaler = PoolController(cluster, sandboxes.wake, restarts.wake)
        self._pools = ctx.controller("sandbox-pools", "Pool", scaler.reconcile)
        self._pools.watch(cluster.pools)
        self._pools.needs(*cluster.ledger_stores)

        committer = SnapshotController(cluster)
        snapshots = ctx.controller("sandbox-snapshots", "SandboxSnapshot", committer.reconcile)
        snapshots.watch(cluster.snapshots)
        snapshots.needs(*cluster.ledger_stores)
        if cluster.jobs is not None:
            snapshots.watch(cluster.jobs, _snapshot_of)

    def _wake_sandbox(self, key: Key) -> None:
        self._sandboxes.wake(key)

    def _concerned_with(self, pod: Pod) -> Iterator[Key]:
        ledger = self._cluster.ledger
        yield from views.owner_keys(pod, SANDBOXES)
        yield from ledger.holders(pod.key)
        # The first in line, which then serves the others: the Pool's own pass may be busy.
        if ledger.place(pod.key) is Place.READY:
            for pool in views.owner_keys(pod, POOLS):
                yield from (key for key, _ in islice(ledger.waiting(pool), 1))

    def _bound_to(self, pool: Pool, name: str = "") -> list[Key]:
        key = Key(pool.namespace, name or pool.name)
        return [sandbox.key for sandbox in self._cluster.by_pool[key]]

    def _permit(self, sandbox: Sandbox, pod: Pod) -> None:
        self.ctx.api.guard()
        if blocker := first_blocker([*self.ctx.rivals, *self._cluster.ledger_stores]):
            raise errors.WriteRefused(blocker)
        current, user = self._cluster.pods.peek(pod.key), self._cluster.ledger.user(pod.key)
        # The address of a pod that has gone may be another pod's by now.
        if current is None or current.uid != pod.uid or current.deleting:
            raise errors.WriteRefused(f"{pod.ref} is gone")
        if pod.pool and (user is None or user.uid != sandbox.uid):
            raise errors.WriteRefused(f"{pod.ref} is no longer this sandbox's")

    async def lead(self) -> None:
        self._cluster.ledger.on_change = self._pools.wake
        await self._executors.run()

    def rights(self) -> Iterator[Right]:
        for namespace in self.settings.namespaces or ("",):
            for resource, verbs in (
                (POOLS, READ),
                (SANDBOXES, (*READ, "patch", "delete")),
                (SNAPSHOTS, (*READ, "create", "patch", "delete")),
                (PODS, (*READ, "create", "delete")),
            ):
                yield Right(resource, verbs, namespace=namespace)
            for resource in (POOLS, SANDBOXES, SNAPSHOTS):
                yield Right(resource, ("patch",), "status", namespace)
                # For `blockOwnerDeletion`, where OwnerReferencesPermissionEnforcement is on.
                yield Right(resource, ("update",), "finalizers", namespace)
            yield Right(PODS, ("patch",), "", namespace, optional=_WITHOUT_EXEC)
            yield Right(PODS, ("get", "create"), "exec", namespace, optional=_WITHOUT_EXEC)
            lost = "" if self.settings.registry else _WITHOUT_JOBS
            yield Right(JOBS, ("list", "watch", "create", "delete"), "", namespace, optional=lost)
        yield Right(CONFIG_MAPS, ("list", "watch"), "", self.ctx.namespace, assignment.CONFIG_MAP)
        if rival := self.settings.rival_lease:
            yield Right(LEASES, ("list",), "", rival.namespace, rival.name)

    def scope(self) -> str:
        return ",".join(sorted(self.settings.namespaces))

    def summary(self) -> str:
        cluster = self._cluster
        stocks = [cluster.ledger.stock(pool) for pool in cluster.pools]
        held = sum(stock.allocated for stock in stocks)
        warm = sum(len(stock.places[Place.READY]) for stock in stocks)
        pods = f"{counted(len(stocks), 'Pool')} with {counted(held, 'pod')} held and {warm} warm"
        return f"{pods}, {counted(len(cluster.sandboxes), 'BatchSandbox', 'BatchSandboxes')}"

    async def explain(self) -> Iterable[Finding]:
        return await explain.everything(self._cluster, self._executors, now())

    def progress(self) -> Iterator[Progress]:
        for pool in self._cluster.pools:
            yield from explain_pools.progress(self._cluster.ledger, pool)

    @classmethod
    async def marks(cls, api: Client) -> Iterable[Mark]:
        return [
            Mark(obj, f"finalizer {name}")
            for resource in (SANDBOXES, SNAPSHOTS)
            for obj in await api.list_if_served(metadata_view(resource))
            for name in obj.metadata.finalizers
            if name in _FINALIZERS
        ]


FEATURE = Sandboxes
