"""Puts a pool's nodes to the fit check: whether the pods of one that goes have a place."""

from functools import cached_property

from reconciler.features.hetzner.kinds import keys
from reconciler.features.hetzner.kinds.views import Node
from reconciler.features.hetzner.removal.snapshot import Member, Snapshot
from reconciler.features.hetzner.scheduling.fit import Fit, Move
from reconciler.features.hetzner.scheduling.nodes import NodeInfo, node_info
from reconciler.kube.taints import has_taint


class Places:
    """The moves of one stage. Each that is reserved leaves less room for the next.

    With `on_due_nodes`, a node that is yet to be replaced counts as a place, since its own check
    will cover these pods. Otherwise a pool whose nodes have all drifted could never shrink.
    """

    def __init__(self, snapshot: Snapshot, *, on_due_nodes: bool = False) -> None:
        self._snapshot = snapshot
        self._on_due_nodes = on_due_nodes
        self._emptied: list[Move] | None = []
        """Until the check is set up, which costs a pass over all pods."""

    def check(self, old: Member, new: NodeInfo | None = None) -> Move:
        if old.node is None or (old.empty and self._emptied is not None):
            return Move(old.node.name if old.node else "")
        return self._fit.check(node_info(old.node), new)

    def reserve(self, move: Move) -> None:
        if self._emptied is None:
            self._fit.reserve(move)
        else:
            self._emptied.append(move)

    @cached_property
    def _fit(self) -> Fit:
        snapshot, around = self._snapshot, self._snapshot.surroundings
        closed = self._closed()
        usable = {n.name for n in around.nodes if _takes_pods(n) and n.name not in closed}
        fit = Fit(
            (node_info(node) for node in around.nodes if node.name in usable),
            (node_info(node) for node in around.nodes if node.name not in usable),
            around.pods,
            around.daemon_sets,
            around.storage,
            around.foreign_pods,
        )
        for move in self._emptied or ():
            fit.reserve(move)
        self._emptied = None
        for old in snapshot.draining:
            if old.node:
                new = snapshot.successors.get(old.claim.uid)
                target = node_info(new.node) if new and new.node else None
                fit.reserve(fit.check(node_info(old.node), target))
        return fit

    def _closed(self) -> set[str]:
        snapshot, around = self._snapshot, self._snapshot.surroundings
        present = {member.claim.uid for member in snapshot.members}
        # A new node's room is promised to the pods of the node that it replaces.
        ours = [new for uid, new in snapshot.successors.items() if uid in present]
        ours += (member for member in snapshot.members if member.claim.deleting)
        closed = set(around.deleted)
        if not self._on_due_nodes:
            ours += (m for m in snapshot.members if snapshot.due(m) or not m.verified)
            closed |= around.due
        return closed | {member.node.name for member in ours if member.node}


def _takes_pods(node: Node) -> bool:
    cordoned = node.spec.unschedulable or has_taint(node.spec.taints, keys.DISRUPTED)
    return node.ready and not (cordoned or node.deleting)
