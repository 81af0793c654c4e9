"""`reconciler check`."""

import click

from reconciler.cli.options import from_deployment, output, parse_key
from reconciler.cli.running import inspect
from reconciler.kube.objects import Key


@click.command()
@click.option(
    "--service-account",
    "account",
    metavar="NAMESPACE/NAME",
    callback=parse_key,
    help="Review its rights; default: the Deployment's, else your own.",
)
@from_deployment
@output
def check(account: Key | None, deployment: Key | None, as_json: bool) -> None:
    """Check settings, CRDs, rights, credentials, rivals and leftovers.

    With --from-deployment, also that Deployment's Secrets and pods. Exits 1 if a check fails.
    """
    from reconciler.commands import check as command

    inspect(
        deployment,
        (),
        lambda session: command.run(session, account, as_json=as_json, deployment=deployment),
    )
