"""Each Pool's gauges, read from the ledger at scrape time."""

from collections import Counter
from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from reconciler.features.sandboxes.allocation.stock import PodState
from reconciler.features.sandboxes.pool import health
from reconciler.features.sandboxes.stores import Stores
from reconciler.features.sandboxes.views import Pool
from reconciler.kube.objects import now

MOST_POOLS = 200
"""Further Pools are summed under one label, since any tenant may create them."""
_OTHERS = "(others)"
_GAUGES = {
    "warm_pods": "Idle pods that are ready",
    "held_pods": "Pods that sandboxes hold",
    "unready_pods": "Idle pods that are not ready",
    "failing_pods": "Idle pods that cannot start",
    "max_pods": "Its poolMax",
    "waiting_sandboxes": "Sandboxes that wait for its pods",
}


class PoolGauges(Collector):
    def __init__(self, stores: Stores) -> None:
        self._stores = stores

    def collect(self) -> Iterator[GaugeMetricFamily]:
        rows = [(str(pool.key), self._figures(pool)) for pool in self._stores.pools]
        # Those in trouble keep their names, so that the alerts see them.
        rows.sort(key=lambda row: (not _in_trouble(row[1]), row[0]))
        if others := [figures for _, figures in rows[MOST_POOLS:]]:
            rows[MOST_POOLS:] = [(_OTHERS, sum(others, Counter()))]
        for name, meaning in _GAUGES.items():
            family = GaugeMetricFamily(f"reconciler_sandbox_pool_{name}", meaning, labels=["pool"])
            for pool, figures in rows:
                family.add_metric([pool], figures[name])
            yield family

    def _figures(self, pool: Pool) -> Counter[str]:
        ledger = self._stores.ledger
        stock, timeout = ledger.stock(pool), self._stores.settings.start_timeout
        return Counter(
            warm_pods=len(stock.by_state[PodState.READY]),
            held_pods=stock.allocated,
            unready_pods=len(stock.by_state[PodState.STARTING]),
            failing_pods=health.failing(stock, now(), timeout).pods,
            max_pods=pool.spec.capacity_spec.pool_max,
            waiting_sandboxes=sum(1 for _ in ledger.waiting(pool.key)),
        )


def _in_trouble(figures: Counter[str]) -> bool:
    return bool(figures["failing_pods"]) or figures["held_pods"] >= figures["max_pods"] > 0
