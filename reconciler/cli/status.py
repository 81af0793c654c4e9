"""`reconciler status`."""

import math
from functools import partial

import click

from reconciler import durations
from reconciler.cli.options import from_deployment, only_features, output
from reconciler.cli.running import inspect
from reconciler.kube.objects import Key


def _seconds(_ctx: click.Context, _option: click.Parameter, text: str | None) -> float:
    try:
        return math.inf if text is None else durations.seconds(text)
    except ValueError as error:
        raise click.BadParameter(f"expected {error}") from None


@click.command()
@click.argument("target", metavar="[[KIND/]NAME]", default="")
@click.option("-n", "--namespace", default="", help="Only objects in this namespace.")
@only_features
@click.option("-w", "--watch", is_flag=True, help="Follow changes until interrupted.")
@click.option("--wait", is_flag=True, help="Exit 0 once rolled out; 1 on a stall or the timeout.")
@click.option(
    "--timeout",
    metavar="DURATION",
    callback=_seconds,
    help="For --wait, such as 2h. Default: none.",
)
@from_deployment
@output
def status(
    target: str,
    namespace: str,
    only: tuple[str, ...],
    watch: bool,
    wait: bool,
    timeout: float,
    deployment: Key | None,
    as_json: bool,
) -> None:
    """Show the leader, and whatever is drifted, waiting, held or refused."""
    from reconciler.commands.status import Wanted, follow, show
    from reconciler.commands.wait import until_rolled_out

    if wait and watch:
        raise click.UsageError("--wait and --watch exclude each other")
    if timeout < math.inf and not wait:
        raise click.UsageError("--timeout needs --wait")
    wanted, work = Wanted.parse(target, namespace), follow if watch else show
    if wait:
        work = partial(until_rolled_out, timeout=timeout)
    inspect(deployment, only, lambda session: work(session, wanted, as_json=as_json))
