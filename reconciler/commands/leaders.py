"""Who is running in the cluster, going by its Leases."""

import asyncio
from collections.abc import Sequence

from reconciler.commands import access
from reconciler.kube.client import Client
from reconciler.kube.kinds import LEASES
from reconciler.kube.objects import Key, now
from reconciler.loop.feature import Right
from reconciler.loop.lease import Lease

# Our leader renews every 2/15 of its Lease's duration, as client-go's does by default.
_RENEWAL_SHARE = 1 / 5
_LONGEST_WAIT_SECONDS = 10


async def visible_leases(api: Client, own: Key) -> tuple[Sequence[Lease], bool]:
    """As many as we may read, and whether that is all: a laptop does not know our namespace."""
    for namespace in ("", own.namespace):
        if await access.allowed(api, Right(LEASES, (), namespace=namespace), "list", None):
            return await api.list(Lease, namespace), not namespace
    return [lease] if (lease := await api.get(Lease, own)) else [], False


async def held(api: Client, leases: Sequence[Lease]) -> list[Lease]:
    """Leaves out those that were given up or have expired."""

    async def is_held(lease: Lease) -> bool:
        if not lease.spec.holder_identity or lease.looks_held(now()):
            return bool(lease.spec.holder_identity)
        # It would also look expired if our clock were ahead, so see whether it is being renewed.
        period = lease.spec.lease_duration_seconds * _RENEWAL_SHARE
        await asyncio.sleep(min(period, _LONGEST_WAIT_SECONDS))
        later = await api.get(Lease, lease.key)
        return bool(later and later.spec.holder_identity and later.spec != lease.spec)

    answers = await asyncio.gather(*map(is_held, leases))
    return [lease for lease, answer in zip(leases, answers, strict=True) if answer]
