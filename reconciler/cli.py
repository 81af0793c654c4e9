"""The command line. Each command's module is imported only when it runs."""

import gc
import os
import sys
from collections.abc import Awaitable, Callable, Coroutine
from typing import TYPE_CHECKING, Any, NoReturn

import click
import uvloop

from reconciler import __version__, features
from reconciler.kube.errors import Failure
from reconciler.kube.objects import Key
from reconciler.settings import BadSettings, namespace_name, object_name
from reconciler.telemetry import logs

if TYPE_CHECKING:
    from reconciler.commands.session import Session


def _finish(work: Callable[[], Coroutine[Any, Any, int]]) -> NoReturn:
    from reconciler.commands.output import warn

    try:
        sys.exit(uvloop.run(work()))
    except BadSettings as bad:
        for problem in bad.problems:
            warn(problem)
    except Failure as error:
        warn(str(error))
    except (KeyboardInterrupt, BrokenPipeError) as cut:
        sys.exit(130 if isinstance(cut, KeyboardInterrupt) else 141)
    except Exception:
        # Left to Python this would exit 1, which for `plan` means "there are effects".
        logs.log.exception("crashed")
    sys.exit(2)


def _inspect(
    deployment: Key | None, only: tuple[str, ...], work: Callable[["Session"], Awaitable[int]]
) -> NoReturn:
    from reconciler.commands.session import open_session

    async def within_session() -> int:
        async with open_session(os.environ, deployment, only) as session:
            return await work(session)

    _finish(within_session)


def _key(_ctx: click.Context, _option: click.Parameter, text: str | None) -> Key | None:
    if text is None:
        return None
    namespace, _, name = text.partition("/")
    try:
        return Key(namespace_name(namespace), object_name(name))
    except ValueError:
        raise click.BadParameter("expected NAMESPACE/NAME") from None


class _FeatureName(click.Choice[str]):
    def normalize_choice(self, choice: object, ctx: click.Context | None) -> str:
        return str(choice).replace("-", "_")  # Components and docs pages spell it with a dash.


_from_deployment = click.option(
    "--from-deployment",
    "deployment",
    metavar="NAMESPACE/NAME",
    callback=_key,
    help="Take the service's settings from its Deployment, not from this environment.",
)
_output = click.option(
    "-o",
    "--output",
    "as_json",
    type=click.Choice(["text", "json"]),
    default="text",
    callback=lambda _ctx, _option, value: value == "json",
    help="text is a table on a terminal, and plain lines in a pipe.",
)
_features = click.option(
    "--feature",
    "only",
    multiple=True,
    type=_FeatureName(list(features.SWITCHES)),
    help="Only this feature; repeatable.",
)


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="reconciler")
@click.pass_context
def main(ctx: click.Context) -> None:
    """Makes changes to a running Kubernetes fleet land safely."""
    if ctx.invoked_subcommand != "run":
        logs.configure("error", "console")  # What a command cannot read is part of its output.


@main.command()
def run() -> None:
    """Run the service, as set up by environment variables."""
    # Modules live for ever and views are not tracked, so frequent collections find nothing.
    # Rarer ones than this stall the loop: each timed-out request leaves cycles behind.
    gc.set_threshold(10_000)
    from reconciler import service
    from reconciler.wiring import Configuration

    async def serve() -> int:
        configuration = Configuration.read(os.environ, serving=True)
        configuration.require_a_feature()
        logs.configure(configuration.service.log_level, configuration.service.log_format)
        gc.freeze()
        return await service.run(configuration, os.environ)

    _finish(serve)


@main.command()
@click.argument("target", metavar="[[KIND/]NAME]", default="")
@click.option("-n", "--namespace", default="", help="Only objects in this namespace.")
@_features
@click.option("-w", "--watch", is_flag=True, help="Follow changes until interrupted.")
@_from_deployment
@_output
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
    _inspect(deployment, only, lambda session: work(session, wanted, as_json=as_json))


@main.command()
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
@_from_deployment
@_output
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

    _inspect(deployment, (), work)


@main.command()
@click.option(
    "--service-account",
    "account",
    metavar="NAMESPACE/NAME",
    callback=_key,
    help="Review its rights; default: the Deployment's, else your own.",
)
@_from_deployment
@_output
def check(account: Key | None, deployment: Key | None, as_json: bool) -> None:
    """Check settings, CRDs, rights, credentials, rivals and leftovers.

    Exits 1 if a check fails.
    """
    from reconciler.commands import check as command

    _inspect(deployment, (), lambda session: command.run(session, account, as_json=as_json))


@main.command()
@_features
@click.option("--dry-run", is_flag=True, help="List what would be removed.")
def release(only: tuple[str, ...], dry_run: bool) -> None:
    """Remove our finalizers, taints and marks. Stop the service first.

    Exits 1 if one is left.
    """
    from reconciler.commands import release as command

    _finish(lambda: command.run(os.environ, only, dry_run=dry_run))
