"""`reconciler status --wait`: for a pipeline that must know when an edit has rolled out."""

import asyncio
import math
from collections.abc import Iterator, Sequence

from reconciler.commands import output
from reconciler.commands.session import Session
from reconciler.commands.status import Report, Wanted, gather, pause, print_report, watching
from reconciler.kube import errors
from reconciler.loop.findings import RolloutState

# A stall on record may be one that the edit just made ends, so the service gets this long to react.
_STALL_SECONDS = 15
_BLIND = ("CannotRead", "CannotExplain", "RivalActive", "Undecodable")


async def until_rolled_out(
    session: Session, wanted: Wanted, *, as_json: bool, timeout: float
) -> int:
    """It gives up on a stall or at the timeout, and shows the last report either way."""
    clock = asyncio.get_running_loop().time
    end, stalled_since, said = clock() + timeout, math.inf, ""
    async with watching(session):
        while True:
            report = await gather(session, wanted)
            states = await _states(session, wanted)
            stall = next((each.message for each in states if each.state == "stalled"), "")
            stalled_since = min(stalled_since, clock()) if stall else math.inf
            why = stall or next(_unfinished(report, states), "")
            if not why or clock() >= min(end, stalled_since + _STALL_SECONDS):
                break
            if why != said:
                output.warn(f"waiting: {(said := why)}")
            await pause(session)
    if not (why or states) and (wanted.kind or wanted.name):
        raise errors.Failure("there is no such object that rolls out")
    print_report(report, as_json)
    if why:
        output.warn(f"{'stalled' if stall else 'timed out'}: {why}")
    return 1 if why else 0


async def _states(session: Session, wanted: Wanted) -> list[RolloutState]:
    states = [each for f in session.runtime.features.values() for each in await f.rollouts()]
    return [each for each in states if wanted.names(each.object)]


def _unfinished(report: Report, states: Sequence[RolloutState]) -> Iterator[str]:
    if report.leader["state"] in ("none", "expired"):
        yield f"leader: {report.leader['message']}"
    yield from (each.message for each in states if each.state != "done")
    # These show an edit of an annotation, which the record may not yet.
    for each in (finding for section in report.sections for finding in section.findings):
        if (each.effect and not each.minor) or each.reason in _BLIND:
            yield f"{output.subject(each)}: {each.message}"
