"""`reconciler release`: takes our finalizers, taints and marks off, so that we can be removed."""

from collections.abc import Collection, Mapping
from contextlib import suppress

from reconciler import features
from reconciler.commands import output
from reconciler.commands.session import REQUEST_SECONDS, choose_cluster
from reconciler.kube import errors
from reconciler.kube.client import Client, unguarded
from reconciler.kube.objects import Key, now
from reconciler.loop.feature import Mark
from reconciler.loop.lease import Lease
from reconciler.settings import ServiceSettings, Target, read
from reconciler.wiring import connect

# One patch outdates an object's other marks, so an object with several takes a round for each.
_ROUNDS = 10


def _say(verdict: str, mark: Mark) -> None:
    output.print_blocks([f"{verdict}: {mark.what} on {mark.object.ref}"])


async def _warn_if_running(api: Client, key: Key, names: Collection[str]) -> None:
    with suppress(errors.Failure):
        found = await api.get(Lease, key)
        running = found.features if found and found.looks_held(now()) else ()
        if both := [name for name in running if name in names]:
            output.warn(f"the service seems to run {', '.join(both)}, and would mark again")


async def _release(api: Client, name: str, *, dry_run: bool) -> bool:
    """Whether nothing of ours is left."""
    find = features.load(name).marks
    marks = list(await find(api))
    refused = set()
    for _ in range(0 if dry_run else _ROUNDS):
        ours = [(m, m.undo) for m in marks if m.undo and (m.object.ref, m.what) not in refused]
        if not ours:
            break
        for mark, undo in ours:
            try:
                await api.patch(
                    mark.object, undo, subresource=mark.subresource, even_if_paused=True
                )
            except errors.Stale:
                continue
            except errors.ApiError as error:
                refused.add((mark.object.ref, mark.what))
                output.warn(str(error))
            else:
                _say("removed", mark)
        marks = list(await find(api))
    for mark in marks:
        if mark.undo is None:
            _say("left for a successor", mark)
        else:
            _say("would remove" if dry_run else "NOT removed", mark)
    if not marks:
        output.print_blocks([f"{name}: nothing is left"])
    return dry_run or not any(mark.undo for mark in marks)


async def run(
    env: Mapping[str, str], target: Target, only: Collection[str], *, dry_run: bool
) -> int:
    """For every feature, on or off: switching one off is when its marks are in the way."""
    settings = read(ServiceSettings, env, serving=False)
    credentials = await choose_cluster(env, target)
    names = [name for name in features.SWITCHES if not only or name in only]
    clean = True
    async with connect(credentials, timeout=REQUEST_SECONDS, compress=True) as api:
        await api.ask("/version")
        if not dry_run:
            api.guard = unguarded
        ours = Key(settings.namespace or credentials.namespace, settings.lease)
        await _warn_if_running(api, ours, names)
        for name in names:
            try:
                clean &= await _release(api, name, dry_run=dry_run)
            except errors.Failure as error:
                output.warn(f"{name}: unknown what is left: {error}")
                clean = False
    return 0 if clean else 1
