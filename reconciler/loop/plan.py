"""What a controller has decided for one key. The service applies it, and `status` shows it."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import attrs

from reconciler.kube.events import Event
from reconciler.kube.objects import Object
from reconciler.loop.findings import Finding, State, paused
from reconciler.loop.steps import Step

T = TypeVar("T")

MAX_STEPS = 100
"""One pass takes at most this many steps with the same reason, and then decides again.

So a decision need build no more than this many, and can give the rest as one finding with a count.
"""


class Retry(NamedTuple):
    """Seconds to wait, doubling for as long as each plan for the key asks for the same retry."""

    first: float
    longest: float


@attrs.frozen(kw_only=True)
class Plan:
    subjects: Sequence[Object] = ()
    """What the plan is for. While one is paused no step is taken, and an edit ends the pass."""
    reported_on: Object | None = None
    """The `owner`, if that is not the first subject."""
    steps: Sequence[Step] = ()
    """What to write now, in order. These are what `status` calls pending."""
    findings: Sequence[Finding] = ()
    """What is held back, each with its blocker, and whatever else there is to say."""
    events: Sequence[Event] = ()
    """About a state that lasts. Each is recorded once, however many plans repeat it."""
    recheck: float | None = None
    """Seconds until time alone, or something that no store shows, may change the decision."""
    retry: Retry | None = None
    """Look again with backoff, or at `recheck` if that is sooner, even after a failed step."""
    answers: Sequence[Step] = ()
    """Of a follow-up: the failed steps that it deals with, which then are no error."""

    @property
    def paused(self) -> bool:
        return any(subject.paused for subject in self.subjects)

    @property
    def owner(self) -> Object | None:
        """Where a write that keeps failing, or makes no progress, is reported."""
        targets = (step.target for step in self.steps if isinstance(step.target, Object))
        return self.reported_on or next(iter(self.subjects), None) or next(targets, None)

    def held_by_pause(self) -> dict[Step, Object]:
        """The steps that write to a paused object or come after one that does, with that object."""
        return self._passed_on(
            lambda step: (
                step.target if isinstance(step.target, Object) and step.target.paused else None
            )
        )

    def _passed_on(self, own: Callable[[Step], T | None]) -> dict[Step, T]:
        """Each step's `own` value, or else that of a step that it comes after."""
        found: dict[Step, T] = {}
        for step in self.steps:
            if (value := own(step)) is not None:
                found[step] = value
            elif found:
                earlier = found if step.after is None else step.after
                if (first := next((each for each in earlier if each in found), None)) is not None:
                    found[step] = found[first]
        return found

    def render(self, *, later: bool = False) -> list[Finding]:
        """The findings to show. `later` is for a plan decided on the imagined result of another."""
        if self.paused:
            return [*(paused(each) for each in self.subjects if each.paused), *self.findings]
        if not self.steps:
            return list(self.findings)
        counts: Counter[Finding] = Counter()
        for finding in (*self._render_steps(later), *self.findings):
            # Objects whose names the server will generate share one name, and so one finding.
            counts[attrs.evolve(finding, count=1)] += finding.count
        owner = self.owner
        return [
            attrs.evolve(finding, count=count, subject=owner) if finding.effect else finding
            for finding, count in counts.items()
        ]

    def _render_steps(self, later: bool) -> Iterator[Finding]:
        held, blocked = self.held_by_pause(), self._passed_on(lambda step: step.blocker or None)
        # One line for an object is enough, so a minor step beside another is not shown.
        told = {step.ref for step in self.steps if step.effect and not step.minor}
        for step in self.steps:
            brake = held.get(step)
            if brake is not None and brake is step.target:
                yield paused(brake)
            elif not step.effect or (step.minor and step.ref in told):
                continue
            elif brake is not None:
                yield step.finding(State.PAUSED, f"{brake.ref} is no longer paused")
            elif later or step in blocked:
                yield step.finding(State.WAITING, blocked.get(step, ""))
            else:
                yield step.finding(State.PENDING)
