"""Makes the pods that a sandbox lacks, from its template."""

from collections.abc import Container

from reconciler.features.sandboxes import templates
from reconciler.features.sandboxes.sandbox import losses
from reconciler.features.sandboxes.sandbox.snapshot import Snapshot
from reconciler.features.sandboxes.sandbox.steps import (
    CreateReplica,
)
from reconciler.kube import errors
from reconciler.kube.kinds import PODS
from reconciler.kube.objects import Ref
from reconciler.loop.findings import Effect, Finding, State
from reconciler.loop.plan import MAX_STEPS, Plan, Retry

# Somebody else's pod may have the name of one of ours, and no store would show that it has gone.
_CREATE_RETRY = Retry(1, 300)


def from_template(snapshot: Snapshot) -> Plan:
    plan = create(snapshot, "made from its template", losses.replaced_replicas(snapshot))
    if not snapshot.leaves_pool:
        return plan
    steps = () if snapshot.sandbox.spec.pool_ref else plan.steps
    return Plan(findings=[s.finding(State.WAITING, "its pool pods have gone back") for s in steps])


def create(snapshot: Snapshot, message: str, replaced: Container[int] = ()) -> Plan:
    sandbox, advice = (
        snapshot.sandbox,
        "if it does not appear, see the sandbox's FailedCreate Events",
    )
    steps = [
        CreateReplica(
            target=Ref(PODS, sandbox.sibling(templates.replica_name(sandbox, index))),
            sandbox=sandbox,
            index=index,
            replacement=index in replaced,
            reason="PodMissing",
            message=message,
            advice=advice,
            after=(),
            tolerate=(errors.AlreadyExists,),
        )
        for index in snapshot.creatable
    ]
    replicas, found = sandbox.spec.replicas, []
    for index, pod in snapshot.slots.items():
        if pod.deleting and index < replicas:
            found.append(
                Finding(pod.ref, State.WAITING, "PodMissing", message, Effect.CREATE, advice)
            )
    if (more := replicas - sum(index < replicas for index in snapshot.slots) - len(steps)) > 0:
        # A pod of an earlier sandbox of this name wakes us when it has gone.
        state = State.PENDING if len(steps) == MAX_STEPS else State.WAITING
        others = Ref(PODS, sandbox.sibling(f"{sandbox.name}-*"))
        found.append(
            Finding(others, state, "PodMissing", message, Effect.CREATE, advice, count=more)
        )
    return Plan(steps=steps, findings=found, retry=_CREATE_RETRY if steps else None)
