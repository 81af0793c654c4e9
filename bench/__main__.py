from pathlib import Path

import click
import uvloop

from bench import all_features, fit, hypervisors, isolation, latency, pool, rest, sandboxes, startup

_nodes = click.option("--nodes", default=5000, show_default=True)
_rounds = click.option("--rounds", default=5, show_default=True, help="Figures are medians.")
_against = click.option(
    "--against", metavar="COMMIT", help="Run this commit too, turn about, and print the ratios."
)


@click.group()
def main() -> None:
    """Benchmarks of whole processes on the local control plane."""


@main.command("hypervisors", help=hypervisors.__doc__)
@_nodes
@_rounds
@_against
def _hypervisors(nodes: int, rounds: int, against: str | None) -> None:
    uvloop.run(hypervisors.run(nodes, rounds, against))


@main.command("rest", help=rest.__doc__)
@_nodes
@click.option("--sandboxes", "count", default=5000, show_default=True)
@click.option("--seconds", default=120.0, show_default=True, help="Best a multiple of 30.")
@_against
def _rest(nodes: int, count: int, seconds: float, against: str | None) -> None:
    uvloop.run(rest.run(nodes, count, seconds, against))


@main.command("kopf", help="The job of `hypervisors`, in the service and in kopf, turn about.")
@click.option("--kopf", "program", envvar="KOPF", required=True, type=Path, help="Its executable.")
@_nodes
@_rounds
def _kopf(program: Path, nodes: int, rounds: int) -> None:
    uvloop.run(hypervisors.run_beside_kopf(program, nodes, rounds))


@main.command("startup", help=startup.__doc__)
@_nodes
@_rounds
def _startup(nodes: int, rounds: int) -> None:
    uvloop.run(startup.run(nodes, rounds))


@main.command("all-features", help=all_features.__doc__)
@_nodes
@click.option("--pods", default=50_000, show_default=True)
@click.option("--churn", default=600.0, show_default=True, help="Seconds.")
@click.option("--slow-lists", is_flag=True, help="Start once more, with selected lists timing out.")
def _all_features(nodes: int, pods: int, churn: float, slow_lists: bool) -> None:
    uvloop.run(all_features.run(nodes, pods, churn, slow_lists))


@main.command("sandboxes", help=sandboxes.__doc__)
@click.option("--size", "sizes", multiple=True, default=(100, 1000), show_default=True)
@_rounds
@_against
def _sandboxes(sizes: tuple[int, ...], rounds: int, against: str | None) -> None:
    uvloop.run(sandboxes.run(sizes, rounds, against))


@main.command("latency", help=latency.__doc__)
@click.option("--rate", "rates", multiple=True, default=(10, 50), show_default=True)
@click.option("--sandboxes", "count", default=500, show_default=True, type=click.IntRange(min=2))
@_rounds
@_against
def _latency(rates: tuple[int, ...], count: int, rounds: int, against: str | None) -> None:
    uvloop.run(latency.run(rates, count, rounds, against))


@main.command("fit", help=fit.__doc__)
@click.option("--nodes", "sizes", multiple=True, default=(100, 1000), show_default=True)
@_rounds
def _fit(sizes: tuple[int, ...], rounds: int) -> None:
    fit.run(sizes, rounds)


@main.command("pool", help=pool.__doc__)
@click.option("--nodes", "sizes", multiple=True, default=(100, 1000), show_default=True)
@_rounds
def _pool(sizes: tuple[int, ...], rounds: int) -> None:
    uvloop.run(pool.run(sizes, rounds))


@main.command("isolation", help=isolation.__doc__)
@click.option("--seconds", default=120.0, show_default=True, help="Before and after a restart.")
def _isolation(seconds: float) -> None:
    uvloop.run(isolation.run(seconds))


main(prog_name="bench")
