"""`reconciler release`."""

import os

import click

from reconciler.cli.options import only_features, target
from reconciler.cli.running import finish


@click.command()
@only_features
@click.option("--dry-run", is_flag=True, help="List what would be removed.")
def release(only: tuple[str, ...], dry_run: bool) -> None:
    """Remove our finalizers, taints and marks. Stop the service first.

    Exits 1 if one is left.
    """
    from reconciler.commands import release as command

    finish(lambda: command.run(os.environ, target(), only, dry_run=dry_run))
