from collections.abc import Iterator

from reconciler.features.hetzner import findings
from reconciler.features.hetzner.evidence import Evidence
from reconciler.features.hetzner.fleet import Fleet
from reconciler.features.hetzner.standalone import explain, planning
from reconciler.features.hetzner.standalone.cluster import Cluster
from reconciler.features.hetzner.standalone.drifting import Drifting
from reconciler.features.hetzner.standalone.launch import Launcher
from reconciler.features.hetzner.standalone.lifecycle import Lifecycle
from reconciler.features.hetzner.standalone.rolling import Rolling
from reconciler.features.hetzner.standalone.strays import Strays
from reconciler.features.hetzner.standalone.validation import Validation
from reconciler.features.hetzner.standalone.volumes import ATTACHMENTS, VOLUME_CLAIMS
from reconciler.features.hetzner.standalone.workloads import PDBS
from reconciler.features.hetzner.views import CLAIMS, CLASSES, POOLS
from reconciler.kube.kinds import LEASES, NODES, PODS, SECRETS
from reconciler.loop.feature import READ, Right
from reconciler.loop.findings import Finding, Progress, paused


class Standalone:
    def __init__(self, fleet: Fleet) -> None:
        self.progress: list[Progress] = []
        self._fleet = fleet
        for lease in fleet.settings.rivals or ():
            fleet.ctx.rival(lease)
        self._cluster = cluster = Cluster(fleet)
        launcher = Launcher(cluster)
        Validation(fleet)
        Drifting(cluster)
        Lifecycle(cluster, launcher)
        self._rolling = Rolling(cluster, launcher)
        self._strays = Strays(cluster)

    def start(self) -> None:
        self._strays.start()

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
        yield Right(VOLUME_CLAIMS, ("get",))
        yield Right(ATTACHMENTS, ("list",))
        yield Right(LEASES, ("list",))
        yield Right(SECRETS, ("get",), namespace=self._fleet.ctx.namespace)

    async def explain(self, evidence: Evidence) -> list[Finding]:
        fleet, cluster = self._fleet, self._cluster
        node_classes = {each.key: await fleet.foresee(each, evidence) for each in fleet.classes}
        found = findings.of_objects(fleet, node_classes.values())
        found += [paused(node) for node in cluster.nodes if node.paused and cluster.claims_of(node)]
        progress: list[Progress] = []
        for pool in fleet.pools:
            claims, node_class = fleet.claims_of_pool[pool.key], node_classes.get(pool.class_key)
            situation, assessments = await self._rolling.observe(
                pool, node_class, claims, evidence, ahead=True
            )
            plan = planning.plan(situation)
            found += explain.of_pool(situation, plan)
            progress += explain.progress(situation, plan)
            for claim in claims:
                if assessment := assessments.get(claim.key):
                    found += findings.doubts(claim, assessment)
        for claim in fleet.claims:
            found += explain.of_claim(claim, cluster.node_of(claim))
        for server in await self._strays.orphans(evidence) or ():
            found.append(explain.of_orphan(server, fleet.settings.delete_orphans))
        self.progress = progress
        return found
