"""Running a command's work, and turning how it ended into an exit code."""

import os
import sys
from collections.abc import Awaitable, Callable, Coroutine
from typing import TYPE_CHECKING, Any, NoReturn

import uvloop

from reconciler.cli.options import target
from reconciler.kube.errors import Failure
from reconciler.kube.objects import Key
from reconciler.settings import BadSettings
from reconciler.telemetry import logs

if TYPE_CHECKING:
    from reconciler.commands.session import Session


def finish(work: Callable[[], Coroutine[Any, Any, int]]) -> NoReturn:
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


def inspect(
    deployment: Key | None, only: tuple[str, ...], work: Callable[["Session"], Awaitable[int]]
) -> NoReturn:
    from reconciler.commands.session import open_session

    async def within_session() -> int:
        async with open_session(os.environ, deployment, only, target()) as session:
            return await work(session)

    finish(within_session)
