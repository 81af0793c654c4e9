"""`reconciler status`."""

import click

from reconciler.cli.options import from_deployment, only_features, output
from reconciler.cli.running import inspect
from reconciler.kube.objects import Key


@click.command()
@click.argument("target", metavar="[[KIND/]NAME]", default="")
@click.option("-n", "--namespace", default="", help="Only objects in this namespace.")
@only_features
@click.option("-w", "--watch", is_flag=True, help="Follow changes until interrupted.")
@from_deployment
@output
def status(
    target: str,
    namespace: str,
    only: tuple[str, ...],
    watch: bool,
    deployment: Key | None,
    as_json: bool,
) -> None:
    """Show the leader, and whatever is drifted, waiting, held or refused."""
    from reconciler.commands.status import Wanted, follow, show

    wanted, work = Wanted.parse(target, namespace), follow if watch else show
    inspect(deployment, only, lambda session: work(session, wanted, as_json=as_json))
