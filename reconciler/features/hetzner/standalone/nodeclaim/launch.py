"""Gets a claim exactly one server.

Hetzner has no idempotency key. So a launch first looks for a server with the claim's labels, and
beyond that only the server's unique name stands between a lost answer and a second server.
"""

import asyncio
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from reconciler.features.hetzner.cloud import errors, offerings
from reconciler.features.hetzner.cloud.errors import CloudError
from reconciler.features.hetzner.cloud.offerings import Offering
from reconciler.features.hetzner.cloud.records import Server
from reconciler.features.hetzner.drift import digests
from reconciler.features.hetzner.evidence.answers import labelled_servers
from reconciler.features.hetzner.kinds import keys
from reconciler.features.hetzner.kinds.readiness import false, unknown
from reconciler.features.hetzner.kinds.specs import ClaimSpec, Requirement
from reconciler.features.hetzner.kinds.views import LAUNCHED, Claim, NodeClass
from reconciler.features.hetzner.removal.cluster import Cluster
from reconciler.features.hetzner.standalone.history import OUTAGE, SoldOut
from reconciler.features.hetzner.standalone.nodeclaim import placement
from reconciler.features.hetzner.standalone.nodeclaim.actions import Actions
from reconciler.features.hetzner.standalone.nodeclaim.steps import Launch
from reconciler.kube.conditions import Condition
from reconciler.kube.errors import Paused
from reconciler.kube.objects import JSON, only
from reconciler.loop.applier import Outdated
from reconciler.settings import Secret
from reconciler.telemetry.logs import log


def narrowed_spec(claim: Claim) -> ClaimSpec:
    """The claim's spec, narrowed so that the server bears out the labels that it already has."""
    # Karpenter sets the family label to any one of those that the requirements allow.
    fixed = (key for key in keys.OFFERED if key in claim.labels and key != keys.FAMILY)
    terms = tuple(Requirement(key, "In", (claim.labels[key],)) for key in fixed)
    return replace(claim.spec, requirements=claim.spec.requirements + terms)


def create_request(claim: Claim, node_class: NodeClass, offering: Offering, cluster: str) -> JSON:
    spec = node_class.spec
    pool = {keys.POOL: claim.pool_key.name} if claim.pool_key.name else {}
    ours = {keys.CLUSTER: cluster, keys.MANAGED_BY: "karpenter", keys.CLASS: node_class.name}
    ours |= {keys.CLAIM: claim.name, keys.CLAIM_UID: claim.uid}
    tags = {keys.RENAMED.get(key, key): v for key, v in (ours | pool | offering.labels).items()}
    return {
        "name": f"karpenter-{claim.name}",
        "server_type": offering.type.name,
        "location": offering.location,
        "image": node_class.images[offering.architecture],
        "networks": [spec.network_id],
        "firewalls": [{"firewall": id} for id in spec.firewall_ids],
        "ssh_keys": list(spec.ssh_key_ids),
        "labels": spec.labels | only(tags, sorted(keys.ON_SERVERS)),
        "public_net": {"enable_ipv4": spec.ipv4, "enable_ipv6": spec.ipv6},
        "start_after_create": True,
    }


class Launcher:
    def __init__(
        self, cluster: Cluster, sold_out: SoldOut, is_surplus: Callable[[Claim], bool]
    ) -> None:
        self._sold_out = sold_out
        self._is_surplus = is_surplus
        self._cluster = cluster
        self._cloud = cluster.fleet.cloud
        self._name = cluster.settings.cluster_name
        # One at a time, or several would count on the same last place in a placement group.
        self._placing = asyncio.Lock()
        self.actions = Actions(self._cloud, cluster.settings.action_poll)

    async def launch(self, step: Launch) -> Server | Condition:
        """The claim's server, or its `Launched` condition: False is final, Unknown is not."""
        claim = step.target
        try:
            if not (server := await self._adoptable(claim) or step.otherwise):
                assert step.node_class
                server = await self._create(claim, step.node_class)
        except CloudError as error:
            is_outage = type(error) in (CloudError, errors.RateLimited)
            return unknown(LAUNCHED, OUTAGE if is_outage else "LaunchFailed", str(error))
        if isinstance(server, Server) and not (server.server_type and server.location):
            message = f"Hetzner gives server {server.id} no type or location"
            return unknown(LAUNCHED, "LaunchFailed", message)
        return server

    async def _adoptable(self, claim: Claim) -> Server | None:
        servers = await labelled_servers(self._cloud, self._name, claim)
        return next((server for server in servers if server.status != "deleting"), None)

    async def _create(self, claim: Claim, node_class: NodeClass) -> Server | Condition:
        catalogue = await self._cluster.fleet.evidence().catalogue(node_class)
        if isinstance(catalogue, CloudError):
            raise catalogue.with_traceback(None)
        try:
            fitting = offerings.ranked(catalogue, node_class, narrowed_spec(claim))
        except ValueError as error:
            return false(LAUNCHED, "NoFittingType", f"spec.resources.requests: {error}")
        if not fitting:
            return false(LAUNCHED, "NoFittingType", offerings.NONE_FITS)
        fleet = self._cluster.fleet
        condition, user_data = await fleet.user_data(node_class)
        if not condition.holds:
            return unknown(LAUNCHED, "LaunchFailed", str(condition))
        digest = await fleet.digest(node_class, digests.fingerprint(user_data.value))
        if digests.of_class(node_class) not in (None, digest):
            fleet.recheck_class(node_class.key)
            # Until the class's status has caught up, the new node would look drifted.
            if digests.is_opted_in(node_class) and not node_class.paused:
                message = f"{node_class.ref} has yet to record its new user data"
                return unknown(LAUNCHED, "UserDataChanged", message)
        try:
            async with self._placing:
                return await self._create_first_available(
                    claim, node_class, fitting, user_data, digest
                )
        except errors.NameTaken:
            if server := await self._adoptable(claim):
                return server
            raise

    async def _create_first_available(
        self,
        claim: Claim,
        node_class: NodeClass,
        fitting: Sequence[Offering],
        user_data: Secret,
        digest: str,
    ) -> Server | Condition:
        def require_wanted() -> None:
            # The reads before a write and the wait for our turn leave time for an edit to arrive.
            if (newer := self._cluster.fleet.ctx.newer(claim)) and newer.paused:
                raise Paused(f"{claim.ref} was paused during its launch")
            if self._is_surplus(claim):
                raise Outdated

        spread = node_class.spec.placement_group_strategy != "none"
        full: list[int] = []
        group, sold_out = None, self._sold_out
        while offering := next((o for o in fitting if o.pair not in sold_out.pairs()), None):
            body: JSON = create_request(claim, node_class, offering, self._name) | {
                "user_data": user_data.value
            }
            # On the server itself, so that one adopted after a kill tells what it really got.
            body["labels"][keys.USER_DATA] = digest
            if spread:
                group = group or await placement.group_with_room(
                    self._cloud, self._name, full, require_wanted
                )
                body["placement_group"] = group
            require_wanted()
            try:
                created = await self._cloud.create_server(body)
            except errors.NoCapacity:
                sold_out.add(offering.pair)
                fitting = [each for each in fitting if each is not offering]
            except errors.GroupFull:
                if group is None or len(full) > 1:
                    raise
                full, group = [*full, group], None
            else:
                self.actions.follow(claim.key, created)
                log.info("created a server", server=created.server.id, type=offering.type.name)
                return created.server
        return false(LAUNCHED, "InsufficientCapacity", offerings.ALL_SOLD_OUT)
