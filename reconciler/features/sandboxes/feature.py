from collections.abc import Iterable, Iterator
from typing import ClassVar

from prometheus_client import REGISTRY as METRICS

from reconciler.features.sandboxes import checkpoints, marks, views
from reconciler.features.sandboxes.allocation import assignment
from reconciler.features.sandboxes.allocation.stock import PodState
from reconciler.features.sandboxes.expiry.controller import ExpiryReconciler
from reconciler.features.sandboxes.gauges import PoolGauges
from reconciler.features.sandboxes.pod.controller import PodReconciler
from reconciler.features.sandboxes.pool import scaling
from reconciler.features.sandboxes.pool.controller import PoolReconciler
from reconciler.features.sandboxes.preview import Preview
from reconciler.features.sandboxes.reporting import invalid
from reconciler.features.sandboxes.restart.controller import RestartReconciler
from reconciler.features.sandboxes.sandbox.controller import SandboxReconciler
from reconciler.features.sandboxes.settings import REGISTRY, UPSTREAM_LEASE, SandboxSettings
from reconciler.features.sandboxes.snapshot.controller import SnapshotReconciler
from reconciler.features.sandboxes.stores import Stores
from reconciler.features.sandboxes.tasks.executors import Executors
from reconciler.features.sandboxes.views import (
    POOLS,
    SANDBOXES,
    SNAPSHOTS,
    Pod,
    Pool,
    Sandbox,
)
from reconciler.kube import errors
from reconciler.kube.client import Client, without_finalizer
from reconciler.kube.kinds import CONFIG_MAPS, JOBS, LEASES, NODES, PODS
from reconciler.kube.objects import Key, Object, Ref, metadata_view
from reconciler.kube.selectors import Selector
from reconciler.loop.context import Context
from reconciler.loop.feature import READ, Check, Feature, Mark, Right
from reconciler.loop.findings import Finding, Progress
from reconciler.loop.prerequisites import first_blocker
from reconciler.loop.store import EvenIfAbsent
from reconciler.words import counted

_FINALIZERS = (views.POOL_ALLOCATION, views.TASK_CLEANUP, views.SNAPSHOT_CLEANUP)
_WITHOUT_EXEC = "the Restart strategy deletes pods instead; the component sandboxes-exec grants it"
_WITHOUT_NODES = "pods on cordoned nodes are handed out like any others"
_WITHOUT_JOBS = f"needed once {REGISTRY} is set; the component sandboxes-snapshots grants it"


