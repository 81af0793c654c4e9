from pathlib import Path

import click
import uvloop

from bench import startup, versus_kopf

_nodes = click.option("--nodes", default=5000, show_default=True)
_rounds = click.option("--rounds", default=3, show_default=True, help="Figures are medians.")


@click.group()
def main() -> None:
    """Benchmarks of whole processes on the local control plane."""


@main.command("kopf", help=versus_kopf.__doc__)
@click.option("--kopf", "program", envvar="KOPF", required=True, type=Path, help="Its executable.")
@_nodes
@_rounds
def _kopf(program: Path, nodes: int, rounds: int) -> None:
    uvloop.run(versus_kopf.run(program, nodes, rounds))


@main.command("startup", help=startup.__doc__)
@_nodes
@_rounds
def _startup(nodes: int, rounds: int) -> None:
    uvloop.run(startup.run(nodes, rounds))


main(prog_name="bench")
