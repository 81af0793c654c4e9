"""A report for a terminal or a pipe."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from reconciler.commands import output
from reconciler.commands.output import Block, Heading, Table
from reconciler.commands.plan.edits import Action
from reconciler.commands.plan.report import Report
from reconciler.loop.findings import Finding
from reconciler.words import counted

COLUMNS = ("Effect", "Object", "State", "Reason", "Message")
_NAMES_IN_A_FOLD = 3


def blocks(report: Report, *, fold: bool) -> Iterator[Block]:
    for summary in report.summaries:
        yield Heading(str(summary.object))
        yield from (f"  {line}" for line in summary.lines)
    yield from (f"{subject}: {outcome}" for subject, outcome in objects(report, fold=fold))
    yield from report.notes()
    for title, found in sections(report):
        yield Heading(title)
        yield Table(COLUMNS, rows(found, fold=fold))
    yield Heading(report.verdict())


def objects(report: Report, *, fold: bool) -> Iterator[tuple[str, str]]:
    """With `fold`, the unchanged ones are counted, if there are several."""
    unchanged = Counter(_outcome(a) for a in report.actions.values() if a.word == "unchanged")
    folded = {outcome: count for outcome, count in unchanged.items() if fold and count > 1}
    for ref, action in report.actions.items():
        if _outcome(action) not in folded:
            yield str(ref), _outcome(action)
    yield from ((counted(count, "object"), outcome) for outcome, count in folded.items())


def _outcome(action: Action) -> str:
    if action.method is None:
        return f"{action.word} ({action.because})" if action.because else action.word
    how = f"merged locally: {action.local_because}" if action.local_because else "server dry run"
    return f"{action.word} ({action.method}; {how})"


def sections(report: Report) -> Iterator[tuple[str, list[Finding]]]:
    for title, found in (("would follow", report.findings), ("would end", report.cleared)):
        for name in dict.fromkeys(feature for feature, _ in found):
            yield f"{name}: what {title}", [each for feature, each in found if feature == name]


def rows(findings: Iterable[Finding], *, fold: bool) -> list[Sequence[str]]:
    """With `fold`, findings that say the same of objects of one kind share a row."""
    groups: dict[object, list[Finding]] = {}
    for place, each in enumerate(findings):
        kind = each.object and each.object.resource
        alike = kind, each.effect, each.state, each.reason, each.gist or each.message
        groups.setdefault(alike if fold else place, []).append(each)
    return [_row(*group) for group in groups.values()]


def _row(first: Finding, *more: Finding) -> Sequence[str]:
    subject, message = output.subject(first), first.message
    if more and first.object:
        group = (first, *more)
        names = ", ".join(str(each.object.key) for each in group[:_NAMES_IN_A_FOLD] if each.object)
        rest = ", ..." if len(group) > _NAMES_IN_A_FOLD else ""
        subject = f"{first.object.resource.kind} {names}{rest} (x{sum(e.count for e in group)})"
        message = first.gist or message
    return first.effect or "", subject, first.state, first.reason, message
