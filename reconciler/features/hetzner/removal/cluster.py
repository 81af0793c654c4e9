"""The stores of Nodes, pods and budgets, and the live reads, that a removal rests on."""

from reconciler.features.hetzner.fleet import Fleet
from reconciler.features.hetzner.kinds import keys, views
from reconciler.features.hetzner.kinds.views import Claim, Node
from reconciler.features.hetzner.removal.guards import Guards
from reconciler.features.hetzner.removal.pods import Pods
from reconciler.features.hetzner.scheduling import eviction
from reconciler.features.hetzner.scheduling.views import UNFINISHED, Pdb, Pod, trim_pdb, trim_pod
from reconciler.kube.objects import Key
from reconciler.kube.selectors import Field


class Cluster:
    def __init__(self, fleet: Fleet) -> None:
        ctx = fleet.ctx
        self.fleet = fleet
        self.api = ctx.api
        self.settings = fleet.settings
        # Not by our label: a Node gets that only once it has been found by its provider ID.
        self.nodes = ctx.watch(
            Node,
            keep=lambda node: node.spec.provider_id.startswith(keys.PROVIDER),
            trim=views.trim_node,
        )
        # They share the watch.
        self.other_nodes = ctx.watch(
            Node,
            keep=lambda node: not node.spec.provider_id.startswith(keys.PROVIDER),
            trim=views.trim_foreign_node,
        )
        self.pods = Pods(ctx, self.other_nodes)
        self.pdbs = ctx.watch(Pdb, trim=trim_pdb)
        self._recounted: dict[Key, Pdb] = {}
        self.nodes_by_id = self.nodes.index(lambda node: [node.spec.provider_id])
        self.claims_by_id = fleet.claims.index(lambda claim: [claim.status.provider_id])

    def unreadable(self) -> str:
        """Names a Node, pod or budget that cannot be read. No proof of room stands without it."""
        stores = (self.nodes, self.other_nodes, self.pods.store, self.pdbs)
        broken = (each for store in stores for each in store.broken.values())
        return min((f"{obj.ref} cannot be read: {error}" for obj, error, _ in broken), default="")

    def guards(self) -> Guards:
        return Guards(map(self._with_status, self.pdbs) if self.fleet.ctx.edited else self.pdbs)

    def _with_status(self, pdb: Pdb) -> Pdb:
        """One that `plan` has edited gets the status that kube-controller-manager would give it."""
        ctx = self.fleet.ctx
        if pdb.ref not in ctx.edited:
            return pdb
        before = ctx.unedited.get(pdb.ref)
        same_pods = isinstance(before, Pdb) and before.spec.selector == pdb.spec.selector
        if pdb.key not in self._recounted:
            self._recounted[pdb.key] = eviction.recounted(pdb, self.pods.store, same_pods=same_pods)
        return self._recounted[pdb.key]

    def node_of(self, claim: Claim) -> Node | None:
        nodes = self.nodes_by_id[claim.status.provider_id]
        return min(nodes, key=lambda node: node.name != claim.status.node_name, default=None)

    def claims_of(self, node: Node) -> list[Claim]:
        return self.claims_by_id[node.spec.provider_id]

    def claims_on(self, node_name: str) -> list[Claim]:
        node = self.nodes.peek(Key("", node_name))
        return self.claims_of(node) if isinstance(node, Node) else []

    async def live_nodes(self, provider_id: str) -> list[Node]:
        """For a step that rests on a Node's absence. No selector takes a provider ID."""
        return [node for node in await self.api.list(Node) if node.spec.provider_id == provider_id]

    async def live_node(self, claim: Claim) -> Node | None:
        if not claim.status.node_name:
            return None
        node = await self.api.get(Node, Key("", claim.status.node_name))
        return node if node and node.spec.provider_id == claim.status.provider_id else None

    async def live_pods(self, node: Node) -> list[Pod]:
        fields = [Field("spec.nodeName", node.name), *UNFINISHED]
        return list(map(trim_pod, await self.api.list(Pod, fields=fields)))
