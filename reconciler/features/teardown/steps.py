"""The steps of a move that are more than one plain write."""

import attrs

from reconciler.features.teardown import applying, inventory
from reconciler.features.teardown.bundle import Item
from reconciler.features.teardown.snapshot import Stored
from reconciler.kube import errors
from reconciler.kube.client import Client
from reconciler.kube.objects import JSON
from reconciler.loop.applier import Outdated
from reconciler.loop.steps import Step


@attrs.frozen(kw_only=True, eq=False)
class Apply(Step):
    item: Item = attrs.field(repr=False)

    def content(self) -> JSON | None:
        return self.item.body if self.effect else None

    async def send(self, api: Client) -> None:
        stamp = await applying.dry_run(api, self.item)
        if self.effect:  # Without one it only shows that the server would accept the object.
            await applying.apply(api, self.item, stamp)


@attrs.frozen(kw_only=True, eq=False)
class Check(Step):
    target: None = None
    effect: None = None
    message: str = ""
    """What to put before the error, if it fails."""


@attrs.frozen(kw_only=True, eq=False)
class Unread(Check):
    """Stands where a read failed, so that what rests on that read does not happen."""

    error: errors.Failure

    async def send(self, api: Client) -> None:
        raise self.error


@attrs.frozen(kw_only=True, eq=False)
class ConfirmNoPods(Check):
    namespace: str

    async def send(self, api: Client) -> None:
        if await inventory.running_pods(api, self.namespace):
            raise Outdated


@attrs.frozen(kw_only=True, eq=False)
class ConfirmStores(Check):
    """Reads the stores' objects live: by a stale target we would empty the new namespace."""

    reason: str = "Confirm"
    stored: Stored
    """What the stores held when the plan was decided."""
