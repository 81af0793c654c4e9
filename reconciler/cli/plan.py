"""`reconciler plan`."""

from typing import TYPE_CHECKING

import click

from reconciler.cli.options import from_deployment, output
from reconciler.cli.running import inspect
from reconciler.kube.objects import Key

if TYPE_CHECKING:
    from reconciler.commands.session import Session


@click.command()
@click.option(
    "-f",
    "--filename",
    "paths",
    multiple=True,
    required=True,
    metavar="FILE",
    help="A file, a folder, or - for standard input; repeatable.",
)
@click.option("-n", "--namespace", help="For objects that name none; default: the context's.")
@click.option(
    "--max-replacements",
    type=click.IntRange(min=0),
    metavar="N",
    help="Exit 3 if more than N nodes would be replaced.",
)
@from_deployment
@output
def plan(
    paths: tuple[str, ...],
    namespace: str | None,
    max_replacements: int | None,
    deployment: Key | None,
    as_json: bool,
) -> None:
    """Show what would follow from applying manifests.

    Exits 0 for no effect, 1 for effects and 2 for an error.
    """
    from reconciler.commands import plan as command

    async def work(session: "Session") -> int:
        manifests = [manifest for path in paths for manifest in command.read(path)]
        return await command.run(
            session,
            manifests,
            namespace=namespace,
            max_replacements=max_replacements,
            as_json=as_json,
        )

    inspect(deployment, (), work)
