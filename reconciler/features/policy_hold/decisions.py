"""The decisions for one NetworkPolicy, put into words."""

from datetime import datetime

from reconciler.features.policy_hold import decisions
from reconciler.features.policy_hold.hold import HELD, Hold, held_by
from reconciler.features.policy_hold.settings import HoldSettings
from reconciler.features.policy_hold.views import FINALIZER, OPT_IN, Policy
from reconciler.kube import errors
from reconciler.kube.objects import now
from reconciler.loop.findings import Effect, Finding, State, paused


async def finding(
    hold: Hold, policy: Policy, limits: HoldSettings, own_namespace: str
) -> Finding | None:
    ref, wanted = policy.ref, hold.wants_finalizer(policy)
    if not wanted and not policy.has_finalizer:
        opted_in = decisions.opted_in(policy, hold.namespace_of(policy))
        if not opted_in or policy.namespace != own_namespace:
            return None
        message = "never held: deleting this namespace would stop us before we could release it"
        return Finding(ref, State.REFUSED, "OwnNamespace", message, advice=f"remove {OPT_IN}")
    if policy.paused:
        return paused(policy)
    deleted_at = policy.metadata.deletion_timestamp
    if not wanted:
        effect = Effect.DELETE if deleted_at else Effect.UPDATE
        return Finding(ref, State.PENDING, "OptedOut", f"finalizer {FINALIZER} is removed", effect)
    if not policy.has_finalizer:
        message = f"finalizer {FINALIZER} is added"
        return Finding(ref, State.PENDING, "OptedIn", message, Effect.UPDATE)
    return await _deleted(hold, policy, deleted_at, limits) if deleted_at else None


async def _deleted(
    hold: Hold, policy: Policy, deleted_at: datetime, limits: HoldSettings
) -> Finding:
    state, reason = State.PENDING, "Releasable"
    advice = "if it stays, the service is not running: start it, or run `reconciler release`"
    try:
        if decisions.seconds_to_cap(deleted_at, now(), limits) <= 0:
            message = "deleted, and the cap has passed"
        elif holders := await hold.holders(policy, deleted_at):
            state, reason, message = State.HELD, HELD, held_by(holders)
            advice = f"wait for the pods, or remove the label {OPT_IN} to release it now"
        else:
            message = "deleted, and no pod holds it"
    except errors.Failure as error:
        state, reason, message = State.UNKNOWN, "PolicyHoldUnverified", str(error)
        advice = "run `reconciler check`; the cap releases it all the same"
    return Finding(policy.ref, state, reason, message, Effect.DELETE, advice, deleted_at)
