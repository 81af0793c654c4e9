"""The scheduled pods: always those on Hetzner's nodes, and the others while a removal needs them.

The watch brings every pod, and the store leaves out those on foreign nodes. During a removal they
are kept in outline. Whoever needs what has been left out has the pods listed again, and waits for
that. So no reader gets a part for the whole, and a cluster with no foreign nodes never lists twice.
"""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence

from reconciler.features.hetzner.kinds import keys
from reconciler.features.hetzner.kinds.views import Node
from reconciler.features.hetzner.removal import workloads
from reconciler.features.hetzner.removal.foreign_pods import ForeignPods
from reconciler.features.hetzner.scheduling.views import UNFINISHED, Pod, trim_pod
from reconciler.kube.objects import Key
from reconciler.kube.selectors import Field
from reconciler.kube.taints import has_taint
from reconciler.loop.context import Context
from reconciler.loop.controller import Controller
from reconciler.loop.store import Store

_SCHEDULED = (Field("spec.nodeName", "", equal=False), *UNFINISHED)
_AN_OUTLINE = ""
"""Among the names of nodes, it says that some foreign pod is not even kept in outline."""


class Pods:
    def __init__(self, ctx: Context, other_nodes: Store[Node]) -> None:
        self._other_nodes = other_nodes
        self._needed_by: set[Key] = set()
        """The pools for whose sake the foreign pods are kept."""
        self._foreign = self._filling = ForeignPods()
        """The two differ during a list."""
        self._left_out: set[str] = set()
        """The names of the nodes of which the store lacks a pod, and perhaps `_AN_OUTLINE`."""
        self._being_listed: set[str] = set()
        """What `_listing` is to make good."""
        self._listing: asyncio.Future[None] | None = None
        self._followers: list[tuple[Controller, Callable[[Pod], Iterable[Key]]]] = []
        # A command lists once, and cannot know beforehand whether a node is to go.
        keep = self._keeps if ctx.serving else None
        self.store = ctx.watch(Pod, fields=_SCHEDULED, keep=keep, trim=trim_pod, after=other_nodes)
        self.store.overflow = self
        self.by_node = self.store.index(lambda pod: [pod.spec.node_name])
        """To act on a node's pods, ask `on`."""
        self._by_workload = self.store.index(workloads.uids)

    def follow(self, controller: Controller, pools: Callable[[Pod], Iterable[Key]]) -> None:
        """As `controller.watch`, for the foreign pods too."""
        controller.watch(self.store, pools)
        self._followers.append((controller, pools))

    async def on(self, node: Node | None) -> list[Pod]:
        """Also of a node that was foreign until it was given a provider ID."""
        if node is None:
            return []
        await self._make_good(node.name)
        return self.by_node[node.name]

    async def need_all(self, pool: Key) -> None:
        """Keep the foreign pods until `release`, and wait until they are known."""
        self._needed_by.add(pool)
        await self._make_good(_AN_OUTLINE)

    def release(self, pool: Key) -> None:
        self._needed_by.discard(pool)
        if not self._needed_by and (self._foreign.by_node or self._filling.by_node):
            self._foreign = self._filling = ForeignPods()
            self._left_out.add(_AN_OUTLINE)

    def foreign(self) -> Mapping[str, Sequence[Pod]]:
        """By node, outlines of the pods that the store lacks. Complete only after `need_all`."""
        return dict(self._foreign.by_node)

    def of_workload(self, uid: str) -> list[Pod]:
        """Some may be outlines. Complete only after `need_all`."""
        return self._by_workload[uid] + self._foreign.of_workload(uid)

    async def _make_good(self, lack: str) -> None:
        while lack in self._left_out or lack in self._being_listed:
            if self._listing is None or not self._being_listed:
                self._being_listed, self._left_out = self._left_out, set()
                self._listing = self.store.reload()
                self._listing.add_done_callback(lambda _: self._being_listed.clear())
            await asyncio.wait([self._listing])  # A reconcile that times out leaves it running.

    def _keeps(self, pod: Pod) -> bool:
        node = self._other_nodes.peek(Key("", pod.spec.node_name))
        # A new Node of ours has this taint, and DaemonSets' pods, before it has a provider ID.
        if not isinstance(node, Node) or has_taint(node.spec.taints, keys.UNINITIALIZED):
            return True
        self._left_out.add(node.name)
        return False

    # The rest is the store's `Overflow`.

    def list_begins(self) -> None:
        self._filling = ForeignPods()

    def list_ends(self) -> None:
        self._foreign = self._filling
        for controller, _ in self._followers:
            for pool in self._needed_by:
                controller.wake(pool)

    def put(self, pod: Pod) -> None:
        if self._needed_by:
            self._tell(self._filling.put(pod))
        else:
            self._left_out.add(_AN_OUTLINE)

    def discard(self, pod: Pod) -> None:
        self._tell(self._filling.discard(pod))

    def _tell(self, changed: Sequence[Pod]) -> None:
        for controller, pools in self._followers if self._filling is self._foreign else ():
            for pool in {pool for outline in changed for pool in pools(outline)}:
                controller.wake(pool)
