import asyncio
from collections.abc import Iterable
from datetime import timedelta

from reconciler.features.hetzner.cloud.errors import CloudError
from reconciler.features.hetzner.evidence import landmarks
from reconciler.features.hetzner.kinds.views import Claim, Node
from reconciler.features.hetzner.removal import proofs
from reconciler.features.hetzner.removal.cluster import Cluster
from reconciler.features.hetzner.standalone.orphans import decisions
from reconciler.features.hetzner.standalone.orphans.decisions import Snapshot
from reconciler.features.hetzner.standalone.orphans.steps import DeleteOrphan, NotOrphaned
from reconciler.kube.objects import Key, now
from reconciler.loop.applier import Applied
from reconciler.loop.plan import Plan
from reconciler.loop.reconciler import Reconciler
from reconciler.loop.steps import Step
from reconciler.telemetry.logs import log

_SERVERS = Key("", "servers")


class OrphanReconciler(Reconciler[Snapshot]):
    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster.fleet.ctx, "hetzner-orphans", "Server", first_retry=5)
        self._cluster = cluster
        self._first_seen: dict[int, float] = {}
        self.controller.needs(cluster.fleet.claims, cluster.nodes, cluster.fleet.classes)

    def start(self) -> None:
        self.controller.wake(_SERVERS)

    def keys(self) -> Iterable[Key]:
        return [_SERVERS]

    async def observe(self, key: Key) -> Snapshot:
        cluster, settings = self._cluster, self._cluster.settings
        evidence, found = cluster.fleet.evidence(), None
        if not isinstance(listed := (await evidence.servers()).value, CloudError):
            before = now() - timedelta(seconds=settings.orphan_age)
            found = decisions.orphans(listed.values(), cluster.fleet.claims, cluster.nodes, before)
        doubt = None
        if found and settings.delete_orphans:
            doubt = await evidence.project_doubt(cluster.fleet.landmarks())
        clock = asyncio.get_running_loop().time()
        return Snapshot(
            orphans=found,
            doubt=doubt,
            orphaned_for={id: clock - since for id, since in self._first_seen.items()},
            orphan_age=settings.orphan_age,
            delete=settings.delete_orphans,
            recheck=evidence.recheck,
            unanswered=evidence.unanswered,
        )

    def decide(self, snapshot: Snapshot) -> Plan:
        return decisions.decide(snapshot)

    def record(self, snapshot: Snapshot, plan: Plan, applied: Applied) -> None:
        if snapshot.orphans is not None:
            known, clock = self._first_seen, asyncio.get_running_loop().time()
            self._first_seen = {each.id: known.get(each.id, clock) for each in snapshot.orphans}
            for server in (each for each in snapshot.orphans if each.id not in known):
                log.warning("a server has no claim and no Node", server=server.id, host=server.name)

    async def take(self, step: Step) -> None:
        assert isinstance(step, DeleteOrphan)
        api, fleet = self.ctx.api, self._cluster.fleet
        # Another project may have a cluster of the same name, whose servers no claim here knows.
        cloud = await fleet.cloud.pinned()
        await landmarks.confirm(cloud, fleet.landmarks(), fleet.settings.cluster_name)
        server = await cloud.server(step.server_id)
        if server is None or not proofs.is_owned(server, fleet.settings.cluster_name):
            raise NotOrphaned
        if not (found := proofs.of_orphans([server], await api.list(Claim), await api.list(Node))):
            raise NotOrphaned
        await proofs.delete_server(cloud, found[0], fleet.settings.cluster_name)
        log.warning("deleted an orphaned server", server=server.id, host=server.name)
