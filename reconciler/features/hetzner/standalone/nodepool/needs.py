"""The pods that have no node, and in which locations a new node of the pool could run each."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

import msgspec

from reconciler.features.hetzner.cloud.offerings import Offering
from reconciler.features.hetzner.kinds import keys
from reconciler.features.hetzner.kinds.views import INITIALIZED, Claim
from reconciler.features.hetzner.removal.outcomes import Outcome, replace_command
from reconciler.features.hetzner.scheduling import constraints
from reconciler.features.hetzner.scheduling.constraints import NodeIndex
from reconciler.features.hetzner.scheduling.contention import Room, lacking
from reconciler.features.hetzner.scheduling.nodes import NEW_NODE, NodeInfo
from reconciler.features.hetzner.scheduling.resources import amounts
from reconciler.features.hetzner.scheduling.views import Pod
from reconciler.features.hetzner.standalone.nodepool import pools, successors
from reconciler.features.hetzner.standalone.nodepool.snapshot import Snapshot
from reconciler.loop.findings import Finding, State
from reconciler.words import counted, some

# A pod that waits for another to end, as in a rolling update, is unschedulable for a moment.
_PENDING_AFTER = timedelta(minutes=1)


class Need(NamedTuple):
    pod: Pod
    locations: frozenset[str]
    confined: bool
    """Whether the pool has other locations too."""


def location_of(claim: Claim) -> str:
    """Where it runs or is pinned to; empty if that is still open."""
    pins = (t.values for t in claim.spec.requirements if (t.key, t.operator) == (keys.ZONE, "In"))
    return claim.labels.get(keys.ZONE) or next((v[0] for v in pins if len(v) == 1), "")


def of(snapshot: Snapshot, offered: Sequence[Offering]) -> list[Need]:
    """`offered` is what the pool would order in each of its locations."""
    if not (snapshot.homeless and offered):
        return []
    nodes = [_imagined(each, snapshot) for each in offered]
    index, rooms = NodeIndex(nodes), [Room(amounts(node.allocatable)) for node in nodes]
    found = []
    for pod in snapshot.homeless:
        if any(key not in snapshot.storage.claims for key in pod.volume_claims):
            continue  # It waits for the claim, and no node would help.
        rules = list(constraints.of_spec(pod.spec))
        for volume in snapshot.storage.mounted_by(pod):
            rules += constraints.of_volume(volume, nodes[0])
        allowed = index.allowed(rules, pod.spec.tolerations)
        locations = frozenset(
            each.location
            for number, each in enumerate(offered)
            if allowed >> number & 1 and not lacking(rooms[number], pod.spec.requests)
        )
        if locations:
            found.append(Need(pod, locations, len(locations) < len(offered)))
    return found


def _imagined(offering: Offering, snapshot: Snapshot) -> NodeInfo:
    joined = (member for member in snapshot.members if member.node)
    if like := min(joined, key=lambda m: location_of(m.claim) != offering.location, default=None):
        return successors.imagined(like, offering, snapshot)
    spec = pools.claim_spec(snapshot.pool)
    labels = pools.claim_labels(snapshot.pool, spec) | offering.labels
    size = {name: int(amount) for name, amount in offering.capacity.items()}
    return NodeInfo(NEW_NODE, labels, msgspec.to_builtins(spec.taints or ()), size)


def unmet(snapshot: Snapshot, needs: Sequence[Need]) -> list[frozenset[str]]:
    """The sets of locations in each of which one more node is needed, the narrowest first."""
    coming = {location_of(m.claim) for m in snapshot.regular if not m.claim.has(INITIALIZED)}
    present = {location_of(member.claim) for member in snapshot.regular}
    # A pod that the scheduler has not given up on may yet fit on a node that is there.
    sets = {
        need.locations
        for need in needs
        if need.confined
        and need.locations.isdisjoint(coming if need.pod.unschedulable else present)
    }
    return sorted(sets, key=lambda each: (len(each), sorted(each)))


def pending(snapshot: Snapshot, needs: Sequence[Need]) -> Outcome:
    """The finding for the pods that stay unschedulable, although the pool has all its nodes."""
    complete = len(snapshot.regular) >= snapshot.size and not snapshot.surges
    if not (complete and all(member.claim.has(INITIALIZED) for member in snapshot.regular)):
        return Outcome()

    def counts_from(need: Need) -> datetime:
        born = need.pod.metadata.creation_timestamp or snapshot.now
        return born + min(_PENDING_AFTER, snapshot.timeout)

    needs = [need for need in needs if need.pod.unschedulable]
    moments = [min((at for at in map(counts_from, needs) if at > snapshot.now), default=None)]
    if not (needs := [need for need in needs if counts_from(need) <= snapshot.now]):
        return Outcome(moments=moments)
    listed = some(sorted(str(need.pod.key) for need in needs))
    message = f"a node of it could run {counted(len(needs), 'unschedulable pod')}: {listed}"
    advice = ", or ".join(_remedies(snapshot, needs))
    since = min(need.pod.metadata.creation_timestamp or snapshot.now for need in needs)
    found = Finding(snapshot.pool.ref, State.WARNING, "PodsPending", message, None, advice, since)
    return Outcome(findings=[found], moments=moments)


def _remedies(snapshot: Snapshot, needs: Sequence[Need]) -> Iterator[str]:
    if snapshot.pool.spec.replicas is None:
        yield "add a pool that has spec.replicas, since none grows by itself"
    else:
        yield "raise spec.replicas"
    present = {location_of(member.claim) for member in snapshot.regular}
    lacking = {place for n in needs if n.locations.isdisjoint(present) for place in n.locations}
    if lacking and (idle := [m for m in snapshot.regular if not snapshot.due(m)]):
        emptiest = min(idle, key=lambda member: (len(member.pods), member.claim.name))
        yield f"move a node to {some(sorted(lacking))}: {replace_command(emptiest.claim.name)}"
