"""The scheduled pods: always those on Hetzner's nodes, and the others while a removal needs them.

The watch brings every pod, and the store leaves out those on foreign nodes. Whoever needs what
it has left out has the pods listed again, and waits for that. So no reader gets a part for the
whole, and a cluster with no foreign nodes never lists twice.
"""

import asyncio

from reconciler.features.hetzner.kinds import keys
from reconciler.features.hetzner.kinds.views import Node
from reconciler.features.hetzner.removal import workloads
from reconciler.features.hetzner.scheduling.views import UNFINISHED, Pod, trim_pod
from reconciler.kube.objects import Key
from reconciler.kube.selectors import Field
from reconciler.kube.taints import has_taint
from reconciler.loop.context import Context
from reconciler.loop.store import Store

_SCHEDULED = (Field("spec.nodeName", "", equal=False), *UNFINISHED)


class Pods:
    def __init__(self, ctx: Context, other_nodes: Store[Node]) -> None:
        self._other_nodes = other_nodes
        self._needed_by: set[Key] = set()
        """The pools for whose sake every pod is kept."""
        self._left_out: set[str] = set()
        """The names of the nodes of which the store lacks a pod."""
        self._being_listed: set[str] = set()
        """Those that `_listing` is to make good."""
        self._listing: asyncio.Future[None] | None = None
        # A command lists once, and cannot know beforehand whether a node is to go.
        keep = self._keeps if ctx.serving else None
        self.store = ctx.watch(Pod, fields=_SCHEDULED, keep=keep, trim=trim_pod, after=other_nodes)
        self.by_node = self.store.index(lambda pod: [pod.spec.node_name])
        """To act on a node's pods, ask `on`."""
        self.by_workload = self.store.index(workloads.uids)
        """Complete only after `need_all`, as is the store."""

    async def on(self, node: Node | None) -> list[Pod]:
        """Also of a node that was foreign until it was given a provider ID."""
        if node is None:
            return []
        while node.name in self._left_out or node.name in self._being_listed:
            await self._list_again()
        return self.by_node[node.name]

    async def need_all(self, pool: Key) -> None:
        """Keep every pod until `release`, and wait until the store has them."""
        self._needed_by.add(pool)
        while self._left_out or self._being_listed:
            await self._list_again()

    def release(self, pool: Key) -> None:
        """A foreign pod then leaves the store with its next change, or with the next list."""
        self._needed_by.discard(pool)

    async def _list_again(self) -> None:
        if self._listing is None or not self._being_listed:
            self._being_listed, self._left_out = self._left_out, set()
            self._listing = self.store.reload()
            self._listing.add_done_callback(lambda _: self._being_listed.clear())
        await asyncio.wait([self._listing])  # A reconcile that times out leaves it running.

    def _keeps(self, pod: Pod) -> bool:
        node = self._other_nodes.peek(Key("", pod.spec.node_name))
        # A new Node of ours has this taint, and DaemonSets' pods, before it has a provider ID.
        foreign = isinstance(node, Node) and not has_taint(node.spec.taints, keys.UNINITIALIZED)
        if self._needed_by or not foreign:
            return True
        self._left_out.add(pod.spec.node_name)
        return False
