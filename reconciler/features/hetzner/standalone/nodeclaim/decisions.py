"""Decides a claim's next stage: launch, register, initialise, or terminate."""

import math
from collections.abc import Iterator

import attrs

from reconciler.features.hetzner.cloud.errors import lacks_capacity
from reconciler.features.hetzner.drift import classes
from reconciler.features.hetzner.evidence.landmarks import UNCONFIRMED, ProjectUnconfirmed
from reconciler.features.hetzner.findings import unavailable
from reconciler.features.hetzner.kinds import keys, readiness
from reconciler.features.hetzner.kinds.readiness import false, true, unknown
from reconciler.features.hetzner.kinds.views import (
    DRAINED,
    HEALTHY,
    INITIALIZED,
    LAUNCHED,
    REGISTERED,
    SERVER_GONE,
    STARTUP,
    TERMINATING,
    VOLUMES_DETACHED,
    Claim,
    Node,
)
from reconciler.features.hetzner.removal import proofs, verdicts
from reconciler.features.hetzner.removal.outcomes import LOSES_DATA, LOSES_PODS
from reconciler.features.hetzner.standalone import surplus
from reconciler.features.hetzner.standalone.history import OUTAGE, Pair
from reconciler.features.hetzner.standalone.nodeclaim import adoption, joining, termination
from reconciler.features.hetzner.standalone.nodeclaim.snapshot import Refused, Snapshot
from reconciler.features.hetzner.standalone.nodeclaim.steps import GiveUp, Launch
from reconciler.features.hetzner.standalone.steps import set_conditions
from reconciler.kube import conditions
from reconciler.kube.client import Patch
from reconciler.kube.conditions import Condition
from reconciler.kube.events import warning
from reconciler.loop.findings import Effect, Finding, State
from reconciler.loop.plan import Plan
from reconciler.loop.steps import AddFinalizer, Delete, Step, Update

_ADVICE = {
    UNCONFIRMED: "correct the token; if it is right, delete the claim and remove its finalizer",
    surplus.REASON: "the pool deletes it, unless the pool is paused or not Ready",
    "LaunchFailed": "it is retried until the launch timeout",
    OUTAGE: "it is retried until the launch timeout",
    proofs.ELSEWHERE: "if it is another cluster's, delete the claim; the server is left alone",
    "NodeNotFound": "if this lasts, look at the server's console, its image and its user data",
    "MultipleNodesFound": "delete the Node that is not this server",
    "ServerNotOwned": "label the server to have it deleted, or remove the claim's finalizer",
}


def decide(snapshot: Snapshot) -> Plan:
    claim, node = snapshot.claim, snapshot.node
    if isinstance(outcome := snapshot.outcome, Refused):
        return termination.record_refusals(snapshot, outcome)
    if outcome is not None:
        return adoption.record(claim, outcome, snapshot.nodes)
    if claim.deleting:
        plan = termination.decide(snapshot)
    elif not claim.has(LAUNCHED):
        plan = _launch(snapshot)
    elif not claim.has(REGISTERED):
        plan = _register(snapshot)
    else:
        plan = _follow_node(snapshot)
    recheck = snapshot.recheck if plan.recheck is None else min(plan.recheck, snapshot.recheck)
    return attrs.evolve(
        plan,
        subjects=[claim, node] if node else [claim],
        steps=[*_add_finalizer(claim), *_record_doubt(snapshot), *plan.steps],
        findings=[*_recorded_stage(snapshot), *unavailable(snapshot.unanswered)],
        recheck=None if recheck == math.inf else recheck,
    )


def _add_finalizer(claim: Claim) -> Iterator[Step]:
    if not claim.deleting and keys.FINALIZER not in claim.metadata.finalizers:
        yield AddFinalizer(
            target=claim,
            finalizer=keys.FINALIZER,
            reason="FinalizerMissing",
            message=f"it gets the finalizer {keys.FINALIZER}",
            minor=True,
        )


def _record_doubt(snapshot: Snapshot) -> list[Step]:
    claim, error = snapshot.claim, snapshot.lookup_error
    if isinstance(error, ProjectUnconfirmed):
        message = f"its server is not taken for gone: {error}"
        event = warning(claim, UNCONFIRMED, message)
        return set_conditions(claim, unknown(SERVER_GONE, UNCONFIRMED, message), event=event)
    return [] if error else set_conditions(claim, drop=[SERVER_GONE])


