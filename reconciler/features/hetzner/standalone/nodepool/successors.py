"""The node that would replace an old one: as the fit check imagines it, and as we order it."""

import hashlib
import itertools
from collections.abc import Collection

import msgspec

from reconciler.features.hetzner.cloud.errors import CloudError
from reconciler.features.hetzner.cloud.offerings import Offering
from reconciler.features.hetzner.kinds import keys, requirements
from reconciler.features.hetzner.kinds.specs import Requirement
from reconciler.features.hetzner.kinds.views import Pool
from reconciler.features.hetzner.removal.snapshot import Member
from reconciler.features.hetzner.scheduling.nodes import NodeInfo, imagine, node_info
from reconciler.features.hetzner.standalone.nodepool import pools
from reconciler.features.hetzner.standalone.nodepool.snapshot import Snapshot
from reconciler.kube.objects import JSON


def imagined(old: Member, offering: Offering, snapshot: Snapshot) -> NodeInfo:
    assert old.node
    node, before, spec = old.node, old.claim.labels, pools.claim_spec(snapshot.pool)
    labels = pools.claim_labels(snapshot.pool, spec)
    # Where a fact stays as it is, so does the Node's own spelling of it.
    labels |= {
        key: value
        for key, value in offering.labels.items()
        if key not in node.labels or requirements.value_of(key, before) != value
    }
    labels |= _zone(offering.location, snapshot)
    # Each label of a template is also a requirement of the claims that were made from it.
    required = {term.key for term in old.claim.spec.requirements}
    types = () if isinstance(snapshot.catalogue, CloudError) else snapshot.catalogue
    old_type = next((each for each in types if each.name == before.get(keys.TYPE)), None)
    return imagine(
        node_info(node),
        taints=msgspec.to_builtins(spec.taints or ()),
        labels=labels,
        without=required.intersection(before).difference(keys.OFFERED),
        old_size=_size(Offering(old_type, "")) if old_type else old.claim.status.capacity,
        new_size=_size(offering),
    )


def _zone(location: str, snapshot: Snapshot) -> dict[str, str]:
    """The datacenter that the cloud controller manager has given other Nodes there, if it has."""
    zones = (node.labels.get(keys.ZONE, "") for node in snapshot.surroundings.nodes)
    found = next((zone for zone in zones if zone.startswith(f"{location}-")), None)
    return {keys.ZONE: found} if found else {}


def _size(offering: Offering) -> dict[str, int]:
    return {name: int(amount) for name, amount in offering.capacity.items()}


def new_claim(old: Member, offering: Offering, snapshot: Snapshot, taken: Collection[str]) -> JSON:
    """Its name follows from the old claim, so that a lost reply cannot double it."""
    pool = snapshot.pool
    names = (attempt_name(pool, old.claim.uid, number) for number in itertools.count())
    pinned = (keys.TYPE, keys.ZONE) if pool.spec.replicas is None else (keys.ZONE,)
    pins = [Requirement(key, "In", (offering.labels[key],)) for key in pinned]
    annotations = {keys.REPLACES: old.claim.uid, keys.REVISION: snapshot.revision}
    name = next(name for name in names if name not in taken)
    return pools.new_claim(pool, pools.claim_spec(pool, *pins), annotations, name)


def attempt_name(pool: Pool, old_uid: str, attempt: int) -> str:
    return pools.stem(pool) + hashlib.sha256(f"{old_uid}/{attempt}".encode()).hexdigest()[:8]
