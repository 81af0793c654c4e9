"""Gets a claim exactly one server.

Hetzner has no idempotency key. So a launch first looks for a server with the claim's labels, and
beyond that only the server's unique name stands between a lost answer and a second server.
"""

import asyncio
from collections.abc import Sequence

from msgspec.structs import replace

from reconciler.features.hetzner import classes, keys, offerings, outcomes
from reconciler.features.hetzner.cloud import errors, labels
from reconciler.features.hetzner.cloud.errors import CloudError
from reconciler.features.hetzner.cloud.records import Server
from reconciler.features.hetzner.offerings import Offering
from reconciler.features.hetzner.outcomes import Outcome, false, unknown
from reconciler.features.hetzner.specs import ClaimSpec, Requirement
from reconciler.features.hetzner.standalone import placement, userdata
from reconciler.features.hetzner.standalone.actions import Actions
from reconciler.features.hetzner.standalone.cluster import Cluster
from reconciler.features.hetzner.views import LAUNCHED, Claim, NodeClass
from reconciler.kube import quantities
from reconciler.kube.objects import JSON
from reconciler.settings import Secret
from reconciler.telemetry.logs import log


def wishes(claim: Claim) -> ClaimSpec:
    """The claim's spec, narrowed so that the server bears out the labels that it already has."""
    # Karpenter sets the family label to any one of those that the requirements allow.
    fixed = (key for key in keys.OFFERED if key in claim.labels and key != keys.FAMILY)
    terms = tuple(Requirement(key, "In", (claim.labels[key],)) for key in fixed)
    return replace(claim.spec, requirements=claim.spec.requirements + terms)


def order(claim: Claim, node_class: NodeClass, offering: Offering, cluster: str) -> JSON:
    spec = node_class.spec
    pool = {keys.POOL: claim.pool_key.name} if claim.pool_key.name else {}
    ours = {keys.CLUSTER: cluster, keys.CLAIM: claim.name, keys.CLASS: node_class.name}
    tags = {keys.RENAMED.get(key, key): v for key, v in (ours | pool | offering.labels).items()}
    return {
        "name": f"karpenter-{claim.name}",
        "server_type": offering.type.name,
        "location": offering.location,
        "image": node_class.images[offering.architecture],
        "networks": [spec.network_id],
        "firewalls": [{"firewall": id} for id in spec.firewall_ids],
        "ssh_keys": list(spec.ssh_key_ids),
        "labels": spec.labels | tags,
        "public_net": {"enable_ipv4": spec.ipv4, "enable_ipv6": spec.ipv6},
        "start_after_create": True,
    }


class Launcher:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._cloud = cluster.fleet.cloud
        self._name = cluster.settings.cluster_name
        self._sold_out: dict[tuple[str, str], float] = {}
        # One at a time, or several would count on the same last place in a placement group.
        self._placing = asyncio.Lock()
        self.actions = Actions(self._cloud, cluster.settings.action_poll)

    def sold_out(self) -> frozenset[tuple[str, str]]:
        now = asyncio.get_running_loop().time()
        return frozenset(pair for pair, until in self._sold_out.items() if now < until)

    def bar(self, pair: tuple[str, str]) -> None:
        period = self._cluster.settings.sold_out_period
        self._sold_out[pair] = asyncio.get_running_loop().time() + period

    async def existing(self, claim: Claim) -> list[Server]:
        owner = {keys.CLUSTER: self._name, keys.CLAIM: claim.name}
        return [] if labels.refused(owner) else await self._cloud.servers(owner)

    async def launch(self, claim: Claim) -> Claim | Outcome:
        """The launched claim, or its `Launched` condition: False is final, Unknown is not."""
        node_class = self._cluster.fleet.classes.get(claim.class_key)
        if node_class is None:
            return unknown("NodeClassNotFound", f"HCloudNodeClass {claim.class_key} does not exist")
        if not node_class.ready:
            return unknown("NodeClassNotReady", classes.why_unready(node_class))
        try:
            server = await self._adoptable(claim) or await self._create(claim, node_class)
        except CloudError as error:
            return unknown("LaunchFailed", str(error))
        return server if isinstance(server, Outcome) else await self._record(claim, server)

    async def _adoptable(self, claim: Claim) -> Server | None:
        return next((s for s in await self.existing(claim) if s.status != "deleting"), None)

    async def _create(self, claim: Claim, node_class: NodeClass) -> Server | Outcome:
        if isinstance(catalogue := await self._cluster.fleet.evidence().catalogue(), CloudError):
            raise catalogue.with_traceback(None)
        try:
            fitting = offerings.ranked(catalogue, node_class, wishes(claim))
        except ValueError as error:
            return false("NoFittingType", f"spec.resources.requests: {error}")
        if not fitting:
            return false("NoFittingType", offerings.NONE_FITS)
        outcome, user_data = await userdata.read(self._cluster.api, node_class)
        if not outcome.holds:
            return unknown("LaunchFailed", str(outcome))
        try:
            async with self._placing:
                return await self._try(claim, node_class, fitting, user_data)
        except errors.NameTaken:
            if server := await self._adoptable(claim):
                return server
            raise

    async def _try(
        self, claim: Claim, node_class: NodeClass, fitting: Sequence[Offering], user_data: Secret
    ) -> Server | Outcome:
        spread = node_class.spec.placement_group_strategy != "none"
        full: list[int] = []
        group = None
        while offering := next((o for o in fitting if o.pair not in self.sold_out()), None):
            body = order(claim, node_class, offering, self._name) | {"user_data": user_data.value}
            if spread:
                group = group or await placement.group_with_room(self._cloud, self._name, full)
                body["placement_group"] = group
            try:
                created = await self._cloud.create_server(body)
            except errors.NoCapacity:
                self.bar(offering.pair)
                fitting = [each for each in fitting if each is not offering]
            except errors.GroupFull:
                if group is None or len(full) > 1:
                    raise
                full, group = [*full, group], None
            else:
                self.actions.follow(claim.key, created)
                log.info("created a server", server=created.server.id, type=offering.type.name)
                return created.server
        return false("InsufficientCapacity", offerings.ALL_SOLD_OUT)

    async def _record(self, claim: Claim, server: Server) -> Claim | Outcome:
        if server.server_type is None or server.location is None:
            return unknown("LaunchFailed", f"Hetzner gives server {server.id} no type or location")
        offering = Offering(server.server_type, server.location.name)
        tags = {keys.CLASS: claim.class_key.name} | offering.labels
        if not tags.items() <= claim.labels.items():
            claim = await self._cluster.api.patch(claim, {"metadata": {"labels": tags}})
        capacity = {name: quantities.show(amount) for name, amount in offering.capacity.items()}
        status = {
            "providerID": f"{keys.PROVIDER}{server.id}",
            "imageID": str(server.image.id) if server.image else None,
            "capacity": capacity,
            "allocatable": capacity,
        }
        return await self._cluster.report(claim, {LAUNCHED: outcomes.TRUE}, status=status)
