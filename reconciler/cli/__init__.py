"""The command line. The code that does a command's work is imported only when it runs."""

import click

from reconciler import __version__
from reconciler.cli import check, plan, release, run, status
from reconciler.cli.options import with_target
from reconciler.telemetry import logs


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="reconciler")
@click.pass_context
def main(ctx: click.Context) -> None:
    """Makes changes to a running Kubernetes fleet land safely."""
    if ctx.invoked_subcommand != "run":
        logs.configure("error", "console")  # What a command cannot read is part of its output.


with_target(main)
for command in (run.run, status.status, plan.plan, check.check, release.release):
    main.add_command(with_target(command))
