from reconciler.features.sandboxes.expiry import decisions
from reconciler.features.sandboxes.expiry.decisions import Snapshot
from reconciler.features.sandboxes.stores import Stores
from reconciler.features.sandboxes.views import Sandbox
from reconciler.kube.objects import Key, now
from reconciler.loop.context import Context
from reconciler.loop.plan import Plan
from reconciler.loop.reconciler import Reconciler


def _expiry_changed(old: Sandbox, new: Sandbox) -> bool:
    return (old.spec.expire_time, old.paused) != (new.spec.expire_time, new.paused)


class ExpiryController(Reconciler[Snapshot]):
    def __init__(self, ctx: Context, stores: Stores) -> None:
        super().__init__(ctx, "sandbox-expiry", "BatchSandbox")
        self._sandboxes = stores.sandboxes
        self.controller.watch(stores.sandboxes, when=_expiry_changed)

    def keys(self) -> list[Key]:
        return self._sandboxes.stored_keys()

    async def observe(self, key: Key) -> Snapshot | None:
        sandbox = self._sandboxes.get(key)
        return Snapshot(sandbox=sandbox, now=now()) if sandbox else None

    def decide(self, snapshot: Snapshot) -> Plan:
        return decisions.decide(snapshot)
