"""Options that several commands take."""

import click

from reconciler import features
from reconciler.kube.objects import Key
from reconciler.settings import Target, namespace_name, object_name


def parse_key(_ctx: click.Context, _option: click.Parameter, text: str | None) -> Key | None:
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


def _remember(ctx: click.Context, option: click.Parameter, text: str | None) -> None:
    if text:
        ctx.meta[f"reconciler.{option.name}"] = text


def target() -> Target:
    """What `with_target`'s options said, before or after the command's name."""
    meta = click.get_current_context().meta
    return Target(*(meta.get(f"reconciler.{name}", "") for name in Target._fields))


def with_target(command: click.Command) -> click.Command:
    for flag, metavar, text in (
        ("--kubeconfig", "FILE", "Default: the files in KUBECONFIG, else ~/.kube/config."),
        ("--context", "NAME", "Default: the kubeconfig's current context."),
    ):
        command.params.append(
            click.Option([flag], metavar=metavar, help=text, expose_value=False, callback=_remember)
        )
    return command


from_deployment = click.option(
    "--from-deployment",
    "deployment",
    metavar="NAMESPACE/NAME",
    callback=parse_key,
    help="Take the service's settings from its Deployment, not from this environment.",
)
output = click.option(
    "-o",
    "--output",
    "as_json",
    type=click.Choice(["text", "json"]),
    default="text",
    callback=lambda _ctx, _option, value: value == "json",
    help="text is a table on a terminal, and plain lines in a pipe.",
)
only_features = click.option(
    "--feature",
    "only",
    multiple=True,
    type=_FeatureName(list(features.SWITCHES)),
    help="Only this feature; repeatable.",
)
