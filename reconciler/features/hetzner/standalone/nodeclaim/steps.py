import attrs

from reconciler.features.hetzner.kinds.views import Claim, Node, NodeClass
from reconciler.features.hetzner.removal.proofs import Proof
from reconciler.features.hetzner.standalone.history import Pair
from reconciler.kube.client import Client
from reconciler.kube.conditions import Condition
from reconciler.loop.findings import Effect
from reconciler.loop.steps import Delete, Step


@attrs.frozen(kw_only=True, eq=False)
class Launch(Step):
    """Adopt or create the claim's server, and record on the claim how that went."""

    target: Claim
    node_class: NodeClass | None
    otherwise: Condition | None = None
    """With this, no server is created: it is recorded unless there is one to adopt."""
    effect: Effect = Effect.UPDATE
    reason: str = "Launch"
    message: str = "a server is launched for it"


@attrs.frozen(kw_only=True, eq=False)
class GiveUp(Delete):
    """Delete a claim that never got a Node, which counts against its pool."""

    target: Claim
    failure: Condition
    sold_out: Pair | None = None
    unchanged: bool = True
    served: bool = True
    """The pool backs off by itself and names the cause, which `WriteLoop` would hide."""


@attrs.frozen(kw_only=True, eq=False)
class DeleteServer(Step):
    target: Claim
    proof: Proof
    effect: Effect = Effect.DELETE
    reason: str = "DeleteServer"


@attrs.frozen(kw_only=True, eq=False)
class DeleteNode(Step):
    """It reads the Node back, since removing its finalizer next needs the new version."""

    target: Node
    effect: Effect = Effect.DELETE

    async def send(self, api: Client) -> Node | None:
        await api.delete(self.target)
        node = await api.get(Node, self.target.key)
        return node if node and node.uid == self.target.uid else None
