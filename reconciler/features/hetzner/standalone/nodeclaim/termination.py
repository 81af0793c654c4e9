"""Ends a deleted claim: drain its Node, wait for its volumes, delete its server, let both go."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import attrs

from reconciler.features.hetzner.cloud.errors import CloudError
from reconciler.features.hetzner.kinds import keys, readiness
from reconciler.features.hetzner.kinds.readiness import false, true, unknown
from reconciler.features.hetzner.kinds.views import (
    DISRUPTION,
    DRAINED,
    INITIALIZED,
    REGISTERED,
    TERMINATING,
    VOLUMES_DETACHED,
    Claim,
    Node,
    period,
)
from reconciler.features.hetzner.standalone.nodeclaim.draining import Drain, drain
from reconciler.features.hetzner.standalone.nodeclaim.snapshot import Refused, Snapshot
from reconciler.features.hetzner.standalone.nodeclaim.steps import (
    DeleteNode,
    DeleteServer,
)
from reconciler.features.hetzner.standalone.steps import set_conditions, taint
from reconciler.kube import errors
from reconciler.kube.conditions import Condition
from reconciler.kube.events import warning
from reconciler.kube.objects import Key, timestamp
from reconciler.loop.findings import Effect
from reconciler.loop.plan import Plan, Retry
from reconciler.loop.steps import Delete, Evict, RemoveFinalizer, Step, Update

_POLL_SECONDS = 5
_EVICTION_RETRY = Retry(0.1, 10)


def decide(snapshot: Snapshot) -> Plan:
    claim = snapshot.claim
    if keys.FINALIZER not in claim.metadata.finalizers:
        return Plan()
    steps = list(_record_deadline(claim))
    if snapshot.server_gone:
        return Plan(steps=[*steps, *_release(snapshot)])
    if node := node_to_drain(snapshot):
        steps += taint(node, "Draining", {keys.NO_LOAD_BALANCERS: "karpenter"})
        if not is_drained(snapshot):
            return _remove_pods(snapshot, steps)
        steps += set_conditions(claim, true(DRAINED))
        if snapshot.volumes is not None:
            steps += set_conditions(claim, _volumes_detached(snapshot))
        if awaits_volumes(snapshot):
            return Plan(steps=steps, recheck=_POLL_SECONDS)
    return _delete_servers(snapshot, steps)


def node_to_drain(snapshot: Snapshot) -> Node | None:
    claim = snapshot.claim
    return snapshot.node if claim.has(REGISTERED) and not claim.has(TERMINATING) else None


def is_drained(snapshot: Snapshot) -> bool:
    waited = snapshot.claim.has(DRAINED) or snapshot.now >= _earliest_end(snapshot)
    return waited and not _drain(snapshot).remaining


def awaits_volumes(snapshot: Snapshot) -> bool:
    return snapshot.volumes is None or _volumes_detached(snapshot).status == "Unknown"


def record_refusals(snapshot: Snapshot, refused: Refused) -> Plan:
    """Put on the claim what the API server or Hetzner has refused."""
    claim, wanted = snapshot.claim, []
    if refused.evictions:
        step, error = min(refused.evictions.items(), key=lambda each: str(each[0].ref))
        assert step.ref
        wanted.append(_draining(snapshot, _refusal(step.ref.key) + error.message))
    if refused.by_hetzner and not claim.has(TERMINATING):
        wanted.append(unknown(TERMINATING, "DeleteFailed", str(refused.by_hetzner)))
    # A refused eviction is routine, and the first plan's own retry asks again.
    return Plan(steps=set_conditions(claim, *wanted), answers=list(refused.evictions))


def _deadline(claim: Claim) -> datetime | None:
    with suppress(KeyError, ValueError):
        return datetime.fromisoformat(claim.annotations[keys.DEADLINE]).astimezone(UTC)
    grace, deleted = period(claim.spec.termination_grace_period), claim.metadata.deletion_timestamp
    return deleted + grace if deleted and grace is not None else None


def _record_deadline(claim: Claim) -> Iterator[Step]:
    if (deadline := _deadline(claim)) and keys.DEADLINE not in claim.annotations:
        yield Update(
            target=claim,
            changes={"metadata": {"annotations": {keys.DEADLINE: timestamp(deadline)}}},
            reason="Terminating",
            message="the deadline of its drain is recorded",
            minor=True,
        )


def _drain(snapshot: Snapshot) -> Drain:
    stuck = timedelta(seconds=snapshot.settings.stuck_pod_age)
    return drain(snapshot.pods, _deadline(snapshot.claim), stuck, snapshot.now)


def _earliest_end(snapshot: Snapshot) -> datetime:
    # It is timed from a condition, whose timestamp drops up to a second.
    shortest = timedelta(seconds=snapshot.settings.shortest_drain + 1)
    return (snapshot.claim.since(DRAINED) or snapshot.now) + shortest


def _refusal(pod: Key) -> str:
    return f"pod {pod} cannot be evicted: "


def _draining(snapshot: Snapshot, otherwise: str) -> Condition:
    obstacle = snapshot.guards.obstacle(_drain(snapshot).remaining, snapshot.now)
    return unknown(DRAINED, "Draining", obstacle.message if obstacle else otherwise)


def _remove_pods(snapshot: Snapshot, first: Sequence[Step]) -> Plan:
    """Each pod waits only for `first`: one's refusal must not keep the others from leaving."""
    claim, now, pods, steps = snapshot.claim, snapshot.now, _drain(snapshot), list(first)
    steps += [
        Delete(
            target=pod,
            grace_seconds=grace,
            reason="TerminationGracePeriodElapsed",
            message=f"the drain of {claim.ref} is reaching its deadline",
            after=first,
            tolerate=(errors.Stale,),
        )
        for pod, grace in pods.delete
    ]
    recorded = readiness.read(claim.status.conditions, DRAINED).message
    for pod in pods.evict:
        # The server has the last word on a budget, so we ask even where we expect a refusal.
        in_the_way = snapshot.guards.obstacle([pod], now) or _refusal(pod.key) in recorded
        steps.append(
            Evict(
                blocker="the API server allows it" if in_the_way else "",
                target=pod,
                reason="Draining",
                message=f"it is evicted, since {claim.ref} is being deleted",
                after=first,
                tolerate=(errors.Stale,),
            )
        )
    still_refused = any(_refusal(pod.key) in recorded for pod in pods.evict)
    otherwise = recorded if still_refused else "waiting for its pods to end"
    # A refusal is recorded in its place, unless we can name the obstacle ourselves.
    after = first if snapshot.guards.obstacle(pods.remaining, now) else None
    draining = set_conditions(claim, _draining(snapshot, otherwise))
    steps += [attrs.evolve(step, after=after) for step in draining]
    moments = (moment for moment in (pods.recheck, _earliest_end(snapshot)) if moment)
    waits = [(moment - now).total_seconds() for moment in moments if moment > now]
    return Plan(steps=steps, recheck=min(waits, default=None), retry=_EVICTION_RETRY)


