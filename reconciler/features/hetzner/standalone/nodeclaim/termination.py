"""Ends a deleted claim: drain its Node, wait for its volumes, delete its server, let both go."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import attrs

from reconciler.features.hetzner.cloud.errors import CloudError
from reconciler.features.hetzner.cloud.records import Server
from reconciler.features.hetzner.kinds import keys, marks, readiness
from reconciler.features.hetzner.kinds.readiness import false, true, unknown
from reconciler.features.hetzner.kinds.views import (
    DISRUPTION,
    DRAINED,
    INITIALIZED,
    TERMINATING,
    VOLUMES_DETACHED,
    Node,
    Pool,
    period,
)
from reconciler.features.hetzner.removal import gates, orders, policy, proofs, verdicts
from reconciler.features.hetzner.standalone.nodeclaim import adoption
from reconciler.features.hetzner.standalone.nodeclaim.draining import Drain, Terms, drain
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
    if snapshot.server_gone:
        return Plan(steps=list(_release(snapshot)))
    if unrecorded := _unrecorded_server(snapshot):
        # From here on every controller finds its Node, and what runs there.
        return adoption.record(claim, unrecorded, snapshot.nodes)
    if awaits_turn(snapshot):
        return Plan()
    steps = list(_record_deadline(snapshot))
    if node := node_to_drain(snapshot):
        steps += taint(node, "Draining", {keys.NO_LOAD_BALANCERS: "karpenter"})
        if not (is_dead(snapshot) or is_drained(snapshot)):
            return _remove_pods(snapshot, [*steps, *_cordon(snapshot, node)])
        if keeps_losses(snapshot) and snapshot.local_data is None:
            return Plan(steps=steps)
        if loss := _loss(snapshot):
            return Plan(steps=steps + set_conditions(claim, loss), recheck=_POLL_SECONDS)
        if not is_dead(snapshot):
            steps += set_conditions(claim, true(DRAINED))
            if snapshot.volumes is not None:
                steps += set_conditions(claim, _volumes_detached(snapshot))
            if awaits_volumes(snapshot):
                return Plan(steps=steps, recheck=_POLL_SECONDS)
    return _delete_servers(snapshot, steps)


def _unrecorded_server(snapshot: Snapshot) -> Server | None:
    """The server of a claim that has no status, if it has a Node."""
    if snapshot.claim.status.provider_id or not isinstance(snapshot.servers, Sequence):
        return None
    joined = {node.spec.provider_id for node in snapshot.nodes}
    return next((server for server in snapshot.servers if server.provider_id in joined), None)


def awaits_turn(snapshot: Snapshot) -> bool:
    return orders.awaits_turn(snapshot.claim, snapshot.node, snapshot.pool)


def node_to_drain(snapshot: Snapshot) -> Node | None:
    return None if snapshot.claim.has(TERMINATING) else snapshot.node


def keeps_losses(snapshot: Snapshot) -> bool:
    """Whether a bare pod or local data holds the server, as it does unless somebody gave it up."""
    claim, node = snapshot.claim, snapshot.node
    return bool(
        node and orders.is_ours(claim, node) and not orders.may_lose(claim, node, snapshot.pool)
    )


def is_drained(snapshot: Snapshot) -> bool:
    waited = snapshot.claim.has(DRAINED) or snapshot.now >= _earliest_end(snapshot)
    return waited and not _drain(snapshot).remaining


def is_dead(snapshot: Snapshot) -> bool:
    """Whether its Node is down and was to be repaired, so that no pod of it is waited for."""
    claim, node = snapshot.claim, snapshot.node
    if node is None or (since := node.unready_since) is None:
        return False
    reason = readiness.read(claim.status.conditions, DISRUPTION).reason
    asked = reason in ("Unhealthy", "Requested") or policy.is_set(keys.REPLACE, claim, node)
    if (
        isinstance(pool := snapshot.pool, Pool)
        and (after := policy.read(pool).repair_after) is not None
    ):
        asked |= snapshot.now >= since + after  # Whatever else it goes for.
    # A kubelet that restarts is not Ready for a moment, while its pods serve on.
    return asked and (snapshot.now - since).total_seconds() >= snapshot.settings.stuck_pod_age


def awaits_volumes(snapshot: Snapshot) -> bool:
    return snapshot.volumes is None or _volumes_detached(snapshot).status == "Unknown"


def _loss(snapshot: Snapshot) -> Condition | None:
    if not (snapshot.node and keeps_losses(snapshot)):
        return None
    losses = verdicts.losses(snapshot.node.name, snapshot.pods, snapshot.local_data or ())
    return next((unknown(DRAINED, each.reason, each.message) for each in losses), None)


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


def _began(snapshot: Snapshot) -> datetime:
    removal = gates.of_removal(snapshot.claim)
    return (removal and removal.began) or snapshot.claim.metadata.deletion_timestamp or snapshot.now


def _deadline(snapshot: Snapshot) -> datetime | None:
    with suppress(KeyError, ValueError):
        return datetime.fromisoformat(snapshot.claim.annotations[keys.DEADLINE]).astimezone(UTC)
    grace = period(snapshot.claim.spec.termination_grace_period)
    return None if grace is None else _began(snapshot) + grace


def _record_deadline(snapshot: Snapshot) -> Iterator[Step]:
    claim = snapshot.claim
    if (deadline := _deadline(snapshot)) and keys.DEADLINE not in claim.annotations:
        yield Update(
            target=claim,
            changes={"metadata": {"annotations": {keys.DEADLINE: timestamp(deadline)}}},
            reason="Terminating",
            message="the deadline of its drain is recorded",
            minor=True,
        )


def _drain(snapshot: Snapshot) -> Drain:
    settings, began, node = snapshot.settings, _began(snapshot), snapshot.node
    ours = node is not None and orders.is_ours(snapshot.claim, node)
    terms = Terms(
        began=began,
        stuck=timedelta(seconds=settings.stuck_pod_age),
        deadline=_deadline(snapshot),
        jobs_until=began + timedelta(seconds=settings.job_wait) if ours else None,
        keeps_losses=keeps_losses(snapshot),
    )
    return drain(snapshot.pods, terms, snapshot.guards, snapshot.now)


def _earliest_end(snapshot: Snapshot) -> datetime:
    # It is timed from a condition, whose timestamp drops up to a second.
    shortest = timedelta(seconds=snapshot.settings.shortest_drain + 1)
    return (snapshot.claim.since(DRAINED) or snapshot.now) + shortest


def _refusal(pod: Key) -> str:
    return f"pod {pod} cannot be evicted: "


def _draining(snapshot: Snapshot, otherwise: str) -> Condition:
    return _loss(snapshot) or unknown(DRAINED, "Draining", _obstacle(snapshot) or otherwise)


def _obstacle(snapshot: Snapshot) -> str | None:
    pods = _drain(snapshot)
    obstacle = snapshot.guards.obstacle(pods.remaining, snapshot.now)
    return obstacle.message if obstacle else pods.waits_for


def _cordon(snapshot: Snapshot, node: Node) -> Iterator[Step]:
    """An operator's budget may come to hold a drain that has begun, and yield to no taint."""
    obstacles = snapshot.guards.obstacles(snapshot.pods, snapshot.now)
    if not node.spec.unschedulable and any(each.may_yield for each in obstacles):
        changes, message = marks.cordoned(node), "it is cordoned, so that an operator may give way"
        yield Update(target=node, changes=changes, reason="Cordoned", message=message, minor=True)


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
    after = first if _loss(snapshot) or _obstacle(snapshot) else None
    draining = set_conditions(claim, _draining(snapshot, otherwise))
    steps += [attrs.evolve(step, after=after) for step in draining]
    # Time alone can make a node that is down count as dead.
    dying = (
        now + timedelta(seconds=_POLL_SECONDS)
        if snapshot.node and not snapshot.node.ready
        else None
    )
    moments = filter(None, (pods.recheck, _earliest_end(snapshot), dying))
    waits = [(moment - now).total_seconds() for moment in moments if moment > now]
    return Plan(steps=steps, recheck=min(waits, default=None), retry=_EVICTION_RETRY)


