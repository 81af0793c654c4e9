"""What the runtime hands a feature, and where the feature declares its stores and controllers."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import attrs

from reconciler.kube.client import Client, Scope
from reconciler.kube.events import Recorder
from reconciler.kube.objects import Key, Object, Ref, V, reached
from reconciler.kube.selectors import EVERYTHING, Field, Selector
from reconciler.loop.backoff import Backoff
from reconciler.loop.blocked import BlockedWrites
from reconciler.loop.controller import Controller, Reconcile
from reconciler.loop.damping import Damper
from reconciler.loop.findings import Finding
from reconciler.loop.informers import Informers
from reconciler.loop.last_plans import LastPlans
from reconciler.loop.rival import Rival
from reconciler.loop.store import Store
from reconciler.settings import ServiceSettings


@attrs.define
class Context:
    api: Client
    events: Recorder
    informers: Informers
    service: ServiceSettings
    namespace: str
    """Ours: it holds the Lease and our ConfigMaps."""
    serving: bool
    """False in a command, where no controller runs and writes are refused."""
    edited: set[Ref] = attrs.field(factory=set)
    """The objects that `plan` has laid over the stores. Their status predates their spec."""
    stores: list[Store[Any]] = attrs.field(factory=list)
    controllers: list[Controller] = attrs.field(factory=list)
    rivals: list[Rival] = attrs.field(factory=list)
    previews: list[Callable[[], Awaitable[list[Finding]]]] = attrs.field(factory=list)
    """One for each `Reconciler`."""
    unedited: dict[Ref, Object] = attrs.field(factory=dict)
    """Those of `edited` that exist, as the cluster has them."""

    damper: Damper = attrs.field(factory=Damper, init=False)
    last_plans: LastPlans = attrs.field(factory=LastPlans, init=False)
    blocked: BlockedWrites = attrs.field(init=False)

    def __attrs_post_init__(self) -> None:
        self.blocked = BlockedWrites(self.api, remote=not self.serving)

    def watch(
        self,
        view: type[V],
        *,
        namespaces: Sequence[str] = (),
        labels: Selector = EVERYTHING,
        fields: Sequence[Field] = (),
        keep: Callable[[V], bool] | None = None,
        trim: Callable[[V], V] | None = None,
        optional: bool = False,
        essential: bool = True,
        after: Store[Any] | None = None,
    ) -> Store[V]:
        """A store of the objects that the selectors match on the server and `keep` accepts here.

        `trim` drops what the view's type cannot, such as labels that the feature does not read.
        The service lists it only `after` that other store, which `keep` can then consult.
        An `optional` store blocks nothing while its CRD is absent; see `Store.absent`.
        One that is not `essential` only spares the service reads: it blocks nothing, not even
        `/readyz`, and a command leaves it empty. Read live unless `Store.current`.
        """
        store = Store(
            view, keep=keep, trim=trim, optional=optional, essential=essential, after=after
        )
        if not (essential or self.serving):
            return store
        for namespace in namespaces or ("",):
            self.informers.feed(store, Scope(view.resource, namespace, labels, tuple(fields)))
        if essential:
            self.stores.append(store)
        return store

    def has(self, obj: Object) -> bool:
        """Whether one of our stores holds this very object, and it is not being deleted."""
        stores = (store for store in self.stores if store.view.resource == obj.resource)
        found = (store.peek(obj.key) for store in stores)
        return any(each and each.uid == obj.uid and not each.deleting for each in found)

    def newer(self, obj: Object) -> Object | None:
        """A later version of this very object, if our stores have one."""
        for store in self.stores:
            if store.view.resource == obj.resource and (found := store.peek(obj.key)):
                known = reached(obj.metadata.resource_version, found.metadata.resource_version)
                return None if known or found.uid != obj.uid else found
        return None

    def controller(
        self,
        name: str,
        kind: str,
        reconcile: Reconcile,
        *,
        first_retry: float = 0.005,
        one_pass: bool = False,
    ) -> Controller:
        """Declare a controller. Raise `first_retry` for one that calls a metered API.

        Set `one_pass` if a reconcile that succeeds leaves nothing for a second one to do. Its own
        writes then do not queue its key again.
        """
        controller = Controller(
            name,
            kind,
            reconcile,
            self.informers,
            workers=self.service.workers,
            timeout=self.service.reconcile_timeout,
            backoff=Backoff(first_retry, self.service.max_backoff),
            one_pass=one_pass,
        )
        controller.needs(*self.rivals)
        self.controllers.append(controller)
        return controller

    def rival(self, lease: Key, ignored: Sequence[Key] = ()) -> Rival:
        """Stop all of this feature's controllers while `lease` is held or cannot be read."""
        rival = Rival(self.api, lease, self.informers.changed, self._relist, ignored)
        self.rivals.append(rival)
        for controller in self.controllers:
            controller.needs(rival)
        return rival

    def _relist(self) -> None:
        """List again when a rival has stopped, since our stores may lack its last writes."""
        for informer in self.informers:
            if any(store in self.stores for store in informer.stores):
                informer.relist()
