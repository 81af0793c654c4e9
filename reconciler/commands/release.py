"""`reconciler release`: takes our finalizers, taints and marks off, so that we can be removed."""

from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase

from reconciler import features
from reconciler.commands import leaders, output
from reconciler.commands.session import REQUEST_SECONDS, choose_cluster
from reconciler.kube import errors
from reconciler.kube.client import Client, unguarded
from reconciler.kube.objects import Key, now
from reconciler.loop.feature import Mark
from reconciler.loop.lease import NODE_LEASES, Lease
from reconciler.settings import ServiceSettings, Target, read
from reconciler.wiring import connect
from reconciler.words import some

# One patch outdates an object's other marks, so an object with several takes a round for each.
_ROUNDS = 10
_REFUSED = "Nothing was removed. Stop it first, choose other features with --feature, or --force."


def _say(verdict: str, mark: Mark) -> None:
    output.print_blocks([f"{verdict}: {mark.what} on {mark.object.ref}"])


async def _in_the_way(api: Client, own: Key, names: Collection[str], *, detach: bool) -> list[str]:
    """The controllers that would put back what we remove, or that still need it."""
    try:
        leases, complete = await leaders.visible_leases(api, own)
        reasons = {lease.key: why for lease in leases if (why := _stake(lease, names, detach))}
        held = await leaders.held(api, [lease for lease in leases if lease.key in reasons])
    except errors.Failure as error:
        return [f"cannot tell whether the service still runs: {error}"]
    if not complete:
        output.warn(f"you may not list all Leases, so a leader outside {own.namespace} is not seen")
    return [
        f"{lease.spec.holder_identity} holds Lease {lease.key}, and {reasons[lease.key]}"
        for lease in held
    ]


async def _new_leaders(api: Client, own: Key, names: Collection[str]) -> list[str]:
    leases, _ = await leaders.visible_leases(api, own)
    return [str(e.key) for e in leases if e.looks_held(now()) and _stake(e, names, detach=False)]


def _stake(lease: Lease, names: Collection[str], detach: bool) -> str:
    if running := [name for name in lease.features if name in names]:
        return f"runs {', '.join(running)}, so it would put the marks back"
    for name in names if detach and not lease.features and lease.namespace != NODE_LEASES else ():
        if fnmatchcase(lease.name, features.load(name).upstream_leases):
            return f"needs the finalizers that --detach would remove for {name}"
    return ""


async def _find(api: Client, name: str, *, detach: bool) -> list[Mark]:
    feature = features.load(name)
    marks = list(await feature.marks(api))
    return [*(mark for mark in marks if mark.undo), *await feature.ties(api)] if detach else marks


async def _may_hand_over(api: Client, name: str, *, insist: bool) -> bool:
    cautions = list(await features.load(name).cautions(api))
    for each in cautions:
        output.warn(each.message)
    if insist or not any(each.grave for each in cautions):
        return True
    output.warn(f"Nothing of {name} was removed. Mend what would not end, or use --force.")
    return False


async def _release(api: Client, name: str, *, dry_run: bool, detach: bool) -> bool:
    """Whether nothing of ours is left."""
    marks = await _find(api, name, detach=detach)
    refused = set()
    for _ in range(0 if dry_run else _ROUNDS):
        due = [mark for mark in marks if mark.undo and not mark.last] or marks
        ours = [(m, m.undo) for m in due if m.undo and (m.object.ref, m.what) not in refused]
        if not ours:
            break
        for mark, undo in ours:
            try:
                undone = await api.patch(
                    mark.object, undo, subresource=mark.subresource, even_if_paused=True
                )
                if mark.then_delete:
                    await api.delete(undone)
            except errors.Stale:
                continue
            except errors.ApiError as error:
                refused.add((mark.object.ref, mark.what))
                output.warn(str(error))
            else:
                _say("removed", mark)
        marks = await _find(api, name, detach=detach)
    for mark in marks:
        if mark.undo is None:
            _say("left for a successor", mark)
        else:
            _say("would remove" if dry_run else "NOT removed", mark)
    if not marks:
        output.print_blocks([f"{name}: nothing is left"])
    return dry_run or not any(mark.undo for mark in marks)


async def run(
    env: Mapping[str, str],
    target: Target,
    only: Collection[str],
    *,
    dry_run: bool,
    detach: bool = False,
    force: bool = False,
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
        for reason in (obstacles := await _in_the_way(api, ours, names, detach=detach)):
            output.warn(reason)
        if obstacles and not (force or dry_run):
            output.warn(_REFUSED)
            return 1
        for name in names:
            try:
                if not detach and not await _may_hand_over(api, name, insist=force or dry_run):
                    clean = False
                    continue
                clean &= await _release(api, name, dry_run=dry_run, detach=detach)
            except errors.Failure as error:
                output.warn(f"{name}: unknown what is left: {error}")
                clean = False
        # A standby takes over a few seconds after its leader has stopped.
        if not (force or dry_run) and (late := await _new_leaders(api, ours, names)):
            output.warn(f"a leader took Lease {some(late)} meanwhile; stop it, and run this again")
            clean = False
    return 0 if clean else 1
