"""Gathers what a roll must know of the rest of the cluster.

DaemonSets, volumes and workloads are read on demand, not watched. Most of the time no roll needs
them, and a missing right then holds only the roll, instead of every controller and `/readyz`.
"""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Sequence
from functools import partial
from typing import Any, TypeVar, cast

import attrs

from reconciler.features.hetzner.kinds import keys
from reconciler.features.hetzner.kinds.views import DISRUPTION, DRIFTED, STALLED, Node, Pool
from reconciler.features.hetzner.scheduling import views
from reconciler.features.hetzner.scheduling.views import DaemonSet, Volume, VolumeClaim
from reconciler.features.hetzner.standalone.cluster import Cluster
from reconciler.features.hetzner.standalone.nodepool import policy
from reconciler.features.hetzner.standalone.nodepool.draft import CANNOT_READ, LOOK_AGAIN
from reconciler.features.hetzner.standalone.nodepool.gate import Workload
from reconciler.features.hetzner.standalone.nodepool.snapshot import (
    Replicas,
    Snapshot,
    Surroundings,
)
from reconciler.kube import conditions, errors
from reconciler.kube.kinds import REPLICA_SETS, STATEFUL_SETS
from reconciler.kube.objects import Object, Resource, V, View
from reconciler.kube.taints import has_taint

T = TypeVar("T")


class _Scale(View, frozen=True):
    replicas: int = 1


class _ReplicaSet(Object, frozen=True):
    resource = REPLICA_SETS
    spec: _Scale = _Scale()


class _StatefulSet(_ReplicaSet, frozen=True):
    resource = STATEFUL_SETS


class _Unreadable(Exception):
    pass


def failure_on_record(pool: Pool) -> str:
    stalled = conditions.read(pool.status.conditions, STALLED)
    return stalled.message if stalled and stalled.reason == CANNOT_READ else ""


class Surveyor:
    """Keeps each answer for a moment, since every change of a pod starts a pass."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._answers: dict[Hashable, Any] = {}

    def forget(self) -> None:
        self._answers = {}

    async def complete(self, at: Snapshot, *, retry: bool = False) -> Snapshot:
        """Without `retry` a failure on record stands, since a viewer may read what we may not."""
        replicas = await self._replicas(at)
        if not (at.surges or len(at.regular) > at.size or any(map(at.due, at.regular))):
            return attrs.evolve(at, replicas=replicas)
        why = "" if retry else failure_on_record(at.pool)
        surroundings = Surroundings(unreadable=why) if why else await self._surroundings(at)
        return attrs.evolve(at, replicas=replicas, surroundings=surroundings)

    async def _surroundings(self, at: Snapshot) -> Surroundings:
        cluster, found = self._cluster, Surroundings()
        try:
            found = Surroundings(daemon_sets=await self._list(DaemonSet, views.trim_daemon_set))
            if any(pod.spec.volumes for member in at.members for pod in member.pods):
                claims = await self._list(VolumeClaim, views.trim_volume_claim)
                volumes = await self._list(Volume, views.trim_volume)
                found = attrs.evolve(found, volume_claims=claims, volumes=volumes)
        except _Unreadable as error:
            found = Surroundings(unreadable=str(error))
        usable = [node for node in (*cluster.nodes, *cluster.other_nodes) if self._stays(node, at)]
        return attrs.evolve(found, usable=usable, pods=list(cluster.pods))

    def _stays(self, node: Node, at: Snapshot) -> bool:
        closed = node.spec.unschedulable or has_taint(node.spec.taints, keys.DISRUPTED)
        if closed or node.deleting or not node.ready:
            return False
        claims = self._cluster.claims_of(node) if node.spec.provider_id else ()
        return not any(
            claim.deleting
            or claim.has(DRIFTED)
            or claim.has(DISRUPTION)
            or policy.is_set(keys.REPLACE, claim, node)
            or bool(claim.expiry and claim.expiry <= at.now)
            for claim in claims
            if claim.pool_key != at.pool.key
        )

    async def _replicas(self, at: Snapshot) -> dict[str, Replicas]:
        pods_of = self._cluster.pods_by_owner
        leaving = (m for m in at.regular if m.claim.uid in at.surges)
        owners = {pod.controller.uid for m in leaving for pod in m.workload_pods if pod.controller}
        found = {uid: Replicas(pods=pods_of[uid]) for uid in owners}
        awaited: dict[str, Workload] = {}
        for gate in filter(None, (member.gate for member in at.members)):
            for each in gate.workloads:
                pods = pods_of[each.uid]
                found[each.uid] = Replicas(pods=pods)
                up = (pod for pod in pods if pod.ready and not pod.deleting)
                if sum(pod.spec.node_name != gate.node for pod in up) < each.ready:
                    awaited[each.uid] = each
        for uid, each in awaited.items():
            try:
                found[uid] = attrs.evolve(found[uid], wanted=await self._wanted(each))
            except _Unreadable as error:
                found[uid] = attrs.evolve(found[uid], unreadable=str(error))
        return found

    async def _wanted(self, workload: Workload) -> int:
        view = _StatefulSet if workload.kind == "StatefulSet" else _ReplicaSet
        get = partial(self._cluster.api.get, view, workload.key)
        live = await self._ask(workload.uid, "get", view.resource, get)
        return live.spec.replicas if live and live.uid == workload.uid and not live.deleting else 0

    async def _list(self, view: type[V], trim: Callable[[V], V]) -> Sequence[V]:
        async def read() -> Sequence[V]:
            return list(map(trim, await self._cluster.api.list(view)))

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
