"""The limits that a pipeline sets on a plan, and the exit code."""

from collections.abc import Collection

import attrs

from reconciler.commands.plan.report import Report
from reconciler.loop.findings import State
from reconciler.words import counted


@attrs.frozen(kw_only=True)
class Gates:
    max_replacements: int | None = None
    max_disruptions: int | None = None
    fail_on: Collection[State] = ()


def judge(report: Report, gates: Gates) -> tuple[int, list[str]]:
    """The exit code, and why a gate stays shut."""
    limits = {
        "replacements": (report.replacements, gates.max_replacements),
        "disruptions": (report.disruptions, gates.max_disruptions),
    }
    given = {what: (count, limit) for what, (count, limit) in limits.items() if limit is not None}
    shut = [f"{n} {what} are more than {limit}" for what, (n, limit) in given.items() if n > limit]
    for state in gates.fail_on:
        if count := sum(finding.state is state for _, finding in report.findings):
            shut.append(f"--fail-on {state}: {counted(count, 'finding')}")
    if shut:
        return 3, shut
    flags = [f"--max-{what}" for what in given] + ["--fail-on"] * bool(gates.fail_on)
    if flags and report.unknown:
        return 2, [f"{', '.join(flags)}: evidence is missing, so the count is unknown"]
    return int(bool(report.findings or report.cleared or report.disruptions)), []
