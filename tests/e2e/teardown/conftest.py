import pytest


@pytest.fixture(autouse=True)
async def _hive_and_a_node(crds, kubelet):
    await crds("hive")
    await kubelet.add_node("node")
