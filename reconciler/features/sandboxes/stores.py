"""The feature's stores, and the ledger that follows them."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from msgspec.structs import replace

from reconciler.features.sandboxes import limits, marks, specs, views
from reconciler.features.sandboxes.allocation import assignment, record
from reconciler.features.sandboxes.allocation.assignment import Candidate, Choice, Ranking
from reconciler.features.sandboxes.allocation.ledger import Ledger
from reconciler.features.sandboxes.settings import SandboxSettings
from reconciler.features.sandboxes.unsupported import Unsupported
from reconciler.features.sandboxes.views import Job, Pod, Pool, Sandbox, SandboxSnapshot
from reconciler.kube import errors
from reconciler.kube.kinds import NODES
from reconciler.kube.objects import LAST_APPLIED, Key, V, metadata_view, trimmed, with_metadata
from reconciler.kube.selectors import Field, Selector, named
from reconciler.kube.views import IS_READY, ConfigMap
from reconciler.loop.context import Context
from reconciler.loop.store import Change, Store

_POD_LABELS = (
    views.POOL_NAME,
    views.POOL_REVISION,
    views.EVICT,
    views.SANDBOX_NAME,
    views.SANDBOX_UID,
    views.POD_INDEX,
)
_POD_ANNOTATIONS = (
    views.RESTART_RECORD,
    views.CHECKPOINT_PROVIDER,
    views.MARK_ADDED,
    views.REPLACEMENT,
    *marks.KEEP_NODE,
)


def _is_ours(pod: Pod) -> bool:
    if pod.controller is None:
        return pod.pooled or views.POD_INDEX in pod.labels
    return bool(pod.pool or views.owner_of(pod, views.SANDBOXES))


def _trim_pod(pod: Pod) -> Pod:
    conditions = (IS_READY,) if IS_READY in pod.status.conditions else ()
    return trimmed(
        replace(pod, status=replace(pod.status, conditions=conditions)),
        labels=_POD_LABELS,
        annotations=_POD_ANNOTATIONS,
    )


def _trim(obj: V) -> V:
    kept = {key: value for key, value in obj.annotations.items() if key != LAST_APPLIED}
    return with_metadata(obj, annotations=kept)


def _pools_named(sandbox: Sandbox) -> list[Key]:
    return [sandbox.sibling(n) for n in (sandbox.spec.pool_ref, record.read(sandbox).pool) if n]


def _feed(store: Store[V], see: Callable[[Key, V | None], None], *, versions: bool = False) -> None:
    def handle(change: Change[V]) -> None:
        if obj := change.new or change.old:
            see(obj.key, change.new)

    store.subscribe(handle, versions=versions)


class Stores:
    def __init__(self, settings: SandboxSettings, ctx: Context) -> None:
        self.settings = settings
        where = settings.namespaces
        self.pools = ctx.watch(Pool, namespaces=where, trim=_trim)
        self.sandboxes = ctx.watch(Sandbox, namespaces=where, trim=_trim)
        # By owner and not by label: a held pod whose label is edited away is not lost.
        self.pods = ctx.watch(Pod, namespaces=where, keep=_is_ours, trim=_trim_pod)
        self.snapshots = ctx.watch(SandboxSnapshot, namespaces=where, optional=True)
        self.profiles = ctx.watch(
            ConfigMap, namespaces=[ctx.namespace], fields=[named(assignment.CONFIG_MAP)]
        )
        self.unsupported = Unsupported(ctx, where)
        cordoned = ctx.watch(
            metadata_view(NODES),
            fields=[Field("spec.unschedulable", "true")],
            trim=trimmed,
            essential=False,
        )
        self.jobs: Store[Job] | None = None
        if settings.registry:
            self.jobs = ctx.watch(Job, namespaces=where, labels=Selector.parse(views.SNAPSHOT_NAME))
        self.by_pool = self.sandboxes.index(_pools_named)
        self._pools_in = self.pools.index(lambda pool: [pool.namespace])
        self.parsed_pools = specs.SpecCache(self.pools, specs.parse_pool)
        self.sandbox_problems = specs.SpecCache(self.sandboxes, specs.check_sandbox)

        # Subscribed before any controller, so the ledger is current when a key is queued.
        self.ledger = Ledger(self.unsupported.left_alone, lambda node: Key("", node) in cordoned)
        _feed(self.pools, self.ledger.see_pool)
        _feed(self.pods, self.ledger.see_pod)
        # Any new version ends a reservation, and pods are granted only to the latest.
        _feed(self.sandboxes, self.ledger.see_sandbox, versions=True)

    @property
    def ledger_stores(self) -> tuple[Store[Any], ...]:
        return self.pools, self.pods, self.sandboxes

    def require_complete(self, namespace: str) -> None:
        """Only a CRD that checks no types lets in a sandbox whose holdings we cannot see."""
        for key in self.sandboxes.broken:
            if key.namespace == namespace:
                raise errors.Failure(f"BatchSandbox {key} cannot be read, so no pod is known idle")

    def profile(self) -> assignment.Profile:
        return assignment.profile("".join(each.data.get("profiles", "") for each in self.profiles))

    async def prepare(self, sandbox: Sandbox, *, pools: bool = True) -> None:
        """Parse the specs that observing it needs. Other tasks may run meanwhile."""
        await self.sandbox_problems.prepare(sandbox)
        if pools and sandbox.spec.pool_ref == views.ANY_POOL:
            for pool in self._pools_in[sandbox.namespace][: limits.POOLS_TO_CHOOSE_FROM]:
                await self.parsed_pools.prepare(pool)

    def choose_pool(self, ledger: Ledger, sandbox: Sandbox) -> Choice:
        return ledger.ranking(sandbox.namespace, partial(self._rank, ledger)).choose(sandbox)

    def _rank(self, ledger: Ledger, namespace: str) -> Ranking:
        pools = () if self.pools.absent else self._pools_in[namespace]
        what = 'the number of Pools for spec.poolRef "*" to choose from'
        limits.require(what, len(pools), limits.POOLS_TO_CHOOSE_FROM)

        def candidates() -> Iterator[Candidate]:
            for pool in pools:
                if not (pool.deleting or ledger.left_alone(pool)):
                    stock, supply = ledger.stock(pool), self.parsed_pools[pool].supply
                    yield Candidate(pool, supply, stock.allocated, stock.present.total())

        return Ranking(candidates(), self.profile())
