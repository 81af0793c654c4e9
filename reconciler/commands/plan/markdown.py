"""A report as a comment on a pull request."""

import re
from collections.abc import Iterator, Sequence

from reconciler.commands.output import printable
from reconciler.commands.plan import text
from reconciler.commands.plan.report import Report
from reconciler.words import clipped

# GitHub takes 65,536 characters, which leaves a pipeline room for a line of its own.
MAX_CHARACTERS = 60_000
_CUT = "\n_{} more lines do not fit here. `-o json` has them all._"
_MARKUP = re.compile(r"""[&<>|`*_\[\]\\~@#$]|:(?=//)|(?<=www)\.""", re.IGNORECASE)


def code(foreign: str) -> str:
    """Inside `<code>` nobody is mentioned and nothing is linked, and entities are never markup."""
    shown = _MARKUP.sub(lambda found: f"&#{ord(found[0])};", clipped(printable(foreign)))
    return f"<code>{shown}</code>" if shown else ""


def render(report: Report, objections: Sequence[str], excused: Sequence[str] = ()) -> str:
    """The verdict comes first, so it is never what is cut."""
    lines = [f"### {report.verdict()}"]
    lines += (f"\n**Stopped:** {code(each)}" for each in objections)
    lines += (f"\n**Let through:** {code(each)}" for each in excused)
    parts = [part for part in _parts(report) if part]
    room = MAX_CHARACTERS - _length(lines) - len(parts) * (len(_CUT) + 10) - 1
    # The smallest first, and each gets an even share of what is left, so none crowds out another.
    for done, part in enumerate(sorted(parts, key=_length)):
        share, kept = room // (len(parts) - done), 0
        while kept < len(part) and len(part[kept]) < share:
            share -= len(part[kept]) + 1
            kept += 1
        room -= _length(part[:kept])
        if kept < len(part):
            part[kept:] = [_CUT.format(len(part) - kept)]
    return "\n".join([*lines, *(line for part in parts for line in part)])


def _length(lines: Sequence[str]) -> int:
    return sum(len(line) + 1 for line in lines)


def _parts(report: Report) -> Iterator[list[str]]:
    yield [
        line
        for summary in report.summaries
        for line in (
            f"\n#### {code(str(summary.object))}\n",
            *(f"- {code(e)}" for e in summary.lines),
        )
    ]
    for title, found in text.sections(report):
        rows = text.rows(found, fold=True)
        cells = (
            (effect, code(who), state, code(reason), code(why))
            for effect, who, state, reason, why in rows
        )
        yield _table(code(title), text.COLUMNS, cells)
    if report.actions:
        outcomes = ((code(who), code(what)) for who, what in text.objects(report, fold=True))
        yield _table("Objects", ("Object", "Action"), outcomes)
    yield [f"\n{code(note)}" for note in report.notes()]


def _table(title: str, columns: Sequence[str], rows: Iterator[Sequence[str]]) -> list[str]:
    head = f"\n#### {title}\n\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|"
    return [head, *(f"| {' | '.join(row)} |" for row in rows)]
