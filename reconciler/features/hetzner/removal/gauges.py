"""The gauges of each pool. Only the leader has them."""

from contextlib import suppress

from prometheus_client import Gauge

from reconciler.features.hetzner.kinds.views import Pool
from reconciler.features.hetzner.removal.snapshot import Snapshot

_NODES = Gauge("reconciler_hetzner_pool_nodes", "Claims that count towards replicas", ("pool",))
_DUE = Gauge("reconciler_hetzner_pool_due_nodes", "Nodes that are to be replaced", ("pool",))
_UNHEALTHY = Gauge("reconciler_hetzner_pool_unhealthy_nodes", "Nodes that are down", ("pool",))
_STALLED = Gauge("reconciler_hetzner_pool_stalled", "1 while the pool is Stalled", ("pool",))


def show(snapshot: Snapshot, stored: Pool, *, stalled: bool) -> None:
    """`stored` is the pool as the pass has left it."""
    _NODES.labels(stored.name).set(len(snapshot.regular))
    _DUE.labels(stored.name).set(sum(bool(snapshot.due(member)) for member in snapshot.regular))
    _UNHEALTHY.labels(stored.name).set(snapshot.down)
    # To pause a pool is somebody's decision, and should page nobody.
    _STALLED.labels(stored.name).set(stalled and not stored.paused)


def forget(name: str) -> None:
    for gauge in (_NODES, _DUE, _UNHEALTHY, _STALLED):
        with suppress(KeyError):
            gauge.remove(name)