def _volumes_detached(snapshot: Snapshot) -> Condition:
    if not snapshot.volumes:
        return true(VOLUMES_DETACHED)
    message = f"volume {snapshot.volumes[0]} is still attached"
    if (deadline := _deadline(snapshot)) and snapshot.now >= deadline:
        return false(VOLUMES_DETACHED, "TerminationGracePeriodElapsed", message)
    return unknown(VOLUMES_DETACHED, "AwaitingVolumeDetachment", message)


def _delete_servers(snapshot: Snapshot, first: Sequence[Step]) -> Plan:
    claim, cluster, steps = snapshot.claim, snapshot.settings.cluster_name, list(first)
    if snapshot.servers is None or isinstance(snapshot.servers, CloudError):
        return Plan(steps=steps)
    if not snapshot.servers:
        return Plan(steps=[*steps, *_release(snapshot)])
    # A server that we have asked Hetzner to delete was proved once, and is not drained again.
    drained, dead = claim.has(TERMINATING) or is_drained(snapshot), is_dead(snapshot)
    for server in snapshot.servers:
        if not proofs.is_owned(server, cluster):
            message = f"server {server.id} lacks the label {keys.CLUSTER}={cluster}, so it is kept"
            steps += set_conditions(claim, false(TERMINATING, "ServerNotOwned", message))
            events = [warning(claim, "ServerNotOwned", message)]
            return Plan(steps=steps, events=events, recheck=snapshot.settings.poll)
        if server.status == "deleting":
            continue
        if proofs.is_elsewhere(claim, server, snapshot.node):
            event = warning(claim, proofs.ELSEWHERE, f"{adoption.elsewhere(server)}; it is kept")
            return Plan(
                steps=[*steps, *_release(snapshot, "its server is left alone")], events=[event]
            )
        if not (proof := proofs.of_claim(claim, server, snapshot.node, drained=drained, dead=dead)):
            return Plan(steps=steps, recheck=_POLL_SECONDS)
        failed = readiness.read(claim.status.conditions, TERMINATING).reason == "DeleteFailed"
        blocker = "Hetzner accepts the request" if failed else ""
        message = f"its server {server.id} is deleted"
        steps.append(DeleteServer(target=claim, proof=proof, message=message, blocker=blocker))
    return Plan(steps=steps + set_conditions(claim, true(TERMINATING)), recheck=_POLL_SECONDS)


def _release(snapshot: Snapshot, message: str = "its server is gone") -> Iterator[Step]:
    """Let Node and claim go. The Node goes only now, so an interrupted drain leaves a whole one."""
    claim, node, pool = snapshot.claim, snapshot.node, snapshot.pool
    reason = "Terminated"
    release = RemoveFinalizer(
        target=claim, finalizer=keys.FINALIZER, effect=Effect.DELETE, reason=reason, message=message
    )
    if node and not node.deleting:
        yield DeleteNode(target=node, reason=reason, message=message)
    if node and keys.FINALIZER in node.metadata.finalizers:
        yield attrs.evolve(release, target=node)
    if (removal := gates.of_removal(claim)) and removal.open and claim.pool_key.name:
        # It keeps its place in the budget until its workloads have recovered.
        yield from set_conditions(claim, true(TERMINATING))
        return
    lost = claim.has(INITIALIZED) and not (claim.has(DISRUPTION) or removal)
    if lost and isinstance(pool, Pool) and pool.spec.replicas is None and not pool.deleting:
        why = f"{claim.ref} is gone, and a pool without spec.replicas is not refilled"
        release = attrs.evolve(release, event=warning(pool, "NodeLost", why))
    yield release
