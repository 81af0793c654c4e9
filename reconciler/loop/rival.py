"""The Lease of a controller that we replace. While it is held, we must not write."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from fnmatch import fnmatchcase

from reconciler.kube import errors
from reconciler.kube.client import Client
from reconciler.kube.objects import Key, now
from reconciler.kube.selectors import Field, named
from reconciler.kube.transport import flow
from reconciler.loop.lease import NODE_LEASES, Lease, Observer
from reconciler.loop.prerequisites import Signal
from reconciler.settings import namespace_name, object_name
from reconciler.telemetry.logs import log

_POLL_SECONDS = 2
_TIMEOUT_SECONDS = 5


def rival_lease(text: str) -> Key | None:
    """Parses a setting. The namespace `*`, for any, becomes the empty one."""
    if text.strip().lower() == "none":
        return None
    namespace, _, name = text.strip().partition("/")
    try:
        return Key("" if namespace == "*" else namespace_name(namespace), object_name(name))
    except ValueError:
        raise ValueError("namespace/name of a Lease, */name for any namespace, or none") from None


class Rival:
    """Polls the Lease. On a silently dead watch, a live rival would seem to have stopped.

    The name may be a glob, which matches neither a Node's Lease, one of ours nor one in `ignored`.
    """

    def __init__(
        self,
        api: Client,
        key: Key,
        changed: Signal,
        stopped: Callable[[], None],
        ignored: Collection[Key] = (),
    ) -> None:
        self.key = key
        self._ignored = ignored
        self.blocker: str | None = f"the Lease {key} has not been read yet"
        self.held = False
        """False too while the Lease cannot be read, which blocks all the same."""
        self._api = api
        self._changed = changed
        self._stopped = stopped
        self._observers: defaultdict[Key, Observer] = defaultdict(Observer)

    async def run(self) -> None:
        has_written = False
        while True:
            before, first = self.blocker, not self._observers and not self.held
            await self.look(following=True)
            if has_written and not self.blocker:
                self._stopped()
            has_written = self.held or (has_written and bool(self.blocker))
            if self.blocker != before:
                if self.blocker:
                    log.warning("standing back for another controller", why=self.blocker)
                elif not first:
                    log.info("the other controller has stopped", lease=str(self.key))
                self._changed.fire()
            await asyncio.sleep(_POLL_SECONDS)

    async def look(self, *, following: bool = False) -> None:
        """Read the Lease. One look goes by its timestamps; `following` times it on our clock."""
        clock = asyncio.get_running_loop().time
        asked = clock()
        try:
            with flow("rivals", reserved=True):
                async with asyncio.timeout(_TIMEOUT_SECONDS):
                    leases = await self._leases()
        except (errors.Failure, TimeoutError) as error:
            why = str(error) or "no answer in time"
            self.held, self.blocker = False, f"the Lease {self.key} cannot be read: {why}"
            return
        if following:
            for lease in leases:
                self._observers[lease.key].observe(lease, clock())
            holders = {key: seen.holder(asked) for key, seen in self._observers.items()}
        else:
            holders = {x.key: x.spec.holder_identity for x in leases if x.looks_held(now())}
        held = [f"{holder} holds the Lease {key}" for key, holder in holders.items() if holder]
        self.held, self.blocker = bool(held), "; ".join(held) or None

    async def _leases(self) -> Sequence[Lease]:
        namespace, name = self.key
        if "*" not in name:
            return await self._api.list(Lease, namespace, fields=[named(name)])
        not_of_nodes = Field("metadata.namespace", NODE_LEASES, equal=False)
        return [
            lease
            for lease in await self._api.list(Lease, namespace, fields=[not_of_nodes])
            if fnmatchcase(lease.name, name) and not lease.features
            if {lease.key, Key("", lease.name)}.isdisjoint(self._ignored)
        ]
