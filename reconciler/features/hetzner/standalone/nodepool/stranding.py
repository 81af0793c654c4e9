"""Puts a pool's nodes to the fit check: whether the pods of one that goes have a place."""

from collections.abc import Iterator
from functools import cached_property

import msgspec

from reconciler.features.hetzner.cloud.errors import CloudError
from reconciler.features.hetzner.cloud.offerings import Offering
from reconciler.features.hetzner.kinds import keys, requirements
from reconciler.features.hetzner.kinds.views import Node
from reconciler.features.hetzner.scheduling.fit import Fit, Move
from reconciler.features.hetzner.scheduling.nodes import NodeInfo, imagine
from reconciler.features.hetzner.standalone.nodepool import policy, pools
from reconciler.features.hetzner.standalone.nodepool.draft import Blocker
from reconciler.features.hetzner.standalone.nodepool.snapshot import Member, Snapshot
from reconciler.loop.findings import Finding, State
from reconciler.words import counted, some

_ADVICE = f"give the pod a place, or annotate the node or its pool {keys.ALLOW_STRANDING}=true"


def node_info(node: Node) -> NodeInfo:
    status = node.status
    return NodeInfo(node.name, node.labels, node.spec.taints, status.allocatable, status.capacity)


class Moves:
    """The moves of one pass. Each that is reserved leaves less room for the next."""

    def __init__(self, at: Snapshot) -> None:
        self._at = at
        self._emptied: set[str] = set()

    @cached_property
    def _fit(self) -> Fit:
        at, around = self._at, self._at.surroundings
        present = {member.claim.uid for member in at.members}
        # A new node's room is promised to the pods of the node that it replaces.
        promised = [new for uid, new in at.successors.items() if uid in present]
        going = [m for m in at.members if m.claim.deleting or at.due(m) or not m.verified]
        closed = {member.node.name for member in (*promised, *going) if member.node} | self._emptied
        usable = [node_info(node) for node in around.usable if node.name not in closed]
        fit = Fit(usable, around.pods, around.daemon_sets, around.volume_claims, around.volumes)
        for old in at.members:
            if old.claim.deleting and old.node and old.pods:
                new = at.successors.get(old.claim.uid)
                target = node_info(new.node) if new and new.node else None
                fit.reserve(fit.check(node_info(old.node), target))
        return fit

    def check(self, old: Member, new: Offering | Node | None = None) -> Move:
        """`new` is the replacement: what would be ordered, or the Node that has joined."""
        if old.node is None or all(pod.per_node for pod in old.pods):
            return Move(old.node.name if old.node else "", (), (), (), ())
        if isinstance(new, Offering):
            return self._fit.check(node_info(old.node), self._imagine(old, old.node, new))
        return self._fit.check(node_info(old.node), node_info(new) if new else None)

    def reserve(self, move: Move) -> None:
        # Setting the check up costs a pass over all pods, and an empty node gives no cause.
        if move.placed or move.contended or "_fit" in vars(self):
            self._fit.reserve(move)
        else:
            self._emptied.add(move.node)

    def _imagine(self, old: Member, node: Node, offering: Offering) -> NodeInfo:
        at, before = self._at, old.claim.labels
        spec = pools.claim_spec(at.pool)
        labels = pools.claim_labels(at.pool, spec)
        # Where a fact stays as it is, so does the Node's own spelling of it.
        labels |= {
            key: value
            for key, value in offering.labels.items()
            if key not in node.labels or requirements.value_of(key, before) != value
        }
        # Each label of a template is also a requirement of the claims that were made from it.
        templated = {term.key for term in old.claim.spec.requirements} & before.keys() - set(
            keys.OFFERED
        )
        types = () if isinstance(at.catalogue, CloudError) else at.catalogue
        old_type = next((each for each in types if each.name == before.get(keys.TYPE)), None)
        return imagine(
            node_info(node),
            taints=msgspec.to_builtins(spec.taints or ()),
            labels=labels,
            without=templated,
            old_size=_size(Offering(old_type, "")) if old_type else old.claim.status.capacity,
            new_size=_size(offering),
        )


def _size(offering: Offering) -> dict[str, int]:
    return {name: int(amount) for name, amount in offering.capacity.items()}


def is_allowed(old: Member, at: Snapshot) -> bool:
    return policy.is_set(keys.ALLOW_STRANDING, at.pool, old.claim, old.node)


def blocker(move: Move) -> Blocker:
    return Blocker(State.HELD, "WouldStrandPods", _stranded(move), _ADVICE)


def losses(old: Member, move: Move) -> Iterator[Finding]:
    """What it costs that this node goes."""
    if move.stranded:
        yield Finding(old.claim.ref, State.WARNING, "WouldStrandPods", _stranded(move))
    if move.unmanaged:
        listed = some(str(pod.key) for pod in move.unmanaged)
        message = f"no controller would recreate {counted(len(move.unmanaged), 'pod')}: {listed}"
        yield Finding(old.claim.ref, State.WARNING, "UnmanagedPods", message)


def _stranded(move: Move) -> str:
    first, *others = move.stranded
    listed = some(str(each.pod.key) for each in others)
    return f"{first.message}; also {listed}" if others else first.message
