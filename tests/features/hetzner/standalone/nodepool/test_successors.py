import pytest

from reconciler.features.hetzner.kinds import keys
from tests.features.hetzner.rolls import begun, member, old, planned, web


@pytest.mark.parametrize(("wanted", "expected"), [("nbg1-dc3", ["a"]), ("nbg1", [])])
def test_a_new_node_is_imagined_with_the_zone_of_its_siblings(wanted, expected):
    full = member("b", web("large", cpu="2"), zone="nbg1-dc3")
    assert begun(planned([old("a", web(nodeSelector={keys.ZONE: wanted})), full])) == expected
