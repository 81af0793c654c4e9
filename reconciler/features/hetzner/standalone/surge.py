"""Decides the replacements that are under way: go on, finish, or call off."""

from reconciler.features.hetzner import keys, marks, outcomes
from reconciler.features.hetzner.standalone.cluster import STEPS
from reconciler.features.hetzner.standalone.situation import (
    Begin,
    Blocker,
    CallOff,
    Finish,
    Member,
    Plan,
    Situation,
)
from reconciler.features.hetzner.views import DISRUPTION, Claim
from reconciler.kube.taints import has_taint
from reconciler.loop.findings import State


def is_engaged(old: Member, situation: Situation) -> bool:
    """Whether a replacement of it is under way, or has left something behind."""
    return old.claim.uid in situation.surges or old.claim.has(DISRUPTION) or _is_tainted(old)


def _is_tainted(old: Member) -> bool:
    return old.node is not None and has_taint(old.node.spec.taints, keys.DISRUPTED)


def settle(situation: Situation, plan: Plan) -> None:
    frozen = situation.node_class is not None and situation.node_class.paused
    for old in situation.regular:
        if not is_engaged(old, situation):
            continue
        surge = situation.surges.get(old.claim.uid)
        if frozen or old.paused or (surge and surge.paused):
            plan.blockers[old.claim.name] = Blocker(
                State.PAUSED, "Paused", "its replacement is paused"
            )
        elif surge:
            _follow(old, surge, situation, plan)
        elif name := marks.successor(old.claim):
            _lost(old, name, situation, plan)
        else:
            plan.steps.append(CallOff(old, None, "no replacement is under way"))


def _follow(old: Member, surge: Member, situation: Situation, plan: Plan) -> None:
    new, due = surge.claim, old.due(situation.now)
    deadline = (new.metadata.creation_timestamp or situation.now) + situation.timeout

    def fail(why: str, *, pause: bool = False) -> None:
        if _is_current(new, situation):
            plan.roll = plan.roll.after_failure(new.name, why, pause=pause)
        plan.steps.append(CallOff(old, new, f"{new.name}: {why}"))

    if due is None or old.pinned:
        plan.steps.append(CallOff(old, new, "it is no longer to be replaced"))
    elif new.name in plan.roll.failed:
        plan.steps.append(CallOff(old, new, f"{new.name} has failed"))
    elif surge.drift and surge.drift.confirmed:
        fail(f"{surge.drift.reason} from the start: {surge.drift.detail}", pause=True)
    elif not surge.serving and situation.now >= deadline:
        fail(f"not ready in {situation.timeout.total_seconds():g}s: {_holdup(new)}")
    elif marks.successor(old.claim) != new.name or (old.node and not _is_tainted(old)):
        plan.steps.append(Begin(old, new.name, due.reason))
    elif not surge.serving:
        plan.moments.append(deadline)
        message = f"{new.name} is to replace it, and is not ready yet: {_holdup(new)}"
        plan.blockers[old.claim.name] = Blocker(State.WAITING, "Replacing", message)
    elif surge.vetted and not surge.drift and due.confirmed:
        plan.roll = plan.roll.after_success()
        plan.steps.append(Finish(old, new.name))
    else:
        message = f"{new.name} is ready, but Hetzner has yet to confirm both servers"
        plan.blockers[old.claim.name] = Blocker(State.WAITING, "Unconfirmed", message)


def _lost(old: Member, name: str, situation: Situation, plan: Plan) -> None:
    """The new claim was given up on, or somebody deleted it."""
    ending = next((each.claim for each in situation.members if each.claim.name == name), None)
    remembered = situation.launches.latest.get(name)
    why = f"it was deleted: {_holdup(ending)}" if ending else "it was deleted"
    if remembered and not remembered.holds:
        why = str(remembered)
    if ending is None or _is_current(ending, situation):
        plan.roll = plan.roll.after_failure(name, why)
    plan.steps.append(CallOff(old, None, f"{name}: {why}"))


def _is_current(new: Claim, situation: Situation) -> bool:
    """A claim made before the latest edit says nothing about the specs as they are now."""
    return new.annotations.get(keys.REVISION) == situation.revision


def _holdup(new: Claim) -> str:
    return str(outcomes.first_unmet(new.status.conditions, STEPS) or "its Node is not Ready")
