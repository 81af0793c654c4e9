"""Says why a write is damped, and names the other party to a fight where the server knows it."""

from contextlib import suppress

from reconciler.kube import errors
from reconciler.kube.client import Client
from reconciler.kube.managed_fields import OURS, managed_view
from reconciler.kube.objects import JSON, Object
from reconciler.kube.selectors import named
from reconciler.loop import damping
from reconciler.loop.steps import Step, Update, UpdateStatus
from reconciler.words import some


async def describe(api: Client, step: Step) -> str:
    if step.generates_name:
        return f"each {step.ref} that we create is soon deleted, or is not as we asked for it"
    managers = await _other_managers(api, step)
    other = f"the field manager {some(managers)}" if managers else "a controller or a webhook"
    return f"{other} keeps undoing our write to {step.ref} ({step.message})"


async def _other_managers(api: Client, step: Step) -> list[str]:
    """Who else owns what the step writes. A removal or a webhook's change leaves no trace."""
    if not isinstance(target := step.target, Object):
        return []
    ours = {OURS, step.manager if isinstance(step, Update | UpdateStatus) else ""}
    paths = [path for path, _ in damping.fields(step.content() or {})] or [()]
    with suppress(errors.Failure):
        # As a list, since some kinds we may watch but not get.
        view = managed_view(target.resource)
        for live in await api.list(view, target.namespace, fields=[named(target.name)]):
            entries = [each for each in live.metadata.managed_fields if each.manager not in ours]
            return sorted(
                {e.manager for e in entries if any(_holds(e.fields_v1, p) for p in paths)}
            )
    return []


def _holds(owned: JSON, path: tuple[str, ...]) -> bool:
    for name in path:
        if f"f:{name}" not in owned:
            return False
        owned = owned[f"f:{name}"]
    return True
