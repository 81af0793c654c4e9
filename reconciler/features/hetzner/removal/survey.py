"""Gathers what a removal must know of the rest of the cluster.

DaemonSets, volumes and workloads are read on demand, not watched. Most of the time no node is to
go, and a missing right then holds only that node, instead of every controller and `/readyz`.
"""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Sequence
from datetime import datetime
from functools import partial
from typing import Any, TypeVar, cast

import attrs

from reconciler.features.hetzner.kinds import keys
from reconciler.features.hetzner.kinds.views import DISRUPTION, DRIFTED, Claim, Node
from reconciler.features.hetzner.removal import policy, workloads
from reconciler.features.hetzner.removal.cluster import Cluster
from reconciler.features.hetzner.removal.outcomes import LOOK_AGAIN
from reconciler.features.hetzner.removal.snapshot import Member, Snapshot, Surroundings
from reconciler.features.hetzner.removal.workloads import Replicas, Workload
from reconciler.features.hetzner.scheduling import views
from reconciler.features.hetzner.scheduling.storage import Storage
from reconciler.features.hetzner.scheduling.views import (
    CsiNode,
    DaemonSet,
    Pod,
    Volume,
    VolumeClaim,
)
from reconciler.kube import errors
from reconciler.kube.kinds import DEPLOYMENTS, REPLICA_SETS, STATEFUL_SETS
from reconciler.kube.objects import Object, Resource, V, View, view_of
from reconciler.turns import in_turns

T = TypeVar("T")
S = TypeVar("S", bound=Snapshot)

_SCALED = {each.kind: each for each in (DEPLOYMENTS, REPLICA_SETS, STATEFUL_SETS)}


class _Scale(View, frozen=True):
    replicas: int = 1


class _Scaled(Object, frozen=True):
    spec: _Scale = _Scale()


class _Unreadable(Exception):
    pass


