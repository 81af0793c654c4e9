"""The stores and writes that standalone mode's controllers share."""

from collections.abc import Iterable, Mapping, Sequence

from reconciler.features.hetzner import keys, outcomes, views
from reconciler.features.hetzner.fleet import Fleet
from reconciler.features.hetzner.outcomes import Outcome
from reconciler.features.hetzner.standalone import workloads
from reconciler.features.hetzner.standalone.history import History
from reconciler.features.hetzner.standalone.workloads import UNFINISHED, Pdb, Pod
from reconciler.features.hetzner.views import INITIALIZED, LAUNCHED, REGISTERED, Claim, Node
from reconciler.kube import conditions
from reconciler.kube.objects import JSON, Key, now
from reconciler.kube.selectors import Field
from reconciler.kube.taints import has_taint, with_taint

STEPS = (LAUNCHED, REGISTERED, INITIALIZED)


class Cluster:
    def __init__(self, fleet: Fleet) -> None:
        ctx = fleet.ctx
        self.fleet = fleet
        self.api = ctx.api
        self.events = ctx.events
        self.settings = fleet.settings
        self.history = History(fleet.settings.pool_backoff)
        # Not by our label: a Node gets that only once it has been found by its provider ID.
        self.nodes = ctx.watch(
            Node,
            keep=lambda node: node.spec.provider_id.startswith(keys.PROVIDER),
            trim=views.trim_node,
        )
        scheduled = (Field("spec.nodeName", "", equal=False), *UNFINISHED)
        self.pods = ctx.watch(Pod, fields=scheduled, trim=workloads.trim_pod)
        self.pdbs = ctx.watch(Pdb, trim=workloads.trim_pdb)
        self.nodes_by_id = self.nodes.index(lambda node: [node.spec.provider_id])
        self.claims_by_id = fleet.claims.index(lambda claim: [claim.status.provider_id])
        self.claims_by_node = fleet.claims.index(
            lambda claim: filter(None, [claim.status.node_name])
        )
        self.pods_by_node = self.pods.index(lambda pod: [pod.spec.node_name])

    def node_of(self, claim: Claim) -> Node | None:
        nodes = self.nodes_by_id[claim.status.provider_id]
        return min(nodes, key=lambda node: node.name != claim.status.node_name, default=None)

    def claims_of(self, node: Node) -> list[Claim]:
        return self.claims_by_id[node.spec.provider_id]

    def is_paused(self, claim: Claim) -> bool:
        node = self.node_of(claim)
        return claim.paused or bool(node and node.paused)

    async def live_nodes(self, provider_id: str) -> list[Node]:
        """For a step that rests on a Node's absence. No selector takes a provider ID."""
        return [node for node in await self.api.list(Node) if node.spec.provider_id == provider_id]

    async def live_node(self, claim: Claim) -> Node | None:
        if not claim.status.node_name:
            return None
        node = await self.api.get(Node, Key("", claim.status.node_name))
        return node if node and node.spec.provider_id == claim.status.provider_id else None

    async def live_pods(self, node: Node) -> Sequence[Pod]:
        return await self.api.list(Pod, fields=[Field("spec.nodeName", node.name), *UNFINISHED])

    async def report(
        self,
        claim: Claim,
        changes: Mapping[str, Outcome],
        *,
        drop: Iterable[str] = (),
        status: JSON | None = None,
    ) -> Claim:
        """Write a claim's conditions, if that changes them."""
        stored = claim.status.conditions
        changes = {k: v for k, v in changes.items() if not _says(claim, k, v)}
        dependents = STEPS if changes.keys() & STEPS else ()
        kept = conditions.without(stored, *drop)
        after = outcomes.record(kept, changes, claim.metadata.generation, now(), dependents)
        if after == stored and not status:
            return claim
        return await self.api.patch_status(claim, {**(status or {}), "conditions": after})

    async def taint(self, node: Node, labels: Mapping[str, str] | None = None) -> Node:
        labels = labels or {}
        if has_taint(node.spec.taints, keys.DISRUPTED) and labels.keys() <= node.labels.keys():
            return node
        metadata = {"annotations": {keys.TAINTED: "true"}, "labels": labels}
        taints = with_taint(node.spec.taints, keys.DISRUPTED)
        return await self.api.patch(node, {"metadata": metadata, "spec": {"taints": taints}})


def _says(claim: Claim, type_: str, outcome: Outcome) -> bool:
    wanted = outcome._replace(reason=outcome.reason or type_)
    return outcomes.read(claim.status.conditions, type_) == wanted