def _volumes_detached(snapshot: Snapshot) -> Condition:
    if not snapshot.volumes:
        return true(VOLUMES_DETACHED)
    message = f"volume {snapshot.volumes[0]} is still attached"
    if (deadline := _deadline(snapshot.claim)) and snapshot.now >= deadline:
        return false(VOLUMES_DETACHED, "TerminationGracePeriodElapsed", message)
    return unknown(VOLUMES_DETACHED, "AwaitingVolumeDetachment", message)


def _delete_servers(snapshot: Snapshot, first: Sequence[Step]) -> Plan:
    claim, cluster, steps = snapshot.claim, snapshot.settings.cluster_name, list(first)
    if snapshot.servers is None or isinstance(snapshot.servers, CloudError):
        return Plan(steps=steps)
    if not snapshot.servers:
        return Plan(steps=[*steps, *_release(snapshot)])
    for server in snapshot.servers:
        if server.labels.get(keys.CLUSTER) != cluster:
            message = f"server {server.id} lacks the label {keys.CLUSTER}={cluster}, so it is kept"
            steps += set_conditions(claim, false(TERMINATING, "ServerNotOwned", message))
            events = [warning(claim, "ServerNotOwned", message)]
            return Plan(steps=steps, events=events, recheck=snapshot.settings.poll)
        if server.status != "deleting":
            message = f"its server {server.id} is deleted"
            failed = readiness.read(claim.status.conditions, TERMINATING).reason == "DeleteFailed"
            blocker = "Hetzner accepts the request" if failed else ""
            steps.append(
                DeleteServer(target=claim, server_id=server.id, message=message, blocker=blocker)
            )
    return Plan(steps=steps + set_conditions(claim, true(TERMINATING)), recheck=_POLL_SECONDS)


def _release(snapshot: Snapshot) -> Iterator[Step]:
    """The Node is deleted only now, so a drain that is interrupted leaves a whole one."""
    claim, node, pool = snapshot.claim, snapshot.node, snapshot.pool
    reason, message = "Terminated", "its server is gone"
    release = RemoveFinalizer(
        target=claim, finalizer=keys.FINALIZER, effect=Effect.DELETE, reason=reason, message=message
    )
    if node and not node.deleting:
        yield DeleteNode(target=node, reason=reason, message=message)
    if node and keys.FINALIZER in node.metadata.finalizers:
        yield attrs.evolve(release, target=node)
    lost = claim.has(INITIALIZED) and not (claim.has(DISRUPTION) or snapshot.is_surge)
    if lost and pool and pool.spec.replicas is None and not pool.deleting:
        why = f"{claim.ref} is gone, and a pool without spec.replicas is not refilled"
        release = attrs.evolve(release, event=warning(pool, "NodeLost", why))
    yield release
