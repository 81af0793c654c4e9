"""`reconciler run`."""

import atexit
import gc
import os
import sys

import click

from reconciler.cli.options import target
from reconciler.cli.running import finish
from reconciler.telemetry import logs
from reconciler.telemetry.outlet import Outlet

_LOG_DRAIN_SECONDS = 1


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
        outlet = Outlet(sys.stderr.fileno())
        atexit.register(outlet.drain, _LOG_DRAIN_SECONDS)
        logs.configure(configuration.service.log_level, configuration.service.log_format, outlet)
        gc.freeze()
        return await service.run(configuration, os.environ, target())

    finish(serve)
