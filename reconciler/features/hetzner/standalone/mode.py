from collections.abc import Iterator

from reconciler.features.hetzner.fleet import Fleet
from reconciler.features.hetzner.kinds.views import CLAIMS, CLASSES, POOLS
from reconciler.features.hetzner.removal.cluster import Cluster
from reconciler.features.hetzner.scheduling.views import CSI_NODES, PDBS, VOLUME_CLAIMS, VOLUMES
from reconciler.features.hetzner.settings import KARPENTER_LEASES
from reconciler.features.hetzner.standalone import lookahead
from reconciler.features.hetzner.standalone.classrollout.controller import ClassRolloutReconciler
from reconciler.features.hetzner.standalone.completion import Completion
from reconciler.features.hetzner.standalone.drift.controller import DriftReconciler
from reconciler.features.hetzner.standalone.history import History, SoldOut
from reconciler.features.hetzner.standalone.nodeclaim.controller import NodeClaimReconciler
from reconciler.features.hetzner.standalone.nodeclaim.volumes import ATTACHMENTS
from reconciler.features.hetzner.standalone.nodeclass.controller import NodeClassReconciler
from reconciler.features.hetzner.standalone.nodepool.controller import NodePoolReconciler
from reconciler.features.hetzner.standalone.nodes.controller import NodeReconciler
from reconciler.features.hetzner.standalone.orphans.controller import OrphanReconciler
from reconciler.kube.kinds import (
    DAEMON_SETS,
    DEPLOYMENTS,
    LEASES,
    NODES,
    PODS,
    REPLICA_SETS,
    SECRETS,
    STATEFUL_SETS,
)
from reconciler.kube.objects import Key
from reconciler.loop.feature import READ, Right
from reconciler.loop.findings import Finding


class Standalone:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        for lease in fleet.settings.rivals or ():
            fleet.ctx.rival(lease)
        # Each provider names its Lease in its own way, so the setting alone could miss it.
        ignored = (*fleet.settings.ignored_leases, *(fleet.settings.rivals or ()))
        fleet.ctx.rival(Key("", KARPENTER_LEASES), ignored)
        cluster, settings = Cluster(fleet), fleet.settings
        self.cluster = cluster
        history = History(settings.pool_backoff)
        sold_out = SoldOut(settings.sold_out_period, fleet.ctx.api.now)
        self._classes = NodeClassReconciler(fleet)
        self._drift = DriftReconciler(fleet)
        self._rollouts = ClassRolloutReconciler(fleet)
        self._claims = NodeClaimReconciler(cluster, history, sold_out)
        self._pools = NodePoolReconciler(cluster, history, sold_out)
        self.rollouts = Completion(fleet, self._pools).states
        self._nodes = NodeReconciler(cluster)
        self._orphans = OrphanReconciler(cluster)

    def start(self) -> None:
        self._orphans.start()

    def rights(self) -> Iterator[Right]:
        yield Right(CLASSES, READ)
        yield Right(POOLS, (*READ, "patch"))
        yield Right(CLAIMS, (*READ, "create", "patch", "delete"))
        for resource in (CLASSES, POOLS, CLAIMS):
            yield Right(resource, ("patch",), "status")
        for owner in (POOLS, CLAIMS):
            yield Right(owner, ("update",), "finalizers")
        yield Right(NODES, (*READ, "patch", "delete"))
        yield Right(PODS, (*READ, "delete"))
        yield Right(PODS, ("create",), "eviction")
        yield Right(PDBS, READ)
        yield Right(VOLUME_CLAIMS, ("get", "list"))
        yield Right(VOLUMES, ("list",))
        yield Right(DAEMON_SETS, ("list",))
        yield Right(CSI_NODES, ("list",))
        for workload in (DEPLOYMENTS, REPLICA_SETS, STATEFUL_SETS):
            yield Right(workload, ("get",))
        yield Right(ATTACHMENTS, ("list",))
        yield Right(LEASES, ("list",))
        yield Right(SECRETS, ("get",), namespace=self._fleet.ctx.namespace)

    async def notices(self) -> list[Finding]:
        return []

    async def preview(self) -> list[Finding]:
        found = await lookahead.preview(self._classes, self._drift, self._pools)
        for reconciler in (self._rollouts, self._claims, self._nodes, self._orphans):
            found += await reconciler.preview()
        return found
