from reconciler.features.sandboxes.expiry import decisions
from reconciler.features.sandboxes.expiry.decisions import Snapshot
from reconciler.features.sandboxes.stores import Stores
from reconciler.features.sandboxes.views import Sandbox
from reconciler.kube.objects import Key, now
from reconciler.loop.context import Context
from reconciler.loop.reconciler import Reconciler


def _if_it_expires(sandbox: Sandbox) -> list[Key]:
    return [sandbox.key] if sandbox.spec.expire_time else []


def _expiry_changed(old: Sandbox, new: Sandbox) -> bool:
    before, after = ((s.metadata.generation, s.paused, s.phase) for s in (old, new))
    return before != after


class ExpiryReconciler(Reconciler[Snapshot]):
    decide = staticmethod(decisions.decide)

    def __init__(self, ctx: Context, stores: Stores) -> None:
        super().__init__(ctx, "sandbox-expiry", "BatchSandbox")
        self._sandboxes = stores.sandboxes
        self._left_alone = stores.unsupported.left_alone
        self.controller.watch(stores.sandboxes, _if_it_expires, when=_expiry_changed)

    def keys(self) -> list[Key]:
        return self._sandboxes.stored_keys()

    async def observe(self, key: Key) -> Snapshot | None:
        sandbox = self._sandboxes.get(key)
        if sandbox is None or self._left_alone(sandbox):
            return None
        return Snapshot(sandbox=sandbox, now=now())
