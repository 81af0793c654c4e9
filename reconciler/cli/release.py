"""`reconciler release`."""

import os

import click

from reconciler.cli.options import only_features, target
from reconciler.cli.running import finish


@click.command()
@only_features
@click.option("--dry-run", is_flag=True, help="List what would be removed.")
@click.option(
    "--detach",
    is_flag=True,
    help="No other controller takes over: also remove upstream's finalizers, and the owner "
    "references that tie Nodes and Hive to the CRDs.",
)
@click.option("--force", is_flag=True, help="Go on although a leader is running.")
def release(only: tuple[str, ...], dry_run: bool, detach: bool, force: bool) -> None:
    """Remove our finalizers, taints and marks. Stop the service first.

    Exits 1 if one is left, or if a leader is still running.
    """
    from reconciler.commands import release as command

    finish(
        lambda: command.run(os.environ, target(), only, dry_run=dry_run, detach=detach, force=force)
    )
