from reconciler.features.sandboxes.gauges import MOST_POOLS, PoolGauges
from tests.features.sandboxes.objects import pod, pool, sandbox, wired


def test_the_series_are_bounded_and_a_pool_in_trouble_keeps_its_name():
    many = [pool(f"p{number}", size=(0, 2)) for number in range(MOST_POOLS + 49)]
    full = (pool("z", size=(0, 1)), pod(of=("Pool", "z")), sandbox("s", "z", {"pods": ["p"]}))
    stores, _ = wired(None, *many, *full)
    families = {each.name: each.samples for each in PoolGauges(stores).collect()}
    assert {len(samples) for samples in families.values()} == {MOST_POOLS + 1}
    most = {s.labels["pool"]: s.value for s in families["reconciler_sandbox_pool_max_pods"]}
    assert (most["default/z"], most["(others)"]) == (1, 100)