class Surveyor:
    """Keeps each answer for a moment, since every change of a pod starts a pass."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._answers: dict[Hashable, Any] = {}

    def forget(self) -> None:
        self._answers = {}

    async def complete(self, snapshot: S, unreadable: str = "") -> S:
        """Add the surroundings and workloads. With `unreadable`, no list is tried again."""
        shrinks = snapshot.awaiting or len(snapshot.regular) > snapshot.size
        moves = shrinks or snapshot.surges or any(map(snapshot.due, snapshot.regular))
        under_way = filter(snapshot.is_under_way, snapshot.regular)
        leaving = list(snapshot.members if shrinks else under_way)
        gates = (gate for member in snapshot.members for gate in (member.gate, member.removal))
        if moves or leaving or any(gate and gate.workloads for gate in gates):
            await self._cluster.pods.need_all(snapshot.pool.key)
        else:
            self._cluster.pods.release(snapshot.pool.key)
        replicas = await self._replicas(snapshot, leaving)
        if not moves:
            return attrs.evolve(snapshot, replicas=replicas)
        found = Surroundings(unreadable=unreadable) if unreadable else await self._around(snapshot)
        return attrs.evolve(snapshot, replicas=replicas, surroundings=found)

    async def storage(self) -> Storage:
        """The claims and volumes; none if they cannot be read."""
        try:
            claims = await self._list(VolumeClaim, views.trim_volume_claim)
            return Storage(claims, await self._list(Volume, views.trim_volume))
        except _Unreadable:
            return Storage()

    async def _around(self, snapshot: Snapshot) -> Surroundings:
        cluster, due, deleted = self._cluster, set(), set()
        try:
            daemon_sets = await self._list(DaemonSet, views.trim_daemon_set)
            volumes = await self._list(Volume, views.trim_volume)
            mounts = any(pod.spec.volumes for member in snapshot.members for pod in member.pods)
            claims = await self._list(VolumeClaim, views.trim_volume_claim) if volumes else ()
            csi_nodes = await self._list(CsiNode, views.trim_csi_node) if mounts else ()
        except _Unreadable as error:
            return Surroundings(unreadable=str(error))
        async for node in in_turns(cluster.nodes):
            for claim in cluster.claims_of(node):
                if claim.deleting:
                    deleted.add(node.name)
                elif claim.pool_key != snapshot.pool.key and _is_due(claim, node, snapshot.now):
                    due.add(node.name)
        if why := cluster.unreadable():
            return Surroundings(unreadable=why)
        return Surroundings(
            nodes=[*cluster.nodes, *cluster.other_nodes],
            due=frozenset(due),
            deleted=frozenset(deleted),
            pods=list(cluster.pods.store),
            foreign_pods=cluster.pods.foreign(),
            daemon_sets=daemon_sets,
            storage=Storage(claims, volumes, csi_nodes),
        )

    async def _replicas(self, snapshot: Snapshot, leaving: Sequence[Member]) -> dict[str, Replicas]:
        pods_of = self._cluster.pods.of_workload
        uids = {each.uid async for m in in_turns(leaving) for _, each in m.workload_pods}
        found = {uid: Replicas(pods=pods_of(uid)) async for uid in in_turns(uids)}
        awaited: dict[str, Workload] = {}
        async for member in in_turns(snapshot.members):
            for gate in filter(None, (member.gate, member.removal)):
                for each in gate.workloads:
                    pods = found.setdefault(each.uid, Replicas(pods=pods_of(each.uid))).pods
                    elsewhere = (pod for pod in pods if pod.spec.node_name != gate.node)
                    if each.doubted or sum(map(workloads.is_up, elsewhere)) < each.ready:
                        awaited[each.uid] = each
        for uid, each in awaited.items():
            try:
                found[uid] = await self._awaited(each, found[uid])
            except _Unreadable as error:
                found[uid] = attrs.evolve(found[uid], unreadable=str(error))
        return found

    async def _awaited(self, workload: Workload, known: Replicas) -> Replicas:
        api, namespace = self._cluster.api, workload.namespace
        if workload.by_pod or workload.kind not in _SCALED:
            pods = await self._ask(
                namespace, "list", Pod.resource, lambda: api.list(Pod, namespace)
            )
            own = [pod for pod in pods if pod.controller and pod.controller.uid == workload.uid]
            return attrs.evolve(known, listed=own)
        resource = _SCALED[workload.kind]
        get = partial(api.get, view_of(resource, _Scaled), workload.key)
        live = await self._ask((resource, workload.key), "get", resource, get)
        if live and not live.deleting and (resource is DEPLOYMENTS or live.uid == workload.uid):
            return attrs.evolve(known, wanted=live.spec.replicas)
        # It is gone, and so are its pods unless they were orphaned.
        return attrs.evolve(known, wanted=sum(not pod.deleting for pod in known.pods))

    async def _list(self, view: type[V], trim: Callable[[V], V]) -> Sequence[V]:
        async def read() -> Sequence[V]:
            return [trim(each) async for each in in_turns(await self._cluster.api.list(view))]

        return await self._ask(view, "list", view.resource, read)

    async def _ask(
        self, question: Hashable, verb: str, resource: Resource, ask: Callable[[], Awaitable[T]]
    ) -> T:
        answers = self._answers
        if question not in answers:
            try:
                answers[question] = await ask()
            except errors.Forbidden:
                answers[question] = _Unreadable(f"the right to {verb} {resource} is missing")
            except errors.Failure as error:
                answers[question] = _Unreadable(f"cannot {verb} {resource}: {error}")
            # Half, so that the pass that comes to look again does not find the same answer.
            life = LOOK_AGAIN.total_seconds() / 2
            asyncio.get_running_loop().call_later(life, answers.pop, question, None)
        if isinstance(answer := answers[question], _Unreadable):
            raise answer.with_traceback(None)
        return cast(T, answer)


def _is_due(claim: Claim, node: Node, now: datetime) -> bool:
    marked = claim.has(DRIFTED) or claim.has(DISRUPTION) or policy.is_set(keys.REPLACE, claim, node)
    return marked or bool(claim.expiry and claim.expiry <= now)