def _launch(snapshot: Snapshot) -> Plan:
    claim, node_class, wait = snapshot.claim, snapshot.node_class, snapshot.next_launch
    launched = readiness.read(claim.status.conditions, LAUNCHED)
    left = _time_left(snapshot, LAUNCHED, snapshot.settings.launch_timeout)
    if launched.status == "False":
        return Plan(steps=[_give_up(claim, launched.reason, launched.message)])
    if (obstacle := _why_no_launch(snapshot)) and not surplus.is_examined(claim, snapshot.pool):
        if wait is not None and wait > 0:
            return Plan(recheck=wait)
        search = "a server that it already has is looked for"
        return Plan(
            steps=[Launch(target=claim, node_class=None, otherwise=obstacle, message=search)]
        )
    if obstacle and snapshot.surplus:
        return Plan(steps=set_conditions(claim, obstacle))
    if launched.reason == surplus.REASON:
        # The launch timeout runs from this condition's age, and must not count the wait.
        return Plan(steps=set_conditions(claim, drop=[LAUNCHED]))
    if obstacle:
        launched, wait = obstacle, None
    # After a restart there is one attempt even past the timeout, since it may find a server.
    elif wait is None or wait <= 0 < left:
        blocker = "a retry succeeds" if launched.reason in ("LaunchFailed", OUTAGE) else ""
        return Plan(steps=[Launch(target=claim, node_class=node_class, blocker=blocker)])
    steps = set_conditions(claim, launched)
    if left <= 0:
        return Plan(steps=[*steps, _give_up(claim, launched.reason, launched.message)])
    return Plan(steps=steps, recheck=min(left, wait or left))


def _why_no_launch(snapshot: Snapshot) -> Condition | None:
    claim, node_class = snapshot.claim, snapshot.node_class
    if snapshot.surplus:
        message = f"NodePool {claim.pool_key} is above its replicas, so no server is launched"
        return unknown(LAUNCHED, surplus.REASON, message)
    if node_class is None:
        message = f"HCloudNodeClass {claim.class_key} does not exist"
        return unknown(LAUNCHED, "NodeClassNotFound", message)
    if not node_class.ready:
        return unknown(LAUNCHED, "NodeClassNotReady", classes.why_unready(node_class))
    return None


def joined_node(snapshot: Snapshot) -> Node | None:
    """The Node to register, if there is exactly one."""
    nodes = snapshot.nodes
    return nodes[0] if len(nodes) == 1 and not nodes[0].deleting else None


def _register(snapshot: Snapshot) -> Plan:
    claim, timeout = snapshot.claim, snapshot.settings.registration_timeout
    elsewhere = readiness.read(claim.status.conditions, REGISTERED).reason == proofs.ELSEWHERE
    if elsewhere and not any(node.reported for node in snapshot.nodes):
        return Plan()
    if node := joined_node(snapshot):
        steps = set_conditions(claim, true(REGISTERED), status={"nodeName": node.name})
        if patch := joining.registration(claim, node):
            message = f"it gets the labels, taints and finalizer of {claim.ref}"
            register = Update(
                target=node, changes=patch, kind=Patch.STRATEGIC, reason="Register", message=message
            )
            steps.insert(0, register)
        return Plan(steps=steps)
    if error := snapshot.boot_error:
        message = f"Hetzner could not start the server: {error.code}: {error.message}"
        pair = (
            (claim.labels[keys.TYPE], claim.labels[keys.ZONE])
            if lacks_capacity(error.code)
            else None
        )
        return Plan(steps=[_give_up(claim, "LaunchFailed", message, pair)])
    registered = joining.NO_NODE
    if len(snapshot.nodes) > 1:
        listed = ", ".join(sorted(node.name for node in snapshot.nodes))
        message = f"{listed} all have provider ID {claim.status.provider_id}"
        registered = false(REGISTERED, "MultipleNodesFound", message)
    steps = set_conditions(claim, registered)
    # A change of the condition's status starts the timeout anew.
    restarts = conditions.status_of(claim.status.conditions, REGISTERED) != registered.status
    if (left := timeout if restarts else _time_left(snapshot, REGISTERED, timeout)) > 0:
        return Plan(steps=steps, recheck=min(left, snapshot.recheck))
    message = f"image {claim.status.image_id} did not join in {timeout:g}s: {registered.message}"
    return Plan(steps=[*steps, _give_up(claim, "RegistrationFailed", message)])


