"""`reconciler run`."""

import gc
import os

import click

from reconciler.cli.options import target
from reconciler.cli.running import finish
from reconciler.telemetry import logs


@click.command()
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
        return await service.run(configuration, os.environ, target())

    finish(serve)
