"""The real command line, forked from a process that has imported it, which saves a second a run."""

import asyncio
import multiprocessing
import os
import sys

from fakes.cluster.processes import scratch
from fakes.cluster.service import Result
from reconciler import cli, features

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        __name__,
        "reconciler.commands.plan.command",
        "reconciler.commands.status",
        "reconciler.features.hetzner.cloud.transport",
        *(f"reconciler.features.{name}.feature" for name in features.SWITCHES),
    ]
)


def _main(arguments, env, folder):
    os.environ.clear()
    os.environ.update(env)
    for stream, name in ((sys.stdout, "out"), (sys.stderr, "err")):
        os.dup2(os.open(folder / name, os.O_WRONLY | os.O_CREAT), stream.fileno())
    cli.main(arguments)


async def run(env, *arguments):
    folder = scratch("command")
    child = _CONTEXT.Process(
        target=_main, args=(list(map(str, arguments)), env, folder), daemon=True
    )
    await asyncio.to_thread(child.start)
    await asyncio.to_thread(child.join)
    return Result(child.exitcode, (folder / "out").read_text(), (folder / "err").read_text())