class Sandboxes(Feature[SandboxSettings]):
    settings_class = SandboxSettings
    upstream_leases = UPSTREAM_LEASE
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
        self._stores = stores = Stores(settings, ctx)
        self._prerequisites = (EvenIfAbsent(stores.pools), stores.pods, stores.sandboxes)
        self._executors = Executors(settings, self._permit, self._wake_sandbox)
        self._pods = PodReconciler(ctx, stores)
        wake_pod = self._pods.controller.wake
        self._sandboxes = SandboxReconciler(ctx, stores, self._executors, wake_pod)
        ExpiryReconciler(ctx, stores)
        restarts = RestartReconciler(ctx, stores)
        self._pools = PoolReconciler(
            ctx, stores, self._wake_sandbox, restarts.controller.wake, wake_pod
        )
        self._snapshots = SnapshotReconciler(ctx, stores)

    def _wake_sandbox(self, key: Key) -> None:
        self._sandboxes.controller.wake(key)

    def _permit(self, sandbox: Sandbox, pod: Pod) -> None:
        self.ctx.api.guard()
        if blocker := first_blocker([*self.ctx.rivals, *self._prerequisites]):
            raise errors.WriteRefused(blocker)
        current, user = self._stores.pods.peek(pod.key), self._stores.ledger.user(pod.key)
        # The address of a pod that has gone may be another pod's by now.
        if current is None or current.uid != pod.uid or current.deleting:
            raise errors.WriteRefused(f"{pod.ref} is gone")
        if pod.pooled and (user is None or user.uid != sandbox.uid):
            raise errors.WriteRefused(f"{pod.ref} is no longer this sandbox's")

    async def lead(self) -> None:
        self._stores.ledger.on_change = self._pools.controller.wake
        self._sandboxes.lead()
        METRICS.register(PoolGauges(self._stores))
        await self._executors.run()

    def rights(self) -> Iterator[Right]:
        for namespace in self.settings.namespaces or ("",):
            for resource, verbs in (
                (POOLS, READ),
                (SANDBOXES, (*READ, "patch", "delete")),
                (SNAPSHOTS, (*READ, "create", "patch", "delete")),
                (PODS, (*READ, "create", "patch", "delete")),
            ):
                yield Right(resource, verbs, namespace=namespace)
            for resource in (POOLS, SANDBOXES, SNAPSHOTS):
                yield Right(resource, ("patch",), "status", namespace)
                # For `blockOwnerDeletion`, where OwnerReferencesPermissionEnforcement is on.
                yield Right(resource, ("update",), "finalizers", namespace)
            yield Right(PODS, ("get", "create"), "exec", namespace, optional=_WITHOUT_EXEC)
            lost = "" if self.settings.registry else _WITHOUT_JOBS
            yield Right(JOBS, ("list", "watch", "create", "delete"), "", namespace, optional=lost)
        yield Right(NODES, ("list", "watch"), optional=_WITHOUT_NODES)
        yield Right(CONFIG_MAPS, ("list", "watch"), "", self.ctx.namespace, assignment.CONFIG_MAP)
        if rival := self.settings.rival_lease:
            yield Right(LEASES, ("list",), "", rival.namespace, rival.name)

    def scope(self) -> str:
        return ",".join(sorted(self.settings.namespaces))

    def summary(self) -> str:
        stores = self._stores
        stocks = [stores.ledger.stock(pool) for pool in stores.pools]
        held = sum(stock.allocated for stock in stocks)
        warm = sum(len(stock.by_state[PodState.READY]) for stock in stocks)
        pods = f"{counted(len(stocks), 'Pool')} with {counted(held, 'pod')} held and {warm} warm"
        return f"{pods}, {counted(len(stores.sandboxes), 'BatchSandbox', 'BatchSandboxes')}"

    async def preview(self) -> Iterable[Finding]:
        return await Preview(
            self._stores, self._sandboxes, self._pools, self._snapshots, self._pods
        ).findings()

    async def notices(self) -> Iterable[Finding]:
        if not (problem := self._stores.profile().problem):
            return []
        message = f"{problem}; the built-in profile is used"
        return [invalid(each.ref, message, "InvalidProfile") for each in self._stores.profiles]

    def progress(self) -> Iterator[Progress]:
        for pool in self._stores.pools:
            revision = self._stores.parsed_pools[pool].revision
            pods = scaling.count_pods(self._stores.ledger.stock(pool), revision, 0, 0)
            if pods.stale_ready or pods.stale_starting:
                yield Progress(pool.ref, pods.ready, pods.idle)

    async def check(self) -> Iterable[Check]:
        stores = self._stores
        if blocker := first_blocker([*stores.ledger_stores, stores.snapshots]):
            return [Check("checkpoint providers and snapshot formats", "unknown", blocker)]
        owners: list[Pool | Sandbox] = [*stores.pools, *stores.sandboxes]
        return [
            *checkpoints.preflight(owners, stores.pods, stores.snapshots),
            stores.unsupported.preflight([*owners, *stores.snapshots]),
        ]

    def in_use(self) -> dict[Ref, Ref]:
        stores = self._stores
        running = (sandbox for sandbox in stores.sandboxes if not sandbox.deleting)
        pods = (pod for sandbox in running for pod in stores.ledger.slots(sandbox).values())
        return {pod.ref: pod.ref for pod in pods if not (pod.deleting or pod.finished)}

    @classmethod
    async def marks(cls, api: Client) -> Iterable[Mark]:
        owners = [await api.list_if_served(metadata_view(kind)) for kind in (POOLS, SANDBOXES)]
        held = [
            pod
            for namespace in sorted({each.namespace for listed in owners for each in listed})
            for pod in await api.list(Pod, namespace, labels=Selector.parse(views.SANDBOX_UID))
        ]
        return [
            *(Mark(pod, "the mark of its sandbox", marks.taken_off(pod)) for pod in held),
            *(Mark(obj, f"finalizer {name}") for obj, name in await _finalizers(api)),
        ]

    @classmethod
    async def ties(cls, api: Client) -> Iterable[Mark]:
        return [
            Mark(obj, f"finalizer {name}", without_finalizer(obj, name))
            for obj, name in await _finalizers(api)
        ]


async def _finalizers(api: Client) -> list[tuple[Object, str]]:
    return [
        (obj, name)
        for resource in (SANDBOXES, SNAPSHOTS)
        for obj in await api.list_if_served(metadata_view(resource))
        for name in obj.metadata.finalizers
        if name in _FINALIZERS
    ]


FEATURE = Sandboxes
