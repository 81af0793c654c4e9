"""What a stage of a pool's decision returns."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

import attrs

from reconciler.features.hetzner.kinds import keys
from reconciler.kube.objects import Ref
from reconciler.loop.findings import Finding, State
from reconciler.loop.steps import Step

CANNOT_READ = "CannotRead"
LOOK_AGAIN = timedelta(seconds=10)
"""For a blocker that rests on objects that we read but do not watch."""
LOSES_DATA, LOSES_PODS, STRANDS_PODS = "WouldLoseData", "WouldLosePods", "WouldStrandPods"
# The other holds are brakes that somebody has set on purpose, such as a budget of 0.
_DEAD_ENDS = ("NoFittingType", "Limit", LOSES_DATA, LOSES_PODS, STRANDS_PODS)


@attrs.frozen
class Blocker:
    state: State
    reason: str
    message: str
    advice: str = ""
    may_yield: bool = False
    """Whether an operator may lift it once the node is cordoned."""

    def finding(self, ref: Ref, since: datetime | None = None) -> Finding:
        stuck = self.state is State.HELD and self.reason in _DEAD_ENDS
        return Finding(
            ref, self.state, self.reason, self.message, None, self.advice, since, stuck=stuck
        )


def replace_command(claim: str) -> str:
    return f"kubectl annotate nodeclaim {claim} {keys.REPLACE}=true"


def cannot_read(why: str) -> Blocker:
    advice = (
        "run `reconciler check`, and apply this version's RBAC if a right is missing; "
        "correct or delete an object that cannot be read"
    )
    return Blocker(State.UNKNOWN, CANNOT_READ, why, advice)


class Failure(NamedTuple):
    """A new node that counts against its revision."""

    claim: str
    why: str
    pauses: bool = False
    """At once, and not only as the third in a row."""
    of_gate: bool = False


@attrs.frozen(kw_only=True)
class Outcome:
    steps: Sequence[Step] = ()
    findings: Sequence[Finding] = ()
    blockers: Mapping[str, Blocker] = attrs.field(factory=dict)
    """What each claim waits for, by its name."""
    failures: Sequence[Failure] = ()
    moments: Sequence[datetime | None] = ()
    """When time alone changes something."""
    moving: bool = False
    """Whether a node has just got, or is using, its turn."""
    turns: frozenset[str] = frozenset()
    """The uids of the claims that get a turn in this pass."""


def combined(outcomes: Iterable[Outcome]) -> Outcome:
    every = list(outcomes)
    return Outcome(
        steps=[step for each in every for step in each.steps],
        findings=[finding for each in every for finding in each.findings],
        blockers={name: why for each in every for name, why in each.blockers.items()},
        failures=[failure for each in every for failure in each.failures],
        moments=[moment for each in every for moment in each.moments],
        moving=any(each.moving for each in every),
        turns=frozenset(uid for each in every for uid in each.turns),
    )
