"""`reconciler plan`."""

from typing import Any

import click

from reconciler.cli.options import from_deployment
from reconciler.cli.running import inspect
from reconciler.kube.objects import Key
from reconciler.kube.selectors import Selector
from reconciler.loop.findings import State


def _selector(_ctx: click.Context, _option: click.Parameter, text: str) -> Selector:
    try:
        return Selector.parse(text)
    except ValueError as accepted:
        raise click.BadParameter(f"expected {accepted}") from None


def _states(_ctx: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> list[State]:
    try:
        return list(dict.fromkeys(State(w.strip()) for text in given for w in text.split(",")))
    except ValueError:
        raise click.BadParameter(f"expected some of {','.join(State)}") from None


@click.command()
@click.option(
    "-f",
    "--filename",
    "paths",
    multiple=True,
    metavar="FILE",
    help="A file, a folder, or - for standard input; repeatable.",
)
@click.option(
    "--path",
    "folder",
    metavar="FOLDER",
    help="In place of -f: the folder of a git repository that Flux or Argo CD syncs.",
)
@click.option("--base-ref", metavar="REF", help="With --path: the branch that is merged to.")
@click.option("-R", "--recursive", is_flag=True, help="Read subfolders too.")
@click.option("-n", "--namespace", help="For objects that name none; default: the context's.")
@click.option(
    "-l", "--selector", default="", callback=_selector, help="Only objects with these labels."
)
@click.option("--prune", is_flag=True, help="Delete what matches -l and is not in the input.")
@click.option(
    "--base",
    "base_paths",
    multiple=True,
    metavar="PATH",
    help="The previous revision of the input: what has left it is deleted. Repeatable.",
)
@click.option(
    "--merge",
    type=click.Choice(["auto", "server", "local"]),
    default="auto",
    help="By a server dry run or locally; auto asks the server where you may.",
)
@click.option(
    "--server-side",
    type=bool,
    is_flag=False,
    flag_value=True,
    metavar="[true|false]",
    help="As for kubectl apply. Default: as each object was applied before.",
)
@click.option("--field-manager", metavar="NAME", help="As for kubectl apply.")
@click.option("--force-conflicts", is_flag=True, help="As for kubectl apply.")
@click.option(
    "--max-replacements",
    type=click.IntRange(min=0),
    metavar="N",
    help="Exit 3 if more than N nodes would be replaced.",
)
@click.option(
    "--max-deletions",
    type=click.IntRange(min=0),
    metavar="N",
    help="Exit 3 if more than N nodes would go with no successor.",
)
@click.option(
    "--max-disruptions",
    type=click.IntRange(min=0),
    metavar="N",
    help="Exit 3 if more than N nodes and in-use pods would be replaced or deleted.",
)
@click.option(
    "--fail-on",
    multiple=True,
    callback=_states,
    metavar="STATE,...",
    help="Exit 3 if a finding would be in one of these states, such as invalid,held.",
)
@click.option(
    "--approved",
    type=bool,
    is_flag=False,
    flag_value=True,
    default=False,
    metavar="[true|false]",
    help="A person has reviewed this plan: lift the --max limits.",
)
@from_deployment
@click.option(
    "-o",
    "--output",
    "form",
    type=click.Choice(["text", "json", "markdown"]),
    default="text",
    help="text is a table on a terminal, and plain lines in a pipe.",
)
def plan(
    server_side: bool | None,
    field_manager: str | None,
    force_conflicts: bool,
    max_replacements: int | None,
    max_deletions: int | None,
    max_disruptions: int | None,
    approved: bool,
    fail_on: list[State],
    deployment: Key | None,
    form: str,
    **about_input: Any,
) -> None:
    """Show what would follow from applying manifests.

    Exits 0 for no effect, 1 for effects, 2 for an error and 3 past a limit.
    """
    from reconciler.commands.output import warn
    from reconciler.commands.plan import command
    from reconciler.commands.plan.gates import Gates
    from reconciler.commands.plan.merging.methods import KUBECTL, Method

    method = None
    if server_side:
        method = Method("server-side", field_manager or KUBECTL, force_conflicts)
    elif force_conflicts:
        raise click.UsageError("--force-conflicts only works with --server-side")
    elif server_side is False or field_manager:
        method = Method("client-side")
        if server_side is None:
            warn("--field-manager without --server-side means a client-side apply, as for kubectl")
    request = command.Request(method=method, **about_input)
    if bool(request.paths) == bool(request.folder):
        raise click.UsageError("pass either -f, or --path with --base-ref")
    if bool(request.folder) != bool(request.base_ref):
        raise click.UsageError("--path and --base-ref go together")
    if request.folder and (request.base_paths or request.prune or request.recursive):
        raise click.UsageError("--base, --prune and -R only work with -f")
    if request.prune and not request.selector.requirements:
        raise click.UsageError("--prune needs -l SELECTOR, to say which objects the input covers")
    if [*request.paths, *request.base_paths].count("-") > 1:
        raise click.UsageError("standard input can be read only once")
    gates = Gates(
        max_replacements=max_replacements,
        max_deletions=max_deletions,
        max_disruptions=max_disruptions,
        fail_on=fail_on,
        approved=approved,
    )
    inspect(deployment, (), lambda session: command.run(session, request, gates, form))
