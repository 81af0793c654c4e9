"""The command line. Each command's module is imported only when it runs."""

import os
import sys
from collections.abc import Callable, Coroutine
from typing import Any, NoReturn

import click
import uvloop

from reconciler import __version__
from reconciler.settings import BadSettings


def _finish(work: Callable[[], Coroutine[Any, Any, int]]) -> NoReturn:
    try:
        sys.exit(uvloop.run(work()))
    except BadSettings as bad:
        click.echo(str(bad), err=True)
        sys.exit(2)


@click.group()
@click.version_option(__version__, prog_name="reconciler")
def main() -> None:
    """Makes changes to a running Kubernetes fleet land safely."""


@main.command()
def run() -> None:
    """Run the service, set up by environment variables."""
    from reconciler import service
    from reconciler.telemetry import logs
    from reconciler.wiring import Configuration

    async def serve() -> int:
        configuration = Configuration.read(os.environ, serving=True)
        configuration.require_a_feature()
        logs.configure(configuration.service.log_level, configuration.service.log_format)
        return await service.run(configuration, os.environ)

    _finish(serve)
