"""Keeps the damper from taking a user who deletes working pods for a write loop."""

from reconciler.features.sandboxes import views
from reconciler.features.sandboxes.stores import Stores
from reconciler.features.sandboxes.views import PAUSE_PHASES, Pod
from reconciler.loop.damping import Damper
from reconciler.loop.steps import Delete
from reconciler.loop.store import Change


def excuse_deletions_by_users(damper: Damper, stores: Stores) -> None:
    """A pod that is deleted while ready has served, so replacing it is progress."""

    def handle(change: Change[Pod]) -> None:
        old, new, _ = change
        if not (old and new and old.ready and new.deleting):
            return
        owners = map(stores.sandboxes.peek, views.owner_keys(old, views.SANDBOXES))
        sandbox = next(owners, None)
        # A pause deletes the pod itself, and the damper hears of that from the step.
        if not (isinstance(sandbox, views.Sandbox) and sandbox.phase in PAUSE_PHASES):
            damper.took(Delete(target=old, served=True, reason="", message=""), sandbox, None)

    stores.pods.subscribe(handle)
