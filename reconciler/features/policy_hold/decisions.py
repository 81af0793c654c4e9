"""The plan for one NetworkPolicy: keep the finalizer on it, and take that off in good time."""

from collections.abc import Sequence
from datetime import datetime

import attrs

from reconciler.features.policy_hold.holders import Holder, seconds_to_cap
from reconciler.features.policy_hold.settings import HoldSettings
from reconciler.features.policy_hold.views import FINALIZER, OPT_IN, Policy
from reconciler.kube.events import Event
from reconciler.kube.views import Namespace
from reconciler.loop.findings import Effect, Finding, State
from reconciler.loop.plan import Plan, Retry
from reconciler.loop.steps import AddFinalizer, RemoveFinalizer, Step
from reconciler.words import some

# For what no store shows: a running pod, its controller, or the end of a failure.
_POLL_SECONDS = 5


@attrs.frozen(kw_only=True)
class Snapshot:
    policy: Policy
    namespace: Namespace | None
    own_namespace: str
    limits: HoldSettings
    now: datetime
    holders: Sequence[Holder] = ()
    unread: str = ""
    """Why it is not known whether anything holds the deleted policy."""

    @property
    def opted_in(self) -> bool:
        return any(
            obj and obj.labels.get(OPT_IN) == "true" for obj in (self.policy, self.namespace)
        )

    @property
    def wants_finalizer(self) -> bool:
        # Our own namespace may be deleted with our pod first, and nobody would be left to release.
        if self.policy.namespace == self.own_namespace or not self.opted_in:
            return False
        # The server refuses a new finalizer once deletion has begun.
        return self.policy.has_finalizer or not self.policy.deleting


def decide(snapshot: Snapshot) -> Plan:
    policy, step = snapshot.policy, None
    if policy.has_finalizer and (deleted_at := policy.metadata.deletion_timestamp):
        return _deleted(snapshot, deleted_at)
    if snapshot.wants_finalizer != policy.has_finalizer:
        step = _add(policy) if snapshot.wants_finalizer else _remove(policy)
    if step or policy.has_finalizer:
        return Plan(subjects=[policy], steps=[step] if step else [])
    if snapshot.opted_in and policy.namespace == snapshot.own_namespace:
        message = "never held: deleting this namespace would stop us before we could release it"
        advice = f"remove {OPT_IN}"
        refusal = Finding(policy.ref, State.REFUSED, "OwnNamespace", message, advice=advice)
        return Plan(findings=[refusal])
    return Plan()


def _add(policy: Policy) -> Step:
    message = f"finalizer {FINALIZER} is added"
    return AddFinalizer(target=policy, finalizer=FINALIZER, reason="OptedIn", message=message)


def _remove(policy: Policy) -> RemoveFinalizer:
    message = f"finalizer {FINALIZER} is removed"
    return RemoveFinalizer(target=policy, finalizer=FINALIZER, reason="OptedOut", message=message)


def _deleted(snapshot: Snapshot, deleted_at: datetime) -> Plan:
    policy, holders = snapshot.policy, some(map(str, snapshot.holders))
    left = seconds_to_cap(deleted_at, snapshot.now, snapshot.limits)

    def event(reason: str, message: str, *, warning: bool = False) -> Event:
        """Once for each hold and reason, though the pods in the message change."""
        return Event(policy, reason, message, warning=warning, once=True, occasion="")

    def release(reason: str, message: str, event: Event) -> Plan:
        step = attrs.evolve(
            _remove(policy),
            effect=Effect.DELETE,
            reason=reason,
            message=message,
            advice="if it stays, the service is not running: start it, or run `reconciler release`",
            since=deleted_at,
            event=event,
        )
        return Plan(subjects=[policy], steps=[step])

    if not snapshot.unread and not snapshot.wants_finalizer:
        said = event("PolicyReleased", "released: it is no longer opted in")
        return release("OptedOut", _remove(policy).message, said)
    if not snapshot.unread and not holders:
        said = event("PolicyReleased", "released: no pod holds it")
        return release("Releasable", "deleted, and no pod holds it", said)
    if left <= 0:
        why = snapshot.unread or f"these pods still held it: {holders}"
        said = event("PolicyHoldExpired", f"released at the cap; {why}", warning=True)
        return release("Releasable", "deleted, and the cap has passed", said)

    if snapshot.unread:
        said = event("PolicyHoldUnverified", f"kept, since {snapshot.unread}", warning=True)
        state, advice = State.UNKNOWN, "run `reconciler check`; the cap releases it all the same"
    else:
        said = event("PolicyHeld", f"deleted, but kept for {holders}")
        state, advice = State.HELD, f"wait for the pods, or remove the label {OPT_IN} to release it"
    ends = ((each.until - snapshot.now).total_seconds() for each in snapshot.holders if each.until)
    return Plan(
        subjects=[policy],
        findings=[
            Finding(policy.ref, state, said.reason, said.message, Effect.DELETE, advice, deleted_at)
        ],
        events=[said],
        recheck=min(_POLL_SECONDS, left, *ends),
        retry=Retry(1, _POLL_SECONDS) if snapshot.unread else None,
    )
