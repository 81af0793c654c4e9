"""The plan for one NetworkPolicy.

An opted-in policy keeps our finalizer. Once it is deleted, it hands its rules over to a stand-in
and goes, and the stand-in stays for as long as pods hold it. Where no stand-in can be made, as in a
terminating namespace, the policy itself stays.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

import attrs

from reconciler.features.policy_hold import stand_ins
from reconciler.features.policy_hold.holders import Holder, seconds_to_cap
from reconciler.features.policy_hold.settings import HoldSettings
from reconciler.features.policy_hold.views import FINALIZER, OPT_IN, Policy
from reconciler.kube.events import Event
from reconciler.kube.views import Namespace
from reconciler.loop.findings import Effect, Finding, State
from reconciler.loop.plan import Plan, Retry
from reconciler.loop.steps import AddFinalizer, Create, Delete, RemoveFinalizer, Step
from reconciler.words import some

# For what no store shows: a running pod, its controller, or the end of a failure.
_POLL_SECONDS = 5
_IF_IT_STAYS = "if it stays, the service is not running: start it, or run `reconciler release`"


@attrs.frozen(kw_only=True)
class Snapshot:
    policy: Policy
    counterpart: Policy | None = None
    """The policy that has the name of a stand-in's original, or of an original's stand-in."""
    namespace: Namespace | None
    own_namespace: str
    settings: HoldSettings
    now: datetime
    holders: Sequence[Holder] = ()
    unread: str = ""
    """Why it is not known whether anything holds the deleted policy."""

    @property
    def is_stand_in(self) -> bool:
        return stand_ins.original_of(self.policy) is not None

    @property
    def namespace_terminating(self) -> bool:
        return self.namespace is not None and self.namespace.deleting

    @property
    def labelled(self) -> bool:
        return any(
            obj and obj.labels.get(OPT_IN) == "true" for obj in (self.policy, self.namespace)
        )

    @property
    def opted_in(self) -> bool:
        # Our own namespace may be deleted with our pod first, and nobody would be left to release.
        if self.policy.namespace == self.own_namespace:
            return False
        selector, namespace = self.settings.namespace_selector, self.namespace
        return self.labelled or bool(selector and namespace and selector.matches(namespace.labels))

    @property
    def called_off(self) -> bool:
        """Whether somebody has ended its hold: by opting out, or by deleting the stand-in."""
        by_hand = self.is_stand_in and self.policy.deleting and not self.namespace_terminating
        return by_hand or not self.opted_in

    @property
    def original_is_back(self) -> bool:
        """With the same rules, and with our finalizer, so that it cannot go unheld."""
        original = self.counterpart if self.is_stand_in else None
        if original is None or original.deleting:
            return False
        return original.has_finalizer and original.spec == self.policy.spec

    @property
    def can_hand_over(self) -> bool:
        """Whether it has a stand-in, or may be given one."""
        if self.is_stand_in or self.namespace_terminating:
            return False
        other = self.counterpart
        return other is None or (stand_ins.original_of(other) is not None and not other.deleting)


def decide(snapshot: Snapshot) -> Plan:
    if (deleted_at := stand_ins.held_since(snapshot.policy)) is None:
        return _guard(snapshot)
    if ending := _ending(snapshot, deleted_at):
        return _end(snapshot, deleted_at, ending)
    return _hold(snapshot, deleted_at)


def _guard(snapshot: Snapshot) -> Plan:
    """Keep the finalizer on a policy while it is opted in."""
    policy = snapshot.policy
    if policy.has_finalizer:
        return Plan(subjects=[policy], steps=[] if snapshot.opted_in else [_remove(policy)])
    # The server refuses a new finalizer once deletion has begun.
    if snapshot.opted_in and not policy.deleting:
        return Plan(subjects=[policy], steps=[_add(policy)])
    if snapshot.labelled and policy.namespace == snapshot.own_namespace:
        message = "never held: deleting this namespace would stop us before we could release it"
        advice = f"remove {OPT_IN}"
        refusal = Finding(policy.ref, State.REFUSED, "OwnNamespace", message, advice=advice)
        return Plan(findings=[refusal])
    return Plan()


class _Ending(NamedTuple):
    reason: str
    why: str
    expired: bool = False


def _ending(snapshot: Snapshot, deleted_at: datetime) -> _Ending | None:
    """Why the hold is over, if it is."""
    if snapshot.original_is_back:
        return _Ending("Releasable", "its original is back")
    if not snapshot.unread and snapshot.called_off:
        why = "it was deleted" if snapshot.opted_in else "it is no longer opted in"
        return _Ending("OptedOut", why)
    if not snapshot.unread and not snapshot.holders:
        return _Ending("Releasable", "no pod holds it")
    if seconds_to_cap(deleted_at, snapshot.now, snapshot.settings) <= 0:
        why = snapshot.unread or f"these pods still held it: {some(map(str, snapshot.holders))}"
        return _Ending("Releasable", f"the cap has passed; {why}", expired=True)
    return None


def _end(snapshot: Snapshot, deleted_at: datetime, ending: _Ending) -> Plan:
    policy, message = snapshot.policy, f"released: {ending.why}"
    steps: list[Step] = [_release(policy)]
    if not policy.deleting:
        unfinalize = attrs.evolve(_remove(policy), reason=ending.reason, minor=True)
        steps = [unfinalize] * policy.has_finalizer + [Delete(target=policy, reason="", message="")]
    said = "PolicyHoldExpired" if ending.expired else "PolicyReleased"
    steps[-1] = attrs.evolve(
        steps[-1],
        reason=ending.reason,
        message=message,
        advice=_IF_IT_STAYS,
        since=deleted_at,
        event=_event(policy, said, message, warning=ending.expired),
    )
    return Plan(subjects=[policy], steps=steps, events=_lost_write(snapshot))


def _hold(snapshot: Snapshot, deleted_at: datetime) -> Plan:
    policy = snapshot.policy
    original = stand_ins.original_of(policy)
    what = f"stands in for the deleted {original.name}" if original else "deleted"
    if snapshot.unread:
        message = f"{what}; its rules are kept, since {snapshot.unread}"
        said = _event(policy, "PolicyHoldUnverified", message, warning=True)
        state, advice = State.UNKNOWN, "run `reconciler check`; the cap releases it all the same"
    else:
        message = f"{what}; its rules are kept for {some(map(str, snapshot.holders))}"
        said = _event(policy, "PolicyHeld", message)
        way_out = "delete this stand-in" if original else "opt it out"
        state, advice = State.HELD, f"wait for the pods, or {way_out} to end the hold"
    steps = [] if policy.has_finalizer else [_add(policy)]
    if snapshot.can_hand_over:
        steps = _hand_over(snapshot, deleted_at)
    ends = ((each.until - snapshot.now).total_seconds() for each in snapshot.holders if each.until)
    left = seconds_to_cap(deleted_at, snapshot.now, snapshot.settings)
    return Plan(
        subjects=[policy],
        steps=steps,
        findings=[
            Finding(policy.ref, state, said.reason, message, Effect.DELETE, advice, deleted_at)
        ],
        events=[said, *_lost_write(snapshot)],
        recheck=min(_POLL_SECONDS, left, *ends),
        # A stand-in that the server refuses must not put off the end of the hold.
        retry=Retry(1, _POLL_SECONDS) if snapshot.unread or steps else None,
    )


def _hand_over(snapshot: Snapshot, deleted_at: datetime) -> list[Step]:
    """Make the stand-in, and only then let the original go."""
    policy = snapshot.policy
    create = Create(
        view=Policy,
        body=stand_ins.body_for(policy, deleted_at),
        reason="StandIn",
        message=f"keeps the rules of {policy.name} in force",
        minor=True,
    )
    release = attrs.evolve(
        _release(policy),
        reason="StandIn",
        message=f"{stand_ins.key_for(policy).name} stands in for it",
        advice=_IF_IT_STAYS,
        since=deleted_at,
        minor=True,
    )
    return [release] if snapshot.counterpart else [create, release]


def _lost_write(snapshot: Snapshot) -> list[Event]:
    if snapshot.is_stand_in or not snapshot.policy.written_since_deletion:
        return []
    message = "it was written to after its deletion began, and goes all the same: apply it again"
    return [_event(snapshot.policy, "PolicyWriteLost", message, warning=True)]


def _event(policy: Policy, reason: str, message: str, *, warning: bool = False) -> Event:
    """An Event that is said once for each hold and reason, though its message changes."""
    return Event(policy, reason, message, warning=warning, once=True, occasion="")


def _add(policy: Policy) -> Step:
    message = f"finalizer {FINALIZER} is added"
    return AddFinalizer(target=policy, finalizer=FINALIZER, reason="OptedIn", message=message)


def _remove(policy: Policy) -> Step:
    message = f"finalizer {FINALIZER} is removed"
    return RemoveFinalizer(target=policy, finalizer=FINALIZER, reason="OptedOut", message=message)


def _release(policy: Policy) -> Step:
    return attrs.evolve(_remove(policy), effect=Effect.DELETE)
