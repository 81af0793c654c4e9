"""Tables on a terminal, plain lines in a pipe, or JSON. Text from the cluster stays text."""

import json
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple

import click

from reconciler.kube.objects import JSON, timestamp
from reconciler.loop.findings import Finding

if TYPE_CHECKING:
    from rich.console import RenderableType

_COLOURS = {
    "green": ("ok", "create"),
    "yellow": ("warning", "drifted", "waiting", "held", "paused", "update"),
    "red": ("failed", "refused", "invalid", "delete", "replace"),
    "magenta": ("unknown",),
}
_STYLES = {word: colour for colour, words in _COLOURS.items() for word in words}


class Heading(NamedTuple):
    text: str


class Table(NamedTuple):
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]


class Bar(NamedTuple):
    label: str
    done: int
    total: int


Block = str | Heading | Table | Bar


def printable(text: str) -> str:
    """With control characters, line breaks and direction overrides spelled out."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def warn(text: str) -> None:
    click.echo(printable(text), err=True)


def on_terminal() -> bool:
    return sys.stdout.isatty()


def print_json(document: JSON, *, one_line: bool = False) -> None:
    click.echo(json.dumps(document, indent=None if one_line else 2))


def print_blocks(blocks: Iterable[Block]) -> None:
    if on_terminal():
        from rich.console import Console

        Console().print(renderable(blocks))
    else:
        click.echo("\n".join(line for block in blocks for line in _plain(block)))


def _plain(block: Block) -> Iterable[str]:
    match block:
        case Heading(text):
            return [printable(text)]
        case Table(_, rows):
            return ["  " + "\t".join(printable(cell) or "-" for cell in row) for row in rows]
        case Bar(label, done, total):
            return [f"  {printable(label)}: {done} of {total}"]
    return [printable(block)]


def renderable(blocks: Iterable[Block]) -> "RenderableType":
    from rich.console import Group

    return Group(*map(_rich, blocks))


def _rich(block: Block) -> "RenderableType":
    from rich import box, table
    from rich.progress_bar import ProgressBar
    from rich.text import Text  # Unlike a `str`, it is never read as markup or emoji.

    match block:
        case Heading(text):
            return Text(printable(text), "bold")
        case Table(columns, rows):
            if not rows:
                return table.Table.grid()
            shown = [place for place in range(len(columns)) if any(row[place] for row in rows)]
            headers = (table.Column(columns[place], overflow="fold") for place in shown)
            grid = table.Table(*headers, box=box.SIMPLE_HEAD)
            for row in rows:
                grid.add_row(*(Text(printable(row[p]), _STYLES.get(row[p], "")) for p in shown))
            return grid
        case Bar(label, done, total):
            line = table.Table.grid(padding=(0, 2))
            bar = ProgressBar(total or 1, done, width=30)
            line.add_row(Text(f"  {printable(label)}"), bar, Text(f"{done} of {total}"))
            return line
    return Text(printable(block))


def age(since: datetime | None, now: datetime) -> str:
    if since is None:
        return ""
    seconds = max(0, int((now - since).total_seconds()))
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length}{unit}"
    return f"{seconds}s"


def subject(finding: Finding) -> str:
    return str(finding.object or "") + (f" (x{finding.count})" if finding.count > 1 else "")


def in_order(findings: Iterable[Finding]) -> list[Finding]:
    """Those about the whole feature first, then by object; an object's own keep their order."""
    return sorted(findings, key=lambda finding: str(finding.object or ""))


def finding_json(feature: str, finding: Finding) -> JSON:
    ref = finding.object
    return {
        "feature": feature,
        "kind": ref and ref.resource.kind,
        "namespace": (ref and ref.key.namespace) or None,
        "name": ref and ref.key.name,
        "state": finding.state,
        "reason": finding.reason,
        "message": finding.message,
        "effect": finding.effect,
        "count": finding.count,
        "since": finding.since and timestamp(finding.since),
        "advice": finding.advice or None,
    }
