import io

import pytest
from rich.console import Console

from reconciler.commands import output
from reconciler.commands.output import Bar, Heading, Table

HOSTILE = "[red]x[/red] :smile: \x1b[2J\x9b\u202e\n\tend"
SHOWN = r"[red]x[/red] :smile: \x1b[2J\x9b\u202e\n\tend"


@pytest.mark.parametrize(
    "block", [HOSTILE, Heading(HOSTILE), Table(["A"], [[HOSTILE]]), Bar(HOSTILE, 1, 2)]
)
def test_text_from_the_cluster_stays_text_on_a_terminal_and_in_a_pipe(block, capsys):
    terminal = io.StringIO()
    Console(file=terminal, force_terminal=True, width=200).print(output.renderable([block]))
    output.print_blocks([block])
    piped = capsys.readouterr().out
    assert SHOWN in terminal.getvalue()
    assert "\x1b[2J" not in terminal.getvalue()
    assert SHOWN in piped
    assert piped.count("\n") == 1


def test_a_pipe_gets_tab_separated_rows_with_no_cell_empty(capsys):
    output.print_blocks([Table(["A", "B", "C"], [["a", "", "é"]]), Bar("NodePool p", 3, 12)])
    assert capsys.readouterr().out == "  a\t-\té\n  NodePool p: 3 of 12\n"
