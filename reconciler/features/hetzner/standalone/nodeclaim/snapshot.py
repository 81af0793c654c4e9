"""One claim at one moment. What only a later stage of its life needs has a default."""

import math
from collections.abc import Mapping, Sequence
from datetime import datetime

import attrs

from reconciler.features.hetzner.cloud.errors import CloudError
from reconciler.features.hetzner.cloud.records import ActionError, Server
from reconciler.features.hetzner.kinds.views import Claim, Node, NodeClass
from reconciler.features.hetzner.removal.guards import Guards
from reconciler.features.hetzner.scheduling.views import Pod, Volume
from reconciler.features.hetzner.settings import HetznerSettings
from reconciler.kube.conditions import Condition
from reconciler.kube.errors import ApiError
from reconciler.kube.objects import Object
from reconciler.loop.steps import Step


@attrs.frozen
class Refused:
    """What the API server and Hetzner have just refused a deleted claim."""

    evictions: Mapping[Step, ApiError]
    by_hetzner: CloudError | None


@attrs.frozen(kw_only=True)
class Snapshot:
    claim: Claim
    settings: HetznerSettings
    now: datetime
    """By the API server's clock."""
    node_class: NodeClass | None = None
    nodes: Sequence[Node] = ()
    """Every Node with the claim's provider ID. There should be only one."""
    recheck: float = math.inf
    """Seconds until Hetzner is due to be asked again."""

    unanswered: Sequence[str] = ()
    """Why questions to Hetzner got no answer."""
    outcome: Server | Condition | Refused | None = None
    """Of a follow-up: the launched server, why the launch failed, or what was refused."""

    next_launch: float | None = None
    """Seconds until a failed launch may be retried; None if none failed with this class."""
    surplus: bool = False
    """Whether it has no server yet, and its pool's scale-down would take it."""
    boot_error: ActionError | None = None
    server_gone: bool = False
    """Whether our own project, asked for the server's ID, said that there is none."""
    lookup_error: CloudError | None = None
    """Why it is not known whether the server is gone, if Hetzner was asked."""

    pool: Object | None = None
    """The pool of that name. Only its metadata, if it cannot be read."""
    pods: Sequence[Pod] = ()
    guards: Guards = attrs.field(factory=lambda: Guards(()))
    volumes: Sequence[str] | None = None
    """The volumes that have yet to detach from the drained Node; None if they were not read."""
    local_data: Sequence[Volume] | None = None
    """The volumes that only the Node can reach; None if they were not read."""
    servers: Sequence[Server] | CloudError | None = None
    """The servers that are left to delete; None if Hetzner was not asked."""
    servers_fresh: bool = False
    """Whether Hetzner gave `servers` in this pass, and not in an earlier one."""

    @property
    def node(self) -> Node | None:
        name = self.claim.status.node_name
        return min(self.nodes, key=lambda node: node.name != name, default=None)
