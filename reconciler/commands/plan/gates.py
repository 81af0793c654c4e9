"""The limits that a pipeline sets on a plan, and the exit code."""

from collections.abc import Collection

import attrs

from reconciler.commands.plan.report import Report
from reconciler.loop.findings import State
from reconciler.words import counted, some

# What only the input hides, a reviewer can read. A failed call, nobody can vouch for.
_REVIEWABLE = ("NotRendered", "Encrypted", "Recreated", "Moved")


@attrs.frozen(kw_only=True)
class Gates:
    max_replacements: int | None = None
    max_deletions: int | None = None
    max_disruptions: int | None = None
    fail_on: Collection[State] = ()
    approved: bool = False
    """A person has reviewed the plan, and means what is past the limits."""


@attrs.frozen
class Verdict:
    code: int
    objections: list[str]
    """Why the gate stays shut."""
    excused: list[str]
    """What would have shut it, and why it does not."""


def judge(report: Report, gates: Gates) -> Verdict:
    every, forward = report.losses(), report.losses(reverts=False)
    limits = {
        "replacements": gates.max_replacements,
        "deletions": gates.max_deletions,
        "disruptions": gates.max_disruptions,
    }
    given = {what: limit for what, limit in limits.items() if limit is not None}
    flags = [f"--max-{what}" for what in given] + ["--fail-on"] * bool(gates.fail_on)
    shut, excused = [], []
    for what, limit in given.items():
        count = getattr(forward, what)
        if count > limit and gates.approved:
            excused.append(f"approved: {count} {what} are more than {limit}")
        elif count > limit:
            shut.append(f"{count} {what} are more than {limit}")
        elif (back := getattr(every, what) - count) + count > limit:
            excused.append(f"not counted, as a return to the last proven revision: {what}: {back}")

    findings = [each for _, each in report.findings]
    if flags and (stuck := [f"{each.object} ({each.reason})" for each in findings if each.stuck]):
        shut.append(f"the edit could not finish: {some(stuck)}")
    for state in gates.fail_on:
        if count := sum(each.state is state for each in findings):
            objection = f"--fail-on {state}: {counted(count, 'finding')}"
            if state is State.HELD and gates.approved:  # A hold, unlike a mistake, may be meant.
                excused.append(f"approved: {objection}")
            else:
                shut.append(objection)
    if shut:
        return Verdict(3, shut, excused)

    unknown = {each.reason for each in findings if each.state is State.UNKNOWN}
    if flags and unknown.difference(_REVIEWABLE if gates.approved else ()):
        why = f"{', '.join(flags)}: evidence is missing, so the count is unknown"
        return Verdict(2, [why], excused)
    if flags and unknown:
        excused.append(f"approved: what the plan could not see ({some(sorted(unknown))})")
    return Verdict(int(bool(findings or report.cleared or every.disruptions)), [], excused)
