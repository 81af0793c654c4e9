"""The cluster's persistent volumes: which a pod attaches, and which lie on one node's disk."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from reconciler.features.hetzner.kinds import keys
from reconciler.features.hetzner.scheduling.constraints import NodeIndex
from reconciler.features.hetzner.scheduling.nodes import NodeInfo
from reconciler.features.hetzner.scheduling.resources import VOLUMES_OF, Requests
from reconciler.features.hetzner.scheduling.views import (
    CsiNode,
    NodeSelector,
    Pod,
    Volume,
    VolumeClaim,
)
from reconciler.kube.objects import Key


class Storage:
    def __init__(
        self,
        claims: Iterable[VolumeClaim] = (),
        volumes: Iterable[Volume] = (),
        csi_nodes: Iterable[CsiNode] = (),
    ) -> None:
        self.claims = {claim.key: claim for claim in claims}
        self._volumes = {volume.name: volume for volume in volumes}
        self._csi_nodes = {node.name: node for node in csi_nodes}

    def volume_of(self, claim: Key) -> Volume | None:
        found = self.claims.get(claim)
        return self._volumes.get(found.spec.volume_name) if found else None

    def mounted_by(self, pod: Pod) -> Iterator[Volume]:
        return filter(None, map(self.volume_of, pod.volume_claims))

    def attachments(self, pod: Pod) -> Requests:
        """How many volumes it attaches, by CSI driver."""
        drivers = (volume.spec.csi.driver for volume in self.mounted_by(pod) if volume.spec.csi)
        return tuple(Counter(VOLUMES_OF + driver for driver in drivers).items())

    def limits(self, node: str) -> dict[str, int]:
        """How many volumes the node can attach, for each driver that says so."""
        drivers = self._csi_nodes[node].spec.drivers or () if node in self._csi_nodes else ()
        counts = ((each.name, each.allocatable.count) for each in drivers)
        return {VOLUMES_OF + name: count for name, count in counts if count is not None}

    def local_data(self, nodes: Sequence[NodeInfo]) -> Mapping[str, Sequence[Volume]]:
        """By node name, the volumes whose data would end with that node. `nodes` are all."""
        index, found = NodeIndex(nodes), defaultdict(list)
        names = {node.name for node in nodes} | {n.labels.get(keys.HOSTNAME, "") for n in nodes}
        claims = {claim.spec.volume_name: claim for claim in self.claims.values()}
        for volume in self._volumes.values():
            affinity = volume.spec.node_affinity.required
            if not (affinity and _holds_data(volume, claims.get(volume.name))):
                continue
            if not volume.on_disk and _is_by_location(affinity):
                continue
            reaching = index.match(affinity.node_selector_terms)
            if volume.on_disk or reaching.bit_count() == 1 or _names_a_node(affinity, names):
                while reaching:
                    found[nodes[reaching.bit_length() - 1].name].append(volume)
                    reaching ^= 1 << reaching.bit_length() - 1
        return found


def _holds_data(volume: Volume, claim: VolumeClaim | None) -> bool:
    """False only for a volume that is unused, is scratch, or is about to be wiped."""
    if volume.status.phase == "Released":
        return volume.spec.persistent_volume_reclaim_policy not in ("Delete", "Recycle")
    if claim:
        return not claim.ephemeral
    return volume.spec.claim_ref is not None or volume.status.phase not in ("Available", "Pending")


def _is_by_location(affinity: NodeSelector) -> bool:
    """Whether any server in some location could attach it."""
    return any(
        not term.match_fields and all(each.key in keys.OFFERED for each in term.match_expressions)
        for term in affinity.node_selector_terms
    )


def _names_a_node(affinity: NodeSelector, names: set[str]) -> bool:
    return any(
        each.operator == "In" and not names.isdisjoint(each.values)
        for term in affinity.node_selector_terms
        for each in (*term.match_expressions, *term.match_fields)
    )
