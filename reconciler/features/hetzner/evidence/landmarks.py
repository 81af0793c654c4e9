"""Tells which Hetzner project answered: a token of another one finds none of our servers."""

from collections.abc import Iterable

import attrs

from reconciler.features.hetzner.cloud.client import Cloud
from reconciler.features.hetzner.cloud.errors import CloudError
from reconciler.features.hetzner.kinds import keys
from reconciler.features.hetzner.kinds.views import Claim, NodeClass

UNCONFIRMED = "ProjectUnconfirmed"
# Each costs a request where none is found.
_MOST_NETWORKS = 3


class ProjectUnconfirmed(CloudError):
    """The token may be another project's, so what it does not find may exist."""


@attrs.frozen
class Landmarks:
    """What the cluster knows to exist in its project. Any one of them proves a token."""

    networks: tuple[int, ...]
    snapshot: int | None
    claims: Iterable[Claim] = attrs.field(eq=False)
    """Their servers count too, but are asked for only where no network is found."""

    @property
    def exist(self) -> bool:
        return bool(self.networks or self.snapshot or any(c.server_id for c in self.claims))


def of(
    claim: Claim | None, node_classes: Iterable[NodeClass], claims: Iterable[Claim]
) -> Landmarks:
    """For a claim's server, or for one that has no claim."""
    networks = {each.key: each.spec.network_id for each in node_classes if each.spec.network_id > 0}
    if claim and claim.class_key in networks:
        return Landmarks((networks[claim.class_key],), None, claims)
    # A snapshot can be moved to another project, so it serves only once the class is gone.
    snapshot = claim.image_id if claim else None
    return Landmarks(tuple(sorted(set(networks.values()))[:_MOST_NETWORKS]), snapshot, claims)


async def confirm(cloud: Cloud, landmarks: Landmarks, cluster: str) -> None:
    """Raises `ProjectUnconfirmed` unless this client's token finds one of the landmarks."""
    for network in landmarks.networks:
        if await cloud.exists("network", network):
            return
    known = {claim.server_id for claim in landmarks.claims}
    if any(server.id in known for server in await cloud.servers({keys.CLUSTER: cluster})):
        return
    image = await cloud.image(landmarks.snapshot) if landmarks.snapshot else None
    if image and image.type == "snapshot":  # Every project sees the system images.
        return
    missing = [f"no network {network}" for network in landmarks.networks]
    missing += [f"no snapshot {landmarks.snapshot}"] if landmarks.snapshot else []
    listed = ", ".join([*missing, "no server of any NodeClaim"])
    raise ProjectUnconfirmed(
        f"the Hetzner token may be of another project, since it finds {listed}"
    )