def _follow_node(snapshot: Snapshot) -> Plan:
    claim, node = snapshot.claim, snapshot.node
    if node and node.deleting:
        message = f"{node.ref} is being deleted"
        # Unchanged, since the Node may be going only because its claim is.
        return Plan(
            steps=[Delete(target=claim, unchanged=True, reason="NodeDeleted", message=message)]
        )
    steps = []
    if not claim.has(INITIALIZED):
        initialized = joining.initialization(claim, node)
        if node and initialized.holds and node.labels.get(keys.INITIALIZED) != "true":
            steps.append(_label(node, {keys.INITIALIZED: "true"}, "Initialize"))
        steps += set_conditions(claim, initialized)
    if snapshot.server_gone:
        message = f"{claim.status.provider_id} no longer exists"
        event = warning(claim, "ServerGone", message)
        steps.append(Delete(target=claim, reason="ServerGone", message=message, event=event))
    return Plan(steps=steps, recheck=snapshot.recheck)


def may_have_lost_server(snapshot: Snapshot) -> bool:
    """Whether to ask Hetzner if a registered claim's server is gone."""
    node = snapshot.node
    return snapshot.claim.has(REGISTERED) and not (node and (node.ready or node.deleting))


def _label(target: Claim | Node, labels: dict[str, str], reason: str) -> Step:
    changes, message = {"metadata": {"labels": labels}}, f"it is labelled {', '.join(labels)}"
    return Update(target=target, changes=changes, reason=reason, message=message, minor=True)


def _give_up(claim: Claim, reason: str, message: str, sold_out: Pair | None = None) -> Step:
    return GiveUp(
        sold_out=sold_out,
        target=claim,
        failure=false(HEALTHY, reason, message),
        reason="GiveUp",
        message=f"{reason}: {message}",
        event=warning(claim, reason, message),
    )


def _time_left(snapshot: Snapshot, type_: str, timeout: float) -> float:
    since = snapshot.claim.since(type_)
    return timeout - (snapshot.now - since).total_seconds() if since else timeout


def _recorded_stage(snapshot: Snapshot) -> Iterator[Finding]:
    """What the claim's own conditions say that it waits for."""
    claim, node, stored = snapshot.claim, snapshot.node, snapshot.claim.status.conditions
    if doubt := conditions.read(stored, SERVER_GONE):
        advice, since = _ADVICE[UNCONFIRMED], claim.since(SERVER_GONE)
        yield Finding(claim.ref, State.UNKNOWN, UNCONFIRMED, doubt.message, None, advice, since)
    if claim.deleting:
        stages = (
            conditions.read(stored, each) for each in (TERMINATING, VOLUMES_DETACHED, DRAINED)
        )
        reason, message = "Terminating", "it is being deleted"
        if termination.awaits_turn(snapshot):
            message = "it is deleted, and serves on until it is its turn"
        elif (last := next(filter(None, stages), None)) and not last.holds:
            reason, message = last.reason, last.message
        advice, since = _ADVICE.get(reason, ""), claim.metadata.deletion_timestamp
        if loses := reason in (LOSES_DATA, LOSES_PODS):
            advice = verdicts.advice(reason, node.name if node else claim.status.node_name)
        state = State.HELD if loses or reason == "ServerNotOwned" else State.WAITING
        yield Finding(claim.ref, state, reason, message, Effect.DELETE, advice, since)
    elif unmet := readiness.first_unmet(stored, STARTUP):
        message = unmet.message or f"not {unmet.type} yet"
        advice, since = _ADVICE.get(unmet.reason, ""), claim.since(unmet.type)
        state = State.HELD if unmet.reason == proofs.ELSEWHERE else State.WAITING
        yield Finding(claim.ref, state, unmet.reason, message, advice=advice, since=since)
    elif node is None:
        lost, advice = joining.NO_NODE, "delete the NodeClaim to have its server deleted"
        yield Finding(claim.ref, State.WAITING, lost.reason, lost.message, advice=advice)
